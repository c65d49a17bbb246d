/* Bind: evaluates a phase's shapes, picks its kernels' variants and lays out its arena. */
#include "runtime/run/binding.h"

#include "runtime/prepare/arena.h"
#include "runtime/shapes.h"

#include <string.h>

typedef struct Binder {
    Frame *frame;
    int phase_index;
    const Phase *phase;
    Binding *binding;
    Pool temporary;
    int *instructions; /* by call, from the phase's first */
    ArenaNeeds *needs; /* by instruction, likewise */
    ArenaLayout layout;
    fr_error *error;
} Binder;

static const Instruction *instruction_of(const Binder *binder, int call) {
    return &binder->frame->program->instructions.at[binder->phase->first + binder->instructions[call]];
}

static void free_binding(const State *state, Binding *binding) {
    for (int i = 0; i < binding->segments.count; i++) {
        const Segment *segment = &binding->segments.at[i];
        Stream *stream = state->streams[segment->executor];
        if (segment->recording)
            stream->device->backend->forget(stream, segment->recording);
    }
    VECTOR_FREE(&binding->segments);
    VECTOR_FREE(&binding->fixups);
    VECTOR_FREE(&binding->exports);
    pool_free(&binding->pool);
    memory_free(binding);
}

void phase_forget(Frame *frame, int phase) {
    PhaseMemory *memory = &frame->phases[phase];
    while (memory->bindings.count)
        free_binding(frame->state, memory->bindings.at[--memory->bindings.count]);
}

/* The results of a phase's last instruction have no shapes yet. */
static int bound_operand_count(const Instruction *instruction) {
    return instruction->input_count + (instruction_ends_phase(instruction) ? 0 : instruction->output_count);
}

static void check_dim(void *context, Dim dim) {
    Binder *binder = context;
    int64_t value;
    if (!dim_try_evaluate(dim, binder->frame->symbols, &value))
        error_format(binder->error, FR_INVALID_INPUT, "%s has no value at these shapes", dim_label(dim).chars);
}

static fr_status bind_operands(Binder *binder, const Instruction *instruction, Call *call) {
    Tensor *operands = POOL_ARRAY(&binder->binding->pool, Tensor, instruction->input_count + instruction->output_count);
    if (!operands)
        return fail_memory(binder->error);
    *call = (Call){.kernel = instruction->kernel,
                   .node = instruction->node,
                   .in = operands,
                   .out = operands + instruction->input_count,
                   .symbols = binder->frame->symbols};
    for (int i = 0; i < bound_operand_count(instruction); i++)
        if (instruction->operands[i].value)
            TRY(value_bind(instruction->operands[i].value, call->symbols, &operands[i], binder->error));
    binder->error->status = FR_OK;
    if (instruction->kind != RUN_TRANSFER)
        node_visit_dims(instruction->node, check_dim, binder);
    return binder->error->status;
}

static bool writes_nothing(const Instruction *instruction, const Call *call) {
    for (int i = 0; i < instruction->output_count; i++)
        if (tensor_count(&call->out[i]))
            return false;
    return true;
}

static fr_status bind_kernel(Binder *binder, Call *call) {
    const Kernel *kernel = call->kernel;
    call->launches = 1;
    call->algorithm = kernel->name;
    call->params = pool_zeroed(&binder->binding->pool, 1, kernel->params_size);
    if (!call->params)
        return fail_memory(binder->error);
    TRY(kernel->bind ? kernel->bind(kernel, call, binder->error) : FR_OK);
    binder->binding->kernels += call->launches;
    return FR_OK;
}

static fr_status add_to_segment(Binder *binder, const Instruction *instruction) {
    Binding *binding = binder->binding;
    Segment *last = binding->segments.count ? &binding->segments.at[binding->segments.count - 1] : NULL;
    Segment next = {instruction->kind, instruction->executor, binding->call_count++, 1, NULL};
    if (last && last->kind == RUN_KERNEL && next.kind == RUN_KERNEL && last->executor == next.executor)
        last->count++;
    else if (!VECTOR_PUSH(&binding->segments, next))
        return fail_memory(binder->error);
    return FR_OK;
}

static fr_status add_call(Binder *binder, int index) {
    Binding *binding = binder->binding;
    const Program *program = binder->frame->program;
    const Instruction *instruction = &program->instructions.at[binder->phase->first + index];
    Call *call = &binding->calls[binding->call_count];
    TRY(bind_operands(binder, instruction, call));
    if (!instruction_ends_phase(instruction) && writes_nothing(instruction, call))
        return FR_OK;
    if (instruction->kind == RUN_KERNEL)
        TRY(bind_kernel(binder, call));
    if (instruction->kind != RUN_TRANSFER)
        binding->host_nodes += program->assignments[instruction->node->id].falls_back;
    binder->needs[index].scratch_bytes = call->scratch_bytes;
    binder->instructions[binding->call_count] = index;
    return add_to_segment(binder, instruction);
}

static void join_calls(Binder *binder, const Segment *segment) {
    const Device *device = binder->frame->state->plan->devices.at[segment->executor];
    if (segment->kind != RUN_KERNEL || !device->backend->join)
        return;
    Call *calls = binder->binding->calls;
    device->backend->join(device, segment->count, calls + segment->first);
    for (int i = segment->first; i < segment->first + segment->count; i++)
        for (int at = binder->instructions[i]; at < binder->instructions[i + calls[i].followers]; at++)
            binder->needs[at].runs_with_next = true;
}

/* The other bindings point into an arena that grows, so they go. */
static fr_status reserve_arenas(Binder *binder) {
    Buffer **arenas = binder->frame->phases[binder->phase_index].arenas;
    for (Place place = ON_HOST; place < PLACE_COUNT; place++) {
        size_t bytes = (size_t)binder->layout.bytes[place];
        binder->binding->arena_bytes += bytes;
        bool exists = place == ON_HOST || executor_place(&binder->frame->state->plan->devices, BY_DEVICE) == ON_GPU;
        if (!exists || (arenas[place] && arenas[place]->size >= bytes))
            continue;
        phase_forget(binder->frame, binder->phase_index);
        TRY(state_reserve(binder->frame->state, place, bytes, &arenas[place], binder->error));
    }
    return FR_OK;
}

static Location in_arena(const Binder *binder, Place place, int64_t offset) {
    Buffer *arena = binder->frame->phases[binder->phase_index].arenas[place];
    return (Location){arena, offset, arena->host ? arena->host + offset : NULL};
}

static Location arena_location(const Binder *binder, int storage) {
    return in_arena(binder, binder->frame->program->storages.at[storage].place,
                    binder->layout.offsets[storage - binder->layout.first_storage]);
}

static fr_status address_operand(Binder *binder, int call, int index, Tensor *operand) {
    const Storage *storage = &binder->frame->program->storages.at[index];
    const Tensor *constant = &storage->constant;
    Fixup fixup = {operand, index, call, operand->offset, NULL};
    if (storage->kind == STORAGE_CONSTANT)
        operand_locate(operand, (Location){constant->buffer, constant->offset, constant->data}, operand->offset);
    else if (storage->kind == STORAGE_ARENA && storage->phase == binder->phase_index)
        operand_locate(operand, arena_location(binder, index), operand->offset);
    else if (!VECTOR_PUSH(&binder->binding->fixups, fixup))
        return fail_memory(binder->error);
    return FR_OK;
}

static fr_status address_call(Binder *binder, int index) {
    const Instruction *instruction = instruction_of(binder, index);
    Call *call = &binder->binding->calls[index];
    for (int i = 0; i < bound_operand_count(instruction); i++)
        if (instruction->operands[i].value && !instruction_absorbed(instruction, i))
            TRY(address_operand(binder, index, instruction->operands[i].storage, &call->in[i]));
    if (call->scratch_bytes) {
        Place place = executor_place(&binder->frame->state->plan->devices, instruction->executor);
        call->scratch = tensor_over(FR_U8, 1, &(int64_t){(int64_t)call->scratch_bytes}, NULL);
        operand_locate(&call->scratch,
                       in_arena(binder, place, binder->layout.scratch_offsets[binder->instructions[index]]), 0);
    }
    return FR_OK;
}

static fr_status list_exports(Binder *binder) {
    const Program *program = binder->frame->program;
    for (int i = binder->phase->first; i < binder->phase->end; i++) {
        for (int index = program->instructions.at[i].first_made; index < program->instructions.at[i].made_end;
             index++) {
            const Storage *storage = &program->storages.at[index];
            if (storage->kind == STORAGE_ARENA && storage->last_use >= binder->phase->end &&
                !VECTOR_PUSH(&binder->binding->exports, (Export){index, arena_location(binder, index)}))
                return fail_memory(binder->error);
        }
    }
    return FR_OK;
}

static fr_status bind(Binder *binder) {
    const Frame *frame = binder->frame;
    const Phase *phase = binder->phase;
    Binding *binding = binder->binding;
    int count = phase->end - phase->first;
    binding->key = POOL_ARRAY(&binding->pool, int64_t, phase->symbols.count);
    binding->calls = POOL_ARRAY(&binding->pool, Call, count);
    binding->moved = POOL_ARRAY(&binding->pool, int, count);
    binder->instructions = POOL_ARRAY(&binder->temporary, int, count);
    binder->needs = POOL_ARRAY(&binder->temporary, ArenaNeeds, count);
    if (!binding->key || !binding->calls || !binding->moved || !binder->instructions || !binder->needs)
        return fail_memory(binder->error);
    for (int i = 0; i < phase->symbols.count; i++)
        binding->key[i] = frame->symbols[phase->symbols.at[i]];
    for (int i = 0; i < phase->requirements.count; i++) {
        const Requirement *requirement = &frame->program->graph->requirements.at[phase->requirements.at[i]];
        if (requirement_check(requirement, frame->symbols, binder->error)) {
            frame->state->wrong_guess = requirement_guess(requirement);
            frame->state->assumption_failed = frame->state->wrong_guess < 0;
            return binder->error->status;
        }
    }
    for (int i = 0; i < count; i++)
        if (add_call(binder, i))
            return error_context(binder->error, "%s",
                                 node_label(frame->program->instructions.at[phase->first + i].node).chars);
    for (int i = 0; i < binding->segments.count; i++)
        join_calls(binder, &binding->segments.at[i]);
    TRY(arena_lay_out(frame->program, phase, &frame->state->plan->devices, frame->symbols, binder->needs,
                      &binder->temporary, &binder->layout, binder->error));
    TRY(reserve_arenas(binder));
    for (int i = 0; i < binding->call_count; i++)
        TRY(address_call(binder, i));
    return list_exports(binder);
}

/* Puts a new binding last in the phase's list, in place of the least recently used if it is full. */
static fr_status add_binding(Frame *frame, int phase, fr_error *error) {
    PhaseMemory *memory = &frame->phases[phase];
    Binder binder = {.frame = frame, .phase_index = phase, .phase = &frame->program->phases.at[phase], .error = error};
    if (!VECTOR_RESERVE(&memory->bindings, memory->bindings.count + 1) || !(binder.binding = NEW(Binding)))
        return fail_memory(error);
    fr_status status = bind(&binder);
    pool_free(&binder.temporary);
    if (status != FR_OK) {
        free_binding(frame->state, binder.binding);
        return status;
    }
    if (memory->bindings.count == MAX_BINDINGS)
        free_binding(frame->state, memory->bindings.at[--memory->bindings.count]);
    memory->bindings.at[memory->bindings.count++] = binder.binding;
    return FR_OK;
}

static bool binding_matches(const Binding *binding, const Phase *phase, const int64_t *symbols) {
    for (int i = 0; i < phase->symbols.count; i++)
        if (binding->key[i] != symbols[phase->symbols.at[i]])
            return false;
    return true;
}

fr_status phase_bind(Frame *frame, int phase, Binding **binding, fr_error *error) {
    PhaseMemory *memory = &frame->phases[phase];
    int at = 0;
    while (at < memory->bindings.count &&
           !binding_matches(memory->bindings.at[at], &frame->program->phases.at[phase], frame->symbols))
        at++;
    if (at == memory->bindings.count) {
        TRY(add_binding(frame, phase, error));
        at = memory->bindings.count - 1;
    }
    Binding **list = memory->bindings.at;
    *binding = list[at];
    memmove((void *)(list + 1), (void *)list, (size_t)at * sizeof(Binding *));
    list[0] = *binding;
    return FR_OK;
}
