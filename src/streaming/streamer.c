#include "streaming/streamer.h"

#include "base/arithmetic.h"
#include "runtime/shapes.h"
#include "streaming/cadence.h"
#include "streaming/frame_queue.h"
#include "streaming/pulse/pulse.h"
#include "tensor/boxed.h"

#include <inttypes.h>
#include <string.h>

typedef struct Channel {
    FrameQueue queue; /* if it has a time axis */
    Tensor whole;     /* owned: the value if it has none, and else one pulse, dense as a GPU takes it */
    int64_t total;    /* frames pushed, or made ready */
} Channel;

struct Streamer {
    State *state;
    const Source *source;
    Graph *graph;
    Cadence cadence;
    Pool pool;
    Channel *inputs, *outputs;
    Tensor *results; /* of the run at hand */
    const Tensor **given;
    int64_t *symbols;
    int symbol_count;
    int64_t runs; /* negative while it warms up */
    int64_t time; /* once it is flushed, the time symbol's value; else -1 */
    bool has_begun;
};

fr_status streamer_open(Plan *plan, State *state, Streamer **streamer, fr_error *error) {
    Streamer *s = *streamer = NEW(Streamer);
    if (!s)
        return fail_memory(error);
    *s = (Streamer){.state = state, .source = plan_source(plan), .graph = plan_graph(plan)};
    s->symbol_count = s->graph ? symbols_count(s->graph->symbols) : 0;
    s->inputs = POOL_ARRAY(&s->pool, Channel, s->source->input_count);
    s->outputs = POOL_ARRAY(&s->pool, Channel, s->source->output_count);
    s->results = POOL_ARRAY(&s->pool, Tensor, s->source->output_count);
    s->given = POOL_ARRAY(&s->pool, const Tensor *, s->source->input_count);
    s->symbols = POOL_ARRAY(&s->pool, int64_t, s->symbol_count);
    fr_status status = s->inputs && s->outputs && s->results && s->given && s->symbols
                           ? cadence_read(s->source, s->graph, &s->cadence, error)
                           : fail_memory(error);
    if (status == FR_OK) {
        streamer_reset(s);
    } else {
        streamer_close(s);
        *streamer = NULL;
    }
    return status;
}

static void free_channels(Channel *channels, int count) {
    for (int i = 0; channels && i < count; i++) {
        queue_free(&channels[i].queue);
        tensor_release(&channels[i].whole);
    }
}

void streamer_close(Streamer *s) {
    if (!s)
        return;
    free_channels(s->inputs, s->source->input_count);
    free_channels(s->outputs, s->source->output_count);
    cadence_free(&s->cadence);
    graph_release(s->graph);
    pool_free(&s->pool);
    memory_free(s);
}

static fr_status copy_channel(Channel *to, const Channel *from, bool has_time, fr_error *error) {
    to->total = from->total;
    TRY(from->whole.type ? tensor_clone(&from->whole, &to->whole, error) : FR_OK);
    if (!has_time)
        return FR_OK;
    TRY(queue_begin(&to->queue, &from->queue.like, from->queue.axis, error));
    TRY(queue_reserve(&to->queue, from->queue.count, error));
    Tensor room = queue_view(&to->queue, 0, from->queue.count), frames = queue_view(&from->queue, 0, from->queue.count);
    tensor_copy(&room, &frames);
    to->queue.count = from->queue.count;
    return FR_OK;
}

fr_status streamer_copy(Streamer *to, const Streamer *from, fr_error *error) {
    if (!from->has_begun)
        return FR_OK;
    for (int i = 0; i < from->source->input_count; i++)
        TRY(copy_channel(&to->inputs[i], &from->inputs[i], from->cadence.inputs[i].axis >= 0, error));
    for (int i = 0; i < from->source->output_count; i++)
        TRY(copy_channel(&to->outputs[i], &from->outputs[i], from->cadence.outputs[i].axis >= 0, error));
    memcpy(to->symbols, from->symbols, (size_t)min_i64(to->symbol_count, from->symbol_count) * sizeof *to->symbols);
    to->runs = from->runs;
    to->time = from->time;
    to->has_begun = true;
    return state_copy_slots(to->state, from->state, error);
}

void streamer_reset(Streamer *s) {
    state_reset(s->state);
    s->runs = -s->cadence.warm_up;
    s->time = -1;
    s->has_begun = false;
}

int64_t streamer_delay(const Streamer *s, int output) {
    return s->cadence.outputs[output].axis < 0 ? 0 : s->cadence.outputs[output].delay;
}

int streamer_axis(const Streamer *s, int output) {
    return s->cadence.outputs[output].axis;
}

/* Boxed inputs are on the host, and only a clone owns what they point to. */
static fr_status keep_fixed_input(Streamer *s, const Tensor *given, Tensor *kept, fr_error *error) {
    if (device_holds(NULL, given))
        return tensor_clone(given, kept, error);
    TRY(tensor_allocate(given->type, given->rank, given->shape, kept, error));
    return device_copy(state_stream(s->state), kept, given, error);
}

static fr_status begin_input(Streamer *s, const Value *input, const Tensor *given, fr_error *error) {
    Channel *channel = &s->inputs[input->index];
    const Lane *lane = &s->cadence.inputs[input->index];
    if (!given)
        return fail(error, FR_INVALID_INPUT, "input '%s' is missing from the stream's first push", input->name);
    Tensor pulse = *given;
    int axis;
    if (lane->axis >= 0)
        pulse.shape[lane->axis] = lane->pulse;
    if (given->type != value_type(input) || given->rank != value_rank(input) ||
        shape_solve(input, &pulse, s->symbols, &axis) == DIM_CONFLICTS)
        return fail(error, FR_INVALID_INPUT, "input '%s' is %s, but a pulse of it is %s", input->name,
                    tensor_label(given).chars, fact_label(&input->fact).chars);
    channel->total = 0;
    tensor_release(&channel->whole);
    if (lane->axis < 0)
        return keep_fixed_input(s, given, &channel->whole, error);
    TRY(tensor_allocate(pulse.type, pulse.rank, pulse.shape, &channel->whole, error));
    return queue_begin(&channel->queue, given, lane->axis, error);
}

static fr_status begin_output(Streamer *s, int index, fr_error *error) {
    const Value *value = s->graph->outputs.at[index].value;
    Channel *channel = &s->outputs[index];
    Tensor like;
    shape_default_to_zero(value, s->symbol_count, s->symbols);
    TRY(value_bind(value, s->symbols, &like, error));
    channel->total = 0;
    if (type_is_boxed(like.type))
        return fail(error, FR_UNSUPPORTED, "a stream's outputs must be numbers, but '%s' is not",
                    s->source->outputs[index].name);
    tensor_release(&channel->whole);
    TRY(tensor_allocate(like.type, like.rank, like.shape, &channel->whole, error));
    memset(channel->whole.data, 0, tensor_bytes(&channel->whole));
    int axis = s->cadence.outputs[index].axis;
    return axis < 0 ? FR_OK : queue_begin(&channel->queue, &like, axis, error);
}

/* The first push sets the batch, and every other extent but time's. */
static fr_status begin(Streamer *s, const Tensor *const *inputs, fr_error *error) {
    for (int i = 0; i < s->symbol_count; i++)
        s->symbols[i] = SYMBOL_UNBOUND;
    for (int i = 0; i < s->graph->inputs.count; i++)
        TRY(begin_input(s, s->graph->inputs.at[i], inputs[s->graph->inputs.at[i]->index], error));
    for (int i = 0; i < s->source->output_count; i++)
        TRY(begin_output(s, i, error));
    s->has_begun = true;
    return FR_OK;
}

static int64_t length_of(const Streamer *s, const Lane *lane) {
    int64_t length;
    return s->time < 0 ? INT64_MAX : dim_try_evaluate(lane->length, &s->time, &length) ? max_i64(length, 0) : 0;
}

/* Past the end, and during the warm-up, an input is zeros. */
static fr_status take_pulse(Streamer *s, int index, fr_error *error) {
    FrameQueue *queue = &s->inputs[index].queue;
    int64_t pulse = s->cadence.inputs[index].pulse, at = s->runs < 0 ? queue->count : 0;
    int64_t missing = max_i64(at + pulse - queue->count, 0);
    if (missing) {
        TRY(queue_reserve(queue, missing, error));
        queue_clear(queue, queue->count, missing);
    }
    Tensor frames = queue_view(queue, at, pulse);
    tensor_copy(&s->inputs[index].whole, &frames);
    return FR_OK;
}

static void give_pulse(Streamer *s, int index) {
    const Lane *lane = &s->cadence.outputs[index];
    Channel *channel = &s->outputs[index];
    int64_t first = s->runs * lane->pulse - lane->delay;
    int64_t fresh = min_i64(first + lane->pulse, length_of(s, lane)) - channel->total;
    if (fresh <= 0)
        return;
    Tensor frames = channel->whole, room = queue_view(&channel->queue, channel->queue.count, fresh);
    fr_error never;
    tensor_slice(&frames, lane->axis, channel->total - first, fresh, 1, &never);
    tensor_copy(&room, &frames);
    channel->queue.count += fresh;
    channel->total += fresh;
}

static fr_status run_pulse(Streamer *s, fr_error *error) {
    const Cadence *cadence = &s->cadence;
    for (int i = 0; i < s->source->input_count; i++) {
        s->given[i] = s->inputs[i].whole.type ? &s->inputs[i].whole : NULL;
        TRY(cadence->inputs[i].axis < 0 ? FR_OK : take_pulse(s, i, error));
    }
    for (int i = 0; i < s->source->output_count; i++) {
        const Lane *lane = &cadence->outputs[i];
        TRY(lane->axis < 0 ? FR_OK : queue_reserve(&s->outputs[i].queue, lane->pulse, error));
        s->results[i] = s->outputs[i].whole;
    }
    TRY(state_run(s->state, s->given, s->results, 0, error));
    for (int i = 0; s->runs >= 0 && i < s->source->input_count; i++)
        queue_drop(&s->inputs[i].queue, cadence->inputs[i].pulse);
    for (int i = 0; i < s->source->output_count; i++)
        if (cadence->outputs[i].axis >= 0)
            give_pulse(s, i);
    s->runs++;
    return FR_OK;
}

static bool has_pulse(const Streamer *s) {
    for (int i = 0; i < s->source->input_count; i++)
        if (s->inputs[i].queue.count < s->cadence.inputs[i].pulse)
            return false;
    return true;
}

static fr_status make_room(Streamer *s, int index, const Tensor *given, fr_error *error) {
    Channel *channel = &s->inputs[index];
    const char *name = s->source->inputs[index].name;
    int axis = s->cadence.inputs[index].axis;
    if (axis < 0 && channel->whole.type && device_holds(NULL, given) && !tensor_equal(given, &channel->whole))
        return fail(error, FR_INVALID_INPUT, "input '%s' has no time axis, so it stays as first pushed", name);
    if (axis < 0)
        return FR_OK;
    if (!queue_suits(&channel->queue, given))
        return fail(error, FR_INVALID_INPUT, "input '%s' is %s, but a frame of this stream is %s", name,
                    tensor_label(given).chars, tensor_label(&channel->queue.like).chars);
    if (index == s->cadence.leader && s->cadence.limit > 0 && channel->total + given->shape[axis] > s->cadence.limit)
        return fail(error, FR_LIMIT_EXCEEDED, "this model's streams have at most %" PRId64 " frames", s->cadence.limit);
    return queue_reserve(&channel->queue, given->shape[axis], error);
}

static int64_t frames_in(const Streamer *s, const Tensor *const *inputs, int index) {
    return inputs[index] && s->cadence.inputs[index].axis >= 0 ? inputs[index]->shape[s->cadence.inputs[index].axis]
                                                               : 0;
}

fr_status streamer_push(Streamer *s, const Tensor *const *inputs, fr_error *error) {
    int count = s->source->input_count;
    if (s->time >= 0)
        return fail(error, FR_INVALID_ARGUMENT, "the stream was flushed: reset it to begin another");
    TRY(s->has_begun ? FR_OK : begin(s, inputs, error));
    for (int i = 0; i < count; i++)
        TRY(inputs[i] ? make_room(s, i, inputs[i], error) : FR_OK);
    for (int i = 0; i < count; i++) {
        if (!frames_in(s, inputs, i))
            continue;
        Tensor room = queue_view(&s->inputs[i].queue, s->inputs[i].queue.count, frames_in(s, inputs, i));
        TRY(device_copy(state_stream(s->state), &room, inputs[i], error));
    }
    for (int i = 0; i < count; i++) {
        s->inputs[i].queue.count += frames_in(s, inputs, i);
        s->inputs[i].total += frames_in(s, inputs, i);
    }
    while (has_pulse(s))
        TRY(run_pulse(s, error));
    return FR_OK;
}

static int slot_named(const Graph *graph, const char *name) {
    for (int i = 0; i < graph->slots.count; i++)
        if (!strcmp(graph->slots.at[i].name, name))
            return i;
    return -1;
}

static fr_status announce_end(Streamer *s, fr_error *error) {
    int64_t time = SYMBOL_UNBOUND;
    for (int i = 0; i < s->source->input_count; i++) {
        const Lane *lane = &s->cadence.inputs[i];
        if (lane->axis >= 0 && dim_solve(lane->length, s->inputs[i].total, &time) != DIM_SOLVED)
            return fail(error, FR_INVALID_INPUT, "input '%s' has had %" PRId64 " frames, but the model takes %s%s",
                        s->source->inputs[i].name, s->inputs[i].total, dim_label(lane->length).chars,
                        i == s->cadence.leader ? "" : label_printf(", and " PULSE_TIME " is %" PRId64, time).chars);
    }
    Tensor end = tensor_over(FR_U8, 2, (int64_t[]){max_i64(time, 0) + 1, 0}, &time);
    TRY(slot_named(s->graph, PULSE_END_SLOT) < 0 ? FR_OK : state_set_slot(s->state, PULSE_END_SLOT, &end, error));
    s->time = max_i64(time, 0);
    return FR_OK;
}

/* An output with no time axis needs one run that knows the end, at the least. */
static int64_t runs_to_finish(const Streamer *s) {
    const Cadence *cadence = &s->cadence;
    int64_t fed = s->inputs[cadence->leader].total / cadence->inputs[cadence->leader].pulse + 1, runs = 0;
    for (int i = 0; i < s->source->output_count; i++) {
        const Lane *lane = &cadence->outputs[i];
        int64_t length = min_i64(length_of(s, lane), INT64_MAX / 2);
        runs = max_i64(runs, lane->axis < 0 ? fed + lane->delay
                             : length       ? ceil_div(length + lane->delay, lane->pulse)
                                            : 0);
    }
    return runs;
}

fr_status streamer_flush(Streamer *s, fr_error *error) {
    if (!s->has_begun)
        return fail(error, FR_INVALID_ARGUMENT, "nothing was pushed to the stream");
    for (int i = 0; i < s->source->output_count; i++)
        if (s->cadence.outputs[i].is_endless)
            return fail(error, FR_UNSUPPORTED,
                        "the file does not tell where '%s' ends: load the model before it was "
                        "pulsed, and pulse it here",
                        s->source->outputs[i].name);
    TRY(s->time < 0 ? announce_end(s, error) : FR_OK);
    for (int64_t runs = runs_to_finish(s); s->runs < runs;)
        TRY(run_pulse(s, error));
    return FR_OK;
}

fr_status streamer_pull(Streamer *s, int output, Tensor *frames, int64_t *count, fr_error *error) {
    Channel *channel = &s->outputs[output];
    int axis = s->cadence.outputs[output].axis;
    *count = 0;
    if (!s->has_begun)
        return fail(error, FR_INVALID_ARGUMENT, "nothing was pushed to the stream");
    Tensor ready = axis < 0 ? channel->whole : queue_view(&channel->queue, 0, channel->queue.count);
    if (frames->type == FR_NO_TYPE)
        TRY(tensor_allocate(ready.type, ready.rank, ready.shape, frames, error));
    Tensor filled = *frames;
    if (axis >= 0 && axis < filled.rank)
        ready.shape[axis] = filled.shape[axis] = min_i64(ready.shape[axis], filled.shape[axis]);
    if (filled.type != ready.type || !tensor_same_shape(&filled, &ready))
        return fail(error, FR_INVALID_INPUT, "output '%s' is %s, but the tensor given for it is %s",
                    s->source->outputs[output].name, tensor_label(&ready).chars, tensor_label(frames).chars);
    TRY(device_copy(state_stream(s->state), &filled, &ready, error));
    *count = axis < 0 ? 0 : ready.shape[axis];
    queue_drop(&channel->queue, *count);
    return FR_OK;
}

static fr_status restart_slot(Streamer *s, const Slot *slot, int64_t axis, int64_t row, fr_error *error) {
    static const int64_t zeros[4];
    for (int i = 0; axis >= 0 && i < state_slot_count(s->state); i++) {
        Tensor target = *state_slot(s->state, i);
        if (strcmp(state_slot_name(s->state, i), slot->name) != 0 || axis >= target.rank)
            continue;
        bool is_begin = target.type == FR_I64 && !strcmp(slot->name, PULSE_BEGIN_SLOT);
        Tensor initial = tensor_over(target.type, 0, NULL, is_begin ? &s->runs : (void *)zeros);
        initial = slot->initial ? *slot->initial->constant : initial;
        TRY(tensor_slice(&target, (int)axis, row, 1, 1, error));
        TRY(tensor_broadcast(&initial, target.rank, target.shape, error));
        TRY(device_copy(state_stream(s->state), &target, &initial, error));
    }
    return FR_OK;
}

fr_status streamer_restart(Streamer *s, int64_t row, fr_error *error) {
    const Channel *leader = &s->inputs[s->cadence.leader];
    const Tensor *axes = s->cadence.row_axes;
    int64_t batch_axis = axes ? tensor_integer(axes, 0) : -1;
    if (batch_axis < 0 || batch_axis >= FR_MAX_RANK)
        return fail(error, FR_UNSUPPORTED,
                    "this model's streams cannot restart one by one: that needs a symbolic batch, no absolute "
                    "positions and no warm-up");
    if (!s->has_begun || s->time >= 0)
        return fail(error, FR_INVALID_ARGUMENT, "only a stream that has begun and is not flushed can restart a row");
    if (row < 0 || row >= leader->queue.like.shape[batch_axis])
        return fail(error, FR_INVALID_ARGUMENT, "the batch has no row %" PRId64, row);
    for (int i = 0; i < s->source->input_count; i++)
        if (s->inputs[i].queue.count)
            return fail(error, FR_INVALID_ARGUMENT,
                        "a row restarts between pulses, but %" PRId64 " frames of '%s' wait", s->inputs[i].queue.count,
                        s->source->inputs[i].name);
    for (int i = 0; s->runs > 0 && i < s->graph->slots.count; i++)
        TRY(restart_slot(s, &s->graph->slots.at[i], tensor_integer(axes, 1 + i), row, error));
    return FR_OK;
}
