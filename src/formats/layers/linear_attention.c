#include "formats/layers/linear_attention.h"

#include "formats/layers/control.h"

enum { STATE, QUERY, KEY, VALUE, DECAY, BETA, INPUTS };

/* The state is [B, H, Dk, Dv], the queries [B, H, G, Dk], the key a column, and the value a row. */
static Value **step(const void *context, Builder *b, Value *const *in) {
    const LinearAttention *layer = context;
    Value *state = layer->log_decay ? build_mul(b, in[STATE], in[DECAY]) : in[STATE], *update = in[VALUE];
    if (layer->beta) {
        Value *predicted = build_reduce_axis(b, REDUCE_SUM, build_mul(b, state, in[KEY]), 2);
        update = build_mul(b, build_sub(b, update, predicted), in[layer->log_decay ? BETA : DECAY]);
    }
    state = build_add(b, state, build_mul(b, in[KEY], update));
    Value **results = new_values(b, 3), *y = build_matmul(b, in[QUERY], state);
    if (results)
        results[0] = results[2] = state, results[1] = y;
    return results;
}

/* [B, S, heads, D] as [S, B, H, G, D]. */
static Value *by_steps(Builder *b, Value *x, Dim heads) {
    check_rank(b, x, 4, "an operand of linear attention");
    Dim own = extent_of(x, 2), repeats = dim_max(dim_div(heads, own), DIM(1));
    Shape shape = shape_of(x = build_unsqueeze(b, x, 3));
    shape.at[3] = repeats;
    x = build_merge_axes(b, build_broadcast(b, x, &shape), 2, 2);
    return build_swap_axes(b, build_split_axis(b, x, 2, heads, dim_div(extent_of(x, 2), heads)), 0, 1);
}

static Value *columns_by_steps(Builder *b, Value *x, Dim heads) {
    return build_swap_axes(b, by_steps(b, x, heads), 3, 4);
}

LinearAttended build_linear_attention(Builder *b, const LinearAttention *layer) {
    check_rank(b, layer->state, 4, "the state");
    Dim heads = extent_of(layer->state, 1);
    Value *in[INPUTS] = {layer->state, by_steps(b, layer->q, heads), columns_by_steps(b, layer->k, heads),
                         by_steps(b, layer->v, heads)};
    int count = DECAY;
    if (layer->log_decay)
        in[count++] = build_unary(b, MAP_EXP, columns_by_steps(b, layer->log_decay, heads));
    if (layer->beta)
        in[count++] = by_steps(b, layer->beta, heads);
    Value *const *results = build_scan(b, 1, count - 1, in, &(Body){step, layer, 2 + layer->keeps_states});
    if (!results)
        return (LinearAttended){0};
    return (LinearAttended){build_merge_axes(b, build_swap_axes(b, results[1], 0, 1), 2, 2), results[0],
                            layer->keeps_states ? build_swap_axes(b, results[2], 0, 1) : NULL};
}
