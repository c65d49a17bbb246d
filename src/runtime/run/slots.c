/* The values that a state keeps from run to run. They are known by name, so that every variant of a plan shares them.
 */
#include "runtime/run/state.h"
#include "runtime/shapes.h"

#include <string.h>

static fr_status find_slot(State *state, const char *name, int *index, fr_error *error) {
    for (*index = 0; *index < state->slots.count; ++*index)
        if (!strcmp(state->slots.at[*index].name, name))
            return FR_OK;
    StoredSlot slot = {.name = memory_copy_text(name)};
    if (slot.name && VECTOR_PUSH(&state->slots, slot))
        return FR_OK;
    memory_free(slot.name);
    return fail_memory(error);
}

fr_status slots_link(State *state, Visited *visited, fr_error *error) {
    const Graph *graph = visited->variant->program->graph;
    visited->slots = POOL_ARRAY(&visited->frame->pool, int, graph->slots.count);
    if (!visited->slots)
        return fail_memory(error);
    for (int i = 0; i < graph->slots.count; i++)
        TRY(find_slot(state, graph->slots.at[i].name, &visited->slots[i], error));
    return FR_OK;
}

static Place place_of(const Buffer *buffer) {
    return buffer && buffer->device ? ON_GPU : ON_HOST;
}

/* Copies `value` into `*buffer`, and then into the slot: `*buffer` is the slot's own, or else replaces it. */
static fr_status store(State *state, StoredSlot *slot, Buffer **buffer, Place place, const Tensor *value,
                       fr_error *error) {
    TRY(state_reserve(state, place, tensor_bytes(value), buffer, error));
    Tensor stored = tensor_over(value->type, value->rank, value->shape, NULL);
    tensor_place(&stored, *buffer, 0);
    TRY(device_copy(state->streams[BY_DEVICE], &stored, value, error));
    Buffer *old = slot->buffer;
    slot->buffer = *buffer;
    *buffer = buffer == &slot->buffer ? slot->buffer : old;
    slot->tensor = stored;
    return FR_OK;
}

/* The slot is as it was if this fails, and `value` may be the slot's own. */
static fr_status replace(State *state, StoredSlot *slot, Place place, const Tensor *value, fr_error *error) {
    Buffer *buffer = NULL;
    fr_status status = store(state, slot, &buffer, place, value, error);
    state_unreserve(state, &buffer);
    return status;
}

static fr_status initialize(Frame *frame, const Slot *slot, Place place, StoredSlot *stored, fr_error *error) {
    static const int64_t zeros[4];
    Tensor shaped;
    shape_default_to_zero(slot->current, frame->program->symbol_count, frame->symbols);
    TRY(value_bind(slot->current, frame->symbols, &shaped, error));
    Tensor initial = slot->initial ? *slot->initial->constant : tensor_over(shaped.type, 0, NULL, (void *)zeros);
    TRY(tensor_broadcast(&initial, shaped.rank, shaped.shape, error));
    if (place_of(stored->buffer) != place)
        state_unreserve(frame->state, &stored->buffer);
    return store(frame->state, stored, &stored->buffer, place, &initial, error);
}

static fr_status resume(Frame *frame, const Slot *slot, Place place, StoredSlot *stored, fr_error *error) {
    const Tensor *tensor = &stored->tensor;
    int axis;
    if (tensor->type != value_type(slot->current) || tensor->rank != value_rank(slot->current) ||
        shape_solve(slot->current, tensor, frame->symbols, &axis) != DIM_SOLVED)
        return fail(error, FR_INVALID_INPUT, "state '%s' holds %s, which is not %s for these inputs: reset the state",
                    slot->name, tensor_label(tensor).chars, fact_label(&slot->current->fact).chars);
    return place_of(stored->buffer) == place ? FR_OK : replace(frame->state, stored, place, tensor, error);
}

fr_status slots_locate(State *state, const Visited *visited, fr_error *error) {
    Frame *frame = visited->frame;
    const Program *program = frame->program;
    /* Stored values bind their symbols before any is taken to be 0. */
    for (int fresh = 0; fresh < 2; fresh++) {
        for (int i = 0; i < program->graph->slots.count; i++) {
            StoredSlot *stored = &state->slots.at[visited->slots[i]];
            if ((stored->tensor.type == FR_NO_TYPE) != fresh)
                continue;
            int storage = program->slots[i].storage;
            TRY((fresh ? initialize : resume)(frame, &program->graph->slots.at[i], program->storages.at[storage].place,
                                              stored, error));
            frame_locate(frame, storage, &stored->tensor);
        }
    }
    return FR_OK;
}

/* A slot whose shape changes trades buffers with the result that holds its next value. */
void slots_commit(State *state, const Visited *visited) {
    Frame *frame = visited->frame;
    const Program *program = frame->program;
    for (int i = 0; i < program->graph->slots.count; i++) {
        int result = program->slots[i].result;
        if (result < 0)
            continue;
        StoredSlot *stored = &state->slots.at[visited->slots[i]];
        Buffer **held = &frame->held[program->results.at[result].operand.storage], *spare = stored->buffer;
        stored->buffer = *held;
        stored->tensor = frame->results[result];
        *held = spare;
    }
}

void slots_free(State *state) {
    for (int i = 0; i < state->slots.count; i++) {
        state_unreserve(state, &state->slots.at[i].buffer);
        memory_free(state->slots.at[i].name);
    }
    VECTOR_FREE(&state->slots);
}

void state_reset(State *state) {
    for (int i = 0; i < state->slots.count; i++)
        state->slots.at[i].tensor = (Tensor){0};
}

int state_slot_count(const State *state) {
    return state->slots.count;
}

const char *state_slot_name(const State *state, int slot) {
    return state->slots.at[slot].name;
}

const Tensor *state_slot(const State *state, int slot) {
    return &state->slots.at[slot].tensor;
}

fr_status state_set_slot(State *state, const char *name, const Tensor *value, fr_error *error) {
    if (type_is_boxed(value->type))
        return fail(error, FR_INVALID_ARGUMENT, "state '%s' must be a numeric tensor", name);
    Tensor given = *value; /* it may lie in the list, which can move */
    int index;
    TRY(find_slot(state, name, &index, error));
    StoredSlot *slot = &state->slots.at[index];
    Place place = slot->buffer ? place_of(slot->buffer) : executor_place(&state->plan->devices, BY_DEVICE);
    return replace(state, slot, place, &given, error);
}

fr_status state_make_slot(State *state, const char *name, fr_type type, int rank, const int64_t *shape,
                          fr_error *error) {
    size_t bytes;
    int index;
    TRY(tensor_measure(type, rank, shape, &bytes, error));
    TRY(find_slot(state, name, &index, error));
    StoredSlot *slot = &state->slots.at[index];
    slot->tensor = (Tensor){0};
    TRY(state_reserve(state, executor_place(&state->plan->devices, BY_DEVICE), bytes, &slot->buffer, error));
    slot->tensor = tensor_over(type, rank, shape, NULL);
    tensor_place(&slot->tensor, slot->buffer, 0);
    return FR_OK;
}

fr_status state_copy_slots(State *to, State *from, fr_error *error) {
    const Backend *backend = plan_device(from->plan)->backend;
    TRY(backend->on_host ? FR_OK : backend->finish(state_stream(from), error));
    for (int i = 0; i < state_slot_count(from); i++)
        if (state_slot(from, i)->type != FR_NO_TYPE)
            TRY(state_set_slot(to, state_slot_name(from, i), state_slot(from, i), error));
    return backend->on_host ? FR_OK : backend->finish(state_stream(to), error);
}
