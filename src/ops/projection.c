#include "ops/decoding.h"
#include "ops/rules.h"

static const Op *product_of(const ProjectionAttrs *attrs, int *input_count) {
    *input_count = attrs->blocks.bits ? PROJECTION_FACTOR : PROJECTION_SCALES;
    return attrs->blocks.bits ? &op_block_matmul : &op_matmul;
}

static void check_prologue(Builder *b, const Node *node) {
    const ProjectionAttrs *attrs = node->attrs;
    const Value *x = node->inputs[PROJECTION_X];
    bool gates = attrs->prologue == PROLOGUE_GATE;
    Shape shape = gates ? x->fact.shape : (Shape){1, {value_extent(x, -1)}};
    BUILDER_CHECK(b, !gates || (attrs->activation >= 0 && attrs->activation <= MAP_GELU_TANH), "no such activation");
    BUILDER_CHECK(b, !gates || !node->inputs[PROJECTION_SHIFT], "a gate takes no shift");
    check_present(b, node, PROJECTION_FACTOR, PROJECTION_SHIFT);
    for (int i = PROJECTION_FACTOR; i <= PROJECTION_SHIFT; i++)
        if (node->inputs[i] && check_type(b, node->inputs[i], value_type(x), "an operand of the prologue"))
            require_shape(b, node->inputs[i], &shape, "the prologue's operands must match the rows");
}

static void infer_projection(Builder *b, const Node *node) {
    const ProjectionAttrs *attrs = node->attrs;
    if (!BUILDER_CHECK(b, node->input_count == PROJECTION_INPUTS, "it takes %d inputs", PROJECTION_INPUTS) ||
        !check_float(b, node->inputs[PROJECTION_X], "the rows"))
        return;
    Node product = {.attrs = &attrs->blocks, .inputs = node->inputs, .name = node->name};
    product.op = product_of(attrs, &product.input_count);
    if (attrs->blocks.bits ? !check_present(b, node, PROJECTION_SCALES, PROJECTION_ZEROS)
                           : !check_ranks(b, node->inputs[PROJECTION_WEIGHTS], 2, 2, "the weights"))
        return;
    if (check_ranks(b, node->inputs[PROJECTION_X], attrs->blocks.bits ? 1 : 2, FR_MAX_RANK, "the rows") &&
        attrs->prologue != PROLOGUE_NONE)
        check_prologue(b, node);
    BUILDER_CHECK(b, attrs->blocks.bits || (!node->inputs[PROJECTION_SCALES] && !node->inputs[PROJECTION_ZEROS]),
                  "only codes take scales");
    BUILDER_CHECK(
        b, attrs->prologue != PROLOGUE_NONE || (!node->inputs[PROJECTION_FACTOR] && !node->inputs[PROJECTION_SHIFT]),
        "only a prologue takes a factor");
    if (!builder_failed(b))
        product.op->infer(b, &product);
}

static Value *build_prologue(Builder *b, const ProjectionAttrs *attrs, Value *const *inputs) {
    Value *x = inputs[PROJECTION_X];
    if (attrs->prologue == PROLOGUE_NONE)
        return x;
    if (attrs->prologue == PROLOGUE_GATE)
        return build_mul(b, build_unary(b, (MapFunction)attrs->activation, x), inputs[PROJECTION_FACTOR]);
    x = build_norm(b, x, -1, attrs->epsilon, attrs->prologue == PROLOGUE_RMS_NORM);
    x = build_mul(b, x, inputs[PROJECTION_FACTOR]);
    return inputs[PROJECTION_SHIFT] ? build_add(b, x, inputs[PROJECTION_SHIFT]) : x;
}

static void expand_projection(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    const ProjectionAttrs *attrs = node->attrs;
    Value *operands[] = {build_prologue(b, attrs, inputs), inputs[PROJECTION_WEIGHTS], inputs[PROJECTION_SCALES],
                         inputs[PROJECTION_ZEROS]};
    int count;
    const Op *op = product_of(attrs, &count);
    results[0] = builder_op(b, op, &attrs->blocks, count, operands);
}

static Dim projection_flops(const Node *node) {
    return dim_mul(dim_mul(DIM(2), value_extent(node->inputs[PROJECTION_X], -1)), shape_count(result_shape(node)));
}

#define BLOCK_FIELD(member, kind)                                                                                      \
    { #member, kind, offsetof(ProjectionAttrs, blocks.member), NULL }

static const char *const prologue_names[] = {"none", "rms_norm", "layer_norm", "gate", NULL};

const Op op_projection = {
    .name = "projection",
    .flags = OP_ANY_STRIDES | OP_PRODUCT,
    .min_inputs = 2,
    .max_inputs = PROJECTION_INPUTS,
    OP_ATTRS(ProjectionAttrs, ENUM_FIELD(ProjectionAttrs, prologue, prologue_names),
             FIELD(ProjectionAttrs, epsilon, FIELD_REAL), FIELD(ProjectionAttrs, activation, FIELD_INT),
             BLOCK_FIELD(bits, FIELD_INT), BLOCK_FIELD(block_size, FIELD_INT), BLOCK_FIELD(columns, FIELD_INT),
             BLOCK_FIELD(split_nibbles, FIELD_BOOL), BLOCK_FIELD(type, FIELD_TYPE)),
    .infer = infer_projection,
    .expand = expand_projection,
    .flops = projection_flops,
};
