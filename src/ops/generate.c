/* Ops without inputs: iota and dims. */
#include "ops/loops.h"
#include "ops/rules.h"

static void infer_iota(Builder *b, const Node *node) {
    const IotaAttrs *attrs = node->attrs;
    if (BUILDER_CHECK(b, type_is_number(attrs->type), "positions cannot have the type %s", type_name(attrs->type)) &&
        BUILDER_CHECK(b, attrs->axis >= 0 && attrs->axis < attrs->shape.rank, "axis %lld is out of range for %s",
                      (long long)attrs->axis, shape_label(&attrs->shape).chars))
        builder_result(b, attrs->type, &attrs->shape);
}

static void store_integer(const Tensor *tensor, int64_t offset, int64_t number) {
    Scalar value = scalar_cast((Scalar){.integer = number}, FR_I64, tensor->type);
    store_run(tensor, offset, 1, 1, &value);
}

static fr_status evaluate_iota(Evaluation *e) {
    const Tensor *y = &e->out[0];
    Lines lines = lines_along(y, (int)ATTRS(e->node, IotaAttrs)->axis);
    for (int64_t i = 0; i < lines.count * lines.length; i++)
        store_integer(y, i, i / lines.stride % lines.length);
    return FR_OK;
}

const Op op_iota = {
    .name = "iota",
    OP_ATTRS(IotaAttrs, FIELD(IotaAttrs, type, FIELD_TYPE), FIELD(IotaAttrs, shape, FIELD_SHAPE),
             FIELD(IotaAttrs, axis, FIELD_INT)),
    .infer = infer_iota,
    .evaluate = evaluate_iota,
};

static void infer_dims(Builder *b, const Node *node) {
    const DimsAttrs *attrs = node->attrs;
    if (BUILDER_CHECK(b, type_is_number_or_bool(attrs->type), "extents cannot have the type %s",
                      type_name(attrs->type)) &&
        BUILDER_CHECK(b, !attrs->scalar || attrs->values.rank == 1, "a scalar holds one value, not %d",
                      attrs->values.rank))
        builder_result(b, attrs->type, &(Shape){attrs->scalar ? 0 : 1, {DIM(attrs->scalar ? 0 : attrs->values.rank)}});
}

static fr_status evaluate_dims(Evaluation *e) {
    const Shape *values = &ATTRS(e->node, DimsAttrs)->values;
    for (int i = 0; i < values->rank; i++) {
        int64_t number;
        if (!dim_try_evaluate(values->at[i], e->symbols, &number))
            return fail(e->error, FR_INVALID_INPUT, "%s overflows or has no value", dim_label(values->at[i]).chars);
        store_integer(&e->out[0], i, number);
    }
    return FR_OK;
}

static bool own_dims(const Node *node, Dim *result) {
    const DimsAttrs *attrs = node->attrs;
    for (int i = 0; i < attrs->values.rank; i++) {
        result[i] = attrs->values.at[i];
        bool is_truth = dim_lowest(result[i]) >= 0 && dim_highest(result[i]) <= 1;
        if (attrs->type == FR_BOOL && !is_truth)
            result[i] = dim_sub(DIM(1), dim_equal(result[i], DIM(0)));
        if (!dim_fits_type(result[i], attrs->type))
            return false;
    }
    return true;
}

const Op op_dims = {
    .name = "dims",
    OP_ATTRS(DimsAttrs, FIELD(DimsAttrs, type, FIELD_TYPE), FIELD(DimsAttrs, values, FIELD_SHAPE),
             FIELD(DimsAttrs, scalar, FIELD_BOOL)),
    .infer = infer_dims,
    .evaluate = evaluate_dims,
    .evaluate_dims = own_dims,
};
