/* State handles, and running. */
#include "api/handles.h"
#include "base/os/clock.h"

#include <string.h>

fr_status fr_state_new(const fr_plan *plan, void *stream, fr_state **state, fr_error *error) {
    ENTER_STORING(state);
    REQUIRE(plan);
    fr_state *made = NEW(fr_state);
    if (!made)
        return fail_memory(error);
    const Source *source = plan->model->source;
    *made = (fr_state){.plan = RETAIN(fr_plan, plan),
                       .inputs = NEW_ARRAY(const Tensor *, source->input_count),
                       .outputs = NEW_ARRAY(Tensor, source->output_count),
                       .spares = NEW_ARRAY(fr_tensor *, source->output_count),
                       .run_ms = -1};
    fr_status status = made->inputs && made->outputs && made->spares
                           ? state_open(plan->core, stream, &made->core, error)
                           : fail_memory(error);
    if (status == FR_OK)
        *state = made;
    else
        fr_state_free(made);
    return status;
}

fr_status fr_state_clone(fr_state *state, fr_state **clone, fr_error *error) {
    ENTER_STORING(clone);
    REQUIRE(state);
    TRY(fr_state_new(state->plan, NULL, clone, error));
    if (state_copy_slots((*clone)->core, state->core, error) == FR_OK)
        return FR_OK;
    fr_state_free(*clone);
    *clone = NULL;
    return error->status;
}

void fr_state_free(fr_state *state) {
    if (!state)
        return;
    state_close(state->core);
    for (int i = 0; state->spares && i < fr_model_output_count(state->plan->model); i++)
        memory_free(state->spares[i]);
    memory_free(state->spares);
    memory_free(state->outputs);
    memory_free((void *)state->inputs);
    fr_plan_free(state->plan);
    memory_free(state);
}

void *fr_state_stream(const fr_state *state) {
    return state ? state_stream(state->core)->native : NULL;
}

/* Handles for new outputs are made before the run, since nothing may fail once it has changed the slots. */
static fr_status gather_operands(fr_state *state, const fr_tensor *const *inputs, fr_tensor *const *outputs,
                                 fr_error *error) {
    const Source *source = state->plan->model->source;
    for (int i = 0; i < source->input_count; i++)
        state->inputs[i] = inputs[i] ? &inputs[i]->core : NULL;
    for (int i = 0; i < source->output_count; i++) {
        state->outputs[i] = outputs[i] ? outputs[i]->core : (Tensor){0};
        if (outputs[i] && !is_plain_type(outputs[i]->core.type))
            return fail(error, FR_INVALID_ARGUMENT, "output '%s': a %s cannot be filled, so pass NULL",
                        source->outputs[i].name, type_name(outputs[i]->core.type));
        if (!outputs[i] && !state->spares[i] && !(state->spares[i] = NEW(fr_tensor)))
            return fail_memory(error);
    }
    return FR_OK;
}

static fr_status run_timed(fr_state *state, fr_tensor *const *given, unsigned flags, fr_error *error) {
    const Backend *backend = state->plan->device->core->backend;
    if (backend->on_host) {
        double start = clock_ms();
        TRY(state_run(state->core, state->inputs, state->outputs, flags, error));
        state->run_ms = clock_ms() - start;
        return FR_OK;
    }
    Stream *stream = state_stream(state->core);
    TRY(backend->start_timer(stream, error));
    TRY(state_run(state->core, state->inputs, state->outputs, flags | RUN_ASYNC, error));
    fr_status status = backend->stop_timer(stream, &state->run_ms, error);
    for (int i = 0; status != FR_OK && i < fr_model_output_count(state->plan->model); i++)
        if (!given[i])
            tensor_release(&state->outputs[i]);
    return status;
}

fr_status fr_state_run(fr_state *state, int input_count, const fr_tensor *const *inputs, int output_count,
                       fr_tensor **outputs, unsigned flags, fr_error *error) {
    ENTER();
    REQUIRE(state && (inputs || input_count == 0) && (outputs || output_count == 0));
    REQUIRE((flags & ~(unsigned)(FR_RUN_ON_DEVICE | FR_RUN_ASYNC | FR_RUN_TIMED)) == 0);
    const Source *source = state->plan->model->source;
    if (input_count != source->input_count || output_count != source->output_count)
        return fail(error, FR_INVALID_ARGUMENT, "the model has %d inputs and %d outputs, but the run has %d and %d",
                    source->input_count, source->output_count, input_count, output_count);
    TRY(gather_operands(state, inputs, outputs, error));

    unsigned mode = (flags & FR_RUN_ON_DEVICE ? RUN_RESULTS_ON_DEVICE : 0) | (flags & FR_RUN_ASYNC ? RUN_ASYNC : 0);
    state->run_ms = -1;
    TRY(flags & FR_RUN_TIMED ? run_timed(state, outputs, mode, error)
                             : state_run(state->core, state->inputs, state->outputs, mode, error));
    for (int i = 0; i < output_count; i++) {
        if (outputs[i])
            continue;
        outputs[i] = state->spares[i];
        state->spares[i] = NULL;
        api_tensor_fill(outputs[i], &state->outputs[i], state->plan->device);
    }
    return FR_OK;
}

fr_status fr_state_follow(fr_state *state, void *stream, fr_error *error) {
    ENTER();
    REQUIRE(state);
    const Backend *backend = state->plan->device->core->backend;
    return backend->follow ? backend->follow(state_stream(state->core), stream, error)
                           : fail(error, FR_UNSUPPORTED, "it needs a CUDA device");
}

fr_status fr_state_wait(fr_state *state, fr_error *error) {
    ENTER();
    REQUIRE(state);
    const Backend *backend = state->plan->device->core->backend;
    return backend->on_host ? FR_OK : backend->finish(state_stream(state->core), error);
}

void fr_state_cancel(fr_state *state) {
    if (state)
        state_cancel(state->core);
}

void fr_state_reset(fr_state *state) {
    if (state)
        state_reset(state->core);
}

void fr_state_trim(fr_state *state) {
    if (state)
        state_trim(state->core);
}

double fr_state_figure(const fr_state *state, const char *name) {
    if (!state || !name)
        return -1;
    RunFigures run = state_figures(state->core);
    const struct {
        const char *name;
        double value;
    } figures[] = {
        {"kernels", run.kernels},
        {"host_nodes", run.host_nodes},
        {"replays", run.replays},
        {"arena_bytes", (double)run.arena_bytes},
        {"compiles", atomic_load(&state->plan->device->core->compiles)},
        {"run_ms", state->run_ms},
    };
    for (int i = 0; i < COUNT_OF(figures); i++)
        if (strcmp(name, figures[i].name) == 0)
            return figures[i].value;
    return -1;
}
