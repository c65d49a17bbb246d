/* Random tensors: the right distributions, but not TensorFlow's streams. */
#include "formats/common/tf/call.h"

#include <math.h>

static Value *uniform_numbers(const TfCall *c, int64_t stream) {
    uint64_t seed = (uint64_t)tf_int(c, "seed", 0), second = (uint64_t)tf_int(c, "seed2", 0);
    RandomAttrs attrs = {.shape = build_read_shape(c->b, c->in[0]),
                         .seeded = seed || second,
                         .seed = (int64_t)(hash_bytes(&second, sizeof second, seed + (uint64_t)stream) & INT32_MAX)};
    return builder_op(c->b, &op_random, &attrs, 0, NULL);
}

static void uniform(TfCall *c) {
    c->out[0] = build_cast(c->b, uniform_numbers(c, 0), tf_type(c, "dtype", FR_F32));
}

static void uniform_integers(TfCall *c) {
    Builder *b = c->b;
    Value *width = build_cast(b, build_sub(b, c->in[2], c->in[1]), FR_F64);
    Value *offsets = build_mul(b, build_cast(b, uniform_numbers(c, 0), FR_F64), width);
    c->out[0] = build_add(b, build_cast(b, offsets, type_of(c->in[1])), c->in[1]);
}

/* By the Box-Muller transform. */
static void normal(TfCall *c) {
    Builder *b = c->b;
    Value *logs = build_unary(b, MAP_LOG1P, build_unary(b, MAP_NEG, uniform_numbers(c, 0)));
    Value *y = build_mul(b, build_unary(b, MAP_SQRT, build_scaled(b, logs, -2)),
                         build_unary(b, MAP_COS, build_scaled(b, uniform_numbers(c, 1), 2 * M_PI)));
    c->out[0] = build_cast(b, y, tf_type(c, "dtype", FR_F32));
}

const TfOperator tf_random_ops[] = {
    TF_OP("RandomStandardNormal", normal, 1),
    TF_OP("RandomUniform", uniform, 1),
    TF_OP("RandomUniformInt", uniform_integers, 3),
    {0},
};
