/* Standard and tract spellings of matrix products and attention. */
#include "formats/nnef/write/writer.h"

static const char *matrix_operand(Sheet *sheet, const Value *x, int rank, bool transposed) {
    int order[FR_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        order[axis] = transposed && axis >= rank - 2 ? 2 * rank - 3 - axis : axis;
    return operand_as(sheet, x, rank, order);
}

static bool write_matmul(Sheet *sheet, const Node *node) {
    const Value *x = node->inputs[0], *y = node->inputs[1];
    if (value_type(x) != value_type(node->outputs[0]))
        return false;
    int rank = value_rank(node->outputs[0]);
    bool transposes_x = is_stored_transposed(sheet, x), transposes_y = is_stored_transposed(sheet, y);
    const char *left = matrix_operand(sheet, x, rank, transposes_x),
               *right = matrix_operand(sheet, y, rank, transposes_y);
    return emit_result(sheet, node, "matmul(%s, %s, transposeA = %s, transposeB = %s)", left, right,
                       text_of_logical(transposes_x), text_of_logical(transposes_y));
}

/* The matrix whose operands start at input `first`, or NULL unless it is constant and has Q4_0's form. */
static const char *q4_0_matrix(Sheet *sheet, const Node *node, int first) {
    const BlockAttrs *attrs = node->attrs;
    const Value *codes = node->inputs[first], *scales = node_input(node, first + PART_SCALES);
    int values = block_format(SAVED_BLOCKS)->values;
    bool is_q4_0 = !attrs->format && !attrs->float_codes && !attrs->half_activations &&
                   node->input_count <= first + PART_OPERANDS && attrs->bits == 4 && attrs->block_size == values &&
                   attrs->columns % values == 0 && attrs->split_nibbles && !attrs->int8_activations &&
                   !node_input(node, first + 2) && value_type(scales) == FR_F16 && codes->constant &&
                   scales->constant && tensor_count(codes->constant);
    return is_q4_0 ? q4_0_operand(sheet, codes, scales) : NULL;
}

static bool write_block_dequantize(Sheet *sheet, const Node *node) {
    const char *matrix = value_type(node->outputs[0]) == FR_F32 ? q4_0_matrix(sheet, node, 0) : NULL;
    if (matrix)
        spell(sheet, node->outputs[0], matrix);
    return matrix;
}

static bool write_block_matmul(Sheet *sheet, const Node *node) {
    static const char letters[] = "abcdefgh";
    const Value *x = node->inputs[0];
    const char *matrix = value_type(x) == value_type(node->outputs[0]) ? q4_0_matrix(sheet, node, 1) : NULL;
    int outer = value_rank(x) - 1;
    return matrix &&
           emit_result(sheet, node, "tract_core_einsum([%s, %s], expr = \"%.*sk,nk->%.*sn\", acc = %s)",
                       operand(sheet, x), matrix, outer, letters, outer, letters, text_of_type(sheet, value_type(x)));
}

static bool write_block_gather(Sheet *sheet, const Node *node) {
    fr_type type = value_type(node->outputs[0]);
    const char *matrix = q4_0_matrix(sheet, node, 1);
    if (!matrix)
        return false;
    const char *rows = emit(sheet, "tract_core_gather(%s, %s, axis = 0)", matrix, operand(sheet, node->inputs[0]));
    spell(sheet, node->outputs[0], type == FR_F32 ? rows : emit_cast(sheet, rows, type));
    return true;
}

static bool write_rotary(Sheet *sheet, const Node *node) {
    if (ATTRS(node, RotaryAttrs)->interleaved)
        return false;
    const char *x[3];
    for (int i = 0; i < 3; i++)
        x[i] = operand_as(sheet, node->inputs[i], value_rank(node->outputs[0]), NULL);
    return emit_result(sheet, node, "tract_transformers_apply_rope(%s, %s, %s)", x[0], x[1], x[2]);
}

/* tract's masks are added to the scores. One of bools is converted before it is spread out. */
static const char *additive_mask(Sheet *sheet, const Value *mask, fr_type type) {
    if (value_type(mask) != FR_BOOL)
        return operand(sheet, mask);
    const Node *broadcast = value_made_by(mask, &op_broadcast);
    const char *numbers =
        emit(sheet, "select(%s, 0.0, -inf)", operand_as(sheet, broadcast ? broadcast->inputs[0] : mask, 4, NULL));
    numbers = type == FR_F32 ? numbers : emit_cast(sheet, numbers, type);
    return broadcast ? emit_broadcast(sheet, numbers, &mask->fact.shape) : numbers;
}

static bool write_attention(Sheet *sheet, const Node *node) {
    static const int heads_first[] = {0, 2, 1, 3};
    const AttentionAttrs *attrs = node->attrs;
    const Value *bias = node_input(node, ATTENTION_BIAS);
    for (int i = ATTENTION_BIAS + 1; i < node->input_count; i++)
        if (node->inputs[i])
            return false;
    AttentionAttrs plain = {.scale = attrs->scale,
                            .relative_scale = attrs->relative_scale,
                            .causal = attrs->causal && !bias,
                            .zero_hidden_rows = attrs->zero_hidden_rows && !attrs->causal};
    if (!attrs_equal(node->op, attrs, &plain))
        return false;
    fr_type type = value_type(node->outputs[0]);
    bool zeroes = bias && attrs->zero_hidden_rows;
    const char *x[3];
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++)
        x[i] = operand_as(sheet, node->inputs[i], 4, heads_first);
    const char *mask = bias ? additive_mask(sheet, bias, type) : "";
    sheet->writer->needs[NEEDS_SDPA_OR_ZERO] |= zeroes;
    const char *y =
        emit(sheet, "%s(%s, %s, %s, %s%sscale = %s, datum_type = %s, acc_datum_type = \"%s\", is_causal = %s)",
             zeroes ? "ferrule_sdpa_or_zero" : "tract_transformers_sdpa", x[0], x[1], x[2], mask, bias ? ", " : "",
             text_of_real(sheet->writer, attrs->scale), text_of_type(sheet, type), type == FR_F64 ? "f64" : "f32",
             text_of_logical(attrs->causal));
    spell_transposed(sheet, node->outputs[0], y, heads_first);
    return true;
}

const Spelling product_spellings[] = {
    {&op_matmul, write_matmul},
    {&op_block_dequantize, write_block_dequantize},
    {&op_block_matmul, write_block_matmul},
    {&op_block_gather, write_block_gather},
    {&op_rotary, write_rotary},
    {&op_attention, write_attention},
    {0},
};
