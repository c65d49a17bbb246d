/* Ops on a block-quantised matrix. */
#include "ops/loops.h"
#include "ops/rules.h"

/* The matrix's operands, counted from its first. */
enum { CODES, SCALES, ZEROS, MATRIX_OPERANDS };

static bool check_matrix(Builder *b, const Node *node, int first) {
    const BlockAttrs *attrs = node->attrs;
    const Value *codes = node->inputs[first + CODES], *scales = node->inputs[first + SCALES];
    const Value *zeros = node_input(node, first + ZEROS);
    if (!BUILDER_CHECK(b, attrs->bits == 2 || attrs->bits == 4 || attrs->bits == 8, "codes must have 2, 4 or 8 bits") ||
        !BUILDER_CHECK(b, attrs->block_size > 0 && attrs->block_size % (8 / attrs->bits) == 0,
                       "a block must fill one or more whole bytes") ||
        !BUILDER_CHECK(b, attrs->columns >= 0, "the number of columns must not be negative") ||
        !BUILDER_CHECK(b, !attrs->split_nibbles || attrs->bits == 4, "only 4-bit codes have nibbles to split") ||
        !BUILDER_CHECK(b, type_is_float(attrs->type), "nothing can be dequantised to %s", type_name(attrs->type)) ||
        !check_type(b, codes, FR_U8, "the codes") || !check_ranks(b, codes, 3, 3, "the codes") ||
        !check_float(b, scales, "the scales"))
        return false;
    Shape shape = {3,
                   {value_extent(codes, 0), DIM(ceil_div(attrs->columns, attrs->block_size)),
                    DIM(attrs->block_size / (8 / attrs->bits))}};
    require_shape(b, codes, &shape, "the codes must be [rows, blocks, bytes of a block]");
    shape.rank = 2;
    require_shape(b, scales, &shape, "the scales must be [rows, blocks]");
    if (zeros &&
        (value_type(zeros) == FR_U8 || check_type(b, zeros, value_type(scales), "zero points that are not u8")))
        require_shape(b, zeros, &shape, "the zero points must be [rows, blocks]");
    return !builder_failed(b);
}

static double block_parameter(const Tensor *tensor, const int64_t *position) {
    return element_real(tensor->type, element_at(tensor, offset_of(tensor, 2, position)));
}

static void decode_row(const Evaluation *e, int first, int64_t row, Scalar *values) {
    const BlockAttrs *attrs = e->node->attrs;
    const Tensor *codes = &e->in[first + CODES], *zeros = optional_input(e, first + ZEROS);
    for (int64_t start = 0; start < attrs->columns; start += attrs->block_size) {
        int64_t position[] = {row, start / attrs->block_size};
        const unsigned char *block = element_at(codes, offset_of(codes, 2, position));
        double scale = block_parameter(&e->in[first + SCALES], position);
        double zero = zeros ? block_parameter(zeros, position) : 1 << (attrs->bits - 1);
        for (int64_t i = 0; i < min_i64(attrs->block_size, attrs->columns - start); i++)
            values[start + i].real = (plane_code(block_plane(attrs), block, codes->strides[2], i) - zero) * scale;
    }
}

/* Stores the rows that `indices` name, or all of them if it is NULL. */
static fr_status store_rows(Evaluation *e, const Tensor *indices) {
    const Tensor *y = &e->out[0];
    int first = indices != NULL;
    Lines rows = lines_along(y, y->rank - 1);
    Scalar *values = scalars_new(rows.count ? rows.length : 0);
    if (!values)
        return fail_memory(e->error);
    fr_status status = FR_OK;
    int64_t position[FR_MAX_RANK] = {0};
    for (int64_t i = 0; i < rows.count; i++, next_position(y->rank - 1, y->shape, position)) {
        int64_t row = i;
        if (indices && (status = read_index(indices, offset_of(indices, indices->rank, position), e->in[first].shape[0],
                                            &row, e->error)) != FR_OK)
            break;
        decode_row(e, first, row, values);
        store_run(y, i * rows.length, 1, rows.length, values);
    }
    memory_free(values);
    return status;
}

static void infer_block_dequantize(Builder *b, const Node *node) {
    const BlockAttrs *attrs = node->attrs;
    if (check_matrix(b, node, 0))
        builder_result(b, attrs->type, &(Shape){2, {value_extent(node->inputs[CODES], 0), DIM(attrs->columns)}});
}

static fr_status evaluate_block_dequantize(Evaluation *e) {
    return store_rows(e, NULL);
}

/* The codes of a byte get an axis of their own, along which they are shifted out. */
Value *build_codes(Builder *b, BitPlane plane, Value *bytes) {
    if (!bytes)
        return NULL;
    Value *shifts = build_iota(b, FR_U8, &(Shape){2, {DIM(8 / plane.bits), DIM(1)}}, 0);
    Dim period = DIM(plane.period);
    bytes = build_unsqueeze(b, build_split_axis(b, bytes, 2, dim_div(value_extent(bytes, 2), period), period), 3);
    Value *codes = build_binary(b, MAP_SHIFT_RIGHT, bytes, build_with(b, MAP_MUL, shifts, plane.bits));
    return build_merge_axes(b, build_with(b, MAP_AND, codes, (1 << plane.bits) - 1), 2, 3);
}

static void expand_block_dequantize(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    const BlockAttrs *attrs = node->attrs;
    fr_type type = working_type(attrs->type);
    Value *codes = build_cast(b, build_codes(b, block_plane(attrs), inputs[CODES]), type);
    Value *zeros =
        node_input(node, ZEROS) ? build_unsqueeze(b, inputs[ZEROS], 2) : build_real(b, type, 1 << (attrs->bits - 1));
    Value *steps = build_sub(b, codes, build_cast(b, zeros, type));
    Value *y = build_mul(b, steps, build_cast(b, build_unsqueeze(b, inputs[SCALES], 2), type));
    y = build_merge_axes(b, build_cast(b, y, attrs->type), 1, 2);
    results[0] = build_slice(b, y, 1, DIM(0), DIM(attrs->columns), 1);
}

static void infer_block_matmul(Builder *b, const Node *node) {
    const BlockAttrs *attrs = node->attrs;
    const Value *x = node->inputs[0];
    if (!check_matrix(b, node, 1) || !check_float(b, x, "the input") || !check_ranks(b, x, 1, FR_MAX_RANK, "the input"))
        return;
    builder_require_equal(b, value_extent(x, -1), DIM(attrs->columns), "the inner extents of a matmul must be equal");
    Shape shape = x->fact.shape;
    shape.at[shape.rank - 1] = value_extent(node->inputs[1 + CODES], 0);
    builder_result(b, attrs->type, &shape);
}

static fr_status evaluate_block_matmul(Evaluation *e) {
    const Tensor *y = &e->out[0];
    Lines rows = lines_along(y, y->rank - 1);
    if (rows.count == 0)
        return FR_OK;
    int64_t depth = ATTRS(e->node, BlockAttrs)->columns;
    Scalar *x = scalars_of(&e->in[0]), *weights = scalars_new(depth);
    fr_status status = x && weights ? FR_OK : fail_memory(e->error);
    for (int64_t column = 0; status == FR_OK && column < rows.length; column++) {
        decode_row(e, 1, column, weights);
        for (int64_t row = 0; row < rows.count; row++)
            store_run(y, row * rows.length + column, 1, 1,
                      &(Scalar){.real = dot_reals(x + row * depth, weights, depth)});
    }
    memory_free(x);
    memory_free(weights);
    return status;
}

static void expand_block_matmul(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    BlockAttrs attrs = *ATTRS(node, BlockAttrs);
    if (attrs.type != value_type(inputs[0]))
        attrs.type = working_type(attrs.type);
    Value *weights = builder_op(b, &op_block_dequantize, &attrs, node_own_input_count(node) - 1, inputs + 1);
    weights = build_swap_axes(b, weights, 0, 1);
    results[0] = build_cast(b, build_matmul(b, build_cast(b, inputs[0], attrs.type), weights), result_type(node));
}

static Dim block_matmul_flops(const Node *node) {
    return dim_mul(dim_mul(DIM(2), DIM(ATTRS(node, BlockAttrs)->columns)), shape_count(result_shape(node)));
}

static void infer_block_gather(Builder *b, const Node *node) {
    const BlockAttrs *attrs = node->attrs;
    const Value *indices = node->inputs[0];
    if (!check_matrix(b, node, 1) || !check_indices(b, indices) || !check_result_rank(b, value_rank(indices) + 1))
        return;
    Shape shape = indices->fact.shape;
    shape.at[shape.rank++] = DIM(attrs->columns);
    builder_result(b, attrs->type, &shape);
}

static fr_status evaluate_block_gather(Evaluation *e) {
    return store_rows(e, &e->in[0]);
}

static void expand_block_gather(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    Value *indices = build_merge_axes(b, inputs[0], 0, value_rank(inputs[0])), *rows[MATRIX_OPERANDS] = {0};
    for (int i = 0; i < MATRIX_OPERANDS; i++)
        rows[i] = node_input(node, 1 + i) ? build_gather(b, inputs[1 + i], indices, 0) : NULL;
    Value *y = builder_op(b, &op_block_dequantize, node->attrs, MATRIX_OPERANDS, rows);
    results[0] = build_reshape(b, y, result_shape(node));
}

static const Field block_fields[] = {FIELD(BlockAttrs, bits, FIELD_INT),
                                     FIELD(BlockAttrs, block_size, FIELD_INT),
                                     FIELD(BlockAttrs, columns, FIELD_INT),
                                     FIELD(BlockAttrs, split_nibbles, FIELD_BOOL),
                                     FIELD(BlockAttrs, int8_activations, FIELD_BOOL),
                                     FIELD(BlockAttrs, type, FIELD_TYPE),
                                     {0}};

#define BLOCK_OP(first)                                                                                                \
    .min_inputs = (first) + ZEROS, .max_inputs = (first) + MATRIX_OPERANDS, .attrs_size = sizeof(BlockAttrs),          \
    .fields = block_fields

const Op op_block_dequantize = {
    .name = "block_dequantize",
    .flags = OP_ANY_STRIDES | OP_KEEP_UNFOLDED,
    BLOCK_OP(0),
    .infer = infer_block_dequantize,
    .evaluate = evaluate_block_dequantize,
    .expand = expand_block_dequantize,
};

const Op op_block_matmul = {
    .name = "block_matmul",
    .flags = OP_ANY_STRIDES | OP_PRODUCT | OP_WANTS_ROW_MAJOR,
    BLOCK_OP(1),
    .infer = infer_block_matmul,
    .evaluate = evaluate_block_matmul,
    .expand = expand_block_matmul,
    .flops = block_matmul_flops,
};

const Op op_block_gather = {
    .name = "block_gather",
    .flags = OP_ANY_STRIDES | OP_SETS_PRECISION,
    BLOCK_OP(1),
    .infer = infer_block_gather,
    .evaluate = evaluate_block_gather,
    .expand = expand_block_gather,
};
