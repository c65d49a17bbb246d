/* Ops that slide along time: slices, frames, convolutions, pools, upsampling, and reshapes that regroup frames. */
#include "streaming/pulse/pulser.h"

#include <math.h>

static bool settles(const Cut *cut, Dim dim, int64_t *number) {
    return timeline_settles(&cut->p->timeline, dim, number);
}

/* `size` frames from `offset`, and again every `step`. */
static Span strided(const Span *span, int64_t step, int64_t offset, int64_t size) {
    return span_moved(span, span->pulse * step, span->start * step + offset, (span->count - 1) * step + size);
}

static bool reach_slice(const Cut *cut, int input, int axis, Span *needed) {
    const SliceAttrs *attrs = cut->node->attrs;
    int64_t start;
    if (input || axis != cut->axis || attrs->step < 1 || !settles(cut, attrs->start, &start))
        return false;
    *needed = strided(cut->span, attrs->step, start, 1);
    return true;
}

/* The rows of a table, such as one of position embeddings. */
static Value *build_table_rows(const Cut *cut) {
    Pulser *p = cut->p;
    Builder *b = p->b;
    const SliceAttrs *attrs = cut->node->attrs;
    Value *table = cut_input(cut, 0);
    int64_t start;
    if (!table || !settles(cut, attrs->start, &start))
        return NULL;
    limit_stream(p, p->timeline.horizon);
    Value *steps = build_mul(b, shared_positions(p, cut->span, 0, 1), build_integer(b, FR_I64, attrs->step));
    Value *last = build_dim(b, FR_I64, dim_sub(value_extent(table, cut->axis), DIM(1)));
    Value *rows =
        build_clamp(b, build_add(b, steps, build_integer(b, FR_I64, start)), build_integer(b, FR_I64, 0), last);
    return build_gather(b, table, rows, cut->axis);
}

static Value *build_slice_window(const Cut *cut) {
    if (!cut->span)
        return NULL;
    if (cut_input_axis(cut, 0) == NO_AXIS)
        return build_table_rows(cut);
    return build_slice(cut->p->b, cut_input(cut, 0), cut->axis, DIM(0), span_frames(cut->p, cut->span),
                       ATTRS(cut->node, SliceAttrs)->step);
}

static bool reach_frames(const Cut *cut, int input, int axis, Span *needed) {
    const FramesAttrs *attrs = cut->node->attrs;
    if (input || axis != cut->axis)
        return false;
    *needed = strided(cut->span, attrs->step, 0, attrs->size);
    return true;
}

static Value *build_frames(const Cut *cut) {
    return cut_build(cut, cut->node->attrs, cut_input(cut, 0));
}

/* A convolution or pool along its time axis. */
typedef struct Taps {
    int index; /* among the spatial axes */
    int64_t stride, size, before;
    bool pads_after;
} Taps;

static const Window *window_attribute(const Node *node) {
    return node->op == &op_pool ? &ATTRS(node, PoolAttrs)->window : &ATTRS(node, ConvAttrs)->window;
}

static bool find_taps(const Cut *cut, Taps *taps) {
    const Node *node = cut->node;
    const Window *window = window_attribute(node);
    const PoolAttrs *pool = node->op == &op_pool ? node->attrs : NULL;
    int index = taps->index = cut->axis - 1;
    if (index < 0 || index >= window->strides.count)
        return false;
    Dim kernel = pool ? DIM(pool->kernel.at[index]) : value_extent(node->inputs[1], cut->axis);
    taps->stride = window->strides.at[index];
    taps->size = (kernel.value - 1) * window->dilations.at[index] + 1;
    taps->pads_after =
        !dim_is(window->after.at[index], 0) || (pool && pool->overhang.rank && !dim_is(pool->overhang.at[index], 0));
    return dim_is_constant(kernel) && settles(cut, window->before.at[index], &taps->before);
}

static bool reach_taps(const Cut *cut, int input, int axis, Span *needed) {
    Taps taps;
    if (input || axis != cut->axis || !find_taps(cut, &taps))
        return false;
    *needed = strided(cut->span, taps.stride, -taps.before, taps.size);
    return true;
}

/* What a convolution pads with: for codes, their zero point. */
static Value *zero_of(const Cut *cut) {
    return node_input(cut->node, 2) ? cut_input(cut, 2) : build_like(cut->p->b, cut->node->inputs[0], 0);
}

static Value *build_conv(const Cut *cut) {
    ConvAttrs attrs = *ATTRS(cut->node, ConvAttrs);
    Taps taps;
    if (!find_taps(cut, &taps))
        return NULL;
    attrs.window.before.at[taps.index] = attrs.window.after.at[taps.index] = DIM(0);
    /* Winograd's transform would spread a NaN from a frame outside the stream over its whole tile. */
    bool mixes = attrs.window.strides.count > 1 && taps.size > 1;
    return cut_build(cut, &attrs, cut_filled(cut, 0, zero_of(cut), taps.before || mixes, taps.pads_after || mixes));
}

static double lowest_of(fr_type type) {
    return type_is_float(type) ? -INFINITY : type_lowest(type);
}

/* An average that leaves out the padding is divided by the same average of ones. */
static Value *inside_share(const Cut *cut, const PoolAttrs *attrs, const Value *window) {
    Builder *b = cut->p->b;
    Span span;
    if (!window || !type_is_float(value_type(window)) || !reach_taps(cut, 0, cut->axis, &span))
        return NULL;
    Shape shape = window->fact.shape;
    shape.at[shape.rank - 1] = DIM(1);
    Value *ones = filled_outside(cut->p, build_full(b, value_type(window), &shape, 1), cut->axis, &span,
                                 value_extent(cut->node->inputs[0], cut->axis), build_like(b, window, 0), true, true);
    return BUILD(b, &op_pool, attrs, ones);
}

static Value *build_pool(const Cut *cut) {
    Builder *b = cut->p->b;
    const Value *x = cut->node->inputs[0];
    PoolAttrs attrs = *ATTRS(cut->node, PoolAttrs);
    Taps taps;
    if (attrs.indices || !find_taps(cut, &taps))
        return NULL;
    bool averages = attrs.function == POOL_AVERAGE;
    if (averages && attrs.count_padding && attrs.overhang.rank && !dim_is(attrs.overhang.at[taps.index], 0))
        return NULL;
    attrs.window.before.at[taps.index] = attrs.window.after.at[taps.index] = attrs.overhang.at[taps.index] = DIM(0);
    Value *fill = build_like(b, x, attrs.function == POOL_MAX ? lowest_of(value_type(x)) : 0);
    Value *window = cut_filled(cut, 0, fill, taps.before, taps.pads_after), *pooled = cut_build(cut, &attrs, window);
    if (!averages || attrs.count_padding || (!taps.before && !taps.pads_after))
        return pooled;
    Value *share = inside_share(cut, &attrs, window);
    return share ? build_div(b, pooled, share) : NULL;
}

static bool reach_deconv(const Cut *cut, int input, int axis, Span *needed) {
    Taps taps;
    if (input || axis != cut->axis || !find_taps(cut, &taps))
        return false;
    int64_t last = divide_down(span_end(cut->span) - 1 + taps.before, taps.stride);
    int64_t first = min_i64(last, divide_up(cut->span->start + taps.before - taps.size + 1, taps.stride));
    *needed = span_moved(cut->span, cut->span->pulse / taps.stride, first, last - first + 1);
    return true;
}

static Value *build_deconv(const Cut *cut) {
    ConvAttrs attrs = *ATTRS(cut->node, ConvAttrs);
    Taps taps;
    Span from;
    if (!find_taps(cut, &taps) || !reach_deconv(cut, 0, cut->axis, &from))
        return NULL;
    int64_t skipped = cut->span->start + taps.before - from.start * taps.stride;
    attrs.window.before.at[taps.index] = DIM(skipped);
    attrs.window.after.at[taps.index] = DIM((from.count - 1) * taps.stride + taps.size - skipped - cut->span->count);
    return cut_build(cut, &attrs, cut_filled(cut, 0, zero_of(cut), true, true));
}

/* Upsampling by a whole number, with a filter that does not depend on the length. */
static bool upsampling_factor(const Cut *cut, int64_t *factor) {
    const ResizeAttrs *attrs = cut->node->attrs;
    Dim from = value_extent(cut->node->inputs[0], cut->axis);
    *factor = cut->span->pulse / max_i64(1, timeline_slope(&cut->p->timeline, from));
    return *factor && dim_same(attrs->extent, dim_mul(from, DIM(*factor))) && !attrs->exclude_outside &&
           (attrs->scale == 0 || attrs->scale == (double)*factor) && attrs->grid != GRID_ALIGN_CORNERS &&
           attrs->grid != GRID_CROP;
}

/* The first and last frames that frame `index` of the result reads, away from the ends. */
static void upsampling_taps(const ResizeAttrs *attrs, int64_t factor, int64_t index, int64_t *first, int64_t *last) {
    enum { MIDDLE = 4, MAX_TAPS = 8 };
    double weights[MAX_TAPS] = {0};
    int64_t frame = divide_down(index, factor), extent = 2 * MIDDLE;
    resize_taps(attrs, extent, extent * factor, (MIDDLE - frame) * factor + index, first, weights);
    *first += frame - MIDDLE;
    *last = *first + resize_tap_count(attrs, extent, extent * factor) - 1;
}

static bool reach_resize(const Cut *cut, int input, int axis, Span *needed) {
    int64_t factor, first, last, unused;
    if (input || axis != cut->axis || !upsampling_factor(cut, &factor))
        return false;
    upsampling_taps(cut->node->attrs, factor, cut->span->start, &first, &unused);
    upsampling_taps(cut->node->attrs, factor, span_end(cut->span) - 1, &unused, &last);
    first = min_i64(first, divide_down(cut->span->start, factor));
    last = max_i64(last, divide_down(span_end(cut->span) - 1, factor));
    *needed = span_moved(cut->span, cut->span->pulse / factor, first, last - first + 1);
    return true;
}

static Value *build_resize(const Cut *cut) {
    Pulser *p = cut->p;
    ResizeAttrs attrs = *ATTRS(cut->node, ResizeAttrs);
    Span from;
    if (!cut->span || cut_input_axis(cut, 0) != cut->axis || !reach_resize(cut, 0, cut->axis, &from))
        return NULL;
    int64_t factor = cut->span->pulse / from.pulse;
    Value *window = cut_input(cut, 0);
    if (from.count * factor > cut->span->count)
        window = build_border(cut, window, &from, &from, PAD_EDGE);
    attrs.extent = dim_mul(span_frames(p, &from), DIM(factor));
    attrs.grid = attrs.grid == GRID_PYTORCH_HALF_PIXEL ? GRID_HALF_PIXEL : attrs.grid;
    return build_slice(p->b, cut_build(cut, &attrs, window), cut->axis, DIM(cut->span->start - from.start * factor),
                       span_frames(p, cut->span), 1);
}

static bool divides(Dim divisor, Dim dim, Dim *quotient) {
    *quotient = dim_div(dim, divisor);
    return dim_is_valid(*quotient) && dim_same(dim_mul(*quotient, divisor), dim);
}

/* The elements in a frame on each side, without the symbols that they share. */
static bool frame_sizes(Dim from, Dim to, int64_t *from_size, int64_t *to_size, Dim *inner) {
    *from_size = max_i64(dim_known_factor(from), 1), *to_size = max_i64(dim_known_factor(to), 1);
    return divides(dim_div(to, DIM(*to_size)), dim_div(from, DIM(*from_size)), inner);
}

bool span_reshaped(const Span *span, const Shape *from, int from_axis, const Shape *to, int to_axis, Span *other) {
    Dim outer, inner;
    int64_t from_size, to_size;
    if (!divides(shape_product(to, 0, to_axis), dim_mul(shape_product(from, 0, from_axis), span->outer), &outer) ||
        !frame_sizes(dim_mul(span->inner, shape_product(from, from_axis + 1, from->rank)),
                     shape_product(to, to_axis + 1, to->rank), &from_size, &to_size, &inner) ||
        span->pulse * from_size % to_size)
        return false;
    int64_t first = divide_down(span->start * from_size, to_size);
    *other = span_moved(span, span->pulse * from_size / to_size, first,
                        divide_up(span_end(span) * from_size, to_size) - first);
    other->outer = outer, other->inner = inner;
    return true;
}

static bool reach_reshape(const Cut *cut, int input, int axis, Span *needed) {
    return cut->span && cut->wanted->count == 1 &&
           span_reshaped(cut->span, &cut->result->fact.shape, cut->axis, &cut->node->inputs[input]->fact.shape, axis,
                         needed);
}

/* As [outer, elements], cut to the wanted elements. */
static Value *build_regrouped(const Cut *cut) {
    Pulser *p = cut->p;
    const Shape *from = &cut->node->inputs[0]->fact.shape;
    int axis = cut_input_axis(cut, 0);
    Span held;
    if (axis == NO_AXIS || !reach_reshape(cut, 0, axis, &held))
        return NULL;
    Shape shape = window_shape(p, cut->result, cut->wanted);
    Dim frame = dim_mul(cut->span->inner, shape_product(&shape, cut->axis + 1, shape.rank));
    Dim held_frame = rewrite_dim(p->r, dim_mul(held.inner, shape_product(from, axis + 1, from->rank)));
    Dim skipped = dim_sub(dim_mul(frame, DIM(cut->span->start)), dim_mul(held_frame, DIM(held.start)));
    Dim elements = dim_mul(frame, span_frames(p, cut->span)), all = dim_mul(held_frame, span_frames(p, &held));
    Value *window = cut_input(cut, 0);
    if (!dim_same(elements, all)) {
        Shape flat = {2, {dim_mul(shape_product(&shape, 0, cut->axis), cut->span->outer), all}};
        window = build_slice(p->b, build_reshape(p->b, window, &flat), 1, skipped, elements, 1);
    }
    return build_reshape(p->b, window, &shape);
}

const Rule sliding_rules[] = {
    {&op_slice, reach_slice, build_slice_window, NULL},
    {&op_frames, reach_frames, build_frames, NULL},
    {&op_conv, reach_taps, build_conv, NULL},
    {&op_pool, reach_taps, build_pool, NULL},
    {&op_deconv, reach_deconv, build_deconv, NULL},
    {&op_resize, reach_resize, build_resize, NULL},
    {&op_reshape, reach_reshape, build_regrouped, NULL},
    {0},
};
