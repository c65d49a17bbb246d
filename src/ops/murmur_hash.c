/* MurmurHash3's 32-bit function, by Austin Appleby's description. */
#include "ops/loops.h"
#include "ops/rules.h"
#include "tensor/boxed.h"

static uint32_t rotated(uint32_t x, int bits) {
    return x << bits | x >> (32 - bits);
}

static uint32_t murmur_hash(const unsigned char *bytes, size_t size, uint32_t hash) {
    for (size_t at = 0; at < size; at += 4) {
        uint32_t word = 0;
        for (size_t i = 0; i < 4 && at + i < size; i++)
            word |= (uint32_t)bytes[at + i] << 8 * i;
        hash ^= rotated(word * 0xCC9E2D51, 15) * 0x1B873593;
        hash = size - at >= 4 ? rotated(hash, 13) * 5 + 0xE6546B64 : hash;
    }
    hash ^= (uint32_t)size;
    hash = (hash ^ hash >> 16) * 0x85EBCA6B;
    hash = (hash ^ hash >> 13) * 0xC2B2AE35;
    return hash ^ hash >> 16;
}

static void infer_murmur_hash(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    if (value_type(x) == FR_STRING || check_number(b, x, "the input"))
        builder_result(b, FR_U32, &x->fact.shape);
}

static fr_status evaluate_murmur_hash(Evaluation *e) {
    const Tensor *x = &e->in[0];
    for (int64_t i = 0, count = tensor_count(x); i < count; i++) {
        const String *string = x->type == FR_STRING ? ((const String **)x->data)[i] : NULL;
        const void *bytes = string ? (const void *)string->chars : element_at(x, i);
        ((uint32_t *)e->out[0].data)[i] =
            murmur_hash(bytes, string ? string->length : type_size(x->type), (uint32_t)ATTRS(e->node, HashAttrs)->seed);
    }
    return FR_OK;
}

const Op op_murmur_hash = {
    .name = "murmur_hash",
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(HashAttrs, FIELD(HashAttrs, seed, FIELD_INT)),
    .infer = infer_murmur_hash,
    .evaluate = evaluate_murmur_hash,
};
