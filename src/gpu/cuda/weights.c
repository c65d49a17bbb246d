/* Packs constant operands once. The GPU does it, from the bytes as the model has them. */
#include "base/map.h"
#include "gpu/cuda/product.h"

typedef struct Packing {
    Product product;
    Buffer *to;
} Packing;

static void write_packing(Recipe *r, const Node *node, const void *context) {
    (void)node;
    const Packing *packing = context;
    Shape shape = product_packed_shape(&packing->product);
    Operand to = operand_of_buffer(FR_U8, &shape, packing->to);
    write_packed_columns(r, &packing->product, &to);
}

/* Layers that share a constant, and read it alike, share its packed form. */
typedef struct PackingKey {
    const Value *constant;
    const Op *op;
    int64_t fold, groups;
} PackingKey;

static fr_status plan_packing(CudaDevice *device, Job *job, Map *packed, const int64_t *hints, Kernel **kernel,
                              fr_error *error) {
    Packing packing;
    if (!product_describe(device, job->node, &packing.product) || !product_has_weights(&packing.product, job->node))
        return FR_OK;
    PackingKey key = {job->node->inputs[1], job->node->op, packing.product.fold, packing.product.groups};
    job->weights = buffer_retain(map_get(packed, &key, sizeof key));
    if (job->weights)
        return FR_OK;
    Shape shape = product_packed_shape(&packing.product);
    Device *base = &device->gpu.base;
    TRY(base->backend->allocate(base, (size_t)shape_count(&shape).value, MEMORY_DEVICE, &job->weights, error));
    if (!map_put(packed, &key, sizeof key, job->weights))
        return fail_memory(error);
    packing.to = job->weights;
    KernelOrder order = {"pack", write_packing, &packing, sizeof packing, false};
    return gpu_kernel_new(&device->gpu, job->node, &order, hints, kernel, error);
}

static fr_status upload_and_pack(Stream *stream, Call *call, Buffer **raw, fr_error *error) {
    const Backend *backend = stream->device->backend;
    const Tensor *constant = call->node->inputs[1]->constant;
    int64_t first, end;
    if (!tensor_span(constant, &first, &end))
        return fail(error, FR_LIMIT_EXCEEDED, "the weights %s are too large", tensor_label(constant).chars);
    TRY(reserve_memory(stream, raw, (size_t)(end - first), error));
    TRY(backend->upload(stream, *raw, 0, (const char *)constant->data + first, (size_t)(end - first), error));
    tensor_place(&call->in[1], *raw, -first);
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
    fr_status status = FR_OK;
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
