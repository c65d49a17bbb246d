/* Pulsed models, and stream handles. */
#include "api/plan_request.h"
#include "streaming/pulse/pulse.h"
#include "streaming/streamer.h"

struct fr_stream {
    fr_state *state;
    Streamer *core;
};

typedef struct PulseSettings {
    const char *symbol, *length;
    TextList set;
} PulseSettings;

static const Option pulse_options[] = {
    OPTION(PulseSettings, symbol, OPTION_TEXT),
    OPTION(PulseSettings, length, OPTION_TEXT),
    OPTION(PulseSettings, set, OPTION_LIST),
    {0},
};

static fr_status pulse(Source *source, int64_t frames, const PulseSettings *settings, Pool *pool, fr_model **pulsed,
                       fr_error *error) {
    PulseOptions options = {settings->symbol, frames, settings->length, NULL, settings->set.count};
    Source *made;
    TRY(read_fixed_symbols(&settings->set, source, pool, &options.fixed, error));
    TRY(pulse_source(source, &options, &made, error));
    return api_model_adopt(made, pulsed, error);
}

fr_status fr_model_pulse(const fr_model *model, int64_t frames, const char *const *options, fr_model **pulsed,
                         fr_error *error) {
    ENTER_STORING(pulsed);
    REQUIRE(model);
    PulseSettings settings = {0};
    Pool pool = {0};
    fr_status status = options_read(options, pulse_options, &settings, error);
    if (status == FR_OK)
        status = pulse(model->source, frames, &settings, &pool, pulsed, error);
    options_free(pulse_options, &settings);
    pool_free(&pool);
    return status;
}

fr_status fr_stream_new(const fr_plan *plan, fr_stream **stream, fr_error *error) {
    ENTER_STORING(stream);
    REQUIRE(plan);
    fr_stream *made = NEW(fr_stream);
    if (!made)
        return fail_memory(error);
    fr_status status = fr_state_new(plan, NULL, &made->state, error);
    if (status == FR_OK)
        status = streamer_open(plan->core, made->state->core, &made->core, error);
    if (status == FR_OK)
        *stream = made;
    else
        fr_stream_free(made);
    return status;
}

fr_status fr_stream_clone(fr_stream *stream, fr_stream **clone, fr_error *error) {
    ENTER_STORING(clone);
    REQUIRE(stream);
    TRY(fr_stream_new(stream->state->plan, clone, error));
    if (streamer_copy((*clone)->core, stream->core, error) == FR_OK)
        return FR_OK;
    fr_stream_free(*clone);
    *clone = NULL;
    return error->status;
}

void fr_stream_free(fr_stream *stream) {
    if (!stream)
        return;
    streamer_close(stream->core);
    fr_state_free(stream->state);
    memory_free(stream);
}

fr_state *fr_stream_state(fr_stream *stream) {
    return stream ? stream->state : NULL;
}

static bool has_output(const fr_stream *stream, int output) {
    return stream && fr_model_output(stream->state->plan->model, output);
}

static bool can_address(const fr_stream *stream, const fr_tensor *tensor) {
    return !tensor || device_holds(NULL, &tensor->core) ||
           device_holds(stream->state->plan->device->core, &tensor->core);
}

fr_status fr_stream_push(fr_stream *stream, int input_count, const fr_tensor *const *inputs, fr_error *error) {
    ENTER();
    REQUIRE(stream && inputs && input_count == fr_model_input_count(stream->state->plan->model));
    for (int i = 0; i < input_count; i++) {
        REQUIRE(can_address(stream, inputs[i]));
        stream->state->inputs[i] = inputs[i] ? &inputs[i]->core : NULL;
    }
    return streamer_push(stream->core, stream->state->inputs, error);
}

fr_status fr_stream_flush(fr_stream *stream, fr_error *error) {
    ENTER();
    REQUIRE(stream);
    return streamer_flush(stream->core, error);
}

fr_status fr_stream_pull(fr_stream *stream, int output, fr_tensor **frames, int64_t *count, fr_error *error) {
    ENTER();
    REQUIRE(has_output(stream, output) && frames && can_address(stream, *frames));
    int64_t unread;
    count = count ? count : &unread;
    if (*frames)
        return streamer_pull(stream->core, output, &(*frames)->core, count, error);
    /* The handle comes first, since frames that were pulled cannot be put back. */
    fr_tensor *handle = NEW(fr_tensor);
    Tensor core = {0};
    if (!handle || streamer_pull(stream->core, output, &core, count, error)) {
        tensor_release(&core);
        memory_free(handle);
        return handle ? error->status : fail_memory(error);
    }
    api_tensor_fill(*frames = handle, &core, NULL);
    return FR_OK;
}

void fr_stream_reset(fr_stream *stream) {
    if (stream)
        streamer_reset(stream->core);
}

fr_status fr_stream_restart(fr_stream *stream, int64_t row, fr_error *error) {
    ENTER();
    REQUIRE(stream);
    return streamer_restart(stream->core, row, error);
}

int64_t fr_stream_delay(const fr_stream *stream, int output) {
    return has_output(stream, output) ? streamer_delay(stream->core, output) : -1;
}

int fr_stream_axis(const fr_stream *stream, int output) {
    return has_output(stream, output) ? streamer_axis(stream->core, output) : -1;
}
