/* A projection's rows through its prologue: a norm, a gated activation, or nothing. A group takes GROUP_ROWS of them,
 * each with a TEAM of threads, in chunks of eight elements.
 *
 * Follows: map.h, warp.cu, fp8.cu
 * Parameters:
 *   X                            packs of the input, ROWS by DEPTH
 *   [FACTOR, SHIFT]              packs of the norm's gain and bias; FACTOR is also what a gate multiplies
 *   [ACTIVATION(x)]              the gate's function
 *   NORMALISES, CENTRES          whether there is a norm, and whether it subtracts the mean
 *   EPSILON                      of the norm
 *   ROWS, GROUP_ROWS             in all, and in a group
 *   DEPTH, PADDED_DEPTH          a row's length, and that with the zeros that fill its last step
 *   DEPTH_ORDER, ORDER_*         how a step is stored: see put_chunk
 *   MAY_OVERFLOW                 whether the rows go from a wider range to f16 */

#define TEAM (THREADS / GROUP_ROWS)
#define TURNS CEIL_DIV(PADDED_DEPTH / 8, TEAM)
#define PROLOGUE_SLOTS 96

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
template <typename Combine> FUNCTION f32 team_fold(Env env, f32 *slots, f32 value, Combine combine) {
    for (int mask = 16; mask; mask /= 2)
        value = combine(value, __shfl_xor_sync(0xffffffffu, value, mask));
    if (TEAM == 32)
        return value;
    if (THREAD % 32 == 0)
        slots[THREAD / 32] = value;
    __syncthreads();
    value = 0;
    EACH(i, TEAM / 32)
    value = combine(value, slots[THREAD / TEAM * (TEAM / 32) + i]);
    return value;
}

/* To meet steps.cu's weights, a lane needs 32 adjacent depths, each four as (0, 2) and (1, 3). In the lanes' order,
 * the four lanes of a quad have adjacent chunks. In the fragments' order, they have adjacent words. */
FUNCTION void put_chunk(u16 *row, int column, const f32 (&v)[8]) {
    if (DEPTH_ORDER == ORDER_NATURAL) {
        *(u32x4 *)(row + column) = narrow_eight(v);
        return;
    }
    const u32 words[4] = {narrow_pair(v[0], v[2]), narrow_pair(v[1], v[3]), narrow_pair(v[4], v[6]),
                          narrow_pair(v[5], v[7])};
    u16 *quarter = row + column / 128 * 128 + column / 8 % 4 * 32;
    int lane = column / 32 % 4;
    if (DEPTH_ORDER == ORDER_LANES) {
        ((u32x4 *)quarter)[lane] = {words[0], words[1], words[2], words[3]};
        return;
    }
    EACH(i, 4)
    ((u32 *)quarter)[i * 4 + lane] = words[i];
}

/* Calls `take(turn, values)` for each of the thread's chunks, and gives their largest magnitude. */
template <typename Take> FUNCTION f32 run_prologue(Env env, index_t row, Gains first_gains, f32 *slots, Take take) {
    f32 peak = 0;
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
        return team_fold(env, own_slots, total, [](f32 a, f32 b) { return a + b; }) * (1.0f / DEPTH);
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
        EACH(i, 8)
        peak = fmaxf(peak, fabsf(values[i]));
        take(turn, values);
    }
    return peak;
}

FUNCTION f32 team_peak(Env env, f32 *slots, f32 peak) {
    return team_fold(env, slots + 64, peak, [](f32 a, f32 b) { return fmaxf(a, b); });
}

/* Gives what the row was divided by. The whole group calls it, and finds all its rows stored on return. */
FUNCTION f32 stage_row(Env env, index_t row, Gains gains, f32 *slots, u8 *to) {
    f32 factor = 1, shrink = 1;
    auto store = [&](int turn, f32(&values)[8]) {
        int column = column_of_turn(env, turn);
        EACH(i, MAY_OVERFLOW || ELEMENT_BYTES == 1 ? 8 : 0)
        values[i] *= shrink;
        if (column < PADDED_DEPTH && ELEMENT_BYTES == 1)
            *(u32x2 *)(to + column) = narrow_eight_to_fp8(values);
        else if (column < PADDED_DEPTH)
            put_chunk((u16 *)to, column, values);
    };
#if ELEMENT_BYTES == 1
    /* The largest element becomes the largest code. A share of the row that registers cannot keep is made again. */
    constexpr int KEPT = TURNS <= 4 ? TURNS : 0;
    f32 kept[MAX(KEPT, 1)][8];
    f32 peak = run_prologue(env, row, gains, slots, [&](int turn, f32(&values)[8]) {
        EACH(i, KEPT ? 8 : 0)
        kept[turn][i] = values[i];
    });
    factor = fmaxf(team_peak(env, slots, peak) * (1.0f / 448), 0x1p-126f);
    shrink = 1 / factor;
    EACH(turn, KEPT)
    store(turn, kept[turn]);
    if (!KEPT)
        run_prologue(env, row, gains, slots, store);
    __syncthreads();
    return factor;
#else
    /* That is 1 unless the row would overflow, which is rare and costs a second pass. */
    NO_UNROLL for (bool is_first = true;; is_first = false) {
        f32 peak = run_prologue(env, row, gains, slots, store);
        if (!__syncthreads_or(MAY_OVERFLOW && is_first && peak > 65504) || !MAY_OVERFLOW)
            return factor;
        peak = team_peak(env, slots, peak);
        factor = peak > 65504 ? bits_f32((f32_bits(peak) & 0x7f800000) - (14 << 23)) : 1;
        shrink = 1 / factor;
    }
#endif
}
