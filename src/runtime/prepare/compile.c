/* Gives a scheduled program its kernels, and the plan its own copy of each constant that they read. */
#include "base/os/disk_copy.h"
#include "ops/movement.h"
#include "runtime/prepare/program.h"
#include "tensor/mapped_files.h"

enum { LARGE_TABLE_BYTES = 16 << 20 };

typedef struct Batch {
    VECTOR(Instruction *) instructions;
    VECTOR(const Node *) nodes;
} Batch;

static bool collect(Program *program, Executor executor, Batch *batch) {
    for (int i = 0; program && i < program->instructions.count; i++) {
        Instruction *instruction = &program->instructions.at[i];
        if (instruction->kind == RUN_KERNEL && instruction->executor == executor &&
            !(VECTOR_PUSH(&batch->instructions, instruction) && VECTOR_PUSH(&batch->nodes, instruction->node)))
            return false;
        if (!collect(instruction->bodies[0], executor, batch) || !collect(instruction->bodies[1], executor, batch))
            return false;
    }
    return true;
}

static fr_status compile_for(Program *program, Executor executor, Device *device, const int64_t *hints,
                             WeightStore *weights, fr_error *error) {
    Batch batch = {0};
    Kernel **kernels = collect(program, executor, &batch) ? NEW_ARRAY(Kernel *, batch.nodes.count) : NULL;
    fr_status status = kernels ? FR_OK : fail_memory(error);
    device->weights = weights;
    if (kernels && batch.nodes.count)
        status = device->backend->compile(device, batch.nodes.count, batch.nodes.at, hints, kernels, error);
    device->weights = NULL;
    for (int i = 0; kernels && i < batch.nodes.count; i++)
        batch.instructions.at[i]->kernel = kernels[i];
    memory_free((void *)kernels);
    VECTOR_FREE(&batch.instructions);
    VECTOR_FREE(&batch.nodes);
    return status;
}

typedef struct Placer {
    WeightStore *weights;
    Stream *stream; /* of the GPU, or NULL */
    fr_error *error;
} Placer;

/* The bytes that a constant spans, from `first` to `end`, in a buffer that begins with them and is no file's. */
static fr_status host_span(const Tensor *constant, int64_t first, int64_t end, bool is_table, Buffer **span,
                           fr_error *error) {
    size_t offset = (size_t)(constant->offset + first), size = (size_t)(end - first);
    if (!buffer_is_mapped(constant->buffer))
        return buffer_part(constant->buffer, offset, size, span, error);
    if (is_table && size >= LARGE_TABLE_BYTES && (*span = buffer_copy_to_disk(constant->buffer, offset, size)))
        return FR_OK;
    TRY(buffer_allocate(size, span, error));
    buffer_read((*span)->host, constant->buffer, offset, size);
    return FR_OK;
}

static fr_status uploaded_span(const Placer *placer, const Tensor *constant, Buffer **span) {
    Tensor uploaded;
    TRY(device_upload_span(placer->stream, constant, &uploaded, placer->error));
    *span = uploaded.buffer;
    tensor_drop_pages(constant);
    return FR_OK;
}

static fr_status place_constant(const Placer *placer, Storage *storage, bool is_table) {
    if (storage->kind != STORAGE_CONSTANT || storage->constant.type != FR_NO_TYPE)
        return FR_OK;
    const Tensor *constant = storage->value->constant;
    int64_t first, end;
    if (!tensor_span(constant, &first, &end))
        return fail(placer->error, FR_LIMIT_EXCEEDED, "the strides of %s overflow", tensor_label(constant).chars);
    bool on_gpu = storage->place == ON_GPU;
    if (!on_gpu && (first == end || type_is_boxed(constant->type))) {
        storage->constant = tensor_retain(constant);
        return FR_OK;
    }
    int64_t lead = on_gpu ? device_span_lead(first) : 0;
    Digest key = weights_key(on_gpu ? "device span" : "host span");
    Digest identity = weights_identity(placer->weights, constant);
    digest_add(&key, &identity, sizeof identity);
    digest_add_number(&key, lead);
    digest_add_number(&key, (int64_t)type_size(constant->type)); /* a host span is aligned for that, and no more */
    Buffer *span = weights_find(placer->weights, &key);
    bool is_new = !span;
    if (is_new)
        TRY(on_gpu ? uploaded_span(placer, constant, &span)
                   : host_span(constant, first, end, is_table, &span, placer->error));
    storage->constant = *constant;
    tensor_place(&storage->constant, span, lead - first);
    return !is_new || weights_keep(placer->weights, &key, span) ? FR_OK : fail_memory(placer->error);
}

/* A run reads few rows of an embedding, so one that nothing else reads need not be in memory. */
static bool reads_as_table(const Instruction *instruction, int input) {
    return HAS_DISK_COPIES && instruction->kind == RUN_KERNEL && instruction->node->op == &op_gather && input == 0 &&
           ATTRS(instruction->node, AxisAttrs)->axis == 0;
}

static fr_status place_operands(const Placer *placer, Program *program, bool tables) {
    for (int i = 0; program && i < program->instructions.count; i++) {
        const Instruction *instruction = &program->instructions.at[i];
        for (int k = 0; k < instruction->input_count; k++)
            if (instruction->operands[k].value && !instruction_absorbed(instruction, k) &&
                reads_as_table(instruction, k) == tables)
                TRY(place_constant(placer, &program->storages.at[instruction->operands[k].storage], tables));
        TRY(place_operands(placer, instruction->bodies[0], tables));
        TRY(place_operands(placer, instruction->bodies[1], tables));
    }
    return FR_OK;
}

static fr_status place_constants(const Placer *placer, Program *program) {
    TRY(place_operands(placer, program, false));
    return HAS_DISK_COPIES ? place_operands(placer, program, true) : FR_OK;
}

static fr_status place_and_upload(Placer *placer, Program *program, Device *gpu) {
    TRY(gpu->backend->open_stream(gpu, NULL, &placer->stream, placer->error));
    fr_status status = place_constants(placer, program);
    if (status == FR_OK)
        status = gpu->backend->finish(placer->stream, placer->error);
    gpu->backend->close_stream(placer->stream);
    return status;
}

fr_status program_compile(Program *program, const Devices *devices, const int64_t *hints, WeightStore *weights,
                          fr_error *error) {
    for (Executor executor = BY_DEVICE; executor < EXECUTOR_COUNT; executor++)
        if (program->uses[executor])
            TRY(compile_for(program, executor, devices->at[executor], hints, weights, error));
    weights_sweep(weights); /* a back end may have packed for a kernel that it then did not pick */
    Placer placer = {.weights = weights, .error = error};
    if (executor_place(devices, BY_DEVICE) == ON_GPU)
        return place_and_upload(&placer, program, devices->at[BY_DEVICE]);
    return place_constants(&placer, program);
}
