#include "ops/rules.h"
#include "ops/window.h"

static int part_count(const Node *node) {
    return node_own_input_count(node) - 1;
}

static void infer_joined_conv(Builder *b, const Node *node) {
    Value whole = *node->inputs[0];
    if (!check_float(b, &whole, "the image") || !check_ranks(b, &whole, 3, FR_MAX_RANK, "the image") ||
        !BUILDER_CHECK(b, ATTRS(node, ConvAttrs)->groups == 1 && part_count(node) <= MOST_IMAGE_PARTS,
                       "it takes one group, in %d parts at most", MOST_IMAGE_PARTS))
        return;
    int last = value_rank(&whole) - 1;
    for (int i = 1; i < part_count(node); i++) {
        const Value *part = node->inputs[image_part_input(i)];
        if (!BUILDER_CHECK(b, part, "a part is missing") || !check_type(b, part, value_type(&whole), "a part") ||
            !check_ranks(b, part, last + 1, last + 1, "a part"))
            return;
        Shape shape = whole.fact.shape;
        shape.at[last] = value_extent(part, last);
        require_shape(b, part, &shape, "an image's parts may differ in their channels alone");
        whole.fact.shape.at[last] = dim_add(whole.fact.shape.at[last], shape.at[last]);
    }
    op_conv.infer(b, &(Node){.op = &op_conv,
                             .name = node->name,
                             .attrs = node->attrs,
                             .input_count = 2,
                             .inputs = (Value *[]){&whole, node->inputs[1]}});
}

static void expand_joined_conv(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    Value *parts[MOST_IMAGE_PARTS];
    for (int i = 0; i < part_count(node); i++)
        parts[i] = inputs[image_part_input(i)];
    results[0] = BUILD(b, &op_conv, node->attrs, build_concat(b, -1, part_count(node), parts), inputs[1]);
}

static Dim joined_conv_flops(const Node *node) {
    return op_conv.flops(node);
}

const Op op_joined_conv = {
    .name = "joined_conv",
    .flags = OP_ANY_STRIDES | OP_PRODUCT,
    .min_inputs = 3,
    .max_inputs = -1,
    OP_ATTRS(ConvAttrs, WINDOW_FIELDS(ConvAttrs), FIELD(ConvAttrs, groups, FIELD_INT)),
    .infer = infer_joined_conv,
    .expand = expand_joined_conv,
    .flops = joined_conv_flops,
};
