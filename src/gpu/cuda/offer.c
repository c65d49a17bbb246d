/* Gives kernels to the nodes that a tuned op takes. The rest get portable ones. */
#include "base/arithmetic.h"
#include "gpu/cuda/projection/projection.h"
#include "ops/decoding.h"

enum { REMEMBERED_KERNELS = 8 };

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

static void link_moments(int count, Job *jobs) {
    for (int i = 0; i < count; i++) {
        const Value *moments = jobs[i].node->op == &op_projection ? jobs[i].node->inputs[PROJECTION_MOMENTS] : NULL;
        for (int j = i - 1; moments && j >= 0 && !jobs[i].source; j--)
            jobs[i].source = jobs[j].node == moments->producer ? &jobs[j] : NULL;
    }
}

static const Value *largest_operand(const Node *node, const int64_t *hints) {
    const Value *largest = NULL;
    int64_t most = 0;
    for (int i = 0; i < node->input_count; i++) {
        const Value *base = node->inputs[i] ? node->inputs[i]->layout.base : NULL;
        int64_t count = base && !base->constant ? likely_size(shape_count(&base->fact.shape), hints) : 0;
        if (count > most) {
            largest = base;
            most = count;
        }
    }
    return largest;
}

static bool touches(const Node *node, const Value *base) {
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->layout.base == base)
            return true;
    return base && base->producer == node;
}

/* A job begins at that end of its largest operand which was used last, and which the cache still holds. Portable
 * kernels run forward. */
static void choose_directions(int count, Job *jobs, const Node *const *nodes, const int64_t *hints) {
    for (int i = 0; i < count; i++) {
        const Value *operand = largest_operand(jobs[i].node, hints);
        int last = jobs[i].index - 1, earliest = (int)max_i64(jobs[i].index - REMEMBERED_KERNELS, 0), job = i;
        while (last >= earliest && !touches(nodes[last], operand))
            last--;
        while (job > 0 && jobs[job].index > last)
            job--;
        jobs[i].runs_backward = !(jobs[job].index == last && jobs[job].runs_backward);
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
    link_moments(taken, jobs);
    choose_directions(taken, jobs, nodes, hints);
    fr_status status = taken ? run_jobs(device, taken, jobs, hints, kernels, error) : FR_OK;
    for (int i = 0; i < taken; i++)
        buffer_release(jobs[i].weights);
    memory_free(jobs);
    return status;
}

bool cuda_runs(const GpuDevice *gpu, const Node *node) {
    const CudaDevice *device = (const CudaDevice *)gpu;
    if (node->op == &op_ragged_attention || node->op == &op_biased_attention)
        return tuned_attention.takes(device, node);
    if (node->op == &op_joined_conv)
        return tuned_gemm.takes(device, node);
    return node->op == &op_projection && projection_is_supported(device, node);
}
