/* Operators that draw random numbers. */
#include "formats/common/indexing.h"
#include "formats/onnx/operators.h"

#include <math.h>

static Value *uniform_numbers(const OnnxCall *c, const Shape *shape) {
    RandomAttrs attrs = {*shape, attr_find(c, "seed") != NULL, (int64_t)fmin(fabs(attr_real(c, "seed", 0)), 0x1p60)};
    return builder_op(c->b, &op_random, &attrs, 0, NULL);
}

static Shape drawn_shape(const OnnxCall *c) {
    return c->variant ? shape_of(c->in[0]) : build_read_shape(c->b, attr_value(c, "shape"));
}

static Value *as_drawn_type(const OnnxCall *c, Value *y) {
    return build_cast(c->b, y, attr_type(c, "dtype", type_of(c->in[0])));
}

static void random_uniform(OnnxCall *c) {
    Shape shape = drawn_shape(c);
    double low = attr_real(c, "low", 0);
    Value *spread = build_scaled(c->b, uniform_numbers(c, &shape), attr_real(c, "high", 1) - low);
    c->out[0] = as_drawn_type(c, build_with(c->b, MAP_ADD, spread, low));
}

/* By the Box-Muller transform. */
static void random_normal(OnnxCall *c) {
    Builder *b = c->b;
    Shape shape = drawn_shape(c);
    Value *pairs = uniform_numbers(c, SHAPE(DIM(2), shape_count(&shape)));
    Value *logarithm = build_unary(b, MAP_LOG1P, build_unary(b, MAP_NEG, build_index(b, pairs, 0, DIM(0))));
    Value *radius = build_scaled(b, build_unary(b, MAP_SQRT, build_scaled(b, logarithm, -2)), attr_real(c, "scale", 1));
    Value *y =
        build_mul(b, radius, build_unary(b, MAP_COS, build_scaled(b, build_index(b, pairs, 0, DIM(1)), 2 * M_PI)));
    c->out[0] = as_drawn_type(c, build_reshape(b, build_with(b, MAP_ADD, y, attr_real(c, "mean", 0)), &shape));
}

static void bernoulli(OnnxCall *c) {
    Value *chance = build_cast(c->b, c->in[0], FR_F32);
    c->out[0] = as_drawn_type(c, build_binary(c->b, MAP_LESS, uniform_numbers(c, &c->in[0]->fact.shape), chance));
}

/* A draw's class is the number of running totals that it reaches. */
static void multinomial(OnnxCall *c) {
    Builder *b = c->b;
    check_rank(b, c->in[0], 2, "the input");
    Value *chances = build_softmax(b, build_cast(b, c->in[0], FR_F32), 1, false);
    Value *totals = BUILD(b, &op_cumulate, (&(CumulateAttrs){.function = REDUCE_SUM, .axis = 1}), chances);
    totals = build_unsqueeze(b, build_div(b, totals, build_reduce_axis(b, REDUCE_MAX, totals, 1)), 1);
    Value *draws = uniform_numbers(c, SHAPE(extent_of(chances, 0), DIM(attr_count(c, "sample_size", 1)), DIM(1)));
    Value *reached = build_cast(b, build_binary(b, MAP_LESS_EQUAL, totals, draws), attr_type(c, "dtype", FR_I32));
    c->out[0] = build_reduce(b, REDUCE_SUM, reached, axis_range(2, 3), false);
}

static void dropout(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    c->out[0] = x;
    c->out[1] = build_full(b, c->version < 10 ? type_of(x) : FR_BOOL, &x->fact.shape, 1);
    if (!demand_int(c, c->in[2], 0, "the training mode"))
        return;
    Value *ratio = c->in[1] ? build_cast(b, build_scalar(b, c->in[1]), FR_F32) : build_real(b, FR_F32, 0.5);
    c->out[1] = build_binary(b, MAP_GREATER_EQUAL, uniform_numbers(c, &x->fact.shape), ratio);
    Value *kept = build_cast(b, build_sub(b, build_like(b, ratio, 1), ratio), type_of(x));
    c->out[0] = build_select(b, c->out[1], build_div(b, x, kept), build_like(b, x, 0));
}

static const OnnxOperator operators[] = {
    {"Bernoulli", bernoulli, 1, 0, HOST_ONLY},
    {"Dropout", dropout, 1, 0, ANY_DEVICE},
    {"Multinomial", multinomial, 1, 0, HOST_ONLY},
    {"RandomNormal", random_normal, 0, false, HOST_ONLY},
    {"RandomNormalLike", random_normal, 1, true, HOST_ONLY},
    {"RandomUniform", random_uniform, 0, false, HOST_ONLY},
    {"RandomUniformLike", random_uniform, 1, true, HOST_ONLY},
};

const OnnxOperatorSet onnx_random = OPERATOR_SET("", operators);
