/* The table of block formats: how files store quantised weights. Loaders and kernels take their offsets from here. */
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

enum { BLOCK_LEVELS = 16 };

/* A value is scale * (code - zero) + minimum, or scale * levels[code]. */
typedef struct BlockFormat {
    const char *name; /* GGUF's, where it has one */
    int values, bytes;
    BitPlane low, high; /* a code's bits */
    int zero;
    bool is_signed; /* the code is a two's complement byte */
    const int8_t *levels;
    int scale_offset; /* of an f16, or with `is_power` of a byte e that stands for 2^(e - 128) */
    bool is_power;
    int minimum_offset; /* of an f16; 0 if there is none */
} BlockFormat;

const BlockFormat *block_format(const char *name); /* NULL if there is none */
