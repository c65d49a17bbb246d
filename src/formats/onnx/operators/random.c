/* Operators that draw random numbers. */
#include "formats/layers/random.h"
#include "formats/layers/indexing.h"
#include "formats/onnx/operators.h"

#include <math.h>

static RandomAttrs seed_of(const OnnxCall *c) {
    return (RandomAttrs){.seeded = attr_find(c, "seed") != NULL,
                         .seed = (int64_t)fmin(fabs(attr_real(c, "seed", 0)), 0x1p60)};
}

static Value *uniform_numbers(const OnnxCall *c, const Shape *shape) {
    return build_uniform(c->b, seed_of(c), shape, 0, 1);
}

static Shape drawn_shape(const OnnxCall *c) {
    return c->mode ? shape_of(c->in[0]) : build_read_shape(c->b, attr_value(c, "shape"));
}

static Value *as_drawn_type(const OnnxCall *c, Value *y) {
    return build_cast(c->b, y, attr_type(c, "dtype", type_of(c->in[0])));
}

static void random_uniform(OnnxCall *c) {
    Shape shape = drawn_shape(c);
    c->out[0] =
        as_drawn_type(c, build_uniform(c->b, seed_of(c), &shape, attr_real(c, "low", 0), attr_real(c, "high", 1)));
}

static void random_normal(OnnxCall *c) {
    Shape shape = drawn_shape(c);
    c->out[0] =
        as_drawn_type(c, build_normal(c->b, seed_of(c), &shape, attr_real(c, "mean", 0), attr_real(c, "scale", 1)));
}

static void bernoulli(OnnxCall *c) {
    Value *chance = build_cast(c->b, c->in[0], FR_F32);
    c->out[0] = as_drawn_type(c, build_binary(c->b, MAP_LESS, uniform_numbers(c, &c->in[0]->fact.shape), chance));
}

static void multinomial(OnnxCall *c) {
    Dim draws = DIM(attr_count(c, "sample_size", 1));
    c->out[0] = build_multinomial(c->b, seed_of(c), c->in[0], draws, attr_type(c, "dtype", FR_I32));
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
    {"Bernoulli", bernoulli, 1, 0, HOST_ONLY, "dtype seed"},
    {"Dropout", dropout, 1, 0, ANY_DEVICE, "is_test ratio seed"},
    {"Multinomial", multinomial, 1, 0, HOST_ONLY, "dtype sample_size seed"},
    {"RandomNormal", random_normal, 0, false, HOST_ONLY, "dtype mean scale seed shape"},
    {"RandomNormalLike", random_normal, 1, true, HOST_ONLY, "dtype mean scale seed"},
    {"RandomUniform", random_uniform, 0, false, HOST_ONLY, "dtype high low seed shape"},
    {"RandomUniformLike", random_uniform, 1, true, HOST_ONLY, "dtype high low seed"},
};

const OnnxOperatorSet onnx_random = OPERATOR_SET("", operators);
