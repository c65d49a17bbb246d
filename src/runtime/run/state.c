/* A state's life, and a run from the caller's side: picks the variant, runs its frame, delivers the results. */
#include "runtime/run/state.h"

#include "tensor/boxed.h"

#include <string.h>

fr_status state_open(Plan *plan, void *native_stream, State **state, fr_error *error) {
    *state = NULL;
    State *opened = NEW(State);
    if (!opened)
        return fail_memory(error);
    opened->plan = plan_retain(plan);
    for (Executor executor = BY_DEVICE; executor < EXECUTOR_COUNT; executor++) {
        Device *device = plan->devices.at[executor];
        void *native = executor == BY_DEVICE ? native_stream : NULL;
        if (device && device->backend->open_stream(device, native, &opened->streams[executor], error)) {
            opened->streams[executor] = NULL;
            state_close(opened);
            return error->status;
        }
    }
    *state = opened;
    return FR_OK;
}

/* A device compiles for one plan at a time, so the other plan's lock is held. */
fr_status state_open_beside(State *other, Source *source, State **state, fr_error *error) {
    Plan *plan, *parent = other->plan;
    PlanOptions options = {.device = parent->options.device, .host = parent->options.host};
    *state = NULL;
    mutex_lock(&parent->lock);
    fr_status status = plan_prepare(source, &options, &plan, error);
    mutex_unlock(&parent->lock);
    TRY(status);
    if (!(*state = NEW(State))) {
        plan_release(plan);
        return fail_memory(error);
    }
    (*state)->plan = plan;
    (*state)->borrows_streams = true;
    memcpy((void *)(*state)->streams, (void *)other->streams, sizeof other->streams);
    return FR_OK;
}

static void leave(Visited *visited) {
    frame_close(visited->frame);
    variant_release(visited->variant);
    *visited = (Visited){0};
}

void state_trim(State *state) {
    for (int i = 0; i < MAX_VISITED; i++)
        leave(&state->visited[i]);
}

void state_close(State *state) {
    if (!state)
        return;
    state_trim(state);
    slots_free(state);
    for (int i = 0; i < EXECUTOR_COUNT; i++)
        if (state->streams[i] && !state->borrows_streams)
            state->plan->devices.at[i]->backend->close_stream(state->streams[i]);
    plan_release(state->plan);
    memory_free(state);
}

Stream *state_stream(State *state) {
    return state->streams[BY_DEVICE];
}

void state_cancel(State *state) {
    atomic_store(&state->cancelled, true);
}

void state_begin_call(State *state) {
    atomic_store_explicit(&state->cancelled, false, memory_order_relaxed);
}

bool state_is_cancelled(const State *state) {
    return atomic_load_explicit(&state->cancelled, memory_order_relaxed);
}

RunFigures state_figures(const State *state) {
    return state->figures;
}

void state_observe(State *state, const Observer *observer) {
    state->observer = observer ? *observer : (Observer){0};
}

const Graph *state_graph(const State *state) {
    return state->visited[0].frame->program->graph;
}

void state_unreserve(State *state, Buffer **buffer) {
    size_t size = *buffer ? (*buffer)->size : 0;
    state->bytes -= size;
    budget_give_back(&state->plan->budget, size);
    buffer_release(*buffer);
    *buffer = NULL;
}

fr_status state_reserve(State *state, Place place, size_t size, Buffer **buffer, fr_error *error) {
    size_t old = *buffer ? (*buffer)->size : 0, limit = state->plan->options.memory_limit;
    if (*buffer && old >= size)
        return FR_OK;
    state_unreserve(state, buffer);
    if (limit && (size > limit || state->bytes > limit - size))
        return fail(error, FR_OUT_OF_MEMORY, "%zu more bytes would take the state past its cap of %zu, with %zu in use",
                    size, limit, state->bytes);
    /* Shapes that creep upwards must not cost an allocation each. */
    Budget *budget = &state->plan->budget;
    if (!limit && !budget->limit && size < old + old / 4)
        size = old + old / 4;
    size = size ? size : 1; /* as on a GPU, so that the buffer's size is what was taken */
    TRY(budget_take(budget, size, error));
    Buffer *made;
    if (device_buffer(state_device_at(state, place), MEMORY_DEVICE, size, &made, error)) {
        budget_give_back(budget, size);
        return error->status;
    }
    state->bytes += made->size;
    *buffer = made;
    return FR_OK;
}

static fr_status check_inputs(const State *state, const Tensor *const *inputs, fr_error *error) {
    const Source *source = state->plan->source;
    for (int i = 0; i < source->input_count; i++) {
        const Port *port = &source->inputs[i];
        if (!inputs[i] && !port->optional)
            return fail(error, FR_INVALID_INPUT, "input '%s' is missing", port->name);
        if (inputs[i] && !device_holds(NULL, inputs[i]) && !device_holds(plan_device(state->plan), inputs[i]))
            return fail(error, FR_INVALID_INPUT, "input '%s' is on another device than the plan", port->name);
    }
    return FR_OK;
}

/* The frame of a variant that this state has run, moved to the front; false if there is none. */
static bool revisit(State *state, const Tensor *const *inputs, Needs needs) {
    for (int i = 0; i < MAX_VISITED && state->visited[i].variant; i++) {
        Visited found = state->visited[i];
        if (!variant_matches(state->plan, found.variant, inputs, needs))
            continue;
        memmove(state->visited + 1, state->visited, (size_t)i * sizeof(Visited));
        state->visited[0] = found;
        return true;
    }
    return false;
}

static fr_status enter(State *state, Visited *visited, fr_error *error) {
    const Program *program = visited->variant->program;
    TRY(frame_open(state, program, NULL, &visited->frame, error));
    visited->allocated = POOL_ARRAY(&visited->frame->pool, bool, program->graph->outputs.count);
    return visited->allocated ? slots_link(state, visited, error) : fail_memory(error);
}

static fr_status visit_with_host_values(State *state, const Tensor *const *inputs, Needs needs, fr_error *error) {
    if (revisit(state, inputs, needs))
        return FR_OK;
    Visited visited = {0};
    TRY(plan_variant(state->plan, inputs, needs, &visited.variant, error));
    if (enter(state, &visited, error)) {
        leave(&visited);
        return error->status;
    }
    leave(&state->visited[MAX_VISITED - 1]);
    memmove(state->visited + 1, state->visited, (MAX_VISITED - 1) * sizeof(Visited));
    state->visited[0] = visited;
    return FR_OK;
}

/* Replaces each input that is small enough to be pinned by value, and is on the device, with a copy on the host. */
static fr_status fetch_small_inputs(State *state, const Tensor **inputs, Pool *pool, fr_error *error) {
    for (int i = 0; i < state->plan->source->input_count; i++) {
        const Tensor *input = inputs[i];
        if (!input || device_holds(NULL, input) || tensor_count(input) > MAX_SYMBOLIC_ELEMENTS)
            continue;
        Tensor *copy = POOL_NEW(pool, Tensor);
        void *data = pool_zeroed(pool, 1, tensor_bytes(input));
        if (!copy || !data)
            return fail_memory(error);
        *copy = tensor_over(input->type, input->rank, input->shape, data);
        TRY(device_copy(state_stream(state), copy, input, error));
        inputs[i] = copy;
    }
    return FR_OK;
}

/* Brings the variant for these inputs to the front of `visited`. */
static fr_status visit(State *state, const Tensor *const *inputs, Needs needs, fr_error *error) {
    if (revisit(state, inputs, needs))
        return FR_OK;
    Pool pool = {0};
    const Tensor **readable = pool_copy(&pool, inputs, (size_t)state->plan->source->input_count * sizeof(Tensor *));
    fr_status status = readable ? fetch_small_inputs(state, readable, &pool, error) : fail_memory(error);
    if (status == FR_OK)
        status = visit_with_host_values(state, readable, needs, error);
    pool_free(&pool);
    return status;
}

static fr_status deliver(State *state, const Frame *frame, const Destinations *destinations, fr_error *error) {
    for (int i = 0; i < frame->program->graph->outputs.count; i++) {
        const Tensor *result = &frame->results[i];
        Tensor *output = &destinations->outputs[i];
        if (type_is_boxed(result->type)) {
            TRY(tensor_clone(result, output, error));
            destinations->allocated[i] = true;
        } else if (result->buffer != output->buffer || result->data != output->data) {
            TRY(device_copy(state_stream(state), output, result, error));
        }
    }
    const Backend *backend = plan_device(state->plan)->backend;
    return backend->on_host || destinations->flags & RUN_ASYNC ? FR_OK : backend->finish(state_stream(state), error);
}

static fr_status run_visited(State *state, const Destinations *destinations, fr_error *error) {
    const Visited *visited = &state->visited[0];
    TRY(slots_locate(state, visited, error));
    TRY(frame_run(visited->frame, destinations, error));
    slots_commit(state, visited);
    return deliver(state, visited->frame, destinations, error);
}

static bool takes_part(const State *state, int executor) {
    return executor != BY_HOST || state->visited[0].frame->program->uses[BY_HOST];
}

static fr_status run_on_streams(State *state, const Destinations *destinations, fr_error *error) {
    fr_status status = FR_OK;
    int begun = 0;
    for (; begun < EXECUTOR_COUNT; begun++) {
        Stream *stream = takes_part(state, begun) ? state->streams[begun] : NULL;
        if (stream && stream->device->backend->begin_run &&
            (status = stream->device->backend->begin_run(stream, error)))
            break;
    }
    if (status == FR_OK)
        status = run_visited(state, destinations, error);
    /* What this run's queued kernels refuse must not be blamed on the next. */
    const Backend *backend = plan_device(state->plan)->backend;
    if (status != FR_OK && !backend->on_host)
        (void)backend->finish(state_stream(state), &(fr_error){0});
    while (begun--) {
        Stream *stream = takes_part(state, begun) ? state->streams[begun] : NULL;
        if (stream && stream->device->backend->end_run)
            stream->device->backend->end_run(stream);
    }
    return status;
}

static fr_status run_variant(State *state, const Tensor *const *inputs, Needs needs, Tensor *outputs, unsigned flags,
                             fr_error *error) {
    TRY(visit(state, inputs, needs, error));
    Frame *frame = state->visited[0].frame;
    const Graph *graph = frame->program->graph;
    for (int i = 0; i < graph->inputs.count; i++)
        frame->inputs[i] = inputs[graph->inputs.at[i]->index];
    TRY(frame_solve(frame, error));
    int output_count = state->plan->source->output_count;
    Destinations destinations = {outputs, flags, state->visited[0].allocated};
    memset(destinations.allocated, 0, (size_t)output_count);
    fr_status status = run_on_streams(state, &destinations, error);
    for (int i = 0; status != FR_OK && i < output_count; i++)
        if (destinations.allocated[i])
            tensor_release(&outputs[i]);
    return status;
}

/* Each try settles one more guess, unless a later guess is checked before an earlier one, or the model draws at random.
 */
static fr_status run_until_guessed(State *state, const Tensor *const *inputs, Pin least_pin, Tensor *outputs,
                                   unsigned flags, fr_error *error) {
    enum { MOST_TRIES = 16 * MAX_GUESSES };
    Needs needs = {.least_pin = least_pin};
    for (int tries = 0;; tries++) {
        state->wrong_guess = -1;
        fr_status status = run_variant(state, inputs, needs, outputs, flags, error);
        if (status == FR_OK || state->wrong_guess < 0 || tries == MOST_TRIES)
            return status;
        needs.guesses = guesses_corrected(state->visited[0].variant->guesses.answers, state->wrong_guess);
        error_clear(error);
    }
}

/* A graph for symbolic extents assumes what is usual: that extents of one name are equal, that "2*S" is even, that an
 * image is as large as a pool's window. Where the inputs break such an assumption, the model is tried at their very
 * shapes, and the first failure is reported only if that fails too. */
fr_status state_run(State *state, const Tensor *const *inputs, Tensor *outputs, unsigned flags, fr_error *error) {
    if (!(flags & RUN_CONTINUES))
        state_begin_call(state);
    state->figures = (RunFigures){0};
    state->assumption_failed = false;
    TRY(check_inputs(state, inputs, error));
    fr_status status = run_until_guessed(state, inputs, PIN_NONE, outputs, flags, error);
    if (status == FR_OK || !state->assumption_failed)
        return status;
    fr_error second;
    error_clear(&second);
    if (run_until_guessed(state, inputs, PIN_SHAPE, outputs, flags, &second) == FR_OK)
        error_clear(error);
    else if (second.status >= FR_OUT_OF_MEMORY)
        *error = second;
    return error->status;
}
