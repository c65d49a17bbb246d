/* Packs the weights of a graph's kernels, but for those that the plan has packed already.
 *
 * The new ones go into one block in the order of their use. So small ones get huge pages too, and a product that
 * fetches ahead past its own weights fetches those of the next. */
#include "base/os/processor.h"
#include "cpu/codes.h"
#include "ops/linear.h"

#include <stdlib.h>

enum { BYTES_WORTH_THREADS = 1 << 20, LARGE_SHARE = 8 };

typedef struct Packer {
    WeightStore *store;
    Digest *keys;             /* by kernel */
    Map firsts;               /* a key that the store lacks to the first kernel that has it */
    VECTOR(CpuKernel *) jobs; /* those kernels */
    atomic_int next_job;
    size_t bytes; /* of their weights */
} Packer;

static bool absorbs(const CpuKernel *kernel, int input) {
    return kernel_absorbs(&kernel->kernel, kernel->node, input) && kernel->node->inputs[input];
}

static Digest key_of(WeightStore *store, const CpuKernel *kernel) {
    const Node *node = kernel->node;
    Digest key = weights_key("cpu");
    if (kernel->op->pack == codes_pack) { /* a gather and a product share theirs */
        block_matrix_key(store, &key, node);
        return key;
    }
    digest_add_number(&key, (intptr_t)kernel->op);
    digest_add_number(&key, (int64_t)kernel->weight_bytes);
    digest_add_number(&key, value_type(node->inputs[0]));
    digest_add_number(&key, node->op == &op_conv || node->op == &op_deconv ? ATTRS(node, ConvAttrs)->groups : 0);
    digest_add(&key, kernel + 1, kernel->op->kernel_size ? kernel->op->kernel_size - sizeof *kernel : 0);
    for (int i = 0; i < node->input_count; i++) {
        if (!absorbs(kernel, i))
            continue;
        digest_add_number(&key, i);
        weights_key_add(store, &key, node->inputs[i]->constant);
    }
    return key;
}

static void release_inputs(WeightStore *store, const CpuKernel *kernel) {
    for (int i = 0; i < kernel->node->input_count; i++)
        if (absorbs(kernel, i))
            weights_packed(store, kernel->node->inputs[i]->constant);
}

static bool list_jobs(Packer *packer, int count, CpuKernel **kernels) {
    for (int i = 0; i < count; i++) {
        CpuKernel *kernel = kernels[i];
        if (!kernel->weight_bytes)
            continue;
        const Digest *key = &packer->keys[i];
        packer->keys[i] = key_of(packer->store, kernel);
        kernel->weight_buffer = weights_find(packer->store, key);
        if (kernel->weight_buffer || map_get(&packer->firsts, key, sizeof *key))
            continue;
        room_take(&packer->bytes, 1, kernel->weight_bytes);
        if (!VECTOR_PUSH(&packer->jobs, kernel) || !map_put(&packer->firsts, key, sizeof *key, kernel))
            return false;
    }
    return true;
}

static fr_status divide_block(const Packer *packer, Buffer *block, int count, CpuKernel **kernels, fr_error *error) {
    size_t used = 0;
    for (int i = 0; i < count; i++) {
        CpuKernel *kernel = kernels[i];
        if (!kernel->weight_bytes)
            continue;
        const CpuKernel *first = map_get(&packer->firsts, &packer->keys[i], sizeof(Digest));
        if (first == kernel) {
            size_t offset = room_take(&used, 1, kernel->weight_bytes);
            TRY(buffer_part(block, offset, kernel->weight_bytes, &kernel->weight_buffer, error));
            if (!weights_keep(packer->store, &packer->keys[i], kernel->weight_buffer))
                return fail_memory(error);
        } else {
            kernel->weight_buffer = first ? buffer_retain(first->weight_buffer) : kernel->weight_buffer;
            release_inputs(packer->store, kernel);
        }
        kernel->weights = kernel->weight_buffer->host;
    }
    return FR_OK;
}

static int larger_first(const void *a, const void *b) {
    size_t x = (*(CpuKernel *const *)a)->weight_bytes, y = (*(CpuKernel *const *)b)->weight_bytes;
    return (x < y) - (x > y);
}

/* Takes the next job and not its own index, since the pool hands those out in no set order. */
static void pack_next(const void *context, int64_t index, int thread) {
    (void)index, (void)thread;
    Packer *packer = (Packer *)context;
    const CpuKernel *kernel = packer->jobs.at[atomic_fetch_add(&packer->next_job, 1)];
    kernel->op->pack(kernel);
    release_inputs(packer->store, kernel);
}

/* A matrix is in memory twice while it is packed. So the largest go first, while the block is mostly untouched, and
 * the rest wait for any that is a large share of the model, as a vocabulary's is. */
static void run_jobs(Packer *packer, int thread_count) {
    int count = packer->jobs.count, large = 0;
    qsort((void *)packer->jobs.at, (size_t)count, sizeof(CpuKernel *), larger_first);
    while (large < count && packer->jobs.at[large]->weight_bytes > packer->bytes / LARGE_SHARE)
        large++;
    Threads *threads = packer->bytes >= BYTES_WORTH_THREADS ? threads_new(thread_count) : NULL;
    uint64_t mode = float_mode_enter(false);
    threads_run(threads, large, pack_next, packer);
    threads_run(threads, count - large, pack_next, packer);
    float_mode_restore(mode);
    threads_free(threads);
}

fr_status cpu_pack_weights(const CpuDevice *device, int count, CpuKernel **kernels, fr_error *error) {
    Packer packer = {.store = device->device.weights, .keys = NEW_ARRAY(Digest, count)};
    Buffer *block = NULL;
    fr_status status = packer.keys && list_jobs(&packer, count, kernels) ? FR_OK : fail_memory(error);
    if (status == FR_OK)
        status = buffer_allocate(packer.bytes, &block, error);
    if (status == FR_OK)
        status = divide_block(&packer, block, count, kernels, error);
    if (status == FR_OK && packer.jobs.count)
        run_jobs(&packer, device->threads);
    buffer_release(block);
    VECTOR_FREE(&packer.jobs);
    map_free(&packer.firsts);
    memory_free(packer.keys);
    return status;
}
