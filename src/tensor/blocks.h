/* The table of block formats: how files store quantised weights. A format unpacks to a BlockChunk without changing a
 * value, and kernels are written for the few BlockLayouts that chunks come in, not for each format. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Where the codes of a block lie. `period` codes in a row take the lowest `bits` of as many bytes, the next `period`
 * the bits above those, and so on until the bytes are full. So a period of 1 puts neighbours in one byte. */
typedef struct BitPlane {
    int bits; /* 1, 2, 4 or 8; 0 for a plane that is absent */
    int64_t period, offset;
} BitPlane;

static inline unsigned plane_code(BitPlane plane, const unsigned char *block, int64_t stride, int64_t index) {
    int64_t run = index / plane.period, per_byte = 8 / plane.bits;
    int64_t byte = plane.offset + run / per_byte * plane.period + index % plane.period;
    return (unsigned)block[byte * stride] >> run % per_byte * plane.bits & ((1U << plane.bits) - 1);
}

/* Sets the bits from `shift` on in the first `count` of `codes`, which are clear. */
void plane_unpack(BitPlane plane, const unsigned char *block, int count, int shift, uint8_t *codes);

/* The number that a code stands for. */
typedef enum CodeKind {
    CODE_INTEGER, /* code - zero */
    CODE_LEVEL,   /* levels[code] */
    CODE_E4M3,
    CODE_F16, /* these three have no scales */
    CODE_BF16,
    CODE_F32
} CodeKind;

/* What holds a scale or a minimum exactly. A power is a byte e that stands for 2^(e - 128). */
typedef enum ScaleKind { SCALE_NONE, SCALE_F16, SCALE_F32, SCALE_POWER } ScaleKind;

enum { BLOCK_LEVELS = 16, BLOCK_CHUNK = 256, SMALLEST_GROUP = 16 };

/* A value is scale * subscale * number + minimum * subminimum. Without `has_subscales`, both of those are 1. */
typedef struct BlockLayout {
    CodeKind kind;
    int bits; /* of a code: 2 to 6, 8, 16 or 32 */
    int zero;
    int span, group; /* values that share a scale, and a subscale: powers of two from SMALLEST_GROUP to BLOCK_CHUNK */
    ScaleKind scales, minima;
    bool has_subscales;
    const int8_t *levels;
} BlockLayout;

/* Up to BLOCK_CHUNK values of a row. */
typedef struct BlockChunk {
    uint8_t codes[BLOCK_CHUNK * sizeof(float)]; /* a byte each, or as many as a wider one has */
    float scales[BLOCK_CHUNK / SMALLEST_GROUP], minima[BLOCK_CHUNK / SMALLEST_GROUP];
    int8_t subscales[BLOCK_CHUNK / SMALLEST_GROUP], subminima[BLOCK_CHUNK / SMALLEST_GROUP];
} BlockChunk;

float code_number(const BlockLayout *layout, const uint8_t *codes, int index);
float chunk_scale(const BlockLayout *layout, const BlockChunk *chunk, int index); /* both levels, for that value */
float chunk_minimum(const BlockLayout *layout, const BlockChunk *chunk, int index);
void chunk_decode(const BlockLayout *layout, const BlockChunk *chunk, int count, float *values);

float power_scale(uint8_t exponent);
uint8_t power_exponent(float scale);
extern const int8_t doubled_e2m1[BLOCK_LEVELS];

typedef enum BlockFormatId {
    BLOCKS_NONE,
    BLOCKS_F32,
    BLOCKS_F16,
    BLOCKS_BF16,
    BLOCKS_Q1_0,
    BLOCKS_Q2_0,
    BLOCKS_Q4_0,
    BLOCKS_Q4_0_SEQUENTIAL, /* tract's first layout */
    BLOCKS_Q4_1,
    BLOCKS_Q5_0,
    BLOCKS_Q5_1,
    BLOCKS_Q8_0,
    BLOCKS_Q8_1,
    BLOCKS_Q2_K,
    BLOCKS_Q3_K,
    BLOCKS_Q4_K,
    BLOCKS_Q5_K,
    BLOCKS_Q6_K,
    BLOCKS_TQ1_0,
    BLOCKS_TQ2_0,
    BLOCKS_IQ4_NL,
    BLOCKS_IQ4_XS,
    BLOCKS_MXFP4,
    BLOCKS_NVFP4,
    BLOCKS_IQ1_S, /* the rest have codebooks */
    BLOCKS_IQ1_M,
    BLOCKS_IQ2_XXS,
    BLOCKS_IQ2_XS,
    BLOCKS_IQ2_S,
    BLOCKS_IQ3_XXS,
    BLOCKS_IQ3_S,
    BLOCK_FORMAT_COUNT
} BlockFormatId;

typedef struct BlockFormat {
    int values, bytes;
    BlockLayout layout;
    BitPlane low, high;               /* a code's bits */
    int scale_offset, minimum_offset; /* of a float16 or a power: `finish` reads a float32 */
    bool is_signed;                   /* the code is a two's complement byte */
    /* Optional: unpacks what those cannot describe, of the block whose values start at `first` in the chunk. */
    void (*finish)(const unsigned char *block, int first, BlockChunk *chunk);
} BlockFormat;

extern const BlockFormat block_formats[BLOCK_FORMAT_COUNT];
extern const char *const block_format_names[BLOCK_FORMAT_COUNT + 1]; /* GGUF's in lower case, where it has one */

const BlockFormat *block_format(const char *name); /* NULL if there is none */

static inline BlockFormatId block_format_id(const BlockFormat *format) {
    return (BlockFormatId)(format - block_formats);
}

/* The first `count` values of adjacent blocks, which they fill. `chunk` is zeroed first. */
void blocks_unpack(const BlockFormat *format, const unsigned char *blocks, int count, BlockChunk *chunk);
void blocks_unpack_scales(const BlockFormat *format, const unsigned char *blocks, int count,
                          BlockChunk *chunk); /* and minima */
