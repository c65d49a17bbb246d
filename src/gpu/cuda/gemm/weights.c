/* Packs constant operands once. The GPU does it, from the bytes as the model has them. */
#include "base/arithmetic.h"
#include "base/map.h"
#include "gpu/cuda/gemm/projection.h"
#include "ops/decoding.h"
#include "tensor/mapped_files.h"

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

/* Layers that share their constants, and read them alike, share the packed form. */
static Digest packing_key(WeightStore *store, const Node *node, const CudaGemm *gemm) {
    Shape shape = packed_shape(node, gemm);
    int64_t layout[] = {(intptr_t)node->op, value_type(node->inputs[0]), shape_count(&shape).value, gemm->fold,
                        gemm->groups,       gemm->merged_groups,         gemm->batch_axes};
    Digest key = weights_key("cuda gemm");
    digest_add(&key, layout, sizeof layout);
    for (int i = 1; packed_inputs(node) >> i; i++)
        weights_key_add(store, &key, node->inputs[i]->constant);
    return key;
}

static size_t code_bytes(const Node *node) {
    if (!projection_is_quantized(node))
        return 0;
    Shape shape = packed_codes_shape(node);
    return (size_t)round_up(shape_count(&shape).value, PART_ALIGNMENT);
}

/* What a job's weights need: nothing if `packs` is false, and otherwise a buffer to be filled, unless the plan or an
 * earlier job has one under their key. */
typedef struct Need {
    Packing packing;
    Digest key;
    bool packs;
} Need;

/* Gives the bytes of the codes that are new to the plan. */
static fr_status list_needs(CudaDevice *device, int count, const Job *jobs, Need *needs, size_t *new_codes,
                            fr_error *error) {
    WeightStore *store = device->gpu.base.weights;
    Map listed = {0};
    bool room = true;
    for (int i = 0; room && i < count; i++) {
        const Node *node = jobs[i].node;
        Need *need = &needs[i];
        need->packs = gemm_describe(device, node, &need->packing.gemm) && gemm_has_weights(&need->packing.gemm, node);
        if (!need->packs)
            continue;
        need->key = packing_key(store, node, &need->packing.gemm);
        Buffer *known = weights_find(store, &need->key);
        *new_codes += known || map_get(&listed, &need->key, sizeof need->key) ? 0 : code_bytes(node);
        buffer_release(known);
        room = map_put(&listed, &need->key, sizeof need->key, need);
    }
    map_free(&listed);
    return room ? FR_OK : fail_memory(error);
}

/* The driver rounds an allocation up to 2 MiB, which is much for a matrix of codes, so those share one. A float matrix
 * has its own, which is freed if a vendor's kernel is picked for it. */
typedef struct CodeBlock {
    Buffer *whole;
    size_t used;
} CodeBlock;

static fr_status plan_packing(CudaDevice *device, Job *job, Need *need, CodeBlock *codes, const int64_t *hints,
                              Kernel **kernel, fr_error *error) {
    WeightStore *store = device->gpu.base.weights;
    if (!need->packs || (job->weights = weights_find(store, &need->key)))
        return FR_OK;
    Shape shape = packed_shape(job->node, &need->packing.gemm);
    TRY(projection_is_quantized(job->node)
            ? cuda_part_of(codes->whole, codes->used, code_bytes(job->node), &job->weights, error)
            : cuda_allocate(&device->gpu.base, (size_t)shape_count(&shape).value, MEMORY_DEVICE, &job->weights, error));
    codes->used += code_bytes(job->node);
    if (!weights_keep(store, &need->key, job->weights))
        return fail_memory(error);
    need->packing.to = job->weights;
    KernelOrder order = {"pack", write_packing, &need->packing, sizeof need->packing, false};
    return gpu_kernel_new(&device->gpu, job->node, &order, hints, kernel, error);
}

static fr_status plan_packings(CudaDevice *device, int count, Job *jobs, const int64_t *hints, Kernel **kernels,
                               fr_error *error) {
    Need *needs = NEW_ARRAY(Need, count);
    CodeBlock codes = {0};
    size_t new_codes = 0;
    fr_status status = needs ? list_needs(device, count, jobs, needs, &new_codes, error) : fail_memory(error);
    if (status == FR_OK && new_codes)
        status = cuda_allocate(&device->gpu.base, new_codes, MEMORY_DEVICE, &codes.whole, error);
    for (int i = 0; i < count && status == FR_OK; i++)
        status = plan_packing(device, &jobs[i], &needs[i], &codes, hints, &kernels[i], error);
    buffer_release(codes.whole);
    memory_free(needs);
    return status;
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
        tensor_drop_pages(call->node->inputs[i]->constant);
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
    fr_status status = plan_packings(device, count, jobs, hints, kernels, error);
    if (status == FR_OK) {
        gpu_build_queued(&device->gpu);
        status = run_packings(stream, count, jobs, kernels, hints, error);
    }
    for (int i = 0; i < count; i++)
        if (kernels[i])
            kernels[i]->destroy(kernels[i]);
    memory_free((void *)kernels);
    return status;
}
