/* Matsumoto and Nishimura's MT19937. A seed gives the numbers that NumPy's RandomState does, as ONNX's tests expect. */
#include "base/os/system.h"
#include "ops/rules.h"

enum { WORDS = 624, MIDDLE = 397 };

typedef struct Twister {
    uint32_t words[WORDS];
    int next;
} Twister;

static void twister_seed(Twister *t, uint32_t seed) {
    t->next = 0;
    t->words[0] = seed;
    for (uint32_t i = 1; i < WORDS; i++)
        t->words[i] = 1812433253U * (t->words[i - 1] ^ t->words[i - 1] >> 30) + i;
}

static uint32_t twister_next(Twister *t) {
    int at = t->next;
    t->next = at + 1 < WORDS ? at + 1 : 0;
    uint32_t joined = (t->words[at] & 0x80000000U) | (t->words[t->next] & 0x7FFFFFFFU);
    uint32_t word = t->words[at] = t->words[(at + MIDDLE) % WORDS] ^ joined >> 1 ^ (joined & 1) * 0x9908B0DFU;
    word ^= word >> 11;
    word ^= word << 7 & 0x9D2C5680U;
    word ^= word << 15 & 0xEFC60000U;
    return word ^ word >> 18;
}

static void infer_random(Builder *b, const Node *node) {
    builder_result(b, FR_F32, &ATTRS(node, RandomAttrs)->shape);
}

static fr_status evaluate_random(Evaluation *e) {
    const RandomAttrs *attrs = e->node->attrs;
    uint32_t seed = (uint32_t)attrs->seed;
    if (!attrs->seeded && !system_entropy(&seed, sizeof seed))
        return fail(e->error, FR_DEVICE_FAILURE, "the system gives no random numbers");
    Twister twister;
    twister_seed(&twister, seed);
    float *numbers = e->out[0].data;
    for (int64_t i = 0, count = tensor_count(&e->out[0]); i < count; i++) {
        numbers[i] = (float)(twister_next(&twister) >> 8) * 0x1p-24F;
        (void)twister_next(&twister); /* the low bits of NumPy's double */
    }
    return FR_OK;
}

const Op op_random = {
    .name = "random",
    .flags = OP_IMPURE,
    OP_ATTRS(RandomAttrs, FIELD(RandomAttrs, shape, FIELD_SHAPE), FIELD(RandomAttrs, seeded, FIELD_BOOL),
             FIELD(RandomAttrs, seed, FIELD_INT)),
    .infer = infer_random,
    .evaluate = evaluate_random,
};
