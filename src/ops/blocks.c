#include "base/parts.h"
#include "ops/block_matrix.h"
#include "ops/decoding.h"
#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>

const char *const float_codes_names[] = {"", "e4m3", "e2m1", NULL};

int first_part_input(const Node *node) {
    return node->op == &op_block_dequantize       ? 0
           : node->op == &op_routed_matmul        ? ROUTED_PARTS
           : node->op == FOR_GPUS(&op_projection) ? PROJECTION_WEIGHTS
                                                  : 1;
}

static bool check_form(Builder *b, const BlockAttrs *attrs) {
    if (!BUILDER_CHECK(b, attrs->columns >= 0, "the number of columns must not be negative") ||
        !BUILDER_CHECK(b, type_is_float(attrs->type), "nothing can be dequantised to %s", type_name(attrs->type)))
        return false;
    int values = block_formats[attrs->format].values;
    if (attrs->format && !values)
        return builder_fail(b, FR_UNSUPPORTED, "this build leaves out %s", block_format_names[attrs->format]);
    if (attrs->format)
        return BUILDER_CHECK(b, attrs->columns % values == 0, "a row must be whole blocks of %d", values);
    return BUILDER_CHECK(b, attrs->bits == 2 || attrs->bits == 4 || attrs->bits == 8,
                         "codes must have 2, 4 or 8 bits") &&
           BUILDER_CHECK(b, attrs->block_size > 0 && attrs->block_size % (8 / attrs->bits) == 0,
                         "a block must fill one or more whole bytes") &&
           BUILDER_CHECK(b, !attrs->split_nibbles || attrs->bits == 4, "only 4-bit codes have nibbles to split") &&
           BUILDER_CHECK(b, !attrs->float_codes || attrs->bits == (attrs->float_codes == FLOAT_CODES_E4M3 ? 8 : 4),
                         "%s does not have so many bits", float_codes_names[attrs->float_codes]);
}

static bool check_part(Builder *b, const Node *node, int first) {
    const BlockAttrs *attrs = node->attrs;
    const BlockFormat *format = &block_formats[attrs->format];
    const Value *codes = node_input(node, first), *scales = node_input(node, first + PART_SCALES);
    const Value *zeros = node_input(node, first + PART_ZEROS);
    bool takes_zeros = !attrs->format && !attrs->float_codes && node_input(node, first_part_input(node) + PART_ZEROS);
    if (!BUILDER_CHECK(b, codes && !scales == !!attrs->format && !!zeros == takes_zeros,
                       "a part of the matrix lacks an operand, or has one too many") ||
        !check_type(b, codes, FR_U8, "the codes") || !check_ranks(b, codes, 3, 3, "the codes"))
        return false;
    int64_t values = attrs->format ? format->values : attrs->block_size;
    Shape shape = {3,
                   {value_extent(codes, 0), DIM(ceil_div(attrs->columns, values)),
                    DIM(attrs->format ? format->bytes : values / (8 / attrs->bits))}};
    require_shape(b, codes, &shape, "the codes must be [rows, blocks, bytes of a block]");
    shape.rank = 2;
    if (scales && (attrs->float_codes == FLOAT_CODES_E2M1 ? check_type(b, scales, FR_U8, "the exponents")
                                                          : check_float(b, scales, "the scales")))
        require_shape(b, scales, &shape, "the scales must be [rows, blocks]");
    if (zeros &&
        (value_type(zeros) == FR_U8 || check_type(b, zeros, value_type(scales), "zero points that are not u8")))
        require_shape(b, zeros, &shape, "the zero points must be [rows, blocks]");
    return !builder_failed(b);
}

Dim check_block_matrix(Builder *b, const Node *node) {
    Dim rows = DIM(0);
    int first = first_part_input(node);
    for (bool sound = check_form(b, node->attrs); sound && check_part(b, node, first);) {
        rows = dim_add(rows, value_extent(node->inputs[first], 0));
        sound = (first += PART_OPERANDS) < node_own_input_count(node);
    }
    return rows;
}

static bool check_unrouted(Builder *b, const BlockAttrs *attrs) {
    return BUILDER_CHECK(b, !attrs->experts && !attrs->stacks, "only a routed product has experts");
}

static double block_parameter(const Tensor *tensor, const int64_t *position) {
    return element_real(tensor->type, element_at(tensor, offset_of(tensor, 2, position)));
}

/* Operands may be f64, so they do not go through chunks. */
static void decode_operands(const BlockRow *row, Scalar *values) {
    const BlockAttrs *attrs = row->matrix->attrs;
    const Tensor *codes = row->operands[PART_CODES], *zeros = row->operands[PART_ZEROS];
    for (int64_t start = 0; start < attrs->columns; start += attrs->block_size) {
        int64_t position[] = {row->index, start / attrs->block_size};
        const unsigned char *block = element_at(codes, offset_of(codes, 2, position));
        double scale = block_parameter(row->operands[PART_SCALES], position);
        double zero = zeros ? block_parameter(zeros, position) : 1 << (attrs->bits - 1);
        scale = attrs->float_codes == FLOAT_CODES_E2M1 ? ldexp(1, (int)scale - 127) : scale;
        for (int64_t i = 0; i < min_i64(attrs->block_size, attrs->columns - start); i++) {
            uint8_t code = (uint8_t)plane_code(block_plane(attrs), block, codes->strides[2], i);
            fr_type type = attrs->float_codes == FLOAT_CODES_E4M3 ? FR_F8E4M3FN : FR_F4E2M1;
            values[start + i].real = (attrs->float_codes ? element_real(type, &code) : code - zero) * scale;
        }
    }
}

static void decode_row(const BlockMatrix *matrix, int64_t expert, int64_t column, Scalar *values) {
    BlockRow row = block_matrix_row(matrix, expert, column);
    if (!matrix->attrs->format)
        decode_operands(&row, values);
    for (int64_t first = 0; matrix->attrs->format && first < matrix->depth; first += BLOCK_CHUNK) {
        BlockChunk chunk;
        float decoded[BLOCK_CHUNK];
        int count = (int)min_i64(BLOCK_CHUNK, matrix->depth - first);
        block_row_read(&row, first, &chunk);
        chunk_decode(&matrix->layout, &chunk, count, decoded);
        for (int i = 0; i < count; i++)
            values[first + i].real = decoded[i];
    }
}

/* Stores the rows that `indices` name, or all of them if it is NULL. */
static fr_status store_rows(Evaluation *e, const Tensor *indices) {
    const Tensor *y = &e->out[0];
    BlockMatrix matrix = block_matrix_of(e->node, e->in);
    Lines rows = lines_along(y, y->rank - 1);
    Scalar *values = scalars_new(rows.count ? rows.length : 0);
    if (!values)
        return fail_memory(e->error);
    fr_status status = FR_OK;
    int64_t position[FR_MAX_RANK] = {0};
    for (int64_t i = 0; i < rows.count; i++, next_position(y->rank - 1, y->shape, position)) {
        int64_t row = i;
        if (indices &&
            (status = read_index(indices, offset_of(indices, indices->rank, position), matrix.rows, &row, e->error)))
            break;
        decode_row(&matrix, 0, row, values);
        store_run(y, i * rows.length, 1, rows.length, values);
    }
    memory_free(values);
    return status;
}

static void infer_block_dequantize(Builder *b, const Node *node) {
    const BlockAttrs *attrs = node->attrs;
    Dim rows = check_block_matrix(b, node);
    if (check_unrouted(b, attrs))
        builder_result(b, attrs->type, &(Shape){2, {rows, DIM(attrs->columns)}});
}

static fr_status evaluate_block_dequantize(Evaluation *e) {
    return store_rows(e, NULL);
}

/* From u8 [rows, blocks, bytes] to u8 [rows, blocks, codes]. The codes of a byte get an axis of their own, along which
 * they are shifted out. */
static Value *build_codes(Builder *b, BitPlane plane, Value *bytes) {
    Value *shifts = build_iota(b, FR_U8, &(Shape){2, {DIM(8 / plane.bits), DIM(1)}}, 0);
    Dim period = DIM(plane.period);
    bytes = build_unsqueeze(b, build_split_axis(b, bytes, 2, dim_div(value_extent(bytes, 2), period), period), 3);
    Value *codes = build_binary(b, MAP_SHIFT_RIGHT, bytes, build_with(b, MAP_MUL, shifts, plane.bits));
    return build_merge_axes(b, build_with(b, MAP_AND, codes, (1 << plane.bits) - 1), 2, 3);
}

/* Only plain codes come apart into simpler ops. The rest are left to the host. */
static void expand_block_dequantize(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    const BlockAttrs *attrs = node->attrs;
    if (attrs->format || attrs->float_codes) {
        results[0] = builder_op(b, node->op, attrs, node->input_count, inputs);
        return;
    }
    fr_type type = working_type(attrs->type);
    Value *codes = build_cast(b, build_codes(b, block_plane(attrs), inputs[PART_CODES]), type);
    Value *zeros = node_input(node, PART_ZEROS) ? build_unsqueeze(b, inputs[PART_ZEROS], 2)
                                                : build_real(b, type, 1 << (attrs->bits - 1));
    Value *steps = build_sub(b, codes, build_cast(b, zeros, type));
    Value *y = build_mul(b, steps, build_cast(b, build_unsqueeze(b, inputs[PART_SCALES], 2), type));
    y = build_merge_axes(b, build_cast(b, y, attrs->type), 1, 2);
    results[0] = build_slice(b, y, 1, DIM(0), DIM(attrs->columns), 1);
}

static void infer_block_gather(Builder *b, const Node *node) {
    const BlockAttrs *attrs = node->attrs;
    const Value *indices = node->inputs[0];
    check_block_matrix(b, node);
    if (!check_unrouted(b, attrs) || !check_indices(b, indices) || !check_result_rank(b, value_rank(indices) + 1))
        return;
    Shape shape = indices->fact.shape;
    shape.at[shape.rank++] = DIM(attrs->columns);
    builder_result(b, attrs->type, &shape);
}

static fr_status evaluate_block_gather(Evaluation *e) {
    return store_rows(e, &e->in[0]);
}

static void expand_block_gather(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    Value *indices = build_merge_axes(b, inputs[0], 0, value_rank(inputs[0])), *rows[PART_OPERANDS] = {0};
    for (int i = 0; i < PART_OPERANDS; i++)
        rows[i] = node_input(node, 1 + i) ? build_gather(b, inputs[1 + i], indices, 0) : NULL;
    Value *y = builder_op(b, &op_block_dequantize, node->attrs, PART_OPERANDS, rows);
    results[0] = build_reshape(b, y, result_shape(node));
}

static bool check_routing(Builder *b, const BlockAttrs *attrs, const Value *x, const Value *experts, Dim rows) {
    bool counted = attrs->experts > 0 && attrs->experts <= MOST_EXPERTS && attrs->stacks > 0 && attrs->stacks <= 2;
    if (!BUILDER_CHECK(b, counted, "it takes 1 to %d experts, in one or two stacks", MOST_EXPERTS) ||
        !check_ranks(b, x, 3, 3, "the input") || !check_indices(b, experts) ||
        !check_ranks(b, experts, 2, 2, "the experts"))
        return false;
    builder_require_equal(b, dim_mod(rows, DIM(attrs->experts * attrs->stacks)), DIM(0),
                          "all experts must have as many rows");
    builder_require_equal(b, value_extent(x, 0), value_extent(experts, 0), "each token must be routed");
    return dim_is(value_extent(x, 1), 1) ||
           builder_require_equal(b, value_extent(x, 1), value_extent(experts, 1),
                                 "a token has one row, or one for each of its experts");
}

void infer_block_product(Builder *b, const Node *node, const Value *experts, Shape *result) {
    const BlockAttrs *attrs = node->attrs;
    const Value *x = node->inputs[0];
    Dim rows = check_block_matrix(b, node);
    if (builder_failed(b) || !check_float(b, x, "the input") || !check_ranks(b, x, 1, FR_MAX_RANK, "the input") ||
        !(experts ? check_routing(b, attrs, x, experts, rows) : check_unrouted(b, attrs)))
        return;
    builder_require_equal(b, value_extent(x, -1), DIM(attrs->columns), "the inner extents of a matmul must be equal");
    *result = x->fact.shape;
    result->at[result->rank - 1] = experts ? dim_div(rows, DIM(attrs->experts)) : rows;
    if (experts)
        result->at[1] = value_extent(experts, 1);
}

static void infer_block_matmul(Builder *b, const Node *node) {
    Shape shape = {0};
    infer_block_product(b, node, node->op == &op_routed_matmul ? node->inputs[ROUTED_EXPERTS] : NULL, &shape);
    if (!builder_failed(b))
        builder_result(b, ATTRS(node, BlockAttrs)->type, &shape);
}

/* `experts` has one for each row of the result, or is NULL. */
static void multiply_expert(const BlockMatrix *matrix, int64_t expert, const Scalar *experts, const Scalar *x,
                            int64_t repeats, Scalar *weights, const Tensor *y) {
    int64_t rows = tensor_count(y) / matrix->columns;
    for (int64_t column = 0; column < matrix->columns; column++) {
        bool is_decoded = false;
        for (int64_t row = 0; row < rows; row++) {
            if (experts && experts[row].integer != expert)
                continue;
            if (!is_decoded)
                decode_row(matrix, expert, column, weights);
            is_decoded = true;
            Scalar sum = {.real = dot_reals(x + row / repeats * matrix->depth, weights, matrix->depth)};
            store_run(y, row * matrix->columns + column, 1, 1, &sum);
        }
    }
}

static fr_status evaluate_block_matmul(Evaluation *e) {
    const Tensor *y = &e->out[0], *routes = e->node->op == &op_routed_matmul ? &e->in[ROUTED_EXPERTS] : NULL;
    if (tensor_count(y) == 0)
        return FR_OK;
    BlockMatrix matrix = block_matrix_of(e->node, e->in);
    Scalar *x = scalars_of(&e->in[0]), *weights = scalars_new(matrix.depth);
    Scalar *experts = routes ? scalars_of(routes) : NULL;
    fr_status status = x && weights && (experts || !routes) ? FR_OK : fail_memory(e->error);
    for (int64_t i = 0; routes && status == FR_OK && i < tensor_count(routes); i++)
        if (experts[i].integer < 0 || experts[i].integer >= matrix.experts)
            status = fail_index(experts[i].integer, matrix.experts, e->error);
    for (int64_t expert = 0; status == FR_OK && expert < matrix.experts; expert++)
        multiply_expert(&matrix, expert, experts, x, routes ? y->shape[1] / e->in[0].shape[1] : 1, weights, y);
    memory_free(x);
    memory_free(weights);
    memory_free(experts);
    return status;
}

static void expand_block_matmul(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    BlockAttrs attrs = *ATTRS(node, BlockAttrs);
    if (attrs.type != value_type(inputs[0]))
        attrs.type = working_type(attrs.type);
    int count = node_own_input_count(node), parts = 0;
    Value **weights = builder_allocate(b, (size_t)count, sizeof(Value *));
    for (int first = 1; weights && first < count; first += PART_OPERANDS)
        weights[parts++] =
            builder_op(b, &op_block_dequantize, &attrs, (int)min_i64(PART_OPERANDS, count - first), inputs + first);
    Value *matrix = weights ? build_swap_axes(b, build_concat(b, 0, parts, weights), 0, 1) : NULL;
    results[0] = build_cast(b, build_matmul(b, build_cast(b, inputs[0], attrs.type), matrix), result_type(node));
}

static Dim block_matmul_flops(const Node *node) {
    return dim_mul(dim_mul(DIM(2), DIM(ATTRS(node, BlockAttrs)->columns)), shape_count(result_shape(node)));
}

static const Field block_fields[] = {BLOCK_FIELDS(BlockAttrs, ), {0}};

#define BLOCK_OP(first, most)                                                                                          \
    .min_inputs = (first) + 1, .max_inputs = (most), .attrs_size = sizeof(BlockAttrs), .fields = block_fields

const Op op_block_dequantize = {
    .name = "block_dequantize",
    .flags = OP_ANY_STRIDES | OP_KEEP_UNFOLDED,
    BLOCK_OP(0, PART_OPERANDS),
    .infer = infer_block_dequantize,
    .evaluate = evaluate_block_dequantize,
    .expand = expand_block_dequantize,
};

const Op op_block_gather = {
    .name = "block_gather",
    .flags = OP_ANY_STRIDES | OP_SETS_PRECISION,
    BLOCK_OP(1, 1 + PART_OPERANDS),
    .infer = infer_block_gather,
    .evaluate = evaluate_block_gather,
    .expand = expand_block_gather,
};

const Op op_block_matmul = {
    .name = "block_matmul",
    .flags = OP_ANY_STRIDES | OP_PRODUCT | OP_WANTS_ROW_MAJOR,
    BLOCK_OP(1, -1),
    .infer = infer_block_matmul,
    .evaluate = evaluate_block_matmul,
    .expand = expand_block_matmul,
    .flops = block_matmul_flops,
};

const Op op_routed_matmul = {
    .name = "routed_matmul",
    .flags = OP_ANY_STRIDES | OP_PRODUCT | OP_WANTS_ROW_MAJOR,
    BLOCK_OP(ROUTED_PARTS, -1),
    .infer = infer_block_matmul,
    .evaluate = evaluate_block_matmul,
    .flops = block_matmul_flops,
};
