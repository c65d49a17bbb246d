#include "streaming/layers.h"

#include <stdio.h>
#include <string.h>

enum { HEADS = 2, TABLE_ROWS = 4000 };

typedef struct Maker {
    Builder *b;
    Random *random;
    int64_t period;
} Maker;

static int64_t pick(Maker *m, int64_t low, int64_t high) {
    return random_between(m->random, low, high);
}

static int64_t pick_stride(Maker *m) {
    int64_t stride = m->period > 6 || pick(m, 0, 1) ? 1 : pick(m, 2, 3);
    m->period *= stride;
    return stride;
}

static Window time_window(int64_t stride, int64_t dilation, int64_t before, int64_t after) {
    return (Window){{1, {stride}}, {1, {dilation}}, {1, {DIM(before)}}, {1, {DIM(after)}}};
}

static Value *squashed(Builder *b, Value *x) {
    return build_unary(b, MAP_TANH, x);
}

static Value *dense(Builder *b, Random *random, Value *x, int64_t from, int64_t to) {
    return build_matmul(b, x, random_constant(b, random, FR_F32, EXTENTS(from, to)));
}

Value *conv_layer(Builder *b, Random *random, Value *x, int64_t kernel, int64_t stride, int64_t dilation,
                  int64_t before, int64_t after) {
    ConvAttrs attrs = {time_window(stride, dilation, before, after), 1};
    Value *y = BUILD(b, &op_conv, &attrs, x, random_constant(b, random, FR_F32, EXTENTS(CHANNELS, kernel, CHANNELS)));
    return squashed(b, build_add(b, y, random_constant(b, random, FR_F32, EXTENTS(CHANNELS))));
}

static Value *conv(Maker *m, Value *x) {
    int64_t kernel = pick(m, 1, 4), stride = pick_stride(m), dilation = pick(m, 1, 3), before = pick(m, 0, 5);
    return conv_layer(m->b, m->random, x, kernel, stride, dilation, before, pick(m, 0, 1) * pick(m, 1, 3));
}

static Value *image_conv(Maker *m, Value *x) {
    int64_t before = pick(m, 0, 2), after = pick(m, 0, 1);
    ConvAttrs attrs = {{{2, {1, 1}}, {2, {1, 1}}, {2, {DIM(before), DIM(1)}}, {2, {DIM(after), DIM(1)}}}, 1};
    Value *weights = random_constant(m->b, m->random, FR_F32, EXTENTS(1, 3, 3, 1));
    return build_squeeze(m->b, BUILD(m->b, &op_conv, &attrs, build_unsqueeze(m->b, x, 3), weights), 3);
}

static Value *deconv(Maker *m, Value *x) {
    int64_t kernel = pick(m, 1, 5), stride = pick(m, 1, 3), dilation = pick(m, 1, 2), before = pick(m, 0, 2);
    ConvAttrs attrs = {time_window(stride, dilation, before, pick(m, -1, 2)), 1};
    Value *weights = random_constant(m->b, m->random, FR_F32, EXTENTS(CHANNELS, kernel, CHANNELS));
    return squashed(m->b, BUILD(m->b, &op_deconv, &attrs, x, weights));
}

static Value *pool(Maker *m, Value *x) {
    int64_t kernel = pick(m, 1, 4), stride = pick_stride(m), before = pick(m, 0, kernel - 1);
    PoolAttrs attrs = {
        (PoolFunction)pick(m, 0, 2), {1, {kernel}}, time_window(stride, 1, before, 0), {0}, false, false};
    attrs.window.after.at[0] = DIM(pick(m, 0, kernel - 1));
    attrs.count_padding = pick(m, 0, 1);
    return BUILD(m->b, &op_pool, &attrs, x);
}

static Value *pad(Maker *m, Value *x) {
    int64_t before = pick(m, 0, 6), after = pick(m, 0, 3);
    PadAttrs attrs = {{3, {DIM(0), DIM(before)}}, {3, {DIM(0), DIM(after)}}, (PadMode)pick(m, 0, PAD_SYMMETRIC)};
    if (attrs.mode != PAD_CONSTANT) /* exporters mirror no more than there is */
        builder_require_at_most(m->b, DIM(1 + (before > after ? before : after)), value_extent(x, 1),
                                "it is too short");
    return BUILD(m->b, &op_pad, &attrs, x, attrs.mode == PAD_CONSTANT ? build_like(m->b, x, 0.5) : NULL);
}

static Value *slice(Maker *m, Value *x) {
    int64_t start = pick(m, 0, 3), cut = pick(m, 0, 2), step = pick_stride(m);
    return build_slice(m->b, x, 1, DIM(start), dim_ceil_div(dim_sub(value_extent(x, 1), DIM(start + cut)), DIM(step)),
                       step);
}

static Value *set_frames(Maker *m, const Value *like) {
    Shape shape = {3, {value_extent(like, 0), DIM(pick(m, 1, 3)), DIM(CHANNELS)}};
    return build_broadcast(m->b, random_constant(m->b, m->random, FR_F32, EXTENTS(shape.at[1].value, CHANNELS)),
                           &shape);
}

static Value *concat(Maker *m, Value *x) {
    Value *parts[] = {set_frames(m, x), x, set_frames(m, x)};
    int first = (int)pick(m, 0, 1);
    return build_concat(m->b, 1, (first || pick(m, 0, 1) ? 3 : 2) - first, parts + first);
}

/* Two branches of one length and different delays. */
static Value *branches(Maker *m, Value *x) {
    int64_t before = pick(m, 0, 4);
    Value *y = conv_layer(m->b, m->random, x, 3, 1, 2, before, 4 - before);
    if (pick(m, 0, 1))
        return build_mul(m->b, x, y);
    return squashed(m->b,
                    dense(m->b, m->random, build_concat(m->b, 2, VALUE_LIST(x, y)), 2 * (int64_t)CHANNELS, CHANNELS));
}

static Value *initial_state(Maker *m, const Value *x) {
    Shape shape = {2, {value_extent(x, 0), DIM(CHANNELS)}};
    return build_broadcast(m->b, random_constant(m->b, m->random, FR_F32, EXTENTS(CHANNELS)), &shape);
}

static Value *recurrent(Maker *m, Value *x) {
    static const int64_t gates[] = {[CELL_RNN] = 1, [CELL_GRU] = 3, [CELL_LSTM] = 4};
    RecurrentAttrs attrs = {.cell = (RecurrentCell)pick(m, 0, 2)};
    int64_t width = gates[attrs.cell] * CHANNELS;
    Value *projected = dense(m->b, m->random, build_swap_axes(m->b, x, 0, 1), CHANNELS, width);
    Value *weights = random_constant(m->b, m->random, FR_F32, EXTENTS(width, CHANNELS)), *hidden = initial_state(m, x);
    Value *y = BUILD(m->b, &op_recurrent, &attrs, projected, weights, hidden,
                     attrs.cell == CELL_LSTM ? initial_state(m, x) : NULL);
    return build_swap_axes(m->b, y, 0, 1);
}

static Value *scan(Maker *m, Value *x) {
    Value *initial = initial_state(m, x);
    Builder body;
    builder_begin_subgraph(&body, m->b);
    Value *state = builder_input(&body, "state", &initial->fact),
          *frame = builder_input(&body, "frame", &initial->fact);
    Value *next = build_add(&body, build_with(&body, MAP_MUL, state, 0.5), frame);
    builder_output(&body, "next", next);
    builder_output(&body, "y", squashed(&body, next));
    ScanAttrs attrs = {builder_finish(&body), 1, 1};
    Value *const *results = builder_node(m->b, &op_scan, &attrs, VALUE_LIST(initial, build_swap_axes(m->b, x, 0, 1)));
    graph_release(attrs.body);
    return build_swap_axes(m->b, results ? results[1] : NULL, 0, 1);
}

static Value *running_sum(Maker *m, Value *x) {
    CumulateAttrs attrs = {REDUCE_SUM, 1, pick(m, 0, 1), false};
    return build_unary(m->b, MAP_SIN, build_with(m->b, MAP_MUL, BUILD(m->b, &op_cumulate, &attrs, x), 0.125));
}

/* A short-time Fourier transform of each pair of channels. */
static Value *spectrum(Maker *m, Value *x) {
    Builder *b = m->b;
    FramesAttrs attrs = {1, pick(m, 2, 5), 1};
    attrs.step = pick_stride(m);
    Value *pairs = build_split_axis(b, BUILD(b, &op_frames, &attrs, x), 3, DIM(CHANNELS / 2), DIM(2));
    Value *bins = BUILD(b, &op_fft, &(FftAttrs){false}, build_swap_axes(b, pairs, 2, 3));
    return squashed(b, dense(b, m->random, build_merge_axes(b, bins, 2, 3), attrs.size * CHANNELS, CHANNELS));
}

static Value *regroup(Maker *m, Value *x) {
    Builder *b = m->b;
    int64_t stacked = pick_stride(m), unstacked = pick(m, 1, 2);
    Dim groups = dim_div(value_extent(x, 1), DIM(stacked));
    x = build_slice(b, x, 1, DIM(0), dim_mul(groups, DIM(stacked)), 1);
    x = build_merge_axes(b, build_split_axis(b, x, 1, groups, DIM(stacked)), 2, 2);
    x = squashed(b, dense(b, m->random, x, stacked * CHANNELS, unstacked * CHANNELS));
    return build_merge_axes(b, build_split_axis(b, x, 2, DIM(unstacked), DIM(CHANNELS)), 1, 2);
}

static Value *flattened(Maker *m, Value *x) {
    Builder *b = m->b;
    int other = (int)pick(m, 0, 1);
    Value *turned = build_swap_axes(b, x, 0, other);
    Value *rows =
        build_softmax(b, dense(b, m->random, build_merge_axes(b, turned, 0, 2), CHANNELS, CHANNELS), 1, false);
    return turned ? build_swap_axes(b, build_reshape(b, rows, &turned->fact.shape), 0, other) : NULL;
}

static Value *upsample(Maker *m, Value *x) {
    ResizeAttrs attrs = {
        .axis = 1, .extent = dim_mul(value_extent(x, 1), DIM(pick(m, 2, 3))), .cubic_coefficient = -0.75};
    attrs.filter = (ResizeFilter)pick(m, 0, 2);
    attrs.grid = pick(m, 0, 1) ? GRID_HALF_PIXEL : GRID_ASYMMETRIC;
    attrs.rounding = (ResizeRounding)pick(m, 0, 3);
    return BUILD(m->b, &op_resize, &attrs, x);
}

static Value *positions(Maker *m, Value *x) {
    Builder *b = m->b;
    Dim length = value_extent(x, 1);
    if (pick(m, 0, 1))
        return build_add(b, x, build_unary(b, MAP_SIN, build_iota(b, FR_F32, &(Shape){2, {length, DIM(1)}}, 0)));
    Value *table = random_constant(b, m->random, FR_F32, EXTENTS(20 * (int64_t)TABLE_ROWS, 1));
    return build_add(b, x, build_slice(b, table, 0, DIM(0), length, 1));
}

static Value *heads_of(Builder *b, Random *random, Value *x, int64_t heads) {
    return build_split_axis(b, dense(b, random, x, CHANNELS, heads * 2), 2, DIM(heads), DIM(2));
}

/* The scores of each query for the distances 1 - T to T - 1. */
static Value *relative_scores(Builder *b, Random *random, Value *q, Dim length) {
    Value *column = build_iota(b, FR_F32, &(Shape){1, {dim_sub(dim_mul(length, DIM(2)), DIM(1))}}, 0);
    Value *distance = build_sub(b, column, build_cast(b, build_dim(b, FR_I64, length), FR_F32));
    Value *angles = build_mul(b, distance, random_constant(b, random, FR_F32, EXTENTS(2, 1)));
    return build_matmul(b, build_swap_axes(b, q, 1, 2), build_unary(b, MAP_SIN, angles));
}

static Value *attend(Builder *b, Random *random, Value *x, AttentionAttrs attrs, Value *mask, bool relative) {
    if (builder_failed(b))
        return NULL;
    Dim length = value_extent(x, 1);
    int64_t key_heads = random_between(random, 1, HEADS);
    Value *q = heads_of(b, random, x, HEADS), *k = heads_of(b, random, x, key_heads);
    Value *v = heads_of(b, random, x, key_heads);
    attrs.scale = attrs.relative_scale = 0.5;
    attrs.relative_offset = relative ? dim_sub(length, DIM(1)) : DIM(0);
    mask = mask ? build_broadcast(b, mask, &(Shape){4, {value_extent(x, 0), DIM(HEADS), length, length}}) : NULL;
    Value *y = BUILD(b, &op_attention, &attrs, q, k, v, mask, relative ? relative_scores(b, random, q, length) : NULL);
    return build_merge_axes(b, y, 2, 2);
}

Value *chunked_attention(Builder *b, Random *random, Value *x, int64_t chunk, int64_t back, int64_t ahead,
                         bool relative) {
    Value *chunks = build_with(b, MAP_DIV, build_iota(b, FR_I64, &(Shape){1, {value_extent(x, 1)}}, 0), (double)chunk);
    Value *age = build_sub(b, build_unsqueeze(b, chunks, 1), chunks);
    Value *mask = build_binary(b, MAP_AND, build_with(b, MAP_LESS_EQUAL, age, (double)back),
                               build_with(b, MAP_GREATER_EQUAL, age, (double)-ahead));
    if (random_between(random, 0, 1))
        mask = build_select(b, mask, build_like(b, x, 0), build_like(b, x, -1e4));
    return attend(b, random, x, (AttentionAttrs){.zero_hidden_rows = random_between(random, 0, 1)}, mask, relative);
}

static Value *attention(Maker *m, Value *x) {
    int64_t chunk = pick(m, 1, 4), back = pick(m, 0, 3), ahead = pick(m, 0, 1);
    bool relative = pick(m, 0, 1);
    if (pick(m, 0, 2))
        return chunked_attention(m->b, m->random, x, chunk, back, ahead, relative);
    return attend(m->b, m->random, x, (AttentionAttrs){.causal = true, .window = back}, NULL, relative && back);
}

#define LAYER(name)                                                                                                    \
    { #name, name }

static const struct {
    const char *name;
    Value *(*add)(Maker *m, Value *x);
} layers[] = {LAYER(conv),      LAYER(conv),     LAYER(image_conv), LAYER(deconv),      LAYER(pool),
              LAYER(pad),       LAYER(slice),    LAYER(concat),     LAYER(branches),    LAYER(recurrent),
              LAYER(scan),      LAYER(regroup),  LAYER(spectrum),   LAYER(running_sum), LAYER(flattened),
              LAYER(positions), LAYER(upsample), LAYER(attention)};

Stack random_stack(Random *random, int depth) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Stack stack = {0};
    Maker m = {&b, random, 1};
    Value *x = input_of(&b, "x", FR_F32, "B,T,4");
    for (int i = 0; i < depth && x; i++) {
        int64_t index = pick(&m, 0, COUNT_OF(layers) - 1);
        size_t used = strlen(stack.layers);
        snprintf(stack.layers + used, sizeof stack.layers - used, " %s", b.name = layers[index].name);
        x = layers[index].add(&m, x);
        if (x) /* an empty sequence in the middle has no agreed result */
            builder_require_at_most(&b, DIM(1), value_extent(x, 1), "it is too short");
    }
    stack.graph = finish_graph(&b, x);
    stack.period = m.period;
    return stack;
}
