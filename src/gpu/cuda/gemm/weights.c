/* Packs constant operands once. The GPU does it, from the bytes as the model has them. */
#include "base/arithmetic.h"
#include "base/map.h"
#include "gpu/cuda/gemm/projection.h"
#include "ops/decoding.h"

enum { PART_ALIGNMENT = 512 }; /* as the driver aligns an allocation */

typedef struct Packing {
    CudaGemm gemm;
    Buffer *to;
} Packing;

uint32_t packed_inputs(const Node *node) {
    if (!projection_is_quantized(node))
        return 1U << 1;
    return 1U << PROJECTION_WEIGHTS | 1U << PROJECTION_SCALES |
           (node->inputs[PROJECTION_ZEROS] ? 1U << PROJECTION_ZEROS : 0);
}

static Shape packed_shape(const Node *node, const CudaGemm *gemm) {
    return projection_is_quantized(node) ? packed_codes_shape(node) : gemm_packed_shape(gemm);
}

static void write_packing(Codegen *gen, const Node *node, const void *context) {
    const Packing *packing = context;
    Shape shape = packed_shape(node, &packing->gemm);
    Operand to = operand_of_buffer(FR_U8, &shape, packing->to);
    if (projection_is_quantized(node))
        write_packed_codes(gen, node, &to);
    else
        write_packed_columns(gen, &packing->gemm, &to);
}

/* Layers that share a constant, and read it alike, share its packed form. */
typedef struct PackingKey {
    const Value *constant;
    const Op *op;
    int64_t fold, groups;
} PackingKey;

static size_t code_bytes(const Node *node) {
    if (!projection_is_quantized(node))
        return 0;
    Shape shape = packed_codes_shape(node);
    return (size_t)round_up(shape_count(&shape).value, PART_ALIGNMENT);
}

/* The driver rounds an allocation up to 2 MiB, which is much for a matrix of codes, so those share one. A float matrix
 * has its own, which is freed if a vendor's kernel is picked for it. */
static fr_status allocate_codes(CudaDevice *device, int count, Job *jobs, fr_error *error) {
    size_t total = 0, at = 0;
    for (int i = 0; i < count; i++)
        total += code_bytes(jobs[i].node);
    Buffer *whole = NULL;
    fr_status status = total ? cuda_allocate(&device->gpu.base, total, MEMORY_DEVICE, &whole, error) : FR_OK;
    for (int i = 0; i < count && status == FR_OK; at += code_bytes(jobs[i++].node))
        if (code_bytes(jobs[i].node))
            status = cuda_part_of(whole, at, code_bytes(jobs[i].node), &jobs[i].weights, error);
    buffer_release(whole);
    return status;
}

static fr_status plan_packing(CudaDevice *device, Job *job, Map *packed, const int64_t *hints, Kernel **kernel,
                              fr_error *error) {
    Packing packing;
    if (!gemm_describe(device, job->node, &packing.gemm) || !gemm_has_weights(&packing.gemm, job->node))
        return FR_OK;
    PackingKey key = {job->node->inputs[1], job->node->op, packing.gemm.fold, packing.gemm.groups};
    if (!projection_is_quantized(job->node)) {
        if ((job->weights = buffer_retain(map_get(packed, &key, sizeof key))))
            return FR_OK;
        Shape shape = packed_shape(job->node, &packing.gemm);
        TRY(cuda_allocate(&device->gpu.base, (size_t)shape_count(&shape).value, MEMORY_DEVICE, &job->weights, error));
        if (!map_put(packed, &key, sizeof key, job->weights))
            return fail_memory(error);
    }
    packing.to = job->weights;
    KernelOrder order = {"pack", write_packing, &packing, sizeof packing, false};
    return gpu_kernel_new(&device->gpu, job->node, &order, hints, kernel, error);
}

static fr_status upload_and_pack(Stream *stream, Call *call, Buffer **raw, fr_error *error) {
    const Backend *backend = stream->device->backend;
    int64_t firsts[PROJECTION_INPUTS] = {0}, ends[PROJECTION_INPUTS] = {0}, total = 0, at = 0;
    int end_input = 1;
    for (; packed_inputs(call->node) >> end_input; end_input++) {
        const Tensor *constant = call->node->inputs[end_input]->constant;
        if (!tensor_span(constant, &firsts[end_input], &ends[end_input]))
            return fail(error, FR_LIMIT_EXCEEDED, "the weights %s are too large", tensor_label(constant).chars);
        total += round_up(ends[end_input] - firsts[end_input], 16);
    }
    TRY(reserve_memory(stream, raw, (size_t)total, error));
    for (int i = 1; i < end_input; at += round_up(ends[i] - firsts[i], 16), i++) {
        const char *bytes = (const char *)call->node->inputs[i]->constant->data + firsts[i];
        TRY(backend->upload(stream, *raw, (size_t)at, bytes, (size_t)(ends[i] - firsts[i]), error));
        tensor_place(&call->in[i], *raw, at - firsts[i]);
    }
    return call->kernel->launch(stream, call, error);
}

static fr_status run_packings(Stream *stream, int count, const Job *jobs, Kernel **kernels, const int64_t *hints,
                              fr_error *error) {
    Buffer *raw = NULL;
    fr_status status = FR_OK;
    for (int i = 0; i < count && status == FR_OK; i++) {
        if (!kernels[i])
            continue;
        Call call;
        status = trial_begin(&call, kernels[i], jobs[i].node, hints, error);
        if (status == FR_OK)
            status = upload_and_pack(stream, &call, &raw, error);
        if (status != FR_OK)
            error_context(error, "%s", node_label(jobs[i].node).chars);
        trial_end(&call);
    }
    if (status == FR_OK)
        status = stream->device->backend->finish(stream, error);
    buffer_release(raw);
    return status;
}

fr_status pack_weights(CudaDevice *device, Stream *stream, int count, Job *jobs, const int64_t *hints,
                       fr_error *error) {
    Kernel **kernels = NEW_ARRAY(Kernel *, count);
    if (!kernels)
        return fail_memory(error);
    Map packed = {0};
    fr_status status = allocate_codes(device, count, jobs, error);
    for (int i = 0; i < count && status == FR_OK; i++)
        status = plan_packing(device, &jobs[i], &packed, hints, &kernels[i], error);
    if (status == FR_OK) {
        gpu_build_queued(&device->gpu);
        status = run_packings(stream, count, jobs, kernels, hints, error);
    }
    for (int i = 0; i < count; i++)
        if (kernels[i])
            kernels[i]->destroy(kernels[i]);
    map_free(&packed);
    memory_free((void *)kernels);
    return status;
}
