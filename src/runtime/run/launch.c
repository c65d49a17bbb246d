/* Runs a binding: launched call by call when it is new, and replayed as a recording when it returns. */
#include "base/os/clock.h"
#include "ops/ops.h"
#include "runtime/run/binding.h"

/* Points an operand at where its storage is now. True if that is somewhere new. */
static bool follow(const Frame *frame, Fixup *fixup) {
    Location location = frame->locations[fixup->storage];
    const void *handle = location.buffer ? location.buffer->handle : NULL;
    bool moved = handle != fixup->handle || location.offset + fixup->offset != fixup->operand->offset;
    fixup->handle = handle;
    operand_locate(fixup->operand, location, fixup->offset);
    return moved;
}

static void follow_segment(const Frame *frame, Binding *binding, Segment *segment, int *next_fixup) {
    int moved = 0;
    for (; *next_fixup < binding->fixups.count; ++*next_fixup) {
        Fixup *fixup = &binding->fixups.at[*next_fixup];
        int call = fixup->call - segment->first;
        if (call >= segment->count)
            break;
        if (follow(frame, fixup) && (!moved || binding->moved[moved - 1] != call))
            binding->moved[moved++] = call;
    }
    if (!moved || !segment->recording)
        return;
    Stream *stream = frame->state->streams[segment->executor];
    const Backend *backend = stream->device->backend;
    const Call *calls = binding->calls + segment->first;
    if (!backend->patch || !backend->patch(stream, segment->recording, calls, moved, binding->moved)) {
        backend->forget(stream, segment->recording);
        segment->recording = NULL;
    }
}

static fr_status launch_observed(const State *state, Stream *stream, const Call *call, fr_error *error) {
    const Backend *backend = stream->device->backend;
    double start = clock_ms();
    TRY(backend->on_host ? FR_OK : backend->start_timer(stream, error));
    TRY(call->kernel->launch(stream, call, error));
    double milliseconds = clock_ms() - start;
    TRY(backend->on_host ? FR_OK : backend->stop_timer(stream, &milliseconds, error));
    return state->observer.after_call(state->observer.context, stream, call, milliseconds, error);
}

static fr_status launch_each(const State *state, Stream *stream, int count, const Call *calls, fr_error *error) {
    for (const Call *call = calls; call < calls + count; call++) {
        if (call->node->op != &op_assign) /* slots change all together or not at all */
            TRY(state_check_cancelled(state, error));
        const int followers = state->observer.after_call ? 0 : call->followers;
        if (state->observer.after_call ? launch_observed(state, stream, call, error)
            : followers                ? stream->device->backend->launch_joined(stream, call, error)
                                       : call->kernel->launch(stream, call, error))
            return error_context(error, "%s", node_label(call->node).chars);
        call += followers;
    }
    return FR_OK;
}

static fr_status run_kernels(State *state, const Binding *binding, Segment *segment, fr_error *error) {
    Stream *stream = state->streams[segment->executor];
    const Backend *backend = stream->device->backend;
    const Call *calls = binding->calls + segment->first;
    /* A lone kernel is quicker launched than replayed. */
    bool worth_recording = binding->launched && (segment->count > 1 || calls->launches > 1);
    if (!backend->record || !worth_recording || state->observer.after_call)
        return launch_each(state, stream, segment->count, calls, error);
    if (!segment->recording)
        TRY(backend->record(stream, segment->count, calls, &segment->recording, error));
    state->figures.replays++;
    return backend->replay(stream, segment->recording, error);
}

fr_status binding_run(Frame *frame, int phase, Binding *binding, fr_error *error) {
    State *state = frame->state;
    for (int i = 0; i < binding->exports.count; i++)
        frame->locations[binding->exports.at[i].storage] = binding->exports.at[i].location;
    for (int i = 0, next_fixup = 0; i < binding->segments.count; i++) {
        Segment *segment = &binding->segments.at[i];
        const Call *call = &binding->calls[segment->first];
        follow_segment(frame, binding, segment, &next_fixup);
        if (segment->kind == RUN_KERNEL)
            TRY(run_kernels(state, binding, segment, error));
        else if (segment->kind == RUN_TRANSFER)
            TRY(device_copy(state->streams[BY_DEVICE], call->out, call->in, error));
        else if (frame_end_phase(frame, phase, call, error))
            return error_context(error, "%s", node_label(call->node).chars);
    }
    binding->launched = true;
    state->figures.kernels += binding->kernels;
    state->figures.host_nodes += binding->host_nodes;
    return FR_OK;
}
