/* A projection's rows through its prologue: a norm, a gated activation, or nothing. A group takes GROUP_ROWS of them,
 * each with a TEAM of threads, in chunks of eight elements.
 *
 * Follows: map.h, warp.cu
 * Parameters:
 *   X                    packs of the input, ROWS by DEPTH
 *   [FACTOR, SHIFT]      packs of the norm's gain and bias; FACTOR is also what a gate multiplies
 *   [ACTIVATION(x)]      the gate's function
 *   NORMALISES, CENTRES  whether there is a norm, and whether it subtracts the mean
 *   EPSILON              of the norm
 *   ROWS, GROUP_ROWS     in all, and in a group
 *   DEPTH, STEPS         a row's length, in elements and in steps of 64 */

#define TEAM (THREADS / GROUP_ROWS)
#define TURNS CEIL_DIV(STEPS * 8, TEAM)

/* The norm's gain and shift for a chunk. The first chunk's are fetched before the inputs are ready. */
struct Gains {
#if NORMALISES
    FACTOR_pack factor;
#endif
#ifdef SHIFT
    SHIFT_pack shift;
#endif
};

FUNCTION int column_of_turn(Env env, int turn) {
    return (turn * TEAM + THREAD % TEAM) * 8;
}

FUNCTION Gains fetch_gains(Env env, int turn) {
    int column = column_of_turn(env, turn);
    Gains gains;
#if NORMALISES
    gains.factor = FACTOR_fetch(env, 0, column, column < DEPTH);
#endif
#ifdef SHIFT
    gains.shift = SHIFT_fetch(env, 0, column, column < DEPTH);
#endif
    return gains;
}

/* `slots` has room for a number from each warp. */
FUNCTION f32 team_total(Env env, f32 *slots, f32 value) {
    for (int mask = 16; mask; mask /= 2)
        value += __shfl_xor_sync(0xffffffffu, value, mask);
    if (TEAM == 32)
        return value;
    if (THREAD % 32 == 0)
        slots[THREAD / 32] = value;
    __syncthreads();
    value = 0;
    EACH(i, TEAM / 32)
    value += slots[THREAD / TEAM * (TEAM / 32) + i];
    return value;
}

/* Calls `store(column, chunk)` in every thread for every turn, with zeros past the row's end. */
template <typename Store> FUNCTION void run_prologue(Env env, index_t row, Gains first_gains, f32 *slots, Store store) {
    auto has = [&](int turn) { return row < ROWS && column_of_turn(env, turn) < DEPTH; };
    auto fetch = [&](int turn) { return X_fetch(env, row, column_of_turn(env, turn), has(turn)); };
#if NORMALISES
    const X_pack first = fetch(0);
    auto mean_of = [&](f32 *own_slots, auto term) {
        f32 total = 0;
        UNROLL_BY_8 for (int turn = 0; turn < TURNS; turn++) {
            X_pack x = turn ? fetch(turn) : first;
            EACH(i, 8)
            total += has(turn) ? term(X_widen(x.at[i])) : 0;
        }
        return team_total(env, own_slots, total) * (1.0f / DEPTH);
    };
    const f32 mean = CENTRES ? mean_of(slots + 32, [](f32 x) { return x; }) : 0;
    const f32 scale = rsqrt(mean_of(slots, [&](f32 x) { return (x - mean) * (x - mean); }) + EPSILON);
#endif
#pragma unroll 4
    for (int turn = 0; turn < TURNS; turn++) {
        f32 values[8];
#if NORMALISES
        X_pack x = turn ? fetch(turn) : first;
        Gains gains = turn ? fetch_gains(env, turn) : first_gains;
        EACH(i, 8) {
            values[i] = has(turn) ? (X_widen(x.at[i]) - mean) * scale * X_widen(gains.factor.at[i]) : 0;
#ifdef SHIFT
            values[i] += X_widen(gains.shift.at[i]);
#endif
        }
#elif defined(ACTIVATION)
        X_pack x = fetch(turn);
        FACTOR_pack factor = FACTOR_fetch(env, row, column_of_turn(env, turn), has(turn));
        EACH(i, 8) {
            f32 gate = X_widen(x.at[i]);
            values[i] = ACTIVATION(gate) * X_widen(factor.at[i]);
        }
#else
        X_pack x = fetch(turn);
        EACH(i, 8)
        values[i] = X_widen(x.at[i]);
#endif
        store(column_of_turn(env, turn), narrow_eight(values));
    }
}
