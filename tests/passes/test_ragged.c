/* Masked batches on packed tokens, against the reference, which computes the padding too. */
#include "harness.h"

#include "api/parts.h"

#include <float.h>
#include <math.h>
#include <string.h>

enum { HEADS = 2, FEATURES = 4, WIDTH = HEADS * FEATURES, MOST_ROWS = 5, MOST_POSITIONS = 19 };

typedef struct Encoder {
    Case *c;
    Dim rows, positions;
    Value *x, *mask, *picked; /* the inputs: f32 [B, S, WIDTH], and two of bool [B, S] */
    Value *biases[2];
    AttentionAttrs attrs;
} Encoder;

static Value *new_input(Case *c, const char *name, fr_type type, const Shape *shape) {
    return builder_input(c->b, name, &(Fact){.type = type, .shape = *shape});
}

/* With a `reach`, it also hides keys that are further than that from the query. */
static Value *draw_bias(const Encoder *e, double hidden, int64_t reach) {
    Builder *b = e->c->b;
    Value *shown = build_reshape(b, e->mask, SHAPE(e->rows, DIM(1), DIM(1), e->positions));
    Value *distance = build_sub(b, build_iota(b, FR_F32, SHAPE(e->positions, DIM(1)), 0),
                                build_iota(b, FR_F32, SHAPE(e->positions), 0));
    distance = build_unary(b, MAP_ABS, distance);
    if (reach)
        shown = build_binary(b, MAP_AND, shown, build_with(b, MAP_LESS_EQUAL, distance, (double)reach));
    Value *slopes = build_mul(b, distance, WEIGHTS(e->c, HEADS, 1, 1));
    if (hidden != -INFINITY || toss(e->c))
        shown = build_select(b, shown, toss(e->c) ? slopes : build_real(b, FR_F32, 0), build_real(b, FR_F32, hidden));
    return build_broadcast(b, shown, SHAPE(e->rows, DIM(HEADS), e->positions, e->positions));
}

static Encoder draw_encoder(Case *c, double hidden) {
    Encoder e = {c, toss(c) ? symbols_named(c->b->graph->symbols, "B") : DIM(pick(c, 1, MOST_ROWS)),
                 .positions = toss(c) ? symbols_named(c->b->graph->symbols, "S") : DIM(PICK(c, 2, WIDTH, 13)),
                 .attrs = {.scale = 0.5, .causal = one_in(c, 3), .zero_hidden_rows = hidden == -INFINITY}};
    /* A query that sees no key attends by scores that were added to -10000, where floats are 0.001 apart. */
    c->tolerance = hidden == -1e4 ? 4e-3 : 2e-4;
    e.attrs.window = e.attrs.causal && toss(c) ? 3 : 0;
    e.x = new_input(c, "x", FR_F32, SHAPE(e.rows, e.positions, DIM(WIDTH)));
    e.mask = new_input(c, "mask", FR_BOOL, SHAPE(e.rows, e.positions));
    e.picked = new_input(c, "picked", FR_BOOL, SHAPE(e.rows, e.positions));
    e.biases[0] = draw_bias(&e, hidden, 0);
    e.biases[1] = toss(c) ? e.biases[0] : draw_bias(&e, hidden, 2);
    return e;
}

/* Exporters flatten the tokens for a product, and PyTorch's own layers put the positions first. */
static Value *token_product(const Encoder *e, Value *x, int64_t columns) {
    Builder *b = e->c->b;
    bool swaps = toss(e->c), flattens = toss(e->c);
    x = swaps ? build_swap_axes(b, x, 0, 1) : x;
    Dim outer = value_extent(x, 0), inner = value_extent(x, 1);
    x = linear_layer(e->c, flattens ? build_merge_axes(b, x, 0, 2) : x, columns);
    x = flattens ? build_split_axis(b, x, 0, outer, inner) : x;
    return swaps ? build_swap_axes(b, x, 0, 1) : x;
}

/* With the heads folded into the batch, as older exports have them. */
static Value *rotated(const Encoder *e, Value *x) {
    Builder *b = e->c->b;
    Dim heads = value_extent(x, 2);
    Value *angle = build_mul(b, build_iota(b, FR_F32, SHAPE(e->positions, DIM(1)), 0), WEIGHTS(e->c, FEATURES));
    x = build_merge_axes(b, build_swap_axes(b, x, 1, 2), 0, 2);
    x = BUILD(b, &op_rotary, &(RotaryAttrs){0}, x, build_unary(b, MAP_COS, angle), build_unary(b, MAP_SIN, angle));
    return build_swap_axes(b, build_split_axis(b, x, 0, e->rows, heads), 1, 2);
}

static Value *layer(const Encoder *e, Value *x, Value *bias) {
    Case *c = e->c;
    int64_t key_heads = pick(c, 1, HEADS), counts[] = {HEADS, key_heads, key_heads}, first = 0;
    Value *all = token_product(e, x, (HEADS + 2 * key_heads) * FEATURES), *heads[3];
    all = build_split_axis(c->b, all, -1, DIM(HEADS + 2 * key_heads), DIM(FEATURES));
    for (int i = 0; i < 3; first += counts[i++]) {
        heads[i] = build_slice(c->b, all, 2, DIM(first), DIM(counts[i]), 1);
        heads[i] = one_in(c, 3) ? rotated(e, heads[i]) : heads[i];
    }
    Value *y = BUILD(c->b, &op_attention, &e->attrs, heads[0], heads[1], heads[2], bias);
    x = build_norm(c->b, build_add(c->b, x, token_product(e, build_merge_axes(c->b, y, 2, 2), WIDTH)), 2, 1e-3,
                   toss(c));
    if (one_in(c, 3)) /* a condition for each row */
        x = build_add(c->b, x, build_slice(c->b, e->x, 1, DIM(0), DIM(1), 1));
    if (one_in(c, 3))
        x = build_concat(c->b, 2, 2, (Value *[]){build_softmax(c->b, x, 2, false), e->x});
    return token_product(e, build_unary(c->b, MAP_GELU, x), WIDTH);
}

static Value *encoded(const Encoder *e) {
    return layer(e, layer(e, e->x, e->biases[0]), e->biases[1]);
}

/* A token of each row, by its position, in one of the exporters' spellings. */
static Value *gathered(const Encoder *e, Value *x) {
    Builder *b = e->c->b;
    Value *position = build_reduce_axis(b, REDUCE_ARGMAX, build_cast(b, e->picked, FR_F32), 1);
    Value *row = build_iota(b, FR_I64, SHAPE(e->rows, DIM(1)), 0), *width = build_dim(b, FR_I64, e->positions);
    switch (pick(e->c, 0, 3)) {
    case 0:
        return build_gather(b, build_merge_axes(b, x, 0, 2), build_add(b, build_mul(b, row, width), position), 0);
    case 1:
        return BUILD(b, &op_gather_nd, &(GatherNdAttrs){0}, x, build_concat(b, 1, 2, (Value *[]){row, position}));
    case 2:
        position = build_broadcast(b, build_unsqueeze(b, position, -1), SHAPE(e->rows, DIM(1), DIM(WIDTH)));
        return BUILD(b, &op_gather_elements, &(AxisAttrs){1}, x, position);
    default:
        return build_reduce_axis(b, REDUCE_SUM, build_gather(b, x, build_sub(b, position, width), 1), 1);
    }
}

static Value *pooled(const Encoder *e, Value *x) {
    Builder *b = e->c->b;
    Value *gate = build_unsqueeze(b, toss(e->c) ? e->mask : e->picked, -1), *low = build_like(b, x, -9);
    if (one_in(e->c, 3))
        return gathered(e, x);
    switch (pick(e->c, 0, 4)) {
    case 0:
        return linear_layer(e->c, build_index(b, x, 1, DIM(0)), 3);
    case 1:
        return build_index(b, build_swap_axes(b, x, 0, 1), 0, dim_sub(e->positions, DIM(1)));
    case 2:
        return build_reduce_axis(b, REDUCE_MAX, build_select(b, gate, x, low), 1);
    case 3:
        return build_reduce_axis(b, REDUCE_MEAN, build_select(b, build_unary(b, MAP_NOT, gate), low, x), 1);
    default:
        gate = build_cast(b, build_broadcast(b, gate, &x->fact.shape), FR_F32);
        return build_reduce_axis(b, REDUCE_SUM, either_way(e->c, MAP_MUL, x, gate), 1);
    }
}

/* Rows are padded on either side, or have holes, or are all padding or all text. */
static Tensor draw_mask(Case *c, int64_t rows, int64_t positions) {
    Tensor mask = random_tensor(c->random, FR_BOOL, EXTENTS(rows, positions));
    for (int64_t row = 0; row < rows; row++) {
        int64_t first = toss(c) ? 0 : pick(c, 0, positions), end = one_in(c, 4) ? positions : pick(c, first, positions);
        for (int64_t i = 0, holes = one_in(c, 5); i < positions; i++)
            ((uint8_t *)mask.data)[row * positions + i] = i >= first && i < end && !(holes && toss(c));
    }
    return mask;
}

/* The outputs that the reference gives for the tokens `[B, S, ...]`, as padding=skip has them. */
static void zero_padding(const Tensor *y, const Tensor *mask) {
    size_t each = tensor_bytes(y) / (size_t)tensor_count(mask);
    for (int64_t i = 0; i < tensor_count(mask); i++)
        if (!tensor_integer(mask, i))
            memset((char *)y->data + (size_t)i * each, 0, each);
}

/* The first `zeroed` outputs are to have zeros for padding. */
static void check(const Encoder *e, Device *device, Padding padding, bool packs, int zeroed) {
    Case *c = e->c;
    case_finish(c, NULL);
    Runner runner = runner_open(c->graph, &(PlanOptions){.device = device, .padding = padding, .strict_device = true});
    c->after = plan_graph(runner.plan);
    ASSERT_NODES(c, &op_bind_dims, packs);
    for (int run = 0; run < 4; run++) {
        int64_t rows = dim_is_constant(e->rows) ? e->rows.value : pick(c, run > 0, MOST_ROWS);
        int64_t positions = dim_is_constant(e->positions) ? e->positions.value : pick(c, 1, MOST_POSITIONS);
        Tensor inputs[] = {random_tensor(c->random, FR_F32, EXTENTS(rows, positions, WIDTH)),
                           draw_mask(c, rows, positions), draw_mask(c, rows, positions)};
        Tensor found[CASE_MOST_PORTS], expected[CASE_MOST_PORTS];
        run_graph(c->graph, NULL, inputs, expected);
        runner_run(&runner, inputs, found);
        for (int i = 0; i < c->graph->outputs.count; i++) {
            if (i < zeroed && rows)
                zero_padding(&expected[i], &inputs[1]);
            ASSERT_WITHIN(&found[i], &expected[i], c->tolerance);
        }
        release_tensors(found, c->graph->outputs.count);
        release_tensors(expected, c->graph->outputs.count);
        release_tensors(inputs, COUNT_OF(inputs));
    }
    runner_close(&runner);
}

static Device *open_device(const char *name) {
    const BackendEntry *entry = all_backends;
    while (strcmp(entry->name, name) != 0)
        entry++;
#ifndef FERRULE_HAS_RAGGED
    SKIP("the build leaves packing out");
#endif
    if (!entry->backend)
        SKIP("the build leaves this device out");
    fr_error error;
    Device *device = NULL;
    if (device_open(entry->backend, &(DeviceOptions){.threads = 2}, &device, &error) != FR_OK)
        SKIP(error.message);
    return device;
}

TEST(pooling_needs_no_option) {
    Device *cpu = open_device("cpu");
    FOR_CASES(c, 150, 3000) {
        Encoder e = draw_encoder(&c, toss(&c) ? -INFINITY : one_in(&c, 4) ? -1e4 : -FLT_MAX);
        Value *x = encoded(&e);
        for (int64_t i = pick(&c, 1, 2); i > 0; i--)
            case_output(&c, pooled(&e, x));
        check(&e, cpu, PADDING_AUTO, true, 0);
        ASSERT_NODES(&c, &op_ragged_attention, 2);
    }
    device_release(cpu);
}

static void skip_on(const char *name, int quick, int full) {
    Device *device = open_device(name);
    FOR_CASES(c, quick, full) {
        Encoder e = draw_encoder(&c, toss(&c) ? -INFINITY : -FLT_MAX);
        Value *x = encoded(&e);
        case_output(&c, x);
        case_output(&c, build_reduce(c.b, REDUCE_SUM, x, 1 << 2, false));
        case_output(&c, pooled(&e, x));
        check(&e, device, PADDING_SKIP, true, 2);
    }
    device_release(device);
}

TEST(skipped_tokens_are_zero_on_cpu) {
    skip_on("cpu", 100, 2000);
}

TEST(skipped_tokens_are_zero_on_opencl) {
    skip_on("opencl", 1, 8);
}

TEST(skipped_tokens_are_zero_on_cuda) {
    skip_on("cuda", 10, 100);
}

TEST(skipped_tokens_are_zero_on_metal) {
    skip_on("metal", 10, 100);
}

TEST(padding_that_is_read_is_computed) {
    Device *cpu = open_device("cpu");
    FOR_CASES(c, 40, 400) {
        Encoder e = draw_encoder(&c, -FLT_MAX);
        Value *x = encoded(&e), *mixed[] = {build_reduce_axis(c.b, REDUCE_MEAN, x, 1), build_softmax(c.b, x, 1, false),
                                            build_pad_axis(c.b, x, 1, DIM(1), DIM(0), NULL),
                                            build_reduce(c.b, REDUCE_MEAN_SQUARE, x, 7, true)};
        bool skips = toss(&c);
        bool gives_tokens = skips || toss(&c);
        if (gives_tokens)
            case_output(&c, x);
        if (skips || !gives_tokens)
            case_output(&c, mixed[pick(&c, 0, COUNT_OF(mixed) - 1)]);
        case_output(&c, pooled(&e, x));
        check(&e, cpu, skips ? PADDING_SKIP : PADDING_AUTO, false, skips);
    }
    device_release(cpu);
}

TEST(classes_are_not_taken_for_positions) {
    Device *cpu = open_device("cpu");
    FOR_CASES(c, 20, 200) {
        Encoder e = draw_encoder(&c, -FLT_MAX);
        Value *first = build_index(c.b, encoded(&e), 1, DIM(0));
        int64_t classes = dim_is_constant(e.positions) ? e.positions.value : 3;
        case_output(&c, build_unary(c.b, MAP_TANH, linear_layer(&c, first, classes)));
        check(&e, cpu, PADDING_SKIP, true, 0);
    }
    device_release(cpu);
}

TEST(the_option_turns_it_off) {
    Device *cpu = open_device("cpu");
    FOR_CASES(c, 2, 10) {
        Encoder e = draw_encoder(&c, -FLT_MAX);
        case_output(&c, pooled(&e, encoded(&e)));
        check(&e, cpu, PADDING_COMPUTE, false, 0);
    }
    device_release(cpu);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pooling_needs_no_option),
        cmocka_unit_test(skipped_tokens_are_zero_on_cpu),
        cmocka_unit_test(skipped_tokens_are_zero_on_opencl),
        cmocka_unit_test(skipped_tokens_are_zero_on_cuda),
        cmocka_unit_test(skipped_tokens_are_zero_on_metal),
        cmocka_unit_test(padding_that_is_read_is_computed),
        cmocka_unit_test(classes_are_not_taken_for_positions),
        cmocka_unit_test(the_option_turns_it_off),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
