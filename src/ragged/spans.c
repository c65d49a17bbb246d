#include "ragged/spans.h"

#include "passes/match/match.h"

/* So that a product's rows fill whole tiles. */
enum { STEP_ALIGNMENT = 16 };

static Shape shape_of_batch(const Batch *batch) {
    return (Shape){2, {batch->rows, batch->positions}};
}

/* ---- A value as [before, rows, positions, between, after] ---- */

typedef struct Grid {
    Dim before, between, after;
    bool rows_first;
} Grid;

static Dim flat_stride(const Shape *shape, Factor factor) {
    return dim_mul(factor.stride, shape_product(shape, shape->rank + factor.axis + 1, shape->rank));
}

static bool lies_outside(Factor outer, Factor inner, Dim inner_extent) {
    if (outer.axis != inner.axis)
        return outer.axis < inner.axis;
    Dim reach = dim_mul(inner.stride, inner_extent);
    return dim_same(dim_mul(dim_div(outer.stride, reach), reach), outer.stride);
}

static Grid grid_of(const Batch *batch, const Shape *shape, const TokenAxes *axes) {
    bool rows_first = lies_outside(axes->row, axes->position, batch->positions);
    Dim outer = flat_stride(shape, rows_first ? axes->row : axes->position);
    Dim inner = flat_stride(shape, rows_first ? axes->position : axes->row);
    return (Grid){.before = dim_div(shape_count(shape), dim_mul(outer, rows_first ? batch->rows : batch->positions)),
                  .between = dim_div(outer, dim_mul(inner, rows_first ? batch->positions : batch->rows)),
                  .after = inner,
                  .rows_first = rows_first};
}

static Value *build_grid(Builder *b, Value *x, const Grid *grid, Dim rows, Dim positions) {
    Dim outer = grid->rows_first ? rows : positions, inner = grid->rows_first ? positions : rows;
    x = build_reshape(b, x, &(Shape){5, {grid->before, outer, grid->between, inner, grid->after}});
    return build_transpose(b, x, grid->rows_first ? (const int[]){0, 1, 3, 2, 4} : (const int[]){0, 3, 1, 2, 4});
}

static Value *build_from_grid(Builder *b, Value *x, const Grid *grid, const Shape *shape) {
    x = build_transpose(b, x, grid->rows_first ? (const int[]){0, 1, 3, 2, 4} : (const int[]){0, 2, 3, 1, 4});
    return build_reshape(b, x, shape);
}

/* To the extents of `shape` along the tokens' axes, and no others. */
static Value *build_spread(Builder *b, Value *x, const Shape *shape, const TokenAxes *axes) {
    int outermost = axes->row.axis < axes->position.axis ? axes->row.axis : axes->position.axis;
    if (!x)
        return NULL;
    Shape spread = shape_with_rank(&x->fact.shape, value_rank(x) > -outermost ? value_rank(x) : -outermost);
    spread.at[spread.rank + axes->row.axis] = shape->at[shape->rank + axes->row.axis];
    spread.at[spread.rank + axes->position.axis] = shape->at[shape->rank + axes->position.axis];
    return build_broadcast(b, x, &spread);
}

Value *build_packed(Builder *b, const Spans *spans, Value *x, const Shape *shape, const TokenAxes *axes) {
    const Batch *batch = &spans->batch;
    const Value *full = build_spread(b, x, shape, axes);
    if (!(x = build_spread(b, build_narrowed(b, x), shape, axes)))
        return NULL;
    Grid grid = grid_of(batch, &x->fact.shape, axes);
    Shape narrow = packed_shape(batch, &x->fact.shape, axes, spans->tokens);
    Shape packed = packed_shape(batch, &full->fact.shape, axes, spans->tokens);
    x = build_merge_axes(b, build_grid(b, x, &grid, batch->rows, batch->positions), 1, 2);
    x = build_unsqueeze(b, build_gather(b, x, spans->sources, 1), 1);
    return build_broadcast(b, build_from_grid(b, x, &grid, &narrow), &packed);
}

Value *build_padded(Builder *b, const Spans *spans, Value *x, const Shape *shape, const TokenAxes *axes) {
    Grid grid = grid_of(&spans->batch, shape, axes);
    x = build_squeeze(b, build_grid(b, x, &grid, DIM(1), spans->tokens), 1);
    return build_from_grid(b, build_gather(b, x, spans->targets, 1), &grid, shape);
}

Value *build_masked(Builder *b, const Batch *batch, Value *x, const TokenAxes *axes, Value *shown) {
    if (!x)
        return NULL;
    Grid grid = grid_of(batch, &x->fact.shape, axes);
    shown = build_reshape(b, shown, &(Shape){4, {batch->rows, batch->positions, DIM(1), DIM(1)}});
    Value *y = build_select(b, shown, build_grid(b, x, &grid, batch->rows, batch->positions), build_like(b, x, 0));
    return build_from_grid(b, y, &grid, &x->fact.shape);
}

Value *build_any_by_token(Builder *b, const Batch *batch, Value *flags, const Shape *shape, const TokenAxes *axes) {
    if (!(flags = build_spread(b, flags, shape, axes)))
        return NULL;
    Grid grid = grid_of(batch, &flags->fact.shape, axes);
    flags = build_grid(b, flags, &grid, batch->rows, batch->positions);
    return build_reduce(b, REDUCE_MAX, flags, 1 << 0 | 1 << 3 | 1 << 4, false);
}

/* ---- Masks, which are [rows, heads, queries, keys] with an extent of 1 wherever they repeat ---- */

/* A NaN shows its key. */
static Value *build_shown(Builder *b, Value *bias, double hiding) {
    if (!(bias = build_narrowed(b, bias)) || value_type(bias) == FR_BOOL)
        return bias;
    return build_unary(b, MAP_NOT, build_with(b, MAP_LESS_EQUAL, bias, hiding));
}

Value *build_seen_keys(Builder *b, const Batch *batch, Value *bias, double hiding) {
    Shape shape = shape_of_batch(batch);
    return build_broadcast(b, build_reduce(b, REDUCE_MAX, build_shown(b, bias, hiding), 1 << 1 | 1 << 2, false),
                           &shape);
}

Value *build_queries_that_see_themselves(Builder *b, const Batch *batch, Value *bias, double hiding) {
    /* Its own key must be so far above any hidden one that those have no weight beside it. */
    Value *shown = build_shown(b, bias, hiding / 2);
    if (shown && !dim_is(value_extent(shown, 2), 1)) {
        Value *query = build_iota(b, FR_I32, &(Shape){2, {batch->positions, DIM(1)}}, 0);
        Value *key = build_iota(b, FR_I32, &(Shape){1, {batch->positions}}, 0);
        shown = build_binary(b, MAP_OR, shown, build_binary(b, MAP_NOT_EQUAL, query, key));
    }
    Shape shape = shape_of_batch(batch);
    return build_broadcast(b, build_reduce(b, REDUCE_MIN, shown, 1 << 1 | 1 << 2, false), &shape);
}

/* ---- Spans ---- */

static Value *build_inside(Builder *b, Value *position, Value *first, Value *end) {
    return build_binary(b, MAP_AND, build_binary(b, MAP_LESS_EQUAL, first, position),
                        build_binary(b, MAP_LESS, position, end));
}

/* Reads the number of kept tokens back from the run. */
static Dim bind_tokens(Builder *b, Value *kept, Dim all, int64_t steps) {
    Dim step = steps ? dim_mul(dim_ceil_div(all, DIM(steps * STEP_ALIGNMENT)), DIM(STEP_ALIGNMENT)) : DIM(1);
    Value *before_last = build_with(b, MAP_MAX, build_with(b, MAP_SUB, kept, 1), 0);
    Value *count = build_with(b, MAP_ADD, build_div(b, before_last, build_dim(b, FR_I32, step)), 1);
    const Value *bound = BUILD(b, &op_bind_dims, NULL, count);
    if (!bound || dim_symbol(bound->dims[0]) < 0)
        return all;
    symbols_narrow(b->graph->symbols, dim_symbol(bound->dims[0]), 1, steps ? steps : INT32_MAX);
    return dim_min(all, dim_mul(bound->dims[0], step));
}

/* The inverse of `targets`, in which the tokens that are left out all go to one place past the end. */
static Value *build_sources(Builder *b, Value *targets, Value *is_kept, Dim all, Dim tokens) {
    Shape flat = {1, {all}};
    Value *places = build_reshape(b, build_select(b, is_kept, targets, build_dim(b, FR_I32, all)), &flat);
    Value *zeros = build_full(b, FR_I32, &(Shape){1, {dim_add(all, DIM(1))}}, 0);
    Value *sources = BUILD(b, &op_scatter_elements, &(ScatterAttrs){.in_any_order = true}, zeros, places,
                           build_iota(b, FR_I32, &flat, 0));
    return build_slice(b, sources, 0, DIM(0), tokens, 1);
}

Spans build_spans(Builder *b, const Batch *batch, Value *needed, Value *sees_itself, int64_t steps) {
    Value *position = build_iota(b, FR_I32, &(Shape){1, {batch->positions}}, 0);
    Value *zero = build_integer(b, FR_I32, 0), *width = build_dim(b, FR_I32, batch->positions);
    Value *first = build_reduce_axis(b, REDUCE_MIN, build_select(b, needed, position, width), 1);
    Value *end =
        build_reduce_axis(b, REDUCE_MAX, build_select(b, needed, build_with(b, MAP_ADD, position, 1), zero), 1);

    Value *is_blind =
        build_binary(b, MAP_AND, build_inside(b, position, first, end), build_unary(b, MAP_NOT, sees_itself));
    Value *is_whole = build_reduce_axis(b, REDUCE_MAX, is_blind, 1);
    end = build_select(b, is_whole, width, build_binary(b, MAP_MAX, end, zero));
    first = build_select(b, is_whole, zero, build_binary(b, MAP_MIN, first, end));

    Value *count = build_sub(b, end, first);
    Value *start = BUILD(b, &op_cumulate, (&(CumulateAttrs){.function = REDUCE_SUM, .exclusive = true}), count);
    Value *offset = build_clamp(b, build_sub(b, position, first), zero, build_with(b, MAP_SUB, count, 1));
    Dim all = dim_mul(batch->rows, batch->positions);
    Spans spans = {.batch = *batch,
                   .table = build_concat(b, 1, SPAN_FIELDS,
                                         (Value *[]){[SPAN_FIRST] = first, [SPAN_COUNT] = count, [SPAN_START] = start}),
                   .targets = build_binary(b, MAP_MAX, build_add(b, start, offset), zero)};
    Value *is_kept = build_inside(b, position, first, end);
    spans.tokens = bind_tokens(b, build_reduce(b, REDUCE_SUM, count, 1 << 0 | 1 << 1, false), all, steps);
    spans.sources = build_sources(b, spans.targets, is_kept, all, spans.tokens);
    return spans;
}
