#include "ops/rules.h"

static bool fills_bytes(fr_type type) {
    return type_is_common(type) || (type >= FR_F8E4M3FN && type <= FR_F8E8M0);
}

static void infer_bit_cast(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    fr_type from = value_type(x), to = ATTRS(node, CastAttrs)->type;
    if (BUILDER_CHECK(b, fills_bytes(from) && fills_bytes(to) && to != FR_BOOL && type_size(from) == type_size(to),
                      "the bits of %s cannot be read as %s", type_name(from), type_name(to)))
        builder_result(b, to, &x->fact.shape);
}

static fr_status evaluate_bit_cast(Evaluation *e) {
    Tensor relabelled = e->in[0];
    relabelled.type = e->out[0].type;
    tensor_copy(&e->out[0], &relabelled);
    return FR_OK;
}

const Op op_bit_cast = {
    .name = "bit_cast",
    .flags = OP_ANY_STRIDES,
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(CastAttrs, FIELD(CastAttrs, type, FIELD_TYPE)),
    .infer = infer_bit_cast,
    .evaluate = evaluate_bit_cast,
};
