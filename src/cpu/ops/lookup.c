/* Look-ups among constant integers or strings, by a hash table with linear probing. */
#include "base/map.h"
#include "cpu/ops/ops.h"
#include "ops/search.h"
#include "tensor/boxed.h"

#include <string.h>

/* With few collisions, few branches are mispredicted. Keys that pile up even so are searched by halves instead. */
enum { SLOTS_PER_KEY = 8, LONGEST_CLUSTER = 64, MOST_KEYS = 1 << 24, STRETCH = 512 };

typedef struct LookupKernel {
    CpuKernel base;
    uint32_t *slots; /* a key's position plus one, or zero. A cluster may run on past the last hash. NULL for none */
    int shift;
    uint64_t lowest, range; /* of integers that are so close together that each has its own slot; else 0 */
} LookupKernel;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    const Tensor *keys = node->inputs[0]->constant;
    return !node->epilogue && keys && (keys->type == FR_I64 || keys->type == FR_STRING) && keys->shape[0] <= MOST_KEYS;
}

static inline uint64_t hash_of(bool is_text, const void *elements, int64_t i) {
    if (!is_text) {
        uint64_t bits = ((const uint64_t *)elements)[i];
        return (bits ^ bits >> 32) * UINT64_C(0x9e3779b97f4a7c15);
    }
    const String *string = ((const String *const *)elements)[i];
    return hash_bytes(string->chars, string->length, 0);
}

static inline bool are_equal(bool is_text, const void *first, int64_t i, const void *second, int64_t j) {
    if (!is_text)
        return ((const int64_t *)first)[i] == ((const int64_t *)second)[j];
    const String *x = ((const String *const *)first)[i], *y = ((const String *const *)second)[j];
    return x->length == y->length && memcmp(x->chars, y->chars, x->length) == 0;
}

static bool list_range(LookupKernel *kernel, const Tensor *keys) {
    if (!(kernel->slots = POOL_ARRAY(&kernel->base.constants, uint32_t, kernel->range + 1)))
        return false;
    for (uint64_t i = 0; i <= kernel->range; i++)
        kernel->slots[i] = (uint32_t)keys->shape[0];
    for (int64_t i = 0; i < keys->shape[0]; i++)
        kernel->slots[(uint64_t)tensor_integer(keys, i) - kernel->lowest] = (uint32_t)i;
    return true;
}

static bool find_range(LookupKernel *kernel, const Tensor *keys) {
    if (keys->type != FR_I64)
        return false;
    const uint64_t lowest = (uint64_t)tensor_integer(keys, 0);
    const uint64_t span = (uint64_t)tensor_integer(keys, keys->shape[0] - 1) - lowest;
    for (int64_t i = 0; i < keys->shape[0]; i++) /* they should ascend, but a file may not keep to that */
        if ((uint64_t)tensor_integer(keys, i) - lowest > span || span >= (uint64_t)keys->shape[0] * 2 * SLOTS_PER_KEY)
            return false;
    kernel->lowest = lowest;
    kernel->range = span + 1;
    return true;
}

static bool compile(CpuKernel *base, const CpuDevice *device, const int64_t *hints) {
    (void)device, (void)hints;
    LookupKernel *kernel = (LookupKernel *)base;
    const Tensor *keys = base->node->inputs[0]->constant;
    if (keys->shape[0] == 0)
        return true;
    if (find_range(kernel, keys))
        return list_range(kernel, keys);
    kernel->shift = __builtin_clzll((uint64_t)(SLOTS_PER_KEY * keys->shape[0]) | 1);
    uint32_t *slots =
        POOL_ARRAY(&base->constants, uint32_t, (UINT64_C(1) << (64 - kernel->shift)) + LONGEST_CLUSTER + 1);
    if (!slots)
        return false;
    for (int64_t i = 0; i < keys->shape[0]; i++) {
        uint32_t *home = slots + (hash_of(keys->type == FR_STRING, keys->data, i * keys->strides[0]) >> kernel->shift);
        uint32_t *slot = home;
        while (*slot)
            slot++;
        if (slot - home >= LONGEST_CLUSTER)
            return true;
        *slot = (uint32_t)i + 1;
    }
    kernel->slots = slots;
    return true;
}

/* Here a slot holds a position itself, and the one past the range stands for all outside it. */
static void find_in_range(const Call *call, int64_t i, int64_t end) {
    const LookupKernel kernel = *KERNEL_OF(call, LookupKernel);
    const uint64_t *x = call->in[1].data;
    for (int64_t *positions = call->out[0].data; i < end; i++)
        positions[i] = kernel.slots[x[i] - kernel.lowest < kernel.range ? x[i] - kernel.lowest : kernel.range];
}

static inline __attribute__((always_inline)) int64_t find_one(const Call *call, bool is_text, int64_t i) {
    const LookupKernel *kernel = KERNEL_OF(call, LookupKernel);
    const void *keys = call->in[0].data, *x = call->in[1].data;
    const uint32_t *slot = kernel->slots + (hash_of(is_text, x, i) >> kernel->shift), *last = slot + LONGEST_CLUSTER;
    while (slot < last && *slot && !are_equal(is_text, keys, *slot - 1, x, i))
        slot++;
    return slot < last && *slot ? *slot - 1 : call->in[0].shape[0];
}

/* The first slot decides most. Those are read in a loop of their own, in which many misses of the cache overlap. */
static void find_integers(const Call *call, int64_t first, int64_t end) {
    const LookupKernel kernel = *KERNEL_OF(call, LookupKernel);
    const int64_t *keys = call->in[0].data, *x = call->in[1].data, absent = call->in[0].shape[0];
    int64_t *positions = call->out[0].data;
    for (int64_t stop; first < end; first = stop) {
        stop = min_i64(end, first + STRETCH);
        for (int64_t i = first; i < stop; i++)
            positions[i] = (int64_t)kernel.slots[hash_of(false, x, i) >> kernel.shift] - 1;
        for (int64_t i = first; i < stop; i++)
            if (positions[i] < 0)
                positions[i] = absent;
            else if (keys[positions[i]] != x[i])
                positions[i] = find_one(call, false, i);
    }
}

static int64_t tasks_of(const Call *call) {
    int64_t count = tensor_count(&call->out[0]);
    return task_count(call, (double)count * (call->in[0].type == FR_STRING ? 60 : 6), count);
}

static void run_task(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    int64_t first, end;
    task_range(task, tasks_of(call), tensor_count(&call->out[0]), &first, &end);
    if (call->in[0].type == FR_I64)
        (KERNEL_OF(call, LookupKernel)->range ? find_in_range : find_integers)(call, first, end);
    for (; call->in[0].type == FR_STRING && first < end; first++)
        ((int64_t *)call->out[0].data)[first] = find_one(call, true, first);
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    return KERNEL_OF(call, LookupKernel)->slots ? run_tasks(stream, tasks_of(call), run_task, call)
                                                : launch_plainly(stream, call, error);
}

const CpuOp cpu_lookup = {
    .name = "lookup",
    .op = &op_lookup,
    .kernel_size = sizeof(LookupKernel),
    .supports = supports,
    .takes_layout = takes_only_dense,
    .compile = compile,
    .launch = launch,
};
