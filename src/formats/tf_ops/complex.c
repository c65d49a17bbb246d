#include "formats/tf_ops/complex.h"

fr_type tf_part_type(int64_t data_type) {
    enum { COMPLEX64 = 8, COMPLEX128 = 18 };
    return data_type == COMPLEX64 ? FR_F32 : data_type == COMPLEX128 ? FR_F64 : FR_NO_TYPE;
}

TfValue complex_of_pairs(Builder *b, Value *pairs) {
    return complex_of(build_index(b, pairs, -1, DIM(0)), build_index(b, pairs, -1, DIM(1)));
}

TfValue complex_operand(const TfCall *c, int index) {
    const TfValue *arg = &c->args[index];
    Value *real = c->in[index];
    BUILDER_CHECK(c->b, arg->kind == TF_TENSOR || arg->kind == TF_COMPLEX, "it takes a tensor");
    return complex_of(real, arg->kind == TF_COMPLEX ? builder_capture(c->b, arg->second)
                                                    : build_broadcast_like(c->b, build_like(c->b, real, 0), real));
}

Value *complex_squared_magnitude(Builder *b, TfValue z) {
    return build_add(b, build_unary(b, MAP_SQUARE, z.tensor), build_unary(b, MAP_SQUARE, z.second));
}

/* The larger part is taken out of the root, where its square might overflow or vanish. */
static Value *magnitude_of(Builder *b, TfValue z) {
    Value *x = build_unary(b, MAP_ABS, z.tensor), *y = build_unary(b, MAP_ABS, z.second);
    Value *large = build_binary(b, MAP_MAX, x, y), *small = build_binary(b, MAP_MIN, x, y);
    Value *ratio = build_select(b, build_binary(b, MAP_EQUAL, x, y), build_like(b, x, 1), build_div(b, small, large));
    return build_mul(b, large, build_unary(b, MAP_SQRT, build_with(b, MAP_ADD, build_unary(b, MAP_SQUARE, ratio), 1)));
}

static Value *angle_of(Builder *b, TfValue z) {
    return build_binary(b, MAP_ATAN2, z.second, z.tensor);
}

static TfValue conjugated(Builder *b, TfValue z) {
    return complex_of(z.tensor, build_unary(b, MAP_NEG, z.second));
}

static TfValue from_polar(Builder *b, Value *magnitude, Value *angle) {
    return complex_of(build_mul(b, magnitude, build_unary(b, MAP_COS, angle)),
                      build_mul(b, magnitude, build_unary(b, MAP_SIN, angle)));
}

static TfValue product(Builder *b, Value *(*times)(Builder *, Value *, Value *), TfValue x, TfValue y) {
    return complex_of(build_sub(b, times(b, x.tensor, y.tensor), times(b, x.second, y.second)),
                      build_add(b, times(b, x.tensor, y.second), times(b, x.second, y.tensor)));
}

static TfValue inverted(Builder *b, TfValue z) {
    Value *size = magnitude_of(b, z);
    z = conjugated(b, z);
    return complex_of(build_div(b, build_div(b, z.tensor, size), size),
                      build_div(b, build_div(b, z.second, size), size));
}

static void make_complex(TfCall *c) {
    Shape shape = shape_of(c->in[1]);
    Value *real = build_expand(c->b, c->in[0], &shape);
    c->results[0] = complex_of(real, build_broadcast_like(c->b, c->in[1], real));
}

static void part(TfCall *c) {
    TfValue z = complex_operand(c, 0);
    c->out[0] = c->mode ? z.second : z.tensor;
}

static void magnitude(TfCall *c) {
    c->out[0] = magnitude_of(c->b, complex_operand(c, 0));
}

static void angle(TfCall *c) {
    c->out[0] = angle_of(c->b, complex_operand(c, 0));
}

static void conjugate(TfCall *c) {
    c->results[0] = c->args[0].kind == TF_COMPLEX ? conjugated(c->b, complex_operand(c, 0)) : c->args[0];
}

static void conjugate_transpose(TfCall *c) {
    tf_invoke(c, tf_find_operator("Transpose"));
    if (builder_failed(c->b) || c->results[0].kind != TF_COMPLEX)
        return;
    c->results[0] = conjugated(c->b, c->results[0]);
    c->out[0] = c->results[0].tensor;
}

static void multiply(TfCall *c) {
    c->results[0] = product(c->b, build_mul, complex_operand(c, 0), complex_operand(c, c->mode));
}

static void divide(TfCall *c) {
    c->results[0] = product(c->b, build_mul, complex_operand(c, 0), inverted(c->b, complex_operand(c, 1)));
}

static void reciprocal(TfCall *c) {
    c->results[0] = inverted(c->b, complex_operand(c, 0));
}

static void exponential(TfCall *c) {
    TfValue z = complex_operand(c, 0);
    c->results[0] = from_polar(c->b, build_unary(c->b, MAP_EXP, z.tensor), z.second);
}

static void logarithm(TfCall *c) {
    TfValue z = complex_operand(c, 0);
    c->results[0] = complex_of(build_unary(c->b, MAP_LOG, magnitude_of(c->b, z)), angle_of(c->b, z));
}

static void root(TfCall *c) {
    Builder *b = c->b;
    TfValue z = complex_operand(c, 0);
    c->results[0] = from_polar(b, build_unary(b, MAP_SQRT, magnitude_of(b, z)), build_scaled(b, angle_of(b, z), 0.5));
}

static TfValue matrix_operand(const TfCall *c, int index) {
    TfValue z = complex_operand(c, index);
    bool is_adjoint = tf_int(c, index ? "adj_y" : "adj_x", 0);
    if (is_adjoint || tf_int(c, index ? "transpose_b" : "transpose_a", 0))
        z = complex_of(build_swap_axes(c->b, z.tensor, -1, -2), build_swap_axes(c->b, z.second, -1, -2));
    return is_adjoint ? conjugated(c->b, z) : z;
}

static void matmul(TfCall *c) {
    c->results[0] = product(c->b, build_matmul, matrix_operand(c, 0), matrix_operand(c, 1));
}

const TfOperator tf_complex_ops[] = {
    TF_OP("Angle", angle, 1, .flags = TF_ANY_VALUES),
    TF_OP("Complex", make_complex, 2),
    TF_OP("ComplexAbs", magnitude, 1, .flags = TF_ANY_VALUES),
    TF_OP("Conj", conjugate, 1, .flags = TF_ANY_VALUES),
    TF_OP("ConjugateTranspose", conjugate_transpose, 2, .flags = TF_ANY_VALUES),
    TF_OP("Imag", part, 1, true, TF_ANY_VALUES),
    TF_OP("Real", part, 1, false, TF_ANY_VALUES),
    {0},
};

const TfOperator tf_complex_forms[] = {
    TF_OP("BatchMatMul", matmul, 2, .flags = TF_ANY_VALUES),
    TF_OP("BatchMatMulV2", matmul, 2, .flags = TF_ANY_VALUES),
    TF_OP("BatchMatMulV3", matmul, 2, .flags = TF_ANY_VALUES),
    TF_OP("Div", divide, 2, .flags = TF_ANY_VALUES),
    TF_OP("Exp", exponential, 1, .flags = TF_ANY_VALUES),
    TF_OP("Log", logarithm, 1, .flags = TF_ANY_VALUES),
    TF_OP("MatMul", matmul, 2, .flags = TF_ANY_VALUES),
    TF_OP("Mul", multiply, 2, 1, TF_ANY_VALUES),
    TF_OP("RealDiv", divide, 2, .flags = TF_ANY_VALUES),
    TF_OP("Reciprocal", reciprocal, 1, .flags = TF_ANY_VALUES),
    TF_OP("Sqrt", root, 1, .flags = TF_ANY_VALUES),
    TF_OP("Square", multiply, 1, 0, TF_ANY_VALUES),
    {0},
};
