/* Ops that put frames before and after the stream, or number them. */
#include "streaming/pulse/pulser.h"

/* Frames of `x` by indices that broadcast to the window, and are clamped to the axis. */
static Value *take_frames(const Cut *cut, Value *x, Value *indices, Dim frames) {
    Builder *b = cut->p->b;
    if (builder_failed(b))
        return NULL;
    Shape shape = x->fact.shape;
    Value *last = build_dim(b, FR_I64, dim_sub(shape.at[cut->axis], DIM(1)));
    shape.at[cut->axis] = frames;
    indices = build_broadcast(b, build_clamp(b, indices, build_integer(b, FR_I64, 0), last), &shape);
    return BUILD(b, &op_gather_elements, &(AxisAttrs){cut->axis}, x, indices);
}

/* Where the frames at `positions` come from, if they lie past `edge`, the first or last frame. */
static Value *mirrored(Builder *b, Value *positions, Value *edge, PadMode mode, int64_t outwards) {
    Value *image = build_sub(b, build_add(b, edge, edge), positions);
    image = mode == PAD_SYMMETRIC ? build_add(b, image, build_integer(b, FR_I64, outwards)) : image;
    Value *is_outside = build_binary(b, outwards < 0 ? MAP_LESS : MAP_GREATER, positions, edge);
    return build_select(b, is_outside, mode == PAD_EDGE ? edge : image, positions);
}

Value *build_border(const Cut *cut, Value *window, const Span *held, const Span *wanted, PadMode mode) {
    Pulser *p = cut->p;
    Builder *b = p->b;
    if (builder_failed(b))
        return NULL;
    int rank = value_rank(window);
    Value *length = stream_length(p, value_extent(cut->node->inputs[0], cut->axis));
    Value *positions = shared_positions(p, wanted, cut->axis, rank);
    positions = mirrored(b, positions, row_origins(p, &window->fact.shape, held->pulse), mode, -1);
    positions = mirrored(b, positions, build_sub(b, length, build_integer(b, FR_I64, 1)), mode, 1);
    Value *first = build_slice(b, shared_positions(p, held, cut->axis, rank), cut->axis, DIM(0), DIM(1), 1);
    return take_frames(cut, window, build_sub(b, positions, first), span_frames(p, wanted));
}

static bool padded_span(const Cut *cut, Span *span) {
    int64_t before;
    if (!cut->span || cut_input_axis(cut, 0) != cut->axis ||
        !timeline_settles(&cut->p->timeline, ATTRS(cut->node, PadAttrs)->before.at[cut->axis], &before))
        return false;
    *span = span_moved(cut->span, cut->span->pulse, cut->span->start - before, cut->span->count);
    return true;
}

static bool reach_pad(const Cut *cut, int input, int axis, Span *needed) {
    const PadAttrs *attrs = cut->node->attrs;
    int64_t after;
    if (input || attrs->mode == PAD_WRAP || !padded_span(cut, needed))
        return false;
    if (attrs->mode == PAD_CONSTANT)
        return true;
    if (!timeline_settles(&cut->p->timeline, attrs->after.at[axis], &after))
        return false;
    /* The front border takes whatever has arrived: see Track.first_run. */
    const Span *newest = span_along(&track_of(cut->p, cut->node->inputs[0])->newest, axis);
    int64_t end = max_i64(span_end(needed), span_end(newest));
    needed->start -= 2 * after;
    needed->count = end - needed->start;
    return true;
}

static Value *build_pad(const Cut *cut) {
    Builder *b = cut->p->b;
    PadAttrs attrs = *ATTRS(cut->node, PadAttrs);
    Span wanted, held;
    if (!padded_span(cut, &wanted) || !reach_pad(cut, 0, cut->axis, &held))
        return NULL;
    Value *window;
    if (attrs.mode == PAD_CONSTANT) {
        Value *fill = node_input(cut->node, 1) ? cut_input(cut, 1) : build_like(b, cut->result, 0);
        window = cut_filled(cut, 0, fill, wanted.start != cut->span->start, !dim_is(attrs.after.at[cut->axis], 0));
    } else {
        window = build_border(cut, cut_input(cut, 0), &held, &wanted, attrs.mode);
    }
    attrs.before.at[cut->axis] = attrs.after.at[cut->axis] = DIM(0);
    return cut_build(cut, &attrs, window);
}

/* A concatenation of the stream with parts of set lengths. */
static bool find_stream_part(const Cut *cut, int *part, Span *span) {
    Dim before = DIM(0);
    *part = -1;
    for (int i = 0; cut->span && i < cut->node->input_count; i++) {
        bool is_stream = cut_input_axis(cut, i) == cut->axis;
        if (is_stream && *part >= 0)
            return false;
        *part = is_stream ? i : *part;
        before = *part < 0 ? dim_add(before, value_extent(cut->node->inputs[i], cut->axis)) : before;
    }
    if (*part < 0 || !dim_is_constant(before))
        return false;
    *span = span_moved(cut->span, cut->span->pulse, cut->span->start - before.value, cut->span->count);
    return true;
}

static bool reach_concat(const Cut *cut, int input, int axis, Span *needed) {
    int part;
    return find_stream_part(cut, &part, needed) && input == part && axis == cut->axis;
}

static Value *joined_parts(const Cut *cut, int first, int end) {
    Value **parts = builder_allocate(cut->p->b, (size_t)(end - first), sizeof(Value *));
    for (int i = first; parts && i < end; i++)
        parts[i - first] = cut_input(cut, i);
    return parts ? build_concat(cut->p->b, cut->axis, end - first, parts) : NULL;
}

static Value *build_concat_window(const Cut *cut) {
    Pulser *p = cut->p;
    Builder *b = p->b;
    int part;
    Span span;
    Value *window = find_stream_part(cut, &part, &span) ? cut_input(cut, part) : NULL;
    if (!window)
        return NULL;
    Dim length = value_extent(cut->node->inputs[part], cut->axis), frames = span_frames(p, &span);
    if (part > 0) {
        Value *positions = shared_positions(p, cut->span, cut->axis, value_rank(window));
        Value *indices = build_sub(b, positions, row_origins(p, &window->fact.shape, span.pulse));
        Value *prefix = take_frames(cut, joined_parts(cut, 0, part), indices, frames);
        window = filled_outside(p, window, cut->axis, &span, length, prefix, true, false);
    }
    if (window && part + 1 < cut->node->input_count) {
        Value *indices =
            build_sub(b, shared_positions(p, &span, cut->axis, value_rank(window)), stream_length(p, length));
        Value *suffix = take_frames(cut, joined_parts(cut, part + 1, cut->node->input_count), indices, frames);
        window = filled_outside(p, window, cut->axis, &span, length, suffix, false, true);
    }
    return window;
}

static Value *build_iota_window(const Cut *cut) {
    Pulser *p = cut->p;
    const IotaAttrs *attrs = cut->node->attrs;
    Shape shape = window_shape(p, cut->result, cut->wanted);
    const Span *span = span_along(cut->wanted, (int)attrs->axis);
    if (!span)
        return build_iota(p->b, attrs->type, &shape, (int)attrs->axis);
    if (span_is_merged(span) || span->stationary)
        return NULL;
    Value *positions = shared_positions(p, span, (int)attrs->axis, shape.rank);
    return build_broadcast(p->b, build_cast(p->b, positions, attrs->type), &shape);
}

const Rule border_rules[] = {
    {&op_pad, reach_pad, build_pad, NULL},
    {&op_concat, reach_concat, build_concat_window, NULL},
    {&op_iota, NULL, build_iota_window, NULL},
    {0},
};
