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

/* Defines the Multiplier `name`. */
#define DEFINE_QUADS(name, accumulate)                                                                                 \
    DEFINE_MULTIPLY(multiply_quads, accumulate, false)                                                                 \
    static void slide_quads(const SlideRun *shared) {                                                                  \
        const SlideRun run = *shared;                                                                                  \
        FOR_HOT_VECTORS(run.channels, slide_channels(&run, i, n, accumulate));                                         \
    }                                                                                                                  \
    static void codes_by_quads(const CodeStrip *strip) {                                                               \
        multiply_codes(strip, (ByteProducts){accumulate, QUAD_TYPE == FR_U8});                                         \
    }                                                                                                                  \
    const Multiplier name = {PACK_BYTE_QUADS, LANES,                                                                   \
                             PANEL,           QUAD_TYPE,                                                               \
                             multiply_quads,  convert_to_quads,                                                        \
                             slide_quads,     .multiply_codes = codes_by_quads};
