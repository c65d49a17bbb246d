/* One pass through a program: solves its symbols, finds memory for its inputs and results, and runs its phases. */
#include "runtime/run/binding.h"
#include "runtime/shapes.h"

#include <inttypes.h>

fr_status frame_open(State *state, const Program *program, int64_t *symbols, Frame **frame, fr_error *error) {
    Frame *f = NEW(Frame);
    if (!f)
        return fail_memory(error);
    *f = (Frame){.state = state, .program = program};
    f->symbols = symbols ? symbols : POOL_ARRAY(&f->pool, int64_t, program->symbol_count);
    f->locations = POOL_ARRAY(&f->pool, Location, program->storages.count);
    f->held = POOL_ARRAY(&f->pool, Buffer *, program->storages.count);
    f->phases = POOL_ARRAY(&f->pool, PhaseMemory, program->phases.count);
    f->results = POOL_ARRAY(&f->pool, Tensor, program->results.count);
    f->inputs = POOL_ARRAY(&f->pool, const Tensor *, program->graph->inputs.count);
    if (!f->symbols || !f->locations || !f->held || !f->phases || !f->results || !f->inputs) {
        pool_free(&f->pool);
        memory_free(f);
        return fail_memory(error);
    }
    for (int symbol = 0; !symbols && symbol < program->symbol_count; symbol++)
        f->symbols[symbol] = SYMBOL_UNBOUND;
    *frame = f;
    return FR_OK;
}

void frame_close(Frame *frame) {
    if (!frame)
        return;
    for (int i = 0; i < frame->program->phases.count; i++) {
        PhaseMemory *memory = &frame->phases[i];
        phase_forget(frame, i);
        VECTOR_FREE(&memory->bindings);
        frame_close(memory->bodies[0]);
        frame_close(memory->bodies[1]);
        for (int place = 0; place < PLACE_COUNT; place++)
            state_unreserve(frame->state, &memory->arenas[place]);
    }
    for (int i = 0; i < frame->program->storages.count; i++)
        state_unreserve(frame->state, &frame->held[i]);
    pool_free(&frame->pool);
    memory_free(frame);
}

static fr_status fail_input(const Value *input, const Tensor *given, const char *detail, fr_error *error) {
    return fail(error, FR_INVALID_INPUT, "input '%s' is %s, but the model takes %s%s", input->name ? input->name : "",
                tensor_label(given).chars, fact_label(&input->fact).chars, detail);
}

static fr_status fail_extent(const Frame *frame, int index, int axis, fr_error *error) {
    const Value *input = frame->program->graph->inputs.at[index];
    Dim extent = value_extent(input, axis);
    int64_t expected;
    frame->state->assumption_failed = !dim_is_constant(extent);
    Label detail = {""};
    if (!dim_is_constant(extent) && dim_try_evaluate(extent, frame->symbols, &expected))
        detail = label_printf(", and %s is %" PRId64 " elsewhere", dim_label(extent).chars, expected);
    else if (!dim_is_constant(extent) && frame->inputs[index]->shape[axis] < dim_lowest(extent))
        detail = label_printf(", and %s is at least %" PRId64, dim_label(extent).chars, dim_lowest(extent));
    return fail_input(input, frame->inputs[index], detail.chars, error);
}

/* Counts the inputs that have an extent with more than one open symbol. */
static fr_status solve_inputs(Frame *frame, int *open, fr_error *error) {
    const Graph *graph = frame->program->graph;
    *open = 0;
    for (int i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.at[i];
        const Tensor *given = frame->inputs[i];
        if (given->type != value_type(input) || given->rank != value_rank(input))
            return fail_input(input, given, "", error);
        int axis;
        DimSolution solution = shape_solve(input, given, frame->symbols, &axis);
        if (solution == DIM_CONFLICTS)
            return fail_extent(frame, i, axis, error);
        *open += solution == DIM_UNDETERMINED;
    }
    return FR_OK;
}

fr_status frame_solve(Frame *frame, fr_error *error) {
    const Numbers *own = &frame->program->own_symbols;
    for (int i = 0; i < own->count; i++)
        frame->symbols[own->at[i]] = SYMBOL_UNBOUND;
    /* A round that leaves something open has bound a symbol, or else no later one will. */
    for (int round = 0, open; round <= own->count; round++) {
        TRY(solve_inputs(frame, &open, error));
        if (!open)
            return FR_OK;
    }
    frame->state->assumption_failed = true;
    return fail(error, FR_INVALID_INPUT, "the inputs' shapes do not determine the model's symbols");
}

void frame_locate(Frame *frame, int storage, const Tensor *tensor) {
    frame->locations[storage] = (Location){tensor->buffer, tensor->offset, tensor->data};
}

fr_status frame_hold(Frame *frame, int storage, Tensor *tensor, fr_error *error) {
    size_t bytes;
    TRY(tensor_measure(tensor->type, tensor->rank, tensor->shape, &bytes, error));
    TRY(state_reserve(frame->state, frame->program->storages.at[storage].place, bytes, &frame->held[storage], error));
    *tensor = tensor_over(tensor->type, tensor->rank, tensor->shape, NULL);
    tensor_place(tensor, frame->held[storage], 0);
    frame_locate(frame, storage, tensor);
    return FR_OK;
}

/* Whether kernels can use the caller's tensor as this storage. */
static bool can_stand_in(const Frame *frame, int storage, const Tensor *tensor) {
    const Device *device = state_device_at(frame->state, frame->program->storages.at[storage].place);
    if (!tensor_is_dense(tensor))
        return false;
    if (!device) /* queued work may still be writing a GPU's host-visible memory */
        return tensor->data && !(tensor->buffer && tensor->buffer->device);
    return device_holds(device, tensor) &&
           ((uintptr_t)tensor->buffer->handle | (uintptr_t)tensor->offset) % DEVICE_ALIGNMENT == 0;
}

static fr_status feed(Frame *frame, int input, fr_error *error) {
    int storage = frame->program->inputs[input];
    const Tensor *given = frame->inputs[input];
    if (!frame->program->graph->inputs.at[input]->uses)
        return FR_OK;
    if (can_stand_in(frame, storage, given)) {
        frame_locate(frame, storage, given);
        return FR_OK;
    }
    Tensor staged = *given;
    TRY(frame_hold(frame, storage, &staged, error));
    return device_copy(frame->state->streams[BY_DEVICE], &staged, given, error);
}

/* Where handles are not addresses, this errs towards true. */
static bool may_overlap(const Tensor *a, const Tensor *b) {
    const Tensor *both[] = {a, b};
    uint64_t starts[2], ends[2];
    for (int i = 0; i < 2; i++) {
        const Tensor *t = both[i];
        int64_t first, end;
        if (!tensor_span(t, &first, &end) || (!t->data && !t->buffer))
            return false;
        uint64_t origin = t->data ? (uintptr_t)t->data : (uintptr_t)t->buffer->handle + (uint64_t)t->offset;
        starts[i] = origin + (uint64_t)first;
        ends[i] = origin + (uint64_t)end;
    }
    return starts[0] < ends[1] && starts[1] < ends[0];
}

static bool overlaps_an_input(const Frame *frame, const Tensor *output) {
    for (int i = 0; i < frame->program->graph->inputs.count; i++)
        if (may_overlap(frame->inputs[i], output))
            return true;
    return false;
}

/* Allocates or checks the caller's output before the phase runs, so that a failure leaves the slots alone. */
static fr_status prepare_output(Frame *frame, const Destinations *destinations, int index, fr_error *error) {
    const Tensor *result = &frame->results[index];
    Tensor *output = &destinations->outputs[index];
    if (output->type == FR_NO_TYPE) {
        if (type_is_boxed(result->type))
            return FR_OK;
        Device *device = destinations->flags & RUN_RESULTS_ON_DEVICE ? plan_device(frame->state->plan) : NULL;
        TRY(device_tensor(device, MEMORY_RESULT, result->type, result->rank, result->shape, output, error));
        destinations->allocated[index] = true;
        return FR_OK;
    }
    const char *name = frame->program->graph->outputs.at[index].name;
    if (type_is_boxed(result->type))
        return fail(error, FR_INVALID_ARGUMENT, "output '%s' is a %s, which the run must allocate", name,
                    type_name(result->type));
    if (output->type != result->type || !tensor_same_shape(output, result))
        return fail(error, FR_INVALID_INPUT, "output '%s' is %s, but the tensor given for it is %s", name,
                    tensor_label(result).chars, tensor_label(output).chars);
    if (tensor_count(output) && !tensor_is_dense(output) && tensor_overlaps_itself(output))
        return fail(error, FR_INVALID_ARGUMENT, "the tensor given for output '%s' has strides that overlap", name);
    return FR_OK;
}

static fr_status provide_result(Frame *frame, const Destinations *destinations, int index, fr_error *error) {
    const Result *result = &frame->program->results.at[index];
    int storage = result->operand.storage;
    Tensor *tensor = &frame->results[index];
    TRY(value_bind(result->operand.value, frame->symbols, tensor, error));
    bool direct = false;
    if (destinations && index < frame->program->graph->outputs.count) {
        const Tensor *output = &destinations->outputs[index];
        TRY(prepare_output(frame, destinations, index, error));
        direct = result->by_kernel && output->type != FR_NO_TYPE && can_stand_in(frame, storage, output) &&
                 (destinations->allocated[index] || !overlaps_an_input(frame, output));
        if (direct)
            frame_locate(frame, storage, output);
    }
    if (result->by_kernel && !direct)
        return frame_hold(frame, storage, tensor, error);
    operand_locate(tensor, frame->locations[storage], 0);
    return FR_OK;
}

fr_status frame_run(Frame *frame, const Destinations *destinations, fr_error *error) {
    const Program *program = frame->program;
    for (int i = 0; i < program->graph->inputs.count; i++)
        TRY(feed(frame, i, error));
    for (int phase = 0; phase < program->phases.count; phase++) {
        Binding *binding;
        TRY(state_check_cancelled(frame->state, error));
        TRY(phase_bind(frame, phase, &binding, error));
        for (int i = 0; i < program->results.count; i++)
            if (program->results.at[i].phase == phase)
                TRY(provide_result(frame, destinations, i, error));
        TRY(binding_run(frame, phase, binding, error));
        if (destinations)
            frame->state->figures.arena_bytes += binding->arena_bytes;
    }
    return FR_OK;
}
