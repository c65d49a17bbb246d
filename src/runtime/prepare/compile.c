/* Gives a scheduled program its kernels and its weights. */
#include "runtime/prepare/program.h"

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
                             fr_error *error) {
    Batch batch = {0};
    Kernel **kernels = collect(program, executor, &batch) ? NEW_ARRAY(Kernel *, batch.nodes.count) : NULL;
    fr_status status = kernels ? FR_OK : fail_memory(error);
    if (kernels && batch.nodes.count)
        status = device->backend->compile(device, batch.nodes.count, batch.nodes.at, hints, kernels, error);
    for (int i = 0; kernels && i < batch.nodes.count; i++)
        batch.instructions.at[i]->kernel = kernels[i];
    memory_free((void *)kernels);
    VECTOR_FREE(&batch.instructions);
    VECTOR_FREE(&batch.nodes);
    return status;
}

static fr_status place_constant(Storage *storage, Stream *stream, fr_error *error) {
    if (storage->kind != STORAGE_CONSTANT || storage->constant.type != FR_NO_TYPE)
        return FR_OK;
    if (storage->place == ON_GPU)
        return device_upload_span(stream, storage->value->constant, &storage->constant, error);
    storage->constant = tensor_retain(storage->value->constant);
    return FR_OK;
}

static fr_status place_constants(Program *program, Stream *stream, fr_error *error) {
    for (int i = 0; program && i < program->instructions.count; i++) {
        const Instruction *instruction = &program->instructions.at[i];
        for (int k = 0; k < instruction->input_count; k++)
            if (instruction->operands[k].value && !instruction_absorbed(instruction, k))
                TRY(place_constant(&program->storages.at[instruction->operands[k].storage], stream, error));
        TRY(place_constants(instruction->bodies[0], stream, error));
        TRY(place_constants(instruction->bodies[1], stream, error));
    }
    return FR_OK;
}

static fr_status upload_constants(Program *program, Device *device, fr_error *error) {
    Stream *stream;
    TRY(device->backend->open_stream(device, NULL, &stream, error));
    fr_status status = place_constants(program, stream, error);
    if (status == FR_OK)
        status = device->backend->finish(stream, error);
    device->backend->close_stream(stream);
    return status;
}

/* Weights that a pass made would otherwise stay on the heap beside their packed or uploaded copies. */
static void drop_constants(const Program *program) {
    for (int i = 0; program && i < program->instructions.count; i++) {
        drop_constants(program->instructions.at[i].bodies[0]);
        drop_constants(program->instructions.at[i].bodies[1]);
    }
    for (int i = 0; program && i < program->storages.count; i++) {
        const Value *value = program->storages.at[i].value;
        bool is_initial = false;
        for (int slot = 0; value->constant && slot < program->graph->slots.count; slot++)
            is_initial |= program->graph->slots.at[slot].initial == value;
        if (!value->constant || is_initial || tensor_count(value->constant) <= MAX_SYMBOLIC_ELEMENTS)
            continue;
        Tensor *constant = (Tensor *)value->constant; /* the program's graph is its own */
        buffer_release(constant->buffer);
        constant->buffer = NULL;
        constant->data = NULL;
    }
}

fr_status program_compile(Program *program, const Devices *devices, const int64_t *hints, fr_error *error) {
    for (Executor executor = BY_DEVICE; executor < EXECUTOR_COUNT; executor++)
        if (program->uses[executor])
            TRY(compile_for(program, executor, devices->at[executor], hints, error));
    TRY(executor_place(devices, BY_DEVICE) == ON_GPU ? upload_constants(program, devices->at[BY_DEVICE], error)
                                                     : place_constants(program, NULL, error));
    drop_constants(program);
    return FR_OK;
}
