#include "cuda/cases.h"

#include <math.h>

typedef struct Maker {
    Builder *b, builder;
    fr_error error;
    Random *random;
    fr_type type;
    Case made;
} Maker;

static void begin(Maker *m, Random *random, fr_type type) {
    *m = (Maker){.b = &m->builder, .random = random, .type = type};
    builder_begin(m->b, NULL, &m->error);
}

static Case end(Maker *m, Value *result) {
    m->made.graph = finish_graph(m->b, result);
    return m->made;
}

void case_free(Case *c) {
    graph_release(c->graph);
    release_tensors(c->inputs, c->input_count);
}

static int64_t pick(const Maker *m, int64_t low, int64_t high) {
    return random_between(m->random, low, high);
}

static bool one_in(const Maker *m, int64_t count) {
    return pick(m, 1, count) == 1;
}

/* Mostly a multiple of 8, as in real models. */
static int64_t pick_width(const Maker *m, int64_t most, bool is_plain) {
    return !is_plain && one_in(m, 5) ? pick(m, 1, most) : 8 * pick(m, 1, most / 8);
}

static Value *add_input(Maker *m, Tensor tensor) {
    m->made.inputs[m->made.input_count] = tensor;
    return input_like(m->b, label_printf("x%d", m->made.input_count++).chars, &tensor);
}

static Value *add_operand(Maker *m, bool is_constant, double bound, int rank, const int64_t *shape) {
    Tensor tensor = random_tensor_between(m->random, m->type, rank, shape, -bound, bound);
    if (!is_constant)
        return add_input(m, tensor);
    Value *constant = builder_tensor(m->b, &tensor);
    tensor_release(&tensor);
    return constant;
}

/* No epilogue, or a bias and then perhaps a residual and an activation. */
static Value *add_epilogue(Maker *m, Value *y) {
    static const MapFunction activations[] = {MAP_RELU, MAP_RELU, MAP_GELU, MAP_GELU_TANH, MAP_SILU};
    assert_non_null(y);
    int64_t shape[FR_MAX_RANK];
    int rank = value_rank(y);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = value_extent(y, axis).value;
    if (one_in(m, 4))
        return y;
    y = build_add(m->b, y, add_operand(m, true, 0.5, 1, &shape[rank - 1]));
    if (one_in(m, 2))
        y = build_add(m->b, y, add_operand(m, false, 0.5, rank, shape));
    return one_in(m, 4) ? y : build_unary(m->b, activations[pick(m, 0, COUNT_OF(activations) - 1)], y);
}

static Value *add_matrices(Maker *m, bool is_constant, double bound, int64_t batches, int64_t rows, int64_t columns,
                           bool is_transposed) {
    if (!is_transposed)
        return add_operand(m, is_constant, bound, EXTENTS(batches, rows, columns));
    return build_swap_axes(m->b, add_operand(m, is_constant, bound, EXTENTS(batches, columns, rows)), 1, 2);
}

static Case any_matmul(Random *random, fr_type type, int64_t size, bool is_plain) {
    Maker m;
    begin(&m, random, type);
    int64_t batches = pick(&m, 1, 3), rows = pick(&m, 1, 200 * size),
            columns = pick_width(&m, 200 + 100 * size, is_plain);
    int64_t depth = pick_width(&m, one_in(&m, 2) ? 700 : 200, is_plain), b_batches = one_in(&m, 3) ? batches : 1;
    print_message("%s matmul %ld x %ld x %ld by %ld x %ld\n", type_name(type), batches, rows, depth, b_batches,
                  columns);
    Value *x = add_matrices(&m, false, 1, batches, rows, depth, !is_plain && one_in(&m, 6));
    Value *w = add_matrices(&m, !one_in(&m, 4), 1 / sqrt((double)depth), b_batches, depth, columns, one_in(&m, 2));
    return end(&m, add_epilogue(&m, build_matmul(m.b, x, w)));
}

Case matmul_case(Random *random, fr_type type, int64_t size) {
    return any_matmul(random, type, size, false);
}

Case plain_matmul_case(Random *random, fr_type type, int64_t size) {
    return any_matmul(random, type, size, true);
}

typedef struct ConvSetting {
    int spatial;
    int64_t channels, columns, groups; /* the first two for each group */
    int64_t most_taps, size;
    bool is_plain, channels_first;
} ConvSetting;

static Value *add_conv(Maker *m, ConvSetting s) {
    ConvAttrs attrs = {{{s.spatial, {0}}, {s.spatial, {0}}, {.rank = s.spatial}, {.rank = s.spatial}}, s.groups};
    int64_t image[FR_MAX_RANK] = {pick(m, 1, 1 + s.size)}, kernel[FR_MAX_RANK] = {s.columns * s.groups};
    int64_t depth = s.channels, longest = s.spatial == 1 ? 100 * s.size : s.spatial == 2 ? 10 + 4 * s.size : 5;
    print_message("%s conv of %ld images, %ld groups of %ld to %ld channels", type_name(m->type), image[0], s.groups,
                  s.channels, s.columns);
    for (int i = 0; i < s.spatial; i++) {
        int64_t taps = pick(m, 1, s.most_taps), step = pick(m, 1, 2), dilation = one_in(m, 5) ? 2 : 1;
        int64_t before = pick(m, 0, taps - 1), after = s.is_plain ? before : pick(m, 0, taps - 1);
        depth *= kernel[1 + i] = taps;
        image[1 + s.channels_first + i] = (taps - 1) * dilation + pick(m, 1, longest);
        attrs.window.strides.at[i] = step;
        attrs.window.dilations.at[i] = dilation;
        attrs.window.before.at[i] = DIM(before);
        attrs.window.after.at[i] = DIM(after);
        print_message("; %ld+%ld+%ld by %ld taps, step %ld, dilation %ld", before, image[1 + s.channels_first + i],
                      after, taps, step, dilation);
    }
    print_message("\n");
    int last = s.spatial + 1;
    image[s.channels_first ? 1 : last] = s.channels * s.groups;
    kernel[last] = s.channels;
    Value *x = add_operand(m, false, 1, last + 1, image);
    Value *w = add_operand(m, true, 1 / sqrt((double)depth), last + 1, kernel);
    return add_epilogue(m, BUILD(m->b, &op_conv, &attrs, s.channels_first ? build_move_axis(m->b, x, 1, last) : x, w));
}

Case conv_case(Random *random, fr_type type, int64_t size) {
    Maker m;
    begin(&m, random, type);
    int64_t groups = one_in(&m, 4) ? 2 << pick(&m, 0, 3) : 1;
    return end(&m, add_conv(&m, (ConvSetting){.spatial = one_in(&m, 2) ? 2 : (int)pick(&m, 1, 3),
                                              .channels = groups > 1 ? 2 << pick(&m, 0, 3) : pick_width(&m, 136, false),
                                              .columns = groups > 1 ? 4 << pick(&m, 0, 3) : pick_width(&m, 200, false),
                                              .groups = groups,
                                              .most_taps = 3,
                                              .size = size,
                                              .channels_first = one_in(&m, 8)}));
}

Case plain_conv_case(Random *random, fr_type type, int64_t size) {
    Maker m;
    begin(&m, random, type);
    return end(&m, add_conv(&m, (ConvSetting){.spatial = (int)pick(&m, 1, 2),
                                              .channels = 8 + pick_width(&m, 64, true),
                                              .columns = pick_width(&m, 64, true),
                                              .groups = 1,
                                              .most_taps = 3,
                                              .size = size,
                                              .is_plain = true}));
}

Case stem_case(Random *random, fr_type type, int64_t size) {
    Maker m;
    begin(&m, random, type);
    return end(&m, add_conv(&m, (ConvSetting){.spatial = one_in(&m, 4) ? 1 : 2,
                                              .channels = pick(&m, 1, 4),
                                              .columns = pick_width(&m, 96, false),
                                              .groups = 1,
                                              .most_taps = 7,
                                              .size = 2 * size,
                                              .channels_first = one_in(&m, 2)}));
}

Case deconv_case(Random *random, fr_type type, int64_t size) {
    Maker m;
    begin(&m, random, type);
    int spatial = (int)pick(&m, 1, 3);
    ConvAttrs attrs = {{{spatial, {0}}, {spatial, {0}}, {.rank = spatial}, {.rank = spatial}}, 1};
    int64_t image[FR_MAX_RANK] = {pick(&m, 1, 2)}, kernel[FR_MAX_RANK] = {pick_width(&m, 24, false)};
    image[spatial + 1] = kernel[spatial + 1] = pick_width(&m, 48, false);
    print_message("%s deconv of %ld to %ld channels", type_name(type), image[spatial + 1], kernel[0]);
    for (int i = 0; i < spatial; i++) {
        int64_t step = attrs.window.strides.at[i] = pick(&m, 1, 3), taps = kernel[1 + i] = step + pick(&m, 0, 2);
        int64_t before = pick(&m, 0, taps / 2), after = pick(&m, -step, (taps - 1) / 2);
        image[1 + i] = pick(&m, 1, 12 * size / spatial);
        attrs.window.dilations.at[i] = 1;
        attrs.window.before.at[i] = DIM(before);
        attrs.window.after.at[i] = DIM(after);
        print_message("; %ld by %ld taps, step %ld, cut by %ld and %ld", image[1 + i], taps, step, before, after);
    }
    print_message("\n");
    Value *x = add_operand(&m, false, 1, spatial + 2, image), *w = add_operand(&m, true, 0.1, spatial + 2, kernel);
    return end(&m, add_epilogue(&m, BUILD(m.b, &op_deconv, &attrs, x, w)));
}

typedef struct Heads {
    int64_t batches, heads, queries, keys;
} Heads;

/* A mask or an addend, for each key or for each score. */
static Value *add_bias(Maker *m, Heads h) {
    bool is_full = one_in(m, 2);
    int64_t shape[] = {h.batches, is_full ? h.heads : 1, is_full ? h.queries : 1, h.keys};
    Value *bias =
        one_in(m, 2) ? add_operand(m, false, 2, 4, shape) : add_input(m, random_tensor(m->random, FR_BOOL, 4, shape));
    print_message(", %s %s bias", is_full ? "full" : "key", type_name(value_type(bias)));
    return build_broadcast(m->b, bias, &(Shape){4, {DIM(h.batches), DIM(h.heads), DIM(h.queries), DIM(h.keys)}});
}

Case attention_case(Random *random, fr_type type, int64_t size) {
    Maker m;
    begin(&m, random, type);
    int64_t key_heads = pick(&m, 1, 2), head = one_in(&m, 2) ? 64 : pick_width(&m, 136, false);
    int64_t value_head = one_in(&m, 5) ? pick_width(&m, 128, false) : head;
    Heads h = {pick(&m, 1, 2), key_heads * pick(&m, 1, 2), pick(&m, 1, 150 * size), pick_width(&m, 200 * size, false)};
    AttentionAttrs attrs = {.scale = 4 / sqrt((double)head),
                            .softcap = one_in(&m, 8) ? 3 : 0,
                            .causal = one_in(&m, 4),
                            .zero_hidden_rows = true};
    attrs.window = one_in(&m, attrs.causal ? 2 : 6) ? pick(&m, 1, 100) : 0;
    print_message("%s attention of %ld x %ld heads of %ld and %ld, %ld queries, %ld keys, causal %d, window %ld",
                  type_name(type), h.batches, h.heads, head, value_head, h.queries, h.keys, attrs.causal, attrs.window);
    Value *inputs[ATTENTION_INPUTS] = {add_operand(&m, false, 1, EXTENTS(h.batches, h.queries, h.heads, head))};
    inputs[ATTENTION_K] =
        build_swap_axes(m.b, add_operand(&m, false, 1, EXTENTS(h.batches, key_heads, h.keys, head)), 1, 2);
    inputs[ATTENTION_V] = add_operand(&m, false, 1, EXTENTS(h.batches, h.keys, key_heads, value_head));
    if (one_in(&m, 2)) {
        inputs[ATTENTION_BIAS] = add_bias(&m, h);
        attrs.hidden_score = one_in(&m, 3) ? -2 : 0;
    }
    if (one_in(&m, 4)) {
        print_message(", relative");
        inputs[ATTENTION_RELATIVE] = add_operand(&m, false, 2, EXTENTS(h.batches, h.heads, h.queries, 2 * h.keys - 1));
        attrs.relative_scale = 0.5;
        attrs.relative_offset = DIM(h.keys - 1);
    }
    if (one_in(&m, 4)) {
        print_message(", lengths");
        inputs[ATTENTION_LENGTHS] =
            add_input(&m, random_tensor_between(random, FR_I32, 1, &h.batches, 0, (double)h.keys));
    }
    print_message("\n");
    return end(&m, builder_op(m.b, &op_attention, &attrs, ATTENTION_INPUTS, inputs));
}
