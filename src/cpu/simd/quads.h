/* What instructions that multiply four bytes to a lane have in common. The includer defines QUAD_TYPE. */
#pragma once

#include "cpu/simd/code_tiles.h"
#include "cpu/simd/multiply.h"

/* Bytes of the other signedness move by 128, as their zero point is then taken to. */
static void convert_to_quads(void *to, const void *from, fr_type type, int32_t zero, int64_t count) {
    (void)zero;
    uint8_t flip = type == QUAD_TYPE ? 0 : 0x80, *out = to;
    const uint8_t *in = from;
    int64_t words = count / 4;
    FOR_HOT_VECTORS(words, store_part(out + 4 * i, (Floats)((Bits)load_part(in + 4 * i, n) ^ flip * 0x01010101u), n));
    for (int64_t i = 4 * words; i < round_up(count, 4); i++)
        out[i] = i < count ? in[i] ^ flip : 0;
}

/* The three pixels of a column of the image, each channel's in a word. */
INLINE Floats column_words(const SlideRun *run, int64_t x, int64_t channel, int64_t n, Floats outside) {
    if ((uint64_t)x >= (uint64_t)run->width)
        return outside;
    Words words = splat_word(run->type == QUAD_TYPE ? 0 : 0x808080);
    UNROLLED
    for (int k = 0; k < 3; k++)
        words ^= load_bytes(run->rows[k] + x * run->steps[k] + channel, false, n) << 8 * k;
    return (Floats)words;
}

INLINE void slide_channels(const SlideRun *run, int64_t channel, int64_t n, Accumulate *accumulate) {
    const Floats start = load_part(run->start + channel, n);
    const Floats outside = (Floats)splat_word((run->padding[0] ^ (run->type == QUAD_TYPE ? 0 : 0x80)) * 0x10101);
    Floats weights[3];
    UNROLLED
    for (int k = 0; k < 3; k++)
        weights[k] = load_part(run->weights + k * run->channels + channel, n);
    int64_t x = run->first;
    Floats left = column_words(run, x, channel, n, outside), middle = column_words(run, x + 1, channel, n, outside);
    int32_t *out = run->out + channel;
    for (int64_t pixel = 0; pixel < run->pixels; pixel++, out += run->channels, x += run->stride) {
        Floats right = column_words(run, x + 2, channel, n, outside);
        Floats sum = accumulate(middle, weights[1], accumulate(left, weights[0], start));
        store_part(out, accumulate(right, weights[2], sum), n);
        if (run->stride == 1)
            left = middle, middle = right;
        else
            left = right, middle = column_words(run, x + 3, channel, n, outside);
    }
}

INLINE void read_column(Words words[BYTE_VECTORS], const SlideRun *run, int64_t x, int64_t channel, int64_t count,
                        uint8_t flip) {
    const uint8_t *rows[3];
    UNROLLED
    for (int k = 0; k < 3; k++)
        rows[k] = run->rows[k] + x * run->steps[k] + channel;
    if (__builtin_expect((uint64_t)x >= (uint64_t)run->width, 0))
        rows[0] = rows[1] = rows[2] = run->padding;
    interleave_bytes(words, rows, flip, count);
}

#define FOR_WIDTH(...)                                                                                                 \
    UNROLLED for (int v = 0; v < width; v++) {                                                                         \
        const int64_t n __attribute__((unused)) = v == width - 1 ? count - v * LANES : LANES;                          \
        __VA_ARGS__;                                                                                                   \
    }

/* The same to bytes, for `count` channels in `width` vectors. */
INLINE void slide_to_codes(const SlideRun *run, int64_t channel, int width, int64_t count, uint8_t flip,
                           Accumulate *accumulate) {
    const Requantizer *q = run->recoding.how;
    const CodeBounds bounds = code_bounds(q->low, q->high, q->estimator.margin);
    const float *scales = q->estimator.scales + channel, *offsets = q->estimator.offsets + channel;
    Floats weights[3][BYTE_VECTORS];
    UNROLLED
    for (int k = 0; k < 3; k++)
        FOR_WIDTH(weights[k][v] = load_part(run->weights + k * run->channels + channel + v * LANES, n))
    Words left[BYTE_VECTORS], middle[BYTE_VECTORS], sums[BYTE_VECTORS];
    uint64_t doubts = 0;
    read_column(left, run, run->first, channel, count, flip);
    read_column(middle, run, run->first + 1, channel, count, flip);
    for (int64_t pixel = 0, x = run->first + 2; pixel < run->pixels; pixel++, x += run->stride) {
        const ptrdiff_t at = (ptrdiff_t)(pixel * run->channels + channel);
        FOR_WIDTH(sums[v] =
                      (Words)accumulate((Floats)left[v], weights[0][v], load_part(run->start + channel + v * LANES, n));
                  sums[v] = (Words)accumulate((Floats)middle[v], weights[1][v], (Floats)sums[v]); left[v] = middle[v])
        read_column(middle, run, x, channel, count, flip);
        FOR_WIDTH(sums[v] = (Words)accumulate((Floats)middle[v], weights[2][v], (Floats)sums[v]))
        if (run->stride == 2) {
            FOR_WIDTH(left[v] = middle[v])
            read_column(middle, run, x + 1, channel, count, flip);
        }
        if (__builtin_expect(store_estimated(run->recoding.to + at, 0, sums, scales, offsets, &bounds, 1, width, count),
                             1))
            continue;
        FOR_WIDTH(store_part(run->out + at + v * LANES, (Floats)sums[v], n))
        doubts |= 1ull << pixel;
    }
    if (doubts)
        requantize_doubts(q, run->recoding.to + channel, (ptrdiff_t)run->channels, (char *)(run->out + channel),
                          (ptrdiff_t)run->channels * 4, doubts, channel, count);
}

INLINE void slide_all_to_codes(const SlideRun *run, Accumulate *accumulate) {
    const uint8_t flip = run->type == QUAD_TYPE ? 0 : 0x80;
    for (int64_t channel = 0; channel < run->channels; channel += BYTE_VECTORS * LANES) {
        const int64_t count = min_i64(run->channels - channel, BYTE_VECTORS * LANES);
        if (count == BYTE_VECTORS * LANES && !flip)
            slide_to_codes(run, channel, BYTE_VECTORS, BYTE_VECTORS * LANES, 0, accumulate);
        else if (count > 3 * LANES)
            slide_to_codes(run, channel, 4, count, flip, accumulate);
        else if (count > 2 * LANES)
            slide_to_codes(run, channel, 3, count, flip, accumulate);
        else if (count > LANES)
            slide_to_codes(run, channel, 2, count, flip, accumulate);
        else
            slide_to_codes(run, channel, 1, count, flip, accumulate);
    }
}

/* Defines the Multiplier `name`. */
#define DEFINE_QUADS(name, accumulate)                                                                                 \
    DEFINE_MULTIPLY(multiply_quads, accumulate, false)                                                                 \
    static void slide_quads(const SlideRun *lines, int count) {                                                        \
        for (int line = 0; line < count; line++) {                                                                     \
            const SlideRun run = lines[line];                                                                          \
            if (RECODES && run.recoding.how)                                                                           \
                slide_all_to_codes(&run, accumulate);                                                                  \
            else                                                                                                       \
                FOR_HOT_VECTORS(run.channels, slide_channels(&run, i, n, accumulate));                                 \
        }                                                                                                              \
    }                                                                                                                  \
    static void codes_by_quads(const CodeStrip *strip) {                                                               \
        multiply_codes(strip, (ByteProducts){accumulate, QUAD_TYPE == FR_U8});                                         \
    }                                                                                                                  \
    const Multiplier name = {PACK_BYTE_QUADS,                                                                          \
                             LANES,                                                                                    \
                             PANEL,                                                                                    \
                             QUAD_TYPE,                                                                                \
                             multiply_quads,                                                                           \
                             convert_to_quads,                                                                         \
                             slide_quads,                                                                              \
                             .multiply_codes = codes_by_quads,                                                         \
                             .recodes = RECODES};
