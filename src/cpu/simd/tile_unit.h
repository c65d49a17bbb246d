/* Products on a tile unit, such as AMX: eight registers of UNIT_SIDE rows by UNIT_SIDE words. Registers 0 to 3 hold a
 * square of sums, 4 and 5 its rows of the first factor, and 6 and 7 its columns of the second.
 *
 * The includer defines the instructions, which take the registers' numbers as literals: TILE_ZERO(tile),
 * TILE_LOAD(tile, from, step), TILE_STREAM (the same, for what is read once), TILE_STORE(tile, to, step), and
 * TILE_ADD_QUADS(sums, a, b) and TILE_ADD_BF16(sums, a, b). */
#pragma once

#include "cpu/simd/vector.h"

enum { UNIT_PANEL = 2 * UNIT_SIDE, UNIT_ROW_BYTES = 4 * UNIT_SIDE };

/* Sums that have left the unit. The vector units finish them while it works on the next square. */
typedef struct Pending {
    const float *sums, *start, *addend;
    float *c;
    int64_t rows, columns;
} Pending;

/* A whole square without a clamp has loops of its own, since the unit waits for whatever takes longer than it does. */
INLINE void finish_some(const Strip *strip, const Pending *p, int64_t rows, int64_t columns, bool starts, bool adds,
                        bool clamps, bool floats) {
    for (int64_t r = 0; r < rows; r++) {
        UNROLLED
        for (int64_t i = 0; i < UNIT_PANEL; i += LANES) {
            const int64_t n = min_i64(LANES, columns - i);
            if (n <= 0)
                break;
            Floats x = load(p->sums + r * UNIT_PANEL + i);
            const Floats start = starts ? load_part(p->start + r * strip->start_step + i, n) : splat(0);
            if (starts)
                x = floats ? x + start : (Floats)((Bits)x + (Bits)start);
            if (adds)
                x += load_part(p->addend + r * strip->c_step + i, n);
            if (clamps)
                x = clamp(x, splat(strip->finish.low), splat(strip->finish.high));
            store_part(p->c + r * strip->c_step + i, x, n);
        }
    }
}

INLINE void finish_rows(const Strip *strip, Pending *p, int64_t most, bool floats) {
    const int64_t rows = min_i64(most, p->rows);
    if (rows == 0)
        return;
    if (!floats || p->columns < UNIT_PANEL || strip->finish.clamps)
        finish_some(strip, p, rows, p->columns, p->start, floats && p->addend, floats && strip->finish.clamps, floats);
    else if (p->addend)
        finish_some(strip, p, rows, UNIT_PANEL, p->start, true, false, true);
    else
        finish_some(strip, p, rows, UNIT_PANEL, p->start, false, false, true);
    p->rows -= rows;
    p->sums += rows * UNIT_PANEL;
    p->c += rows * strip->c_step;
    p->start = p->start ? p->start + rows * strip->start_step : NULL;
    p->addend = p->addend ? p->addend + rows * strip->c_step : NULL;
}

/* The work that is spread over a strip's steps of depth. */
typedef struct Meanwhile {
    Pending pending;
    int64_t rows, lines; /* to finish and to fetch in each step */
    uintptr_t ahead;
} Meanwhile;

#define TILE_ADD(sums, a, b)                                                                                           \
    do {                                                                                                               \
        if (floats)                                                                                                    \
            TILE_ADD_BF16(sums, a, b);                                                                                 \
        else                                                                                                           \
            TILE_ADD_QUADS(sums, a, b);                                                                                \
    } while (0)

INLINE void add_products(const Strip *strip, int64_t row, Meanwhile *m, bool tall, bool wide, bool floats) {
    const ptrdiff_t a_step = strip->a_step, b_step = (wide ? 2 : 1) * UNIT_ROW_BYTES;
    const char *first = (const char *)strip->a + row * a_step, *b = strip->b;
    for (int64_t segment = 0; segment <= strip->more_segments; segment++, first += strip->segment_step)
        for (const char *a = first; a < first + 4 * strip->depth; a += UNIT_ROW_BYTES, b += UNIT_SIDE * b_step) {
            TILE_STREAM(4, a, a_step);
            TILE_LOAD(6, b, b_step);
            TILE_ADD(0, 4, 6);
            if (wide) {
                TILE_LOAD(7, b + UNIT_ROW_BYTES, b_step);
                TILE_ADD(1, 4, 7);
            }
            if (tall) {
                TILE_STREAM(5, a + UNIT_SIDE * a_step, a_step);
                TILE_ADD(2, 5, 6);
            }
            if (tall && wide)
                TILE_ADD(3, 5, 7);
            for (int64_t line = 0; line < m->lines; line++, m->ahead += CACHE_LINE)
                fetch_far(m->ahead);
            finish_rows(strip, &m->pending, m->rows, floats);
        }
}

/* `step` is in words, as in the next. */
INLINE void start_square(const float *start, ptrdiff_t step, bool tall, bool wide) {
    if (!start) {
        TILE_ZERO(0);
        TILE_ZERO(1);
        TILE_ZERO(2);
        TILE_ZERO(3);
        return;
    }
    TILE_LOAD(0, start, 4 * step);
    if (wide)
        TILE_LOAD(1, start + UNIT_SIDE, 4 * step);
    if (tall)
        TILE_LOAD(2, start + UNIT_SIDE * step, 4 * step);
    if (tall && wide)
        TILE_LOAD(3, start + UNIT_SIDE * step + UNIT_SIDE, 4 * step);
}

INLINE void store_square(float *to, ptrdiff_t step, bool tall, bool wide) {
    TILE_STORE(0, to, 4 * step);
    if (wide)
        TILE_STORE(1, to + UNIT_SIDE, 4 * step);
    if (tall)
        TILE_STORE(2, to + UNIT_SIDE * step, 4 * step);
    if (tall && wide)
        TILE_STORE(3, to + UNIT_SIDE * step + UNIT_SIDE, 4 * step);
}

/* Floats get their start on the way through `staging`, so that rounding does not depend on where a row falls. */
INLINE void multiply_square(const Strip *strip, int64_t row, Meanwhile *m, float *staging, bool tall, bool wide,
                            bool floats) {
    const int64_t rows = min_i64(strip->rows - row, UNIT_PANEL);
    const bool is_bare = !strip->start && !strip->finish.addend && !strip->finish.clamps;
    const bool direct = (!floats || is_bare) && rows % UNIT_SIDE == 0 && strip->columns % UNIT_SIDE == 0;
    const float *start = strip->start ? (const float *)strip->start + row * strip->start_step : NULL;
    const float *addend = strip->finish.addend ? strip->finish.addend + row * strip->c_step : NULL;
    float *c = (float *)strip->c + row * strip->c_step;
    start_square(direct ? start : NULL, strip->start_step, tall, wide);
    add_products(strip, row, m, tall, wide, floats);
    finish_rows(strip, &m->pending, UNIT_PANEL, floats);
    store_square(direct ? c : staging, direct ? strip->c_step : UNIT_PANEL, tall, wide);
    if (!direct)
        m->pending = (Pending){staging, start, addend, c, rows, strip->columns};
}

INLINE void multiply_on_unit(const Strip *shared, bool floats) {
    const Strip strip = *shared;
    const bool wide = strip.columns > UNIT_SIDE;
    const uint32_t steps = (uint32_t)max_i64(1, strip.depth / UNIT_SIDE * (strip.more_segments + 1));
    const uint32_t squares = (uint32_t)ceil_div(strip.rows, UNIT_PANEL);
    _Alignas(CACHE_LINE) float staging[UNIT_PANEL * UNIT_PANEL];
    Meanwhile m = {
        .rows = (UNIT_PANEL + steps - 1) / steps, .lines = (UNIT_PANEL + squares - 1) / squares, .ahead = strip.ahead};
    for (int64_t row = 0; row < strip.rows; row += UNIT_PANEL) {
        const bool tall = strip.rows - row > UNIT_SIDE;
        if (tall && wide)
            multiply_square(&strip, row, &m, staging, true, true, floats);
        else
            multiply_square(&strip, row, &m, staging, tall, wide, floats);
    }
    finish_rows(&strip, &m.pending, UNIT_PANEL, floats);
}

static void multiply_quads_on_unit(const Strip *strip) {
    multiply_on_unit(strip, false);
}

static void multiply_bf16_on_unit(const Strip *strip) {
    multiply_on_unit(strip, true);
}

/* Signed bytes move by 128, as their zero point is then taken to. What follows a row meets weights of zero. */
static void convert_to_unit_bytes(void *to, const void *from, fr_type type, int32_t zero, int64_t count) {
    (void)zero;
    const uint8_t flip = type == FR_U8 ? 0 : 0x80, *in = from;
    uint8_t *out = to;
    FOR_HOT_VECTORS(count / 4,
                    store_part(out + 4 * i, (Floats)((Bits)load_part(in + 4 * i, n) ^ flip * 0x01010101u), n));
    for (int64_t i = count - count % 4; i < count; i++)
        out[i] = in[i] ^ flip;
}

/* The initialisers of the two Multipliers. The second's conversion pads a row with zeros to UNIT_ROW_BYTES. */
#define UNIT_QUADS(tiles)                                                                                              \
    { PACK_BYTE_QUADS, UNIT_SIDE, UNIT_PANEL, FR_U8, multiply_quads_on_unit, convert_to_unit_bytes, .unit = (tiles) }
#define UNIT_BF16(tiles, convert)                                                                                      \
    { PACK_BF16_PAIRS, UNIT_SIDE, UNIT_PANEL, FR_NO_TYPE, multiply_bf16_on_unit, convert, .unit = (tiles) }
