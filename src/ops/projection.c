#include "ops/decoding.h"
#include "ops/rules.h"

static void check_prologue(Builder *b, const Node *node) {
    const ProjectionAttrs *attrs = node->attrs;
    const Value *x = node->inputs[PROJECTION_X];
    bool gates = attrs->prologue == PROLOGUE_GATE;
    Shape shape = gates ? x->fact.shape : (Shape){1, {value_extent(x, -1)}};
    BUILDER_CHECK(b, !gates || (!node->inputs[PROJECTION_SHIFT] && !attrs->gates),
                  "a gate takes no shift or other gate");
    check_present(b, node, PROJECTION_FACTOR, PROJECTION_SHIFT);
    for (int i = PROJECTION_FACTOR; i <= PROJECTION_SHIFT; i++)
        if (node->inputs[i] && check_type(b, node->inputs[i], value_type(x), "an operand of the prologue"))
            require_shape(b, node->inputs[i], &shape, "the prologue's operands must match the rows");
}

static Shape dense_result(Builder *b, const Node *node) {
    const Value *x = node->inputs[PROJECTION_X], *weights = node->inputs[PROJECTION_WEIGHTS];
    Shape shape = x->fact.shape;
    if (!BUILDER_CHECK(b, node_own_input_count(node) == PROJECTION_WEIGHTS + 1 && !node->inputs[PROJECTION_EXPERTS],
                       "only blocks come in parts, or have experts") ||
        !check_ranks(b, weights, 2, 2, "the weights") || !check_type(b, weights, value_type(x), "the weights") ||
        !check_ranks(b, x, 2, FR_MAX_RANK, "the rows"))
        return shape;
    builder_require_equal(b, value_extent(x, -1), value_extent(weights, 0),
                          "the inner extents of a matmul must be equal");
    shape.at[shape.rank - 1] = value_extent(weights, 1);
    return shape;
}

static Shape rows_of(const Shape *shape, Dim columns) {
    return (Shape){2, {shape_product(shape, 0, shape->rank - 1), columns}};
}

static Shape moments_of(Builder *b, const Shape *shape) {
    Dim columns = shape->at[shape->rank - 1];
    builder_require_equal(b, dim_mod(columns, DIM(MOMENT_COLUMNS)), DIM(0), "moments are of whole runs of columns");
    return rows_of(shape, dim_div(columns, DIM(MOMENT_COLUMNS / 2)));
}

static void check_operand(Builder *b, const Value *operand, fr_type type, Shape shape) {
    if (check_type(b, operand, type, "an operand of the projection"))
        require_shape(b, operand, &shape, "a projection's operands must match its rows and columns");
}

static void infer_projection(Builder *b, const Node *node) {
    const ProjectionAttrs *attrs = node->attrs;
    if (!BUILDER_CHECK(b, node_input(node, PROJECTION_WEIGHTS), "it needs weights") ||
        !check_float(b, node->inputs[PROJECTION_X], "the rows") ||
        !BUILDER_CHECK(b, attrs->activation >= 0 && attrs->activation <= MAP_GELU_TANH, "no such activation"))
        return;
    Shape shape = {0};
    if (attrs->blocks.columns)
        infer_block_product(b, node, node->inputs[PROJECTION_EXPERTS], &shape);
    else
        shape = dense_result(b, node);
    if (builder_failed(b))
        return;
    if (attrs->prologue != PROLOGUE_NONE)
        check_prologue(b, node);
    else
        BUILDER_CHECK(b, !node->inputs[PROJECTION_FACTOR] && !node->inputs[PROJECTION_SHIFT],
                      "only a prologue takes a factor");
    Dim *columns = &shape.at[shape.rank - 1];
    const Value *x = node->inputs[PROJECTION_X];
    if (node->inputs[PROJECTION_BIAS])
        check_operand(b, node->inputs[PROJECTION_BIAS], value_type(x), (Shape){1, {*columns}});
    if (node->inputs[PROJECTION_MOMENTS])
        check_operand(b, node->inputs[PROJECTION_MOMENTS], FR_F32, moments_of(b, &x->fact.shape));
    if (attrs->gates && builder_require_equal(b, dim_mod(*columns, DIM(2)), DIM(0), "a gate has two halves"))
        *columns = dim_div(*columns, DIM(2));
    builder_result(b, attrs->blocks.columns ? attrs->blocks.type : value_type(x), &shape);
    Shape statistics = rows_of(&shape, DIM(2)), moments = attrs->gives_moments ? moments_of(b, &shape) : statistics;
    if (attrs->gives_moments)
        builder_result(b, FR_F32, &moments);
    if (attrs->gives_statistics)
        builder_result(b, FR_F32, &statistics);
}

static Value *build_gated(Builder *b, const ProjectionAttrs *attrs, Value *gate, Value *other) {
    return build_mul(b, build_unary(b, (MapFunction)attrs->activation, gate), other);
}

static Value *build_prologue(Builder *b, const ProjectionAttrs *attrs, Value *const *inputs) {
    Value *x = inputs[PROJECTION_X];
    if (attrs->prologue == PROLOGUE_NONE)
        return x;
    if (attrs->prologue == PROLOGUE_GATE)
        return build_gated(b, attrs, x, inputs[PROJECTION_FACTOR]);
    x = build_norm(b, x, -1, attrs->epsilon, attrs->prologue == PROLOGUE_RMS_NORM);
    x = build_mul(b, x, inputs[PROJECTION_FACTOR]);
    return inputs[PROJECTION_SHIFT] ? build_add(b, x, inputs[PROJECTION_SHIFT]) : x;
}

static Value *build_moments(Builder *b, Value *y, const Shape *shape) {
    Shape runs = {3, {shape->at[0], dim_div(shape->at[1], DIM(2)), DIM(MOMENT_COLUMNS)}};
    y = build_reshape(b, build_cast(b, y, FR_F32), &runs);
    Value *squares = build_reduce_axis(b, REDUCE_SUM, build_unary(b, MAP_SQUARE, y), 2);
    return build_reshape(b, build_concat(b, 2, VALUE_LIST(build_reduce_axis(b, REDUCE_SUM, y, 2), squares)), shape);
}

static Value *build_statistics(Builder *b, const ProjectionAttrs *attrs, Value *x) {
    x = build_merge_axes(b, build_cast(b, x, FR_F32), 0, value_rank(x) - 1);
    Value *mean = build_with(b, MAP_MUL, build_reduce_axis(b, REDUCE_MEAN, x, 1), attrs->prologue != PROLOGUE_RMS_NORM);
    Value *variance = build_reduce_axis(b, REDUCE_MEAN_SQUARE, build_sub(b, x, mean), 1);
    return build_concat(b, 1,
                        VALUE_LIST(mean, build_unary(b, MAP_RSQRT, build_with(b, MAP_ADD, variance, attrs->epsilon))));
}

static void expand_projection(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    const ProjectionAttrs *attrs = node->attrs;
    Value **operands = builder_allocate(b, (size_t)node->input_count, sizeof(Value *));
    if (!operands)
        return;
    int count = 0;
    operands[count++] = build_prologue(b, attrs, inputs);
    for (int i = PROJECTION_WEIGHTS - !!inputs[PROJECTION_EXPERTS]; i < node_own_input_count(node); i++)
        operands[count++] = inputs[i];
    const Op *op = inputs[PROJECTION_EXPERTS] ? &op_routed_matmul : &op_block_matmul;
    Value *y = attrs->blocks.columns ? builder_op(b, op, &attrs->blocks, count, operands)
                                     : build_matmul(b, operands[0], operands[1]);
    if (inputs[PROJECTION_BIAS])
        y = build_add(b, y, inputs[PROJECTION_BIAS]);
    Dim half = value_extent(node->outputs[0], -1);
    results[0] = !attrs->gates ? y
                               : build_gated(b, attrs, build_slice(b, y, -1, DIM(0), half, 1),
                                             build_slice(b, y, -1, half, half, 1));
    if (attrs->gives_moments)
        results[1] = build_moments(b, results[0], &node->outputs[1]->fact.shape);
    if (attrs->gives_statistics)
        results[node->output_count - 1] = build_statistics(b, attrs, inputs[PROJECTION_X]);
}

static Dim projection_flops(const Node *node) {
    Dim each = dim_mul(DIM(ATTRS(node, ProjectionAttrs)->gates ? 4 : 2), value_extent(node->inputs[PROJECTION_X], -1));
    return dim_mul(each, shape_count(result_shape(node)));
}

static const char *const prologue_names[] = {"none", "rms_norm", "layer_norm", "gate", NULL};

const Op op_projection = {
    .name = "projection",
    .flags = OP_ANY_STRIDES | OP_PRODUCT,
    .min_inputs = 1,
    .max_inputs = -1,
    OP_ATTRS(ProjectionAttrs, ENUM_FIELD(ProjectionAttrs, prologue, prologue_names),
             FIELD(ProjectionAttrs, epsilon, FIELD_REAL), FIELD(ProjectionAttrs, gates, FIELD_BOOL),
             FIELD(ProjectionAttrs, activation, FIELD_INT), FIELD(ProjectionAttrs, gives_moments, FIELD_BOOL),
             FIELD(ProjectionAttrs, gives_statistics, FIELD_BOOL), FIELD(ProjectionAttrs, result_step, FIELD_REAL),
             FIELD(ProjectionAttrs, x_step, FIELD_REAL), BLOCK_FIELDS(ProjectionAttrs, blocks.)),
    .infer = infer_projection,
    .expand = expand_projection,
    .flops = projection_flops,
};
