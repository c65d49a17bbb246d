#include "tensor/blocks.h"

#include "tensor/codebooks.h"
#include "tensor/type.h"

#include <math.h>
#include <string.h>

#define EACH_BYTE UINT64_C(0x0101010101010101)

static void or_eight(uint8_t *codes, uint64_t bytes) {
    uint64_t old;
    memcpy(&old, codes, sizeof old);
    old |= bytes;
    memcpy(codes, &old, sizeof old);
}

/* Eight neighbours, from the low end of `x`, in a byte each. */
static inline uint64_t spread_neighbours(const unsigned char *from, int bits) {
    uint64_t x = 0;
    memcpy(&x, from, (size_t)bits);
    x = (x | x << (32 - 4 * bits)) & ((UINT64_C(1) << 4 * bits) - 1) * UINT64_C(0x100000001);
    x = (x | x << (16 - 2 * bits)) & ((UINT64_C(1) << 2 * bits) - 1) * UINT64_C(0x1000100010001);
    return (x | x << (8 - bits)) & ((UINT64_C(1) << bits) - 1) * EACH_BYTE;
}

/* Loading is bound by this loop, so it takes eight codes at a time. */
void plane_unpack(BitPlane plane, const unsigned char *block, int count, int shift, uint8_t *codes) {
    const unsigned char *from = block + plane.offset;
    if (plane.bits == 4 && plane.period == 16 && count == 32 && !shift) { /* the commonest, in a form that vectorises */
        unsigned char bytes[16];
        memcpy(bytes, from, sizeof bytes);
        for (int i = 0; i < 16; i++) {
            codes[i] = bytes[i] & 15;
            codes[16 + i] = bytes[i] >> 4;
        }
        return;
    }
    int done = 0, period = plane.bits == 8 ? 8 : (int)plane.period;
    for (; period == 1 && done + 8 <= count; done += 8, from += plane.bits)
        or_eight(codes + done, (plane.bits == 4   ? spread_neighbours(from, 4)
                                : plane.bits == 2 ? spread_neighbours(from, 2)
                                                  : spread_neighbours(from, 1))
                                   << shift);
    const uint64_t mask = ((UINT64_C(1) << plane.bits) - 1) * EACH_BYTE;
    for (; period % 8 == 0 && done + period * (8 / plane.bits) <= count; from += period) {
        for (int bit = 0; bit < 8; bit += plane.bits) {
            for (int at = 0; at < period; at += 8, done += 8) {
                uint64_t bytes;
                memcpy(&bytes, from + at, sizeof bytes);
                or_eight(codes + done, (bytes >> bit & mask) << shift);
            }
        }
    }
    for (; done < count; done++)
        codes[done] |= (uint8_t)(plane_code(plane, block, 1, done) << shift);
}

float power_scale(uint8_t exponent) {
    uint32_t bits = exponent < 2 ? 0x00200000U << exponent : (uint32_t)(exponent - 1) << 23;
    float scale;
    memcpy(&scale, &bits, sizeof scale);
    return scale;
}

uint8_t power_exponent(float scale) {
    return scale > 0 ? (uint8_t)(ilogbf(scale) + 128) : 0;
}

static float half_at(const unsigned char *bytes) {
    return f16_to_f32((uint16_t)(bytes[0] | bytes[1] << 8));
}

float code_number(const BlockLayout *layout, const uint8_t *codes, int index) {
    const uint8_t *code = codes + (size_t)index * (size_t)((layout->bits + 7) / 8);
    float number;
    switch (layout->kind) {
    case CODE_INTEGER:
        return (float)(*code - layout->zero);
    case CODE_LEVEL:
        return layout->levels[*code];
    case CODE_E4M3:
        return (float)element_real(FR_F8E4M3FN, code);
    case CODE_F16:
        return half_at(code);
    case CODE_BF16:
        return bf16_to_f32((uint16_t)(code[0] | code[1] << 8));
    default:
        memcpy(&number, code, sizeof number);
        return number;
    }
}

float chunk_scale(const BlockLayout *layout, const BlockChunk *chunk, int index) {
    float scale = layout->scales ? chunk->scales[index / layout->span] : 1;
    int group = index / layout->group;
    return layout->has_subscales ? scale * (float)chunk->subscales[group] : scale;
}

float chunk_minimum(const BlockLayout *layout, const BlockChunk *chunk, int index) {
    float minimum = layout->minima ? chunk->minima[index / layout->span] : 0;
    int group = index / layout->group;
    return layout->has_subscales ? minimum * (float)chunk->subminima[group] : minimum;
}

void chunk_decode(const BlockLayout *layout, const BlockChunk *chunk, int count, float *values) {
    for (int first = 0; first < count; first += SMALLEST_GROUP) {
        float scale = chunk_scale(layout, chunk, first), minimum = chunk_minimum(layout, chunk, first);
        for (int i = first; i < first + SMALLEST_GROUP && i < count; i++) {
            float scaled = code_number(layout, chunk->codes, i) * scale;
            values[i] = layout->minima ? scaled + minimum : scaled;
        }
    }
}

/* ---- What planes cannot describe ---- */

static void finish_q1_0(const unsigned char *block, int first, BlockChunk *chunk) {
    plane_unpack((BitPlane){1, 1, 2}, block, 128, 1, chunk->codes + first);
}

static void finish_q2_k(const unsigned char *block, int first, BlockChunk *chunk) {
    (void)first;
    chunk->minima[0] = -chunk->minima[0];
    for (int i = 0; i < 16; i++) {
        chunk->subscales[i] = (int8_t)(block[i] & 15);
        chunk->subminima[i] = (int8_t)(block[i] >> 4);
    }
}

static void finish_q3_k(const unsigned char *block, int first, BlockChunk *chunk) {
    (void)first;
    for (int i = 0; i < 16; i++) {
        unsigned low = plane_code((BitPlane){4, 8, 96}, block, 1, i);
        chunk->subscales[i] = (int8_t)((int)(low | plane_code((BitPlane){2, 4, 104}, block, 1, i) << 4) - 32);
    }
}

/* Eight scales and eight minima of six bits in twelve bytes. The last four of each borrow the top bits of the first. */
static void finish_q4_k(const unsigned char *block, int first, BlockChunk *chunk) {
    (void)first;
    const unsigned char *scales = block + 4, *minima = block + 8, *rest = block + 12;
    chunk->minima[0] = -chunk->minima[0];
    for (int i = 0; i < 4; i++) {
        chunk->subscales[i] = (int8_t)(scales[i] & 63);
        chunk->subminima[i] = (int8_t)(minima[i] & 63);
        chunk->subscales[4 + i] = (int8_t)((rest[i] & 15) | scales[i] >> 6 << 4);
        chunk->subminima[4 + i] = (int8_t)(rest[i] >> 4 | minima[i] >> 6 << 4);
    }
}

static void finish_q6_k(const unsigned char *block, int first, BlockChunk *chunk) {
    (void)first;
    memcpy(chunk->subscales, block + 192, 16);
}

/* A byte is a fraction of 256 whose digits in base three are the codes. */
static void finish_tq1_0(const unsigned char *block, int first, BlockChunk *chunk) {
    static const struct { int bytes, digits; } runs[] = {{32, 5}, {16, 5}, {4, 4}};
    uint8_t *code = chunk->codes + first;
    for (int run = 0; run < 3; block += runs[run++].bytes)
        for (int digit = 0, power = 1; digit < runs[run].digits; digit++, power *= 3)
            for (int i = 0; i < runs[run].bytes; i++)
                *code++ = (uint8_t)((uint8_t)(block[i] * power) * 3 >> 8);
}

static void finish_iq4_xs(const unsigned char *block, int first, BlockChunk *chunk) {
    (void)first;
    for (int i = 0; i < 8; i++) {
        unsigned low = plane_code((BitPlane){4, 1, 4}, block, 1, i);
        chunk->subscales[i] = (int8_t)((int)(low | plane_code((BitPlane){2, 1, 2}, block, 1, i) << 4) - 32);
    }
}

/* The scales are E4M3 without a sign, where NaN stands for zero. They are halved, as the levels are doubled. */
static void finish_nvfp4(const unsigned char *block, int first, BlockChunk *chunk) {
    for (int i = 0; i < 4; i++) {
        uint8_t bits = block[i] & 0x7f;
        float scale = block[i] == 0x7f ? 0 : bits == 0x7f ? 480 : (float)element_real(FR_F8E4M3FN, &bits);
        chunk->scales[first / 16 + i] = scale / 2;
    }
}

/* ---- The table ---- */

static const int8_t nonlinear_levels[BLOCK_LEVELS] = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                      1,    13,   25,  38,  53,  69,  89,  113};
const int8_t doubled_e2m1[BLOCK_LEVELS] = {0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12};

/* clang-format off */
#define FLOATS(kind, bits) {kind, bits, 0, BLOCK_CHUNK, BLOCK_CHUNK, SCALE_NONE, SCALE_NONE, false, NULL}
#define ONE_LEVEL(bits, zero, span, minima) {CODE_INTEGER, bits, zero, span, span, SCALE_F16, minima, false, NULL}
#define TWO_LEVELS(bits, zero, group, minima) {CODE_INTEGER, bits, zero, 256, group, SCALE_F16, minima, true, NULL}
#define LEVELS(levels, span, group, scales) {CODE_LEVEL, 4, 0, span, group, scales, SCALE_NONE, (span) > (group), levels}
/* clang-format on */

const BlockFormat block_formats[BLOCK_FORMAT_COUNT] = {
    [BLOCKS_F32] = {1, 4, .layout = FLOATS(CODE_F32, 32)},
    [BLOCKS_F16] = {1, 2, .layout = FLOATS(CODE_F16, 16)},
    [BLOCKS_BF16] = {1, 2, .layout = FLOATS(CODE_BF16, 16)},
    [BLOCKS_Q1_0] = {128, 18, ONE_LEVEL(2, 1, 128, SCALE_NONE), .finish = finish_q1_0},
    [BLOCKS_Q2_0] = {64, 18, ONE_LEVEL(2, 1, 64, SCALE_NONE), .low = {2, 1, 2}},
    [BLOCKS_Q4_0] = {32, 18, ONE_LEVEL(4, 8, 32, SCALE_NONE), .low = {4, 16, 2}},
    [BLOCKS_Q4_0_SEQUENTIAL] = {32, 18, ONE_LEVEL(4, 8, 32, SCALE_NONE), .low = {4, 1, 2}},
    [BLOCKS_Q4_1] = {32, 20, ONE_LEVEL(4, 0, 32, SCALE_F16), .low = {4, 16, 4}, .minimum_offset = 2},
    [BLOCKS_Q5_0] = {32, 22, ONE_LEVEL(5, 16, 32, SCALE_NONE), .low = {4, 16, 6}, .high = {1, 1, 2}},
    [BLOCKS_Q5_1] = {32, 24, ONE_LEVEL(5, 0, 32, SCALE_F16), .low = {4, 16, 8}, .high = {1, 1, 4}, .minimum_offset = 2},
    [BLOCKS_Q8_0] = {32, 34, ONE_LEVEL(8, 128, 32, SCALE_NONE), .low = {8, 1, 2}, .is_signed = true},
    [BLOCKS_Q8_1] = {32, 36, ONE_LEVEL(8, 128, 32, SCALE_NONE), .low = {8, 1, 4}, .is_signed = true},
    [BLOCKS_Q2_K] = {256, 84, TWO_LEVELS(2, 0, 16, SCALE_F16), .low = {2, 32, 16}, .scale_offset = 80,
                     .minimum_offset = 82, .finish = finish_q2_k},
    [BLOCKS_Q3_K] = {256, 110, TWO_LEVELS(3, 4, 16, SCALE_NONE), .low = {2, 32, 32}, .high = {1, 32, 0},
                     .scale_offset = 108, .finish = finish_q3_k},
    [BLOCKS_Q4_K] = {256, 144, TWO_LEVELS(4, 0, 32, SCALE_F16), .low = {4, 32, 16}, .minimum_offset = 2,
                     .finish = finish_q4_k},
    [BLOCKS_Q5_K] = {256, 176, TWO_LEVELS(5, 0, 32, SCALE_F16), .low = {4, 32, 48}, .high = {1, 32, 16},
                     .minimum_offset = 2, .finish = finish_q4_k},
    [BLOCKS_Q6_K] = {256, 210, TWO_LEVELS(6, 32, 16, SCALE_NONE), .low = {4, 64, 0}, .high = {2, 32, 128},
                     .scale_offset = 208, .finish = finish_q6_k},
    [BLOCKS_TQ1_0] = {256, 54, ONE_LEVEL(2, 1, 256, SCALE_NONE), .scale_offset = 52, .finish = finish_tq1_0},
    [BLOCKS_TQ2_0] = {256, 66, ONE_LEVEL(2, 1, 256, SCALE_NONE), .low = {2, 32, 0}, .scale_offset = 64},
    [BLOCKS_IQ4_NL] = {32, 18, LEVELS(nonlinear_levels, 32, 32, SCALE_F16), .low = {4, 16, 2}},
    [BLOCKS_IQ4_XS] = {256, 136, LEVELS(nonlinear_levels, 256, 32, SCALE_F16), .low = {4, 16, 8},
                       .finish = finish_iq4_xs},
    [BLOCKS_MXFP4] = {32, 17, LEVELS(doubled_e2m1, 32, 32, SCALE_POWER), .low = {4, 16, 1}},
    [BLOCKS_NVFP4] = {64, 36, LEVELS(doubled_e2m1, 16, 16, SCALE_F16), .low = {4, 8, 4}, .finish = finish_nvfp4},
#ifdef FERRULE_HAS_GGUF
    [BLOCKS_IQ1_S] = {256, 50, LEVELS(iq1_levels, 256, 32, SCALE_F32), .finish = finish_iq1_s},
    [BLOCKS_IQ1_M] = {256, 56, LEVELS(iq1_levels, 256, 16, SCALE_F32), .finish = finish_iq1_m},
    [BLOCKS_IQ2_XXS] = {256, 66, LEVELS(iq2_levels, 256, 32, SCALE_F32), .finish = finish_iq2_xxs},
    [BLOCKS_IQ2_XS] = {256, 74, LEVELS(iq2_levels, 256, 16, SCALE_F32), .finish = finish_iq2_xs},
    [BLOCKS_IQ2_S] = {256, 82, LEVELS(iq2_levels, 256, 16, SCALE_F32), .finish = finish_iq2_s},
    [BLOCKS_IQ3_XXS] = {256, 98, LEVELS(iq3_xxs_levels, 256, 32, SCALE_F32), .finish = finish_iq3_xxs},
    [BLOCKS_IQ3_S] = {256, 110, LEVELS(iq3_s_levels, 256, 32, SCALE_F16), .finish = finish_iq3_s},
#endif
};

/* In the order of BlockFormatId. */
const char *const block_format_names[BLOCK_FORMAT_COUNT + 1] = {
    "",      "f32",   "f16",   "bf16",  "q1_0",    "q2_0",   "q4_0",  "q4_0_sequential", "q4_1",  "q5_0",   "q5_1",
    "q8_0",  "q8_1",  "q2_k",  "q3_k",  "q4_k",    "q5_k",   "q6_k",  "tq1_0",           "tq2_0", "iq4_nl", "iq4_xs",
    "mxfp4", "nvfp4", "iq1_s", "iq1_m", "iq2_xxs", "iq2_xs", "iq2_s", "iq3_xxs",         "iq3_s", NULL};

const BlockFormat *block_format(const char *name) {
    for (int id = 0; id < BLOCK_FORMAT_COUNT; id++)
        if (block_formats[id].values && strcmp(block_format_names[id], name) == 0)
            return &block_formats[id];
    return NULL;
}

void blocks_unpack_scales(const BlockFormat *format, const unsigned char *blocks, int count, BlockChunk *chunk) {
    const BlockLayout *layout = &format->layout;
    memset(chunk->scales, 0, sizeof *chunk - sizeof chunk->codes);
    for (int first = 0, span = 0; layout->scales && first < count; first += format->values, blocks += format->bytes) {
        const unsigned char *scale = blocks + format->scale_offset;
        chunk->scales[span] = layout->scales == SCALE_POWER ? power_scale(*scale) : half_at(scale);
        if (layout->minima)
            chunk->minima[span] = half_at(blocks + format->minimum_offset);
        if (format->finish)
            format->finish(blocks, first, chunk);
        span += format->values > layout->span ? format->values / layout->span : 1;
    }
}

void blocks_unpack(const BlockFormat *format, const unsigned char *blocks, int count, BlockChunk *chunk) {
    memset(chunk->codes, 0, (size_t)BLOCK_CHUNK * (size_t)((format->layout.bits + 7) / 8));
    if (format->values == 1)
        memcpy(chunk->codes, blocks, (size_t)count * (size_t)format->bytes);
    const unsigned char *block = blocks;
    for (int first = 0; format->low.bits && first < count; first += format->values, block += format->bytes) {
        plane_unpack(format->low, block, format->values, 0, chunk->codes + first);
        if (format->high.bits)
            plane_unpack(format->high, block, format->values, format->low.bits, chunk->codes + first);
    }
    blocks_unpack_scales(format, blocks, count, chunk);
    for (int i = 0; format->is_signed && i < BLOCK_CHUNK; i++)
        chunk->codes[i] ^= 0x80;
}
