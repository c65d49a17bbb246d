/* Gives kernels to the nodes that a tuned op takes. The rest get portable ones. */
#include "gpu/cuda/projection/projection.h"
#include "ops/decoding.h"

static const TunedOp *const tuned_ops[] = {&tuned_gemm, &tuned_attention};

static int collect_jobs(const CudaDevice *device, int count, const Node *const *nodes, Job *jobs) {
    int taken = 0;
    for (int i = 0; i < count; i++)
        for (int j = 0; j < COUNT_OF(tuned_ops); j++)
            if (tuned_ops[j]->takes(device, nodes[i])) {
                jobs[taken++] = (Job){.op = tuned_ops[j], .node = nodes[i], .index = i};
                break;
            }
    return taken;
}

static void link_weights(int count, Job *jobs) {
    const Buffer *upcoming = NULL;
    for (int i = count - 1; i >= 0; i--) {
        jobs[i].upcoming = upcoming;
        if (jobs[i].weights && !config_is_vendor(&jobs[i].config))
            upcoming = jobs[i].weights;
    }
}

static fr_status run_jobs(CudaDevice *device, int count, Job *jobs, const int64_t *hints, Kernel **kernels,
                          fr_error *error) {
    Device *base = &device->gpu.base;
    Stream *stream;
    TRY(base->backend->open_stream(base, NULL, &stream, error));
    fr_status status = pack_weights(device, stream, count, jobs, hints, error);
    if (status == FR_OK)
        status = choose_configs(device, stream, count, jobs, hints, error);
    base->backend->close_stream(stream);
    TRY(status);
    link_weights(count, jobs);
    for (int i = 0; i < count; i++)
        if (jobs[i].op->make(device, &jobs[i], hints, true, &kernels[jobs[i].index], error) != FR_OK)
            return error_context(error, "%s", node_label(jobs[i].node).chars);
    return FR_OK;
}

fr_status cuda_offer(GpuDevice *gpu, int count, const Node *const *nodes, const int64_t *hints, Kernel **kernels,
                     fr_error *error) {
    CudaDevice *device = (CudaDevice *)gpu;
    Job *jobs = NEW_ARRAY(Job, count);
    if (!jobs)
        return fail_memory(error);
    int taken = collect_jobs(device, count, nodes, jobs);
    fr_status status = taken ? run_jobs(device, taken, jobs, hints, kernels, error) : FR_OK;
    for (int i = 0; i < taken; i++)
        buffer_release(jobs[i].weights);
    memory_free(jobs);
    return status;
}

bool cuda_runs(const GpuDevice *gpu, const Node *node) {
    const CudaDevice *device = (const CudaDevice *)gpu;
    if (node->op == &op_ragged_attention)
        return tuned_attention.takes(device, node);
    return node->op == &op_projection && projection_is_supported(device, node);
}
