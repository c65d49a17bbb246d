#include "cuda/operands.h"

int64_t pick_width(Case *c, int64_t most, bool is_plain) {
    return !is_plain && one_in(c, 5) ? pick(c, 1, most) : 8 * pick(c, 1, most / 8);
}

Value *add_operand(Case *c, fr_type type, bool is_constant, double bound, int rank, const int64_t *shape) {
    type = type == FR_I8 && toss(c) ? FR_U8 : type;
    Tensor tensor = type_is_float(type)
                        ? random_tensor_between(c->random, type, rank, shape, -bound, bound)
                        : random_tensor_between(c->random, type, rank, shape, type_lowest(type), type_highest(type));
    return (is_constant ? case_constant : case_given)(c, tensor);
}

static Value *add_zero_point(Case *c, fr_type type) {
    return build_integer(c->b, type, toss(c) ? (int64_t)type_lowest(type) : pick(c, 0, 127));
}

static Value *add_dequantized(Case *c, Value *codes, double scale, Value *zero) {
    return BUILD(c->b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32}, codes, build_real(c->b, FR_F32, scale), zero);
}

static Value *add_rounded(Case *c, Value *x, double scale) {
    fr_type type = toss(c) ? FR_I8 : FR_U8;
    Value *zero = add_zero_point(c, type);
    Value *codes = BUILD(c->b, &op_quantize, &(QuantizeAttrs){.type = type}, x, build_real(c->b, FR_F32, scale), zero);
    return add_dequantized(c, codes, scale, zero);
}

/* The scales are powers of two, so that ties are many, and every device must give the same codes. */
static Value *add_requantization(Case *c, Value *sums, int rank, const int64_t *shape) {
    Value *y = build_with(c->b, MAP_MUL, build_cast(c->b, sums, FR_F32), 0x1p-12);
    y = add_rounded(
        c, build_add(c->b, y, add_dequantized(c, add_operand(c, FR_I8, true, 0, 1, &shape[rank - 1]), 1, NULL)), 2);
    if (toss(c))
        return y;
    Value *residual = add_operand(c, FR_I8, false, 0, rank, shape);
    y = build_add(c->b, y, add_dequantized(c, residual, 1, add_zero_point(c, value_type(residual))));
    y = build_unary(c->b, MAP_RELU, y);
    return BUILD(c->b, &op_quantize, &(QuantizeAttrs){.type = FR_I8}, y, build_real(c->b, FR_F32, 4));
}

Value *add_product(Case *c, const Op *op, const void *attrs, Value *x, Value *w) {
    if (type_is_float(value_type(x)))
        return BUILD(c->b, op, attrs, x, w);
    Value *x_zero = toss(c) ? add_zero_point(c, value_type(x)) : NULL;
    return BUILD(c->b, op, attrs, x, w, x_zero, one_in(c, 4) ? add_zero_point(c, value_type(w)) : NULL);
}

Value *add_epilogue(Case *c, Value *y) {
    static const MapFunction activations[] = {MAP_RELU, MAP_RELU, MAP_GELU, MAP_GELU_TANH, MAP_SILU};
    assert_non_null(y);
    fr_type type = value_type(y);
    int64_t shape[FR_MAX_RANK];
    int rank = value_rank(y);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = value_extent(y, axis).value;
    if (one_in(c, 4))
        return y;
    if (type == FR_I32)
        return add_requantization(c, y, rank, shape);
    y = build_add(c->b, y, add_operand(c, type, true, 0.5, 1, &shape[rank - 1]));
    if (one_in(c, 2))
        y = build_add(c->b, y, add_operand(c, type, false, 0.5, rank, shape));
    return one_in(c, 4) ? y : build_unary(c->b, activations[pick(c, 0, COUNT_OF(activations) - 1)], y);
}
