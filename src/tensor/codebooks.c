#include "tensor/codebooks.h"

#include "tensor/type.h"

/* A code's top bit picks the second half: the negative levels, or for IQ1 those shifted down by an eighth and not up.
 */
const int8_t iq1_levels[BLOCK_LEVELS] = {-7, 1, 9, [8] = -9, -1, 7};
const int8_t iq2_levels[BLOCK_LEVELS] = {8, 25, 43, [8] = -8, -25, -43};
const int8_t iq3_xxs_levels[BLOCK_LEVELS] = {4, 12, 20, 28, 36, 44, 52, 62, -4, -12, -20, -28, -36, -44, -52, -62};
const int8_t iq3_s_levels[BLOCK_LEVELS] = {1, 3, 5, 7, 9, 11, 13, 15, -1, -3, -5, -7, -9, -11, -13, -15};

enum { RUNS = BLOCK_CHUNK / 8 };

static unsigned u16_at(const unsigned char *bytes, int64_t index) {
    return bytes[2 * index] | (unsigned)bytes[2 * index + 1] << 8;
}

static unsigned u32_at(const unsigned char *bytes, int64_t index) {
    return u16_at(bytes, 2 * index) | u16_at(bytes, 2 * index + 1) << 16;
}

static unsigned nibble_at(const unsigned char *bytes, int index) {
    return plane_code((BitPlane){4, 1, 0}, bytes, 1, index);
}

/* Seven signs are stored, and the eighth makes the number of negative ones even. */
static unsigned with_parity(unsigned signs) {
    return (signs & 127) | (unsigned)__builtin_parity(signs & 127) << 7;
}

static void set_run(BlockChunk *chunk, int run, unsigned entry, int bits, unsigned signs) {
    for (int i = 0; i < 8; i++)
        chunk->codes[run * 8 + i] = (uint8_t)((entry >> i * bits & ((1U << bits) - 1)) | (signs >> i & 1) << 3);
}

static int8_t odd_subscale(unsigned stored) {
    return (int8_t)(2 * stored + 1);
}

void finish_iq1_s(const unsigned char *block, int first, BlockChunk *chunk) {
    (void)first;
    chunk->scales[0] /= 8;
    for (int run = 0; run < RUNS; run++) {
        unsigned rest = u16_at(block + 34, run / 4);
        set_run(chunk, run, iq1_entries[block[2 + run] | (rest >> run % 4 * 3 & 7) << 8], 2, rest >> 15 ? 255 : 0);
        chunk->subscales[run / 4] = odd_subscale(rest >> 12 & 7);
    }
}

void finish_iq1_m(const unsigned char *block, int first, BlockChunk *chunk) {
    (void)first;
    unsigned scale = 0;
    for (int i = 0; i < 4; i++)
        scale |= u16_at(block + 48, i) >> 12 << 4 * i;
    chunk->scales[0] = f16_to_f32((uint16_t)scale) / 8;
    for (int run = 0; run < RUNS; run++) {
        unsigned rest = nibble_at(block + 32, run);
        set_run(chunk, run, iq1_entries[block[run] | (rest & 7) << 8], 2, rest >> 3 ? 255 : 0);
        chunk->subscales[run / 2] = odd_subscale(u16_at(block + 48, run / 8) >> run / 2 % 4 * 3 & 7);
    }
}

void finish_iq2_xxs(const unsigned char *block, int first, BlockChunk *chunk) {
    (void)first;
    chunk->scales[0] /= 8;
    for (int run = 0; run < RUNS; run++) {
        unsigned rest = u32_at(block + 2, run / 4 * 2 + 1);
        set_run(chunk, run, iq2_xxs_entries[block[2 + run / 4 * 8 + run % 4]], 2, with_parity(rest >> run % 4 * 7));
        chunk->subscales[run / 4] = odd_subscale(rest >> 28);
    }
}

void finish_iq2_xs(const unsigned char *block, int first, BlockChunk *chunk) {
    (void)first;
    chunk->scales[0] /= 8;
    for (int run = 0; run < RUNS; run++) {
        unsigned stored = u16_at(block + 2, run);
        set_run(chunk, run, iq2_xs_entries[stored & 511], 2, with_parity(stored >> 9));
        chunk->subscales[run / 2] = odd_subscale(nibble_at(block + 66, run / 2));
    }
}

void finish_iq2_s(const unsigned char *block, int first, BlockChunk *chunk) {
    (void)first;
    chunk->scales[0] /= 8;
    for (int run = 0; run < RUNS; run++) {
        unsigned high = plane_code((BitPlane){2, 1, 66}, block, 1, run);
        set_run(chunk, run, iq2_s_entries[block[2 + run] | high << 8], 2, block[34 + run]);
        chunk->subscales[run / 2] = odd_subscale(nibble_at(block + 74, run / 2));
    }
}

void finish_iq3_xxs(const unsigned char *block, int first, BlockChunk *chunk) {
    (void)first;
    chunk->scales[0] /= 4;
    for (int run = 0; run < RUNS; run++) {
        unsigned rest = u32_at(block + 66, run / 4);
        unsigned entry = iq3_xxs_entries[block[2 + 2 * run]] | (unsigned)iq3_xxs_entries[block[3 + 2 * run]] << 12;
        set_run(chunk, run, entry, 3, with_parity(rest >> run % 4 * 7));
        chunk->subscales[run / 4] = odd_subscale(rest >> 28);
    }
}

void finish_iq3_s(const unsigned char *block, int first, BlockChunk *chunk) {
    (void)first;
    for (int run = 0; run < RUNS; run++) {
        unsigned entry = 0;
        for (int half = 0; half < 2; half++) {
            unsigned high = plane_code((BitPlane){1, 1, 66}, block, 1, 2 * run + half);
            entry |= (unsigned)iq3_s_entries[block[2 + 2 * run + half] | high << 8] << 12 * half;
        }
        set_run(chunk, run, entry, 3, block[74 + run]);
        chunk->subscales[run / 4] = odd_subscale(nibble_at(block + 106, run / 4));
    }
}
