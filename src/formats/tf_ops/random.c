/* Random tensors: the right distributions, but not TensorFlow's streams. */
#include "formats/layers/random.h"
#include "base/os/system.h"
#include "formats/tf_ops/call.h"

/* A seeded node draws the same each time it runs, which in a loop would be each trip. */
static RandomAttrs seed_of(const TfCall *c) {
    uint64_t seed = (uint64_t)tf_int(c, "seed", 0), second = (uint64_t)tf_int(c, "seed2", 0);
    return (RandomAttrs){.seeded = (seed || second) && !c->session->loops,
                         .seed = (int64_t)(hash_bytes(&second, sizeof second, seed) & INT32_MAX)};
}

static Value *uniform_numbers(const TfCall *c) {
    Shape shape = build_read_shape(c->b, c->in[0]);
    return build_uniform(c->b, seed_of(c), &shape, 0, 1);
}

static void uniform(TfCall *c) {
    c->out[0] = build_cast(c->b, uniform_numbers(c), tf_type(c, "dtype", FR_F32));
}

static void uniform_integers(TfCall *c) {
    Builder *b = c->b;
    Value *width = build_cast(b, build_sub(b, c->in[2], c->in[1]), FR_F64);
    Value *offsets = build_mul(b, build_cast(b, uniform_numbers(c), FR_F64), width);
    c->out[0] = build_add(b, build_cast(b, offsets, type_of(c->in[1])), c->in[1]);
}

static void normal(TfCall *c) {
    Shape shape = build_read_shape(c->b, c->in[0]);
    c->out[0] = build_cast(c->b, build_normal(c->b, seed_of(c), &shape, 0, 1), tf_type(c, "dtype", FR_F32));
}

const TfOperator tf_random_ops[] = {
    TF_OP("RandomStandardNormal", normal, 1),
    TF_OP("RandomUniform", uniform, 1),
    TF_OP("RandomUniformInt", uniform_integers, 3),
    {0},
};
