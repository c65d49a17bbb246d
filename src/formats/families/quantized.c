/* The forms in which quantised checkpoints are published, as the operands of a block op. No value changes. */
#include "base/arithmetic.h"
#include "formats/families/model.h"
#include "graph/polynomial.h"

#include <string.h>

enum { FP8_BLOCK = 128, MXFP4_BLOCK = 32, WORD_BITS = 32, BAND = 64 };

static bool check_form(const Model *m, Label stem, bool holds) {
    return BUILDER_CHECK(m->b, holds, "the quantised tensors of '%s' are missing, or do not agree", stem.chars);
}

static Value *adopt(Builder *b, Tensor *tensor) {
    Value *value = builder_tensor(b, tensor);
    tensor_release(tensor);
    return value;
}

/* A checkpoint may have been made for FP8 weights alone. */
static bool rounds_activations(const Model *m) {
    const char *method = setting_text(setting_of(m, NULL, "quantization_config.quant_method"), 0);
    const char *scheme = setting_text(setting_of(m, NULL, "quantization_config.activation_scheme"), 0);
    const Tensor *bits = setting_of(m, NULL, "quantization_config.config_groups.group_0.input_activations.num_bits");
    return (method && strcmp(method, "fbgemm_fp8") == 0) || (scheme && strcmp(scheme, "none") != 0) || bits;
}

/* A scale for the matrix, for each row, or for each tile. */
static void read_fp8(const Model *m, Label stem, const Weight *weight, Part *part) {
    const Weight *scales = weight_at(m, stem, ".weight_scale_inv");
    Tensor given, own;
    if (!scales && !(scales = weight_at(m, stem, ".weight_scale")))
        scales = weight_at(m, stem, "_scale_inv");
    if (!check_form(m, stem,
                    scales && scales->bytes.size && weight->bytes.size && (weight->rank == 2 || weight->rank == 3)) ||
        !weight_floats(m, scales, &given))
        return;
    int64_t experts = weight->rank == 3 ? weight->shape[0] : 1, rows = weight->shape[weight->rank - 2],
            depth = weight->shape[weight->rank - 1];
    int64_t across = given.rank == weight->rank ? given.shape[given.rank - 1] : 1,
            down = tensor_count(&given) / across / experts;
    const Tensor *tile = setting_of(m, NULL, "quantization_config.weight_block_size");
    bool is_stated = tile && tile->type != FR_STRING && tensor_count(tile) == 2 && tensor_real(tile, 0) >= 1 &&
                     tensor_real(tile, 1) >= 1 && tensor_real(tile, 0) + tensor_real(tile, 1) < INT32_MAX;
    int64_t height = down == 1 ? rows : down == rows ? 1 : is_stated ? tensor_integer(tile, 0) : FP8_BLOCK;
    int64_t width = across == 1 ? depth
                    : is_stated ? tensor_integer(tile, 1)
                                : FP8_BLOCK,
            size = common_divisor(width, depth);
    if (check_form(m, stem, ceil_div(rows, height) == down && ceil_div(depth, width) == across) &&
        !tensor_allocate(FR_F32, 2, (int64_t[]){experts * rows, depth / size}, &own, m->b->error)) {
        for (int64_t row = 0; row < own.shape[0]; row++)
            for (int64_t block = 0; block < own.shape[1]; block++)
                ((float *)own.data)[row * own.shape[1] + block] =
                    ((float *)given.data)[(row / rows * down + row % rows / height) * across + block * size / width];
        Tensor codes = weight_view(weight, 0, experts * rows, depth / size, size);
        *part = (Part){{.bits = 8,
                        .block_size = size,
                        .float_codes = FLOAT_CODES_E4M3,
                        .columns = depth,
                        .fp8_activations = rounds_activations(m)},
                       experts * rows,
                       {builder_tensor(m->b, &codes), adopt(m->b, &own)},
                       NULL};
    }
    tensor_release(&given);
}

static void read_mxfp4(const Model *m, Label stem, const Weight *blocks, Part *part) {
    const Weight *scales = weight_at(m, stem, "_scales");
    if (!check_form(m, stem,
                    scales && blocks->type == FR_U8 && scales->type == FR_U8 && blocks->rank == 4 &&
                        blocks->shape[3] == MXFP4_BLOCK / 2 && blocks->bytes.size &&
                        scales->bytes.size == blocks->bytes.size / (MXFP4_BLOCK / 2)))
        return;
    int64_t rows = blocks->shape[0] * blocks->shape[1], count = blocks->shape[2];
    Tensor codes = weight_view(blocks, 0, rows, count, MXFP4_BLOCK / 2),
           exponents = weight_view(scales, 0, rows, count, 1);
    exponents.rank = 2;
    *part =
        (Part){{.bits = 4, .block_size = MXFP4_BLOCK, .float_codes = FLOAT_CODES_E2M1, .columns = count * MXFP4_BLOCK},
               rows,
               {builder_tensor(m->b, &codes), builder_tensor(m->b, &exponents)},
               NULL};
}

/* ---- Integers that are packed in 32-bit words ---- */

typedef struct Packing {
    const char *codes, *scales, *zeros, *groups; /* suffixes */
    bool rows_first;                             /* [N, K], and not [K, N] */
    bool packs_rows;    /* a word's codes are of several rows. Those of zero points always are */
    bool shuffles;      /* a word holds its even codes, and then its odd ones */
    int zero_shortfall; /* of what is stored */
} Packing;

static const Packing awq = {".qweight", ".scales", ".qzeros", ".g_idx", .packs_rows = true, .shuffles = true};
static const Packing gptq = {".qweight", ".scales", ".qzeros", ".g_idx", .zero_shortfall = 1};
static const Packing gptq_v2 = {".qweight", ".scales", ".qzeros", ".g_idx", .zero_shortfall = 0};
static const Packing compressed = {".weight_packed", ".weight_scale", ".weight_zero_point", ".weight_g_idx",
                                   .rows_first = true};

typedef struct Packed {
    const Packing *packing;
    const Weight *codes, *scales, *zeros, *groups;
    int bits;
    int64_t rows, depth, blocks;
} Packed;

static uint32_t word_at(const Weight *weight, int64_t index) {
    uint32_t word;
    memcpy(&word, blob_bytes(weight->bytes) + index * 4, sizeof word);
    return word;
}

static unsigned code_at(const Packed *p, const Weight *from, bool packs_rows, int64_t row, int64_t column) {
    int shift = p->bits == 2 ? 4 : p->bits == 4 ? 3 : 2;
    int64_t *packed = packs_rows ? &row : &column, place = *packed & ((1 << shift) - 1);
    *packed >>= shift;
    place = p->packing->shuffles ? place / 2 + (place % 2 << (shift - 1)) : place;
    return word_at(from, p->packing->rows_first ? row * from->shape[1] + column : column * from->shape[1] + row) >>
               place * p->bits &
           ((1U << p->bits) - 1);
}

static bool has_shape(const Packed *p, const Weight *weight, int64_t rows, int64_t columns) {
    return weight->rank == 2 && weight->shape[!p->packing->rows_first] == rows &&
           weight->shape[p->packing->rows_first] == columns;
}

static bool measure(Packed *p) {
    bool rows_first = p->packing->rows_first, packs_rows = p->packing->packs_rows;
    int64_t each = WORD_BITS / p->bits;
    if (!p->scales || p->scales->rank != 2 || !p->scales->bytes.size || p->codes->rank != 2 || p->codes->type != FR_I32)
        return false;
    p->rows = p->scales->shape[!rows_first];
    p->blocks = p->scales->shape[rows_first];
    p->depth = p->codes->shape[rows_first] * (packs_rows ? 1 : each);
    return p->depth && p->depth % (p->blocks * (8 / p->bits)) == 0 &&
           has_shape(p, p->codes, packs_rows ? ceil_div(p->rows, each) : p->rows, p->codes->shape[rows_first]) &&
           (!p->zeros || (p->zeros->type == FR_I32 && has_shape(p, p->zeros, ceil_div(p->rows, each), p->blocks))) &&
           (!p->groups || (p->groups->type == FR_I32 && p->groups->rank == 1 && p->groups->shape[0] == p->depth));
}

/* The columns sorted by their groups. False unless each group is as large. */
static bool sort_columns(const Packed *p, int32_t *order, int64_t *filled, bool *has_moved) {
    int64_t size = p->depth / p->blocks;
    for (int64_t column = 0; column < p->depth; column++) {
        int64_t group = p->groups ? word_at(p->groups, column) : column / size;
        if (group >= p->blocks || filled[group] == size)
            return false;
        *has_moved |= group * size + filled[group] != column;
        order[group * size + filled[group]++] = (int32_t)column;
    }
    return true;
}

/* A band of rows at a time, so that a transposed matrix is read through the cache. */
static Value *build_codes(Builder *b, const Packed *p, const int32_t *order, bool has_moved) {
    int64_t each = 8 / p->bits, row_bytes = p->depth / each;
    Tensor codes = weight_view(p->codes, 0, p->rows, p->blocks, row_bytes / p->blocks);
    if (p->packing->rows_first && !has_moved)
        return builder_tensor(b, &codes);
    if (tensor_allocate(FR_U8, 3, (int64_t[]){p->rows, p->blocks, row_bytes / p->blocks}, &codes, b->error) != FR_OK)
        return NULL;
    for (int64_t first = 0; first < p->rows; first += BAND) {
        for (int64_t at = 0; at < row_bytes; at++) {
            for (int64_t row = first; row < min_i64(first + BAND, p->rows); row++) {
                unsigned byte = 0;
                for (int i = 0; i < each; i++)
                    byte |= code_at(p, p->codes, p->packing->packs_rows, row, order[at * each + i]) << i * p->bits;
                ((uint8_t *)codes.data)[row * row_bytes + at] = (uint8_t)byte;
            }
        }
    }
    return adopt(b, &codes);
}

static Value *build_zeros(Builder *b, const Packed *p) {
    Tensor zeros;
    if (!p->zeros || builder_failed(b) ||
        tensor_allocate(FR_U8, 2, (int64_t[]){p->rows, p->blocks}, &zeros, b->error) != FR_OK)
        return NULL;
    for (int64_t i = 0; i < p->rows * p->blocks; i++)
        ((uint8_t *)zeros.data)[i] = (uint8_t)((code_at(p, p->zeros, true, i / p->blocks, i % p->blocks) +
                                                (unsigned)p->packing->zero_shortfall) &
                                               ((1U << p->bits) - 1));
    return adopt(b, &zeros);
}

static void read_packed(const Model *m, Label stem, const Packing *packing, Part *part) {
    Builder *b = m->b;
    Packed p = {packing,
                weight_at(m, stem, packing->codes),
                weight_at(m, stem, packing->scales),
                weight_at(m, stem, packing->zeros),
                weight_at(m, stem, packing->groups),
                .bits = (int)setting_count(
                    m, NULL, "quantization_config.bits|quantization_config.config_groups.group_0.weights.num_bits", 4)};
    if (p.bits != 2 && p.bits != 4 && p.bits != 8)
        builder_fail(b, FR_UNSUPPORTED, "weights of %d bits are not supported, only 2, 4 and 8", p.bits);
    if (builder_failed(b) || !check_form(m, stem, measure(&p)))
        return;
    int32_t *order = NEW_ARRAY(int32_t, p.depth);
    int64_t *filled = NEW_ARRAY(int64_t, p.blocks);
    bool has_moved = false;
    if (!order || !filled)
        builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
    else if (check_form(m, stem, sort_columns(&p, order, filled, &has_moved))) {
        Value *scales = build_weight_floats(m, p.scales);
        Tensor columns = tensor_over(FR_I32, 1, &p.depth, order);
        *part = (Part){{.bits = p.bits, .block_size = p.depth / p.blocks, .columns = p.depth},
                       p.rows,
                       {build_codes(b, &p, order, has_moved),
                        packing->rows_first ? scales : build_swap_axes(b, scales, 0, 1), build_zeros(b, &p)},
                       has_moved ? builder_tensor(b, &columns) : NULL};
    }
    memory_free(order);
    memory_free(filled);
}

/* NULL, and a failure, for the layouts that were made for one kernel. */
static const Packing *packing_of_qweight(const Model *m) {
    const char *method = setting_text(setting_of(m, NULL, "quantization_config.quant_method"), 0);
    const char *layout = setting_text(
        setting_of(m, NULL,
                   "quantization_config.checkpoint_format|quantization_config.format|quantization_config.version"),
        0);
    if (method && !strcmp(method, "awq") && (!layout || equal_ignoring_case(layout, "gemm")))
        return &awq;
    if (method && !strcmp(method, "gptq") && (!layout || !strcmp(layout, "gptq") || !strcmp(layout, "gptq_v2")))
        return layout && !strcmp(layout, "gptq_v2") ? &gptq_v2 : &gptq;
    return builder_fail(m->b, FR_UNSUPPORTED, "packed weights of the layout '%s' are not supported",
                        layout ? layout : "unstated");
}

bool read_quantized_part(const Model *m, Label stem, Part *part) {
    const Weight *weight = weight_at(m, stem, ".weight"), *blocks = weight_at(m, stem, "_blocks");
    weight = weight ? weight : weight_at(m, stem, "");
    const Packing *packing = weight_at(m, stem, compressed.codes) ? &compressed
                             : weight_at(m, stem, gptq.codes)     ? packing_of_qweight(m)
                                                                  : NULL;
    if (weight && weight->type == FR_F8E4M3FN)
        read_fp8(m, stem, weight, part);
    else if (blocks)
        read_mxfp4(m, stem, blocks, part);
    else if (packing)
        read_packed(m, stem, packing, part);
    return part->rows || builder_failed(m->b);
}
