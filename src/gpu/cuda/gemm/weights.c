/* Packs constant operands once. The host packs codes, and the GPU floats. */
#include "base/arithmetic.h"
#include "base/map.h"
#include "gpu/cuda/projection/projection.h"
#include "ops/decoding.h"
#include "tensor/mapped_files.h"

enum { PART_ALIGNMENT = 512 }; /* as the driver aligns an allocation */

typedef struct Packing {
    CudaGemm gemm;
    Buffer *to;
} Packing;

static int weights_input(const Node *node) {
    return node->op == &op_projection ? PROJECTION_WEIGHTS : 1;
}

uint32_t packed_inputs(const Node *node) {
    uint32_t vectors = 1U << PROJECTION_FACTOR | 1U << PROJECTION_SHIFT | 1U << PROJECTION_BIAS;
    if (projection_has_blocks(node))
        return block_matrix_inputs(node);
    return 1U << weights_input(node) | (projection_folds_vectors(node) ? vectors : 0);
}

static bool is_packed(const Node *node, int input) {
    return node->inputs[input] && packed_inputs(node) >> input & 1;
}

static void write_packing(Codegen *gen, const Node *node, const void *context) {
    const Packing *packing = context;
    Shape shape = gemm_packed_shape(&packing->gemm);
    Operand to = operand_of_buffer(FR_U8, &shape, packing->to);
    if (projection_folds_vectors(node))
        write_folded_columns(gen, node, &packing->gemm, packing->to);
    else
        write_packed_columns(gen, &packing->gemm, &to);
}

/* Layers that share their constants, and read them alike, share the packed form. */
static Digest packing_key(WeightStore *store, const Node *node, const CudaGemm *gemm) {
    Shape shape = gemm_packed_shape(gemm);
    bool has_blocks = projection_has_blocks(node);
    int64_t layout[] = {(intptr_t)node->op,
                        gemm->arithmetic.a,
                        gemm->arithmetic.exact,
                        shape_count(&shape).value,
                        gemm->fold,
                        gemm->pixel,
                        gemm->has_twins,
                        gemm->twin_shift,
                        gemm->groups,
                        gemm->merged_groups,
                        gemm->batch_axes,
                        node->op == &op_projection && ATTRS(node, ProjectionAttrs)->gates,
                        projection_folds_vectors(node) ? 1 + ATTRS(node, ProjectionAttrs)->prologue : 0};
    Digest key = weights_key("cuda gemm");
    digest_add(&key, layout, sizeof layout);
    if (has_blocks)
        block_matrix_key(store, &key, node);
    for (int i = 0; !has_blocks && i <= weights_input(node); i++) {
        if (is_packed(node, i)) {
            digest_add(&key, &i, sizeof i);
            weights_key_add(store, &key, node->inputs[i]->constant);
        }
    }
    return key;
}

static size_t code_bytes(const Node *node) {
    return projection_has_steps(node) ? (size_t)round_up(projection_of(NULL, node).packed.bytes, PART_ALIGNMENT) : 0;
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
    Uploader *uploader;
} CodeBlock;

static fr_status upload_steps(Device *device, Job *job, CodeBlock *codes, fr_error *error) {
    Steps steps = projection_of(NULL, job->node).packed;
    TRY(cuda_part_of(codes->whole, codes->used, code_bytes(job->node), &job->weights, error));
    codes->used += code_bytes(job->node);
    TRY(steps_upload(codes->uploader, job->node, &steps, job->weights, error));
    block_matrix_packed(device->weights, job->node);
    return FR_OK;
}

static fr_status allocate_columns(Device *device, Job *job, const CudaGemm *gemm, Uploader *uploader, fr_error *error) {
    Shape shape = gemm_packed_shape(gemm);
    bool has_factors = projection_is_fp8(job->node);
    size_t factor_bytes = has_factors ? (size_t)gemm_padded_columns(gemm).value * sizeof(float) : 0;
    factor_bytes += projection_folds_vectors(job->node) ? (size_t)folded_vector_bytes(gemm) : 0;
    TRY(cuda_allocate(device, (size_t)shape_count(&shape).value + factor_bytes, MEMORY_DEVICE, &job->weights, error));
    Operand factors = projection_column_factors(gemm, job->weights);
    return has_factors ? factors_upload(uploader, job->node, &factors, error) : FR_OK;
}

static fr_status plan_packing(CudaDevice *device, Job *job, Need *need, CodeBlock *codes, const int64_t *hints,
                              Kernel **kernel, fr_error *error) {
    Device *base = &device->gpu.base;
    if (!need->packs || (job->weights = weights_find(base->weights, &need->key)))
        return FR_OK;
    TRY(code_bytes(job->node) ? upload_steps(base, job, codes, error)
                              : allocate_columns(base, job, &need->packing.gemm, codes->uploader, error));
    if (!weights_keep(base->weights, &need->key, job->weights))
        return fail_memory(error);
    if (code_bytes(job->node))
        return FR_OK;
    need->packing.to = job->weights;
    if (projection_has_blocks(job->node)) { /* its rows come as one dense matrix, in the place of the first part */
        need->packing.gemm.b.home = HOME_INPUT;
        need->packing.gemm.b.index = PROJECTION_WEIGHTS;
    }
    KernelOrder order = {"pack", write_packing, &need->packing, sizeof need->packing, false};
    return gpu_kernel_new(&device->gpu, job->node, &order, hints, kernel, error);
}

static fr_status plan_packings(CudaDevice *device, Uploader *uploader, int count, Job *jobs, const int64_t *hints,
                               Kernel **kernels, fr_error *error) {
    Need *needs = NEW_ARRAY(Need, count);
    CodeBlock codes = {.uploader = uploader};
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

static fr_status upload_rows(Stream *stream, Uploader *uploader, Call *call, Buffer **raw, fr_error *error) {
    BlockMatrix matrix = block_matrix_of(call->node, NULL);
    TRY(stream->device->backend->finish(stream, error)); /* the last matrix may still be read */
    fr_type type = projection_operand_type(call->node);
    TRY(reserve_memory(stream, raw, type_size(type) * (size_t)(matrix.rows * matrix.depth), error));
    TRY(rows_upload(uploader, call->node, type, *raw, error));
    block_matrix_packed(stream->device->weights, call->node);
    tensor_place(&call->in[PROJECTION_WEIGHTS], *raw, 0);
    return FR_OK;
}

/* The packed inputs, as they lie, one after the other. */
static fr_status upload_spans(Stream *stream, Call *call, Buffer **raw, fr_error *error) {
    const Node *node = call->node;
    int64_t firsts[PROJECTION_WEIGHTS + 1] = {0}, ends[PROJECTION_WEIGHTS + 1] = {0}, bytes = 0;
    for (int i = 0; i <= weights_input(node); i++) {
        if (is_packed(node, i) && !tensor_span(node->inputs[i]->constant, &firsts[i], &ends[i]))
            return fail(error, FR_LIMIT_EXCEEDED, "the weights %s are too large",
                        tensor_label(node->inputs[i]->constant).chars);
        bytes += round_up(ends[i] - firsts[i], PART_ALIGNMENT);
    }
    TRY(reserve_memory(stream, raw, (size_t)bytes, error));
    for (int64_t i = 0, at = 0; i <= weights_input(node); at += round_up(ends[i] - firsts[i], PART_ALIGNMENT), i++) {
        if (!is_packed(node, (int)i))
            continue;
        const Tensor *constant = node->inputs[i]->constant;
        TRY(stream->device->backend->upload(stream, *raw, (size_t)at, (const char *)constant->data + firsts[i],
                                            (size_t)(ends[i] - firsts[i]), error));
        tensor_drop_pages(constant);
        tensor_place(&call->in[i], *raw, at - firsts[i]);
    }
    return FR_OK;
}

static fr_status upload_and_pack(Stream *stream, Uploader *uploader, Call *call, Buffer **raw, fr_error *error) {
    TRY(projection_has_blocks(call->node) ? upload_rows(stream, uploader, call, raw, error)
                                          : upload_spans(stream, call, raw, error));
    return call->kernel->launch(stream, call, error);
}

static fr_status run_packings(Stream *stream, Uploader *uploader, int count, const Job *jobs, Kernel **kernels,
                              const int64_t *hints, fr_error *error) {
    Buffer *raw = NULL;
    fr_status status = FR_OK;
    for (int i = 0; i < count && status == FR_OK; i++) {
        if (!kernels[i])
            continue;
        Call call;
        status = trial_begin(&call, kernels[i], jobs[i].node, hints, error);
        if (status == FR_OK)
            status = upload_and_pack(stream, uploader, &call, &raw, error);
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
    Uploader uploader = {.device = &device->gpu.base};
    fr_status status = plan_packings(device, &uploader, count, jobs, hints, kernels, error);
    if (status == FR_OK) {
        if (uploader.threads)
            threads_rest(uploader.threads);
        gpu_build_queued(&device->gpu);
        status = run_packings(stream, &uploader, count, jobs, kernels, hints, error);
    }
    uploader_close(&uploader);
    for (int i = 0; i < count; i++)
        if (kernels[i])
            kernels[i]->destroy(kernels[i]);
    memory_free((void *)kernels);
    return status;
}
