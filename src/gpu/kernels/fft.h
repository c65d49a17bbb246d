/* Stockham's transform of LINES lines of LENGTH pairs, by any radices. A pass of radix r joins transforms of length
 * `done` into ones r times as long, and gives each result as a sum of r terms. ROOTS holds the roots of unity.
 *
 * Parameters:
 *   LENGTH, ROOTS          a divisor; as above
 *   [X, Y, COUNT]          the operand, the result and its pairs, except where the roots are made
 *   [PASSES(each), SLOTS]  for all passes in one launch: lists them, with DONE* and RADIX*; pairs in shared memory
 *   [DONE, RADIX]          for one pass in a launch
 *   [PI, INVERSE]          where the roots are made */
typedef struct {
    real_t re, im;
} Complex;

/* Defines name(env, from, at, done, radix), result `at` of a pass, where read(from, i) is element i before it. */
#define DEFINE_PASS(name, From, read)                                                                                  \
    FUNCTION Complex name(Env env, From from, index_t at, index_t done, index_t radix) {                               \
        const index_t joined = done * radix, first = at / joined * done + at % done;                                   \
        const index_t turn = at % joined * (LENGTH / joined);                                                          \
        Complex sum = read(from, first);                                                                               \
        for (index_t term = 1, phase = turn; term < radix; term++) {                                                   \
            const Complex x = read(from, first + term * (LENGTH / radix));                                             \
            real_t root[2];                                                                                            \
            ROOTS_load(2 * phase, root);                                                                               \
            sum.re += x.re * root[0] - x.im * root[1];                                                                 \
            sum.im += x.re * root[1] + x.im * root[0];                                                                 \
            phase += phase < LENGTH - turn ? turn : turn - LENGTH;                                                     \
        }                                                                                                              \
        return sum;                                                                                                    \
    }

#ifndef X
/* Fills ROOTS. The angle is taken from the nearest half turn, where sine and cosine are the most exact. */
KERNEL {
    BEGIN;
    const index_t phase = GROUP * THREADS + THREAD, halves = (4 * (i64)phase + LENGTH) / (2 * (i64)LENGTH);
    const real_t angle = PI * (real_t)(2 * (i64)phase - halves * (i64)LENGTH) / (real_t)LENGTH,
                 sign = halves % 2 ? -1 : 1;
    const real_t root[2] = {sign * cos(angle), (INVERSE ? sign : -sign) * sin(angle)};
    WAIT_FOR_INPUTS();
    if (phase < COUNT)
        ROOTS_store(2 * phase, root);
}
#else
FUNCTION Complex input_at(Env env, index_t position) {
    const X_pack pack = X_fetch(env, position, 0, true);
    const Complex x = {X_widen(pack.at[0]), X_widen(pack.at[1])};
    return x;
}

FUNCTION void put_result(Env env, index_t position, Complex y) {
    const Y_value pair[2] = {y.re, y.im};
    Y_store(2 * position, pair);
}

#ifdef RADIX
/* One pass, through global memory. */
#define READ_INPUT(start, i) input_at(env, start + (i))
DEFINE_PASS(transform, index_t, READ_INPUT)

KERNEL {
    BEGIN;
    const index_t position = GROUP * THREADS + THREAD, at = LENGTH_mod(position);
    WAIT_FOR_INPUTS();
    if (position < COUNT)
        put_result(env, position, transform(env, position - at, at, DONE, RADIX));
}
#else
/* All PASSES, for whole lines of SLOTS pairs in shared memory. Results wait in registers until the pass has been read.
 */
#define READ_SHARED(line, i) line[i]
#define ITEMS CEIL_DIV(SLOTS, THREADS)
#define SLOT (item * THREADS + THREAD)
#define EACH_SLOT()                                                                                                    \
    EACH(item, ITEMS)                                                                                                  \
        if (SLOT < SLOTS)
DEFINE_PASS(transform, LOCAL const Complex *, READ_SHARED)

#define RUN_PASS(pass)                                                                                                 \
    BARRIER();                                                                                                         \
    EACH_SLOT()                                                                                                        \
        results[item] = transform(env, lines + SLOT - SLOT % LENGTH, SLOT % LENGTH, DONE##pass, RADIX##pass);          \
    BARRIER();                                                                                                         \
    EACH_SLOT()                                                                                                        \
        lines[SLOT] = results[item];

KERNEL {
    BEGIN;
    SHARED Complex lines[SLOTS];
    Complex results[ITEMS];
    const index_t first = GROUP * SLOTS;
    WAIT_FOR_INPUTS();
    EACH_SLOT()
        lines[SLOT] = results[item] = input_at(env, MIN(first + SLOT, COUNT - 1));
    PASSES(RUN_PASS)
    EACH_SLOT() {
        if (first + SLOT < COUNT)
            put_result(env, first + SLOT, results[item]);
    }
    REJOIN();
}
#endif
#endif
