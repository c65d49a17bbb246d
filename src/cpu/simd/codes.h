/* CodeKernels. */
#pragma once

#include "cpu/simd/code_tiles.h"
#include "cpu/simd/reductions.h"

static void codes_by_bytes(const CodeStrip *strip) {
    multiply_codes(strip, (ByteProducts){0});
}

/* How a unit gives floats. Any other is unpacked to bytes first. */
typedef enum FloatForm { AS_NIBBLES, AS_BYTES, AS_E4M3, AS_F16, AS_BF16, AS_F32, AS_UNPACKED } FloatForm;

static FloatForm float_form(const BlockLayout *layout) {
    static const FloatForm forms[] = {[CODE_INTEGER] = AS_UNPACKED, [CODE_LEVEL] = AS_UNPACKED, [CODE_E4M3] = AS_E4M3,
                                      [CODE_F16] = AS_F16,          [CODE_BF16] = AS_BF16,      [CODE_F32] = AS_F32};
    bool is_plain = layout->kind == CODE_INTEGER && layout->bits % 4 == 0;
    return !is_plain ? forms[layout->kind] : layout->bits == 4 ? AS_NIBBLES : AS_BYTES;
}

INLINE Floats from_e4m3(Words bytes) {
    Words size = bytes & 127;
    Floats normal = (Floats)(((size << 20) + (120 << 23)) | (size == 127));
    return with_sign_of(choose(size < 8, to_floats(size) * 0x1p-9f, normal), (Floats)((Bits)bytes << 24));
}

/* The numbers at depth `k` of a unit, before their zero, scale and minimum. */
INLINE Floats unit_numbers(const char *unit, int k, int v, FloatForm form) {
    switch (form) {
    case AS_NIBBLES:
        return to_floats((Words)(unit_word(unit, k / 8, v) >> (k % 4 * 8 + k / 4 % 2 * 4) & 15));
    case AS_E4M3:
        return from_e4m3((Words)(unit_word(unit, k / 4, v) >> k % 4 * 8));
    case AS_F16:
        return load_f16(unit + 2 * (k * BAND + v * LANES));
    case AS_BF16:
        return (Floats)(k % 2 ? unit_word(unit, k / 2, v) & 0xffff0000 : unit_word(unit, k / 2, v) << 16);
    case AS_F32:
        return (Floats)unit_word(unit, k, v);
    default:
        return to_floats((Words)(unit_word(unit, k / 4, v) >> k % 4 * 8 & 255));
    }
}

/* Of half a unit, which is the smallest group. */
INLINE ptrdiff_t half_bytes(FloatForm form) {
    return BAND_BYTES * (form == AS_NIBBLES ? 2 : form == AS_F32 ? 16 : form == AS_F16 || form == AS_BF16 ? 8 : 4);
}

enum { FLOAT_ROWS = LANES >= 8 && !FEW_LOOPS ? 4 : 1 };
#define FOR_FLOAT_ROWS(...) UNROLLED for (int r = 0; r < rows; r++) FOR_BAND(__VA_ARGS__)

/* Each number is widened once for all the rows, of which there are 1 or FLOAT_ROWS. A single one has too few sums to
 * hide their latency, so its odd steps go to a second set. */
INLINE void float_rows(const CodeStrip *strip, const char *band, int64_t row, int rows, int64_t column,
                       FloatForm form) {
    const PackedCodes b = strip->b->packed;
    const float *a = (const float *)(strip->a + row * strip->a_step), zero = (float)strip->b->zero;
    const Group *group = strip->groups + row * strip->group_step;
    const ptrdiff_t step = strip->a_step / (ptrdiff_t)sizeof(float), group_step = strip->group_step;
    const int size = strip->b->group_size;
    const bool has_scales = form < AS_F16 || form == AS_UNPACKED;
    Floats totals[FLOAT_ROWS][CODE_VECTORS], sums[FLOAT_ROWS + 1][CODE_VECTORS], bytes[UNIT_QUADS * CODE_VECTORS];
    FOR_FLOAT_ROWS(totals[r][v] = splat(0))
    FOR_UNITS(&b, band, {
        if (form == AS_UNPACKED)
            unpack_unit(bytes, strip->b, unit, 0);
        const char *half = form == AS_UNPACKED ? (const char *)bytes : unit;
        for (int first = 0; first < UNIT_VALUES; first += size, group++) {
            FOR_FLOAT_ROWS(sums[r][v] = splat(has_scales ? -zero * group[r * group_step].sum : 0))
            FOR_BAND(sums[rows][v] = splat(0))
            for (int done = 0; done < size; done += SMALLEST_GROUP, a += SMALLEST_GROUP, half += half_bytes(form)) {
                for (int line = 0; line < (form == AS_UNPACKED ? 0 : half_bytes(form)); line += CACHE_LINE)
                    fetch(half, FETCH_AHEAD + line);
                UNROLLED_IF_ROOM
                for (int k = 0; k < SMALLEST_GROUP; k++)
                    FOR_FLOAT_ROWS(Floats *sum = &sums[rows == 1 ? k % 2 : r][v];
                                   *sum = multiply_add(unit_numbers(half, k, v, form), splat(a[r * step + k]), *sum))
            }
            FOR_FLOAT_ROWS(totals[r][v] = multiply_add(rows == 1 ? sums[0][v] + sums[1][v] : sums[r][v],
                                                       has_scales ? group_scales(&b, chunk, at + first, v) : splat(1),
                                                       totals[r][v]))
            if (has_scales && b.layout.minima)
                FOR_FLOAT_ROWS(totals[r][v] = multiply_add(group_minima(&b, chunk, at + first, v),
                                                           splat(group[r * group_step].sum), totals[r][v]))
        }
    });
    for (int r = 0; r < rows; r++)
        store_band(strip, row + r, column, totals[r]);
}

#if COMPACT
#define FOR_FLOAT_FORM(chosen, ...)                                                                                    \
    do {                                                                                                               \
        const FloatForm form = (chosen);                                                                               \
        __VA_ARGS__;                                                                                                   \
    } while (0)
#else
/* Runs the statement with `form` a constant. */
#define FOR_FLOAT_FORM(chosen, ...)                                                                                    \
    UNROLLED for (FloatForm form = AS_NIBBLES; form <= AS_UNPACKED; form++) if (form == (chosen)) __VA_ARGS__
#endif

static void codes_by_floats(const CodeStrip *strip) {
    const FloatForm chosen = float_form(&strip->b->packed.layout);
    const char *band = strip->bands;
    for (int64_t column = 0; column < strip->columns; column += BAND, band += strip->b->packed.band_bytes) {
        int64_t row = 0;
        for (; FLOAT_ROWS > 1 && row + FLOAT_ROWS <= strip->rows; row += FLOAT_ROWS)
            FOR_FLOAT_FORM(chosen, float_rows(strip, band, row, FLOAT_ROWS, column, form));
        for (; row < strip->rows; row++)
            FOR_FLOAT_FORM(chosen, float_rows(strip, band, row, 1, column, form));
    }
}

/* A vector of a group, from place `at` of a row; zeros past `end`. */
INLINE Floats load_padded(const float *row, int64_t at, int64_t end) {
    return at < end ? load_part(row + at, min_i64(LANES, end - at)) : splat(0);
}

static void group_floats(void *to, Group *groups, const float *from, int64_t count, const CodeMatrix *b) {
    for (int64_t g = 0, first = 0, size = b->group_size; g < b->groups; g++, first += size) {
        Floats sum = splat(0);
        for (int64_t at = first; at < first + size; at += LANES) {
            Floats x = load_padded(from, at, count);
            store((float *)to + at, x);
            sum += x;
        }
        groups[g] = (Group){1, lane_sum(sum), 0};
    }
}

INLINE Floats most_bits(Floats a, Floats b) {
    return (Floats)most((Words)a, (Words)b);
}

static void group_bytes(void *to, Group *groups, const float *from, int64_t count, const CodeMatrix *b) {
    for (int64_t g = 0, first = 0, size = b->group_size; g < b->groups; g++, first += size) {
        Words largest = {0}; /* as bits, by which NaN is the largest of all */
        for (int64_t at = first; at < first + size; at += LANES)
            largest = most(largest, (Words)magnitude(load_padded(from, at, count)));
        float scale = join_lanes((Floats)largest, most_bits) / 127, inverse = scale > 0x1p-126f ? 1 / scale : 0;
        Floats sum = splat(0);
        for (int64_t at = first; at < first + size; at += LANES) {
            Floats shifted = multiply_add(load_padded(from, at, count), splat(inverse), splat(ROUNDER));
            store_low_bytes((char *)to + at, (Words)shifted);
            sum += shifted - ROUNDER;
        }
        float total = isfinite(scale) ? lane_sum(sum) : 0;
        groups[g] = (Group){scale, scale * total, -b->zero * (int32_t)total};
    }
}

INLINE void decode_halves(float *to, ptrdiff_t step, const CodeMatrix *matrix, const char *band, int v, int64_t first,
                          int64_t depth, FloatForm form) {
    const PackedCodes *b = &matrix->packed;
    const bool has_scales = form < AS_F16 || form == AS_UNPACKED;
    Floats bytes[UNIT_QUADS * CODE_VECTORS];
    for (int64_t k = first; k < first + depth; k += SMALLEST_GROUP) {
        const int at = (int)(k % BLOCK_CHUNK);
        const char *chunk = band + k / BLOCK_CHUNK * b->chunk_bytes;
        const char *unit = chunk + b->units_at + at / UNIT_VALUES * b->unit_bytes;
        if (form == AS_UNPACKED && (k == first || at % UNIT_VALUES == 0))
            unpack_unit(bytes, matrix, unit, 0);
        const char *half =
            (form == AS_UNPACKED ? (const char *)bytes : unit) + at / SMALLEST_GROUP % 2 * half_bytes(form);
        const Floats scales = has_scales ? group_scales(b, chunk, at, v) : splat(1);
        const Floats minima = has_scales && b->layout.minima ? group_minima(b, chunk, at, v) : splat(0);
        UNROLLED_IF_ROOM
        for (int i = 0; i < SMALLEST_GROUP; i++, to += step) {
            Floats numbers = unit_numbers(half, i, v, form);
            store(to, has_scales ? multiply_add(numbers - (float)matrix->zero, scales, minima) : numbers);
        }
    }
}

static void decode_codes(float *to, ptrdiff_t step, const CodeMatrix *b, const char *bands, int64_t vector,
                         int64_t first, int64_t depth) {
    const char *band = bands + vector / CODE_VECTORS * b->packed.band_bytes;
    const FloatForm chosen = float_form(&b->packed.layout);
    FOR_FLOAT_FORM(chosen, decode_halves(to, step, b, band, (int)(vector % CODE_VECTORS), first, depth, form));
}

/* Several rows at a time beat decoding up to about as many rows as a vector has lanes. */
static const CodeKernels code_kernels = {
    FLOAT_ROWS > 1 ? LANES : 3, codes_by_floats, codes_by_bytes, group_floats, group_bytes, decode_codes};
