#include "runtime/packed_codes.h"

#include "base/arithmetic.h"

#include <string.h>

#define EACH_BYTE 0x01010101U

PackedCodes packed_codes_describe(const BlockMatrix *matrix, int64_t band) {
    const BlockLayout *layout = &matrix->layout;
    PackedCodes p = {.layout = *layout,
                     .low_bits = low_code_bits(layout->bits),
                     .span_shift = __builtin_ctz((unsigned)layout->span),
                     .group_shift = __builtin_ctz((unsigned)layout->group),
                     .band = band,
                     .units = ceil_div(matrix->depth, UNIT_VALUES),
                     .expert_bands = ceil_div(matrix->columns, band)};
    p.high_bits = layout->bits - p.low_bits;
    int64_t spans = BLOCK_CHUNK / layout->span * band;
    int64_t groups = layout->has_subscales ? BLOCK_CHUNK / layout->group * band : 0;
    p.minima_at = (ptrdiff_t)round_up(spans * scale_bytes(layout->scales), 4);
    p.subscales_at = p.minima_at + (ptrdiff_t)(spans * scale_bytes(layout->minima));
    p.subminima_at = p.subscales_at + (ptrdiff_t)groups;
    p.units_at = (ptrdiff_t)round_up(p.subminima_at + (layout->minima ? groups : 0), 4);
    p.unit_bytes = (ptrdiff_t)(4 * band * layout->bits);
    p.chunk_bytes = p.units_at + CHUNK_UNITS * p.unit_bytes;
    p.band_bytes = (ptrdiff_t)(ceil_div(p.units, CHUNK_UNITS) * p.units_at + p.units * p.unit_bytes);
    p.bytes = (size_t)(matrix->experts * p.expert_bands) * (size_t)p.band_bytes;
    return p;
}

static void put_scales(ScaleKind kind, const float *scales, int count, int64_t band, int64_t column, char *to) {
    for (int64_t i = 0, at = column; kind && i < count; i++, at += band) {
        if (kind == SCALE_F32)
            ((float *)to)[at] = scales[i];
        else if (kind == SCALE_F16)
            ((uint16_t *)to)[at] = f32_to_f16(scales[i]);
        else
            ((uint8_t *)to)[at] = power_exponent(scales[i]);
    }
}

static void get_scales(ScaleKind kind, float *scales, int count, int64_t band, int64_t column, const char *from) {
    for (int64_t i = 0, at = column; kind && i < count; i++, at += band)
        scales[i] = kind == SCALE_F32   ? ((const float *)from)[at]
                    : kind == SCALE_F16 ? f16_to_f32(((const uint16_t *)from)[at])
                                        : power_scale(((const uint8_t *)from)[at]);
}

/* The words of `bits` bits of a unit's codes, from bit `shift` on. */
static inline void put_plane(const uint8_t *codes, int bits, int shift, int64_t band, uint32_t *to) {
    for (int w = 0; w < bits; w++) {
        uint32_t word = 0, quad;
        for (int bit = 0; bit < 8; bit += bits, codes += 4) {
            memcpy(&quad, codes, sizeof quad);
            word |= (quad >> shift & ((1U << bits) - 1) * EACH_BYTE) << bit;
        }
        to[w * band] = word;
    }
}

static void get_plane(uint8_t *codes, int bits, int shift, int64_t band, const uint32_t *from) {
    for (int i = 0; bits && i < UNIT_VALUES; i++) {
        uint32_t word = from[i / 4 / (8 / bits) * band];
        codes[i] |= (uint8_t)((word >> (i % 4 * 8 + i / 4 % (8 / bits) * bits) & ((1U << bits) - 1)) << shift);
    }
}

static void put_unit(const PackedCodes *p, const uint8_t *codes, int64_t column, char *unit) {
    uint32_t *words = (uint32_t *)unit + column;
    if (p->layout.kind == CODE_F16)
        for (int i = 0; i < UNIT_VALUES; i++)
            memcpy((uint16_t *)unit + i * p->band + column, codes + 2 * i, 2);
    else if (p->low_bits >= 8)
        for (int w = 0; w < p->low_bits; w++)
            memcpy(words + w * p->band, codes + 4 * w, 4);
    else if (p->low_bits == 4) /* each with a constant, so that its loops unroll */
        put_plane(codes, 4, 0, p->band, words);
    else
        put_plane(codes, 2, 0, p->band, words);
    if (p->high_bits == 2)
        put_plane(codes, 2, p->low_bits, p->band, words + p->low_bits * p->band);
    else if (p->high_bits == 1)
        put_plane(codes, 1, p->low_bits, p->band, words + p->low_bits * p->band);
}

static void get_unit(const PackedCodes *p, uint8_t *codes, int64_t column, const char *unit) {
    const uint32_t *words = (const uint32_t *)unit + column;
    if (p->layout.kind == CODE_F16) {
        for (int i = 0; i < UNIT_VALUES; i++)
            memcpy(codes + 2 * i, (const uint16_t *)unit + i * p->band + column, 2);
    } else if (p->low_bits >= 8) {
        for (int w = 0; w < p->low_bits; w++)
            memcpy(codes + 4 * w, words + w * p->band, 4);
    } else {
        get_plane(codes, p->low_bits, 0, p->band, words);
        get_plane(codes, p->high_bits, p->low_bits, p->band, words + p->low_bits * p->band);
    }
}

static int64_t units_from(const PackedCodes *p, int64_t first) {
    return min_i64(CHUNK_UNITS, p->units - first / UNIT_VALUES);
}

static void put_chunk(const PackedCodes *p, const BlockChunk *chunk, int64_t column, int64_t units, char *to) {
    const BlockLayout *layout = &p->layout;
    put_scales(layout->scales, chunk->scales, BLOCK_CHUNK / layout->span, p->band, column, to);
    put_scales(layout->minima, chunk->minima, BLOCK_CHUNK / layout->span, p->band, column, to + p->minima_at);
    for (int i = 0; layout->has_subscales && i < BLOCK_CHUNK / layout->group; i++) {
        ((int8_t *)to)[p->subscales_at + i * p->band + column] = chunk->subscales[i];
        if (layout->minima)
            ((int8_t *)to)[p->subminima_at + i * p->band + column] = chunk->subminima[i];
    }
    for (int64_t unit = 0; unit < units; unit++)
        put_unit(p, chunk->codes + unit * UNIT_VALUES * ceil_div(layout->bits, 8), column,
                 to + p->units_at + unit * p->unit_bytes);
}

void packed_codes_write(const PackedCodes *p, const BlockMatrix *matrix, int64_t number, void *band) {
    int64_t first_column = number % p->expert_bands * p->band;
    int64_t columns = min_i64(p->band, matrix->columns - first_column);
    if (columns < p->band)
        memset(band, 0, (size_t)p->band_bytes);
    for (int64_t column = 0; column < columns; column++) {
        BlockRow row = block_matrix_row(matrix, number / p->expert_bands, first_column + column);
        char *to = band;
        for (int64_t first = 0; first < matrix->depth; first += BLOCK_CHUNK, to += p->chunk_bytes) {
            BlockChunk chunk;
            block_row_read(&row, first, &chunk);
            put_chunk(p, &chunk, column, units_from(p, first), to);
        }
    }
}

void packed_codes_read(const PackedCodes *p, const void *band, int64_t column, int64_t first, BlockChunk *chunk) {
    const BlockLayout *layout = &p->layout;
    const char *from = (const char *)band + first / BLOCK_CHUNK * p->chunk_bytes;
    *chunk = (BlockChunk){0};
    get_scales(layout->scales, chunk->scales, BLOCK_CHUNK / layout->span, p->band, column, from);
    get_scales(layout->minima, chunk->minima, BLOCK_CHUNK / layout->span, p->band, column, from + p->minima_at);
    for (int i = 0; layout->has_subscales && i < BLOCK_CHUNK / layout->group; i++) {
        chunk->subscales[i] = ((const int8_t *)from)[p->subscales_at + i * p->band + column];
        if (layout->minima)
            chunk->subminima[i] = ((const int8_t *)from)[p->subminima_at + i * p->band + column];
    }
    for (int64_t unit = 0; unit < units_from(p, first); unit++)
        get_unit(p, chunk->codes + unit * UNIT_VALUES * ceil_div(layout->bits, 8), column,
                 from + p->units_at + unit * p->unit_bytes);
}

void block_matrix_key(WeightStore *store, Digest *key, const Node *node) {
    const BlockAttrs *attrs = node->attrs;
    int64_t form[] = {attrs->format,      attrs->bits,    attrs->block_size, attrs->split_nibbles,
                      attrs->float_codes, attrs->columns, attrs->experts,    attrs->stacks};
    digest_add(key, form, sizeof form);
    for (int i = first_part_input(node); i < node_own_input_count(node); i++)
        if (node->inputs[i])
            weights_key_add(store, key, node->inputs[i]->constant);
}

void block_matrix_packed(WeightStore *store, const Node *node) {
    for (int i = first_part_input(node); i < node_own_input_count(node); i++)
        if (node->inputs[i])
            weights_packed(store, node->inputs[i]->constant);
}
