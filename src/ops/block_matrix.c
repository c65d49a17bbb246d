#include "ops/block_matrix.h"

#include "ops/loops.h"

#include <string.h>

static const Tensor *operand_of(const BlockMatrix *matrix, int part, int which) {
    int input = matrix->first_input + part * PART_OPERANDS + which;
    const Value *value = node_input(matrix->node, input);
    return !value ? NULL : matrix->given ? &matrix->given[input] : value->constant;
}

bool block_matrix_can_pack(const Node *node) {
    const BlockAttrs *attrs = node->attrs;
    for (int i = first_part_input(node); i < node_own_input_count(node); i++) {
        const Value *operand = node->inputs[i];
        if (operand && (!operand->constant || value_type(operand) == FR_F64 || !tensor_count(operand->constant)))
            return false;
    }
    return attrs->format || attrs->block_size % SMALLEST_GROUP == 0;
}

static float parameter_at(const Tensor *tensor, int64_t row, int64_t block) {
    const void *element = element_at(tensor, row * tensor->strides[0] + block * tensor->strides[1]);
    return tensor->type == FR_F32   ? *(const float *)element
           : tensor->type == FR_F16 ? f16_to_f32(*(const uint16_t *)element)
                                    : (float)element_real(tensor->type, element);
}

/* Halves take a tenth off the bytes that a token reads, where they lose nothing. */
static bool fits_halves(const BlockMatrix *matrix) {
    for (int part = 0; part < matrix->parts; part++) {
        const Tensor *scales = operand_of(matrix, part, PART_SCALES);
        for (int64_t row = 0; scales->type != FR_F16 && row < scales->shape[0]; row++) {
            for (int64_t block = 0; block < scales->shape[1]; block++) {
                float scale = parameter_at(scales, row, block);
                if (f16_to_f32(f32_to_f16(scale)) != scale)
                    return false;
            }
        }
    }
    return true;
}

BlockLayout block_matrix_layout(const Node *node) {
    const BlockAttrs *attrs = node->attrs;
    if (attrs->format)
        return block_formats[attrs->format].layout;
    int span = (int)min_i64(attrs->block_size & -attrs->block_size, BLOCK_CHUNK);
    BlockLayout layout = {.bits = (int)attrs->bits, .span = span, .group = span, .scales = SCALE_F32};
    if (attrs->float_codes == FLOAT_CODES_E2M1) {
        layout.kind = CODE_LEVEL;
        layout.levels = doubled_e2m1;
        layout.scales = SCALE_POWER;
    } else if (attrs->float_codes == FLOAT_CODES_E4M3) {
        layout.kind = CODE_E4M3;
    } else if (node_input(node, first_part_input(node) + PART_ZEROS)) {
        layout.minima = SCALE_F32;
    } else {
        layout.zero = 1 << (attrs->bits - 1);
    }
    return layout;
}

BlockMatrix block_matrix_of(const Node *node, const Tensor *given) {
    const BlockAttrs *attrs = node->attrs;
    BlockMatrix matrix = {.attrs = attrs,
                          .layout = block_matrix_layout(node),
                          .depth = attrs->columns,
                          .experts = max_i64(attrs->experts, 1),
                          .node = node,
                          .given = given,
                          .first_input = first_part_input(node)};
    matrix.parts = (int)ceil_div(node_own_input_count(node) - matrix.first_input, PART_OPERANDS);
    matrix.part_rows = operand_of(&matrix, 0, PART_CODES)->shape[0];
    for (int part = 0; part < matrix.parts; part++) {
        int64_t rows = operand_of(&matrix, part, PART_CODES)->shape[0];
        matrix.rows += rows;
        matrix.part_rows = rows == matrix.part_rows ? rows : 0;
    }
    matrix.columns = matrix.rows / matrix.experts;
    if (!attrs->format && !given && matrix.layout.scales == SCALE_F32 && fits_halves(&matrix))
        matrix.layout.scales = SCALE_F16;
    return matrix;
}

BlockRow block_matrix_row(const BlockMatrix *matrix, int64_t expert, int64_t column) {
    int64_t each = matrix->columns / max_i64(matrix->attrs->stacks, 1);
    BlockRow row = {matrix, .index = (column / each * matrix->experts + expert) * each + column % each};
    int part = matrix->part_rows ? (int)(row.index / matrix->part_rows) : 0;
    row.index -= part * matrix->part_rows;
    for (; row.index >= operand_of(matrix, part, PART_CODES)->shape[0]; part++)
        row.index -= operand_of(matrix, part, PART_CODES)->shape[0];
    for (int i = 0; i < PART_OPERANDS; i++)
        row.operands[i] = operand_of(matrix, part, i);
    return row;
}

static const unsigned char *block_at(const BlockRow *row, int64_t block) {
    const Tensor *codes = row->operands[PART_CODES];
    return (const unsigned char *)codes->data + row->index * codes->strides[0] + block * codes->strides[1];
}

static void read_blocks(const BlockRow *row, int64_t first, int count, bool with_codes, BlockChunk *chunk) {
    const BlockFormat *format = &block_formats[row->matrix->attrs->format];
    const int64_t *strides = row->operands[PART_CODES]->strides;
    const unsigned char *blocks = block_at(row, first / format->values);
    unsigned char gathered[sizeof chunk->codes];
    bool is_dense = strides[2] == 1 && strides[1] == format->bytes;
    for (int i = 0; !is_dense && i < count / format->values * format->bytes; i++)
        gathered[i] = blocks[i / format->bytes * strides[1] + i % format->bytes * strides[2]];
    (with_codes ? blocks_unpack : blocks_unpack_scales)(format, is_dense ? blocks : gathered, count, chunk);
}

static void read_span_codes(const BlockRow *row, int64_t first, int count, uint8_t *codes) {
    const BlockAttrs *attrs = row->matrix->attrs;
    const unsigned char *block = block_at(row, first / attrs->block_size);
    int64_t stride = row->operands[PART_CODES]->strides[2], within = first % attrs->block_size;
    BitPlane plane = block_plane(attrs);
    if (stride == 1 && (plane.period == 1 || count == attrs->block_size))
        plane_unpack(plane, block + within * plane.bits / 8, count, 0, codes);
    else
        for (int i = 0; i < count; i++)
            codes[i] = (uint8_t)plane_code(plane, block, stride, within + i);
}

static void read_operands(const BlockRow *row, int64_t first, int count, bool with_codes, BlockChunk *chunk) {
    const BlockLayout *layout = &row->matrix->layout;
    memset(chunk->codes, 0, BLOCK_CHUNK);
    memset(chunk->scales, 0, sizeof *chunk - sizeof chunk->codes);
    for (int at = 0, i = 0; at < count; at += layout->span, i++) {
        int64_t block = (first + at) / row->matrix->attrs->block_size;
        if (with_codes)
            read_span_codes(row, first + at, (int)min_i64(layout->span, count - at), chunk->codes + at);
        float scale = parameter_at(row->operands[PART_SCALES], row->index, block);
        chunk->scales[i] = layout->scales == SCALE_POWER ? power_scale((uint8_t)scale) : scale;
        if (layout->minima)
            chunk->minima[i] = -parameter_at(row->operands[PART_ZEROS], row->index, block) * scale;
    }
}

static void read_chunk(const BlockRow *row, int64_t first, bool with_codes, BlockChunk *chunk) {
    int count = (int)min_i64(BLOCK_CHUNK, row->matrix->depth - first);
    (row->matrix->attrs->format ? read_blocks : read_operands)(row, first, count, with_codes, chunk);
}

void block_row_read(const BlockRow *row, int64_t first, BlockChunk *chunk) {
    read_chunk(row, first, true, chunk);
}

void block_row_read_scales(const BlockRow *row, int64_t first, BlockChunk *chunk) {
    read_chunk(row, first, false, chunk);
}
