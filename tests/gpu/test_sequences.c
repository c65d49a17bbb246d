/* Attention and recurrent layers. */
#include "gpu/cases.h"
#include "support/run.h"

static void make_attention(Case *c, Dim queries, Dim keys) {
    fr_type type = (fr_type)PICK(c, FR_F32, FR_F32, FR_F16, FR_BF16);
    Dim batch = case_extent(c, 1, 2), key_heads = fixed_extent(c, 1, 2),
        heads = dim_mul(key_heads, fixed_extent(c, 1, 3));
    Dim depth = DIM(PICK(c, 5, 32, 64, 80)), features = chance(c, 60) ? depth : DIM(PICK(c, 3, 128, 160, 256, 260));
    AttentionAttrs attrs = {.scale = 0.5, .relative_scale = 0.75, .zero_hidden_rows = true};
    attrs.softcap = chance(c, 20) ? 2 : 0;
    attrs.causal = chance(c, 40);
    attrs.window = chance(c, 25) ? pick(c, 1, 100) : 0;
    Value *inputs[ATTENTION_INPUTS] = {case_input(c, type, SHAPE(batch, queries, heads, depth), (Contents){0})};
    inputs[ATTENTION_K] = case_operand(c, type, SHAPE(batch, keys, key_heads, depth));
    inputs[ATTENTION_V] = case_operand(c, type, SHAPE(batch, keys, key_heads, features));
    Shape scores = SHAPE(batch, heads, queries, keys);
    if (chance(c, 50)) {
        Shape bias = chance(c, 50) ? scores : SHAPE(batch, DIM(1), DIM(1), keys);
        inputs[ATTENTION_BIAS] = build_broadcast(c->b, case_operand(c, chance(c, 50) ? type : FR_BOOL, bias), &scores);
        attrs.hidden_score = chance(c, 30) ? -2 : 0;
    }
    if (chance(c, 30)) {
        attrs.relative_offset = dim_sub(queries, DIM(pick(c, 1, 3)));
        inputs[ATTENTION_RELATIVE] = case_operand(c, type, SHAPE(batch, heads, queries, dim_add(keys, DIM(9))));
    }
    if (chance(c, 40))
        inputs[ATTENTION_LENGTHS] = case_input(c, FR_I32, SHAPE(batch), (Contents){.bound = keys, .lengths = true});
    case_output(c, builder_op(c->b, &op_attention, &attrs, ATTENTION_INPUTS, inputs));
}

PROPERTY(attention_over_many_queries, 2, 100) {
    Dim queries = case_extent(c, 5, 140);
    make_attention(c, queries, case_extent(c, 0, 200));
}

PROPERTY(attention_over_a_long_cache, 2, 100) {
    Dim queries = case_extent(c, 1, 4);
    make_attention(c, queries, case_extent(c, 1, 1500));
}

/* Without REJOIN, PoCL has every thread of this case write a feature, past the end of the result. */
TEST(attention_in_a_folded_grid) {
    assert_true(case_passes(make_attention_over_a_long_cache, "attention_over_a_long_cache", 613));
}

PROPERTY(recurrent_cells_keep_their_state, 4, 80) {
    static const RecurrentAttrs cells[] = {
        {.cell = CELL_RNN}, {.cell = CELL_LSTM}, {.cell = CELL_GRU}, {.cell = CELL_GRU, .linear_before_reset = true}};
    static const int gates[] = {[CELL_RNN] = 1, [CELL_GRU] = 3, [CELL_LSTM] = 4};
    RecurrentAttrs attrs = cells[c->number % COUNT_OF(cells)];
    attrs.reverse = chance(c, 50);
    attrs.cell_clip = attrs.cell == CELL_LSTM && chance(c, 50) ? 0.5 : 0;
    attrs.with_cells = attrs.cell == CELL_LSTM && chance(c, 50);
    fr_type type = float_type(c);
    Dim steps = case_extent(c, 0, 9), batch = case_extent(c, 1, 3), units = fixed_extent(c, 1, 150);
    Dim rows = dim_mul(units, DIM(gates[attrs.cell]));
    Value *inputs[RECURRENT_INPUTS] = {case_input(c, type, SHAPE(steps, batch, rows), (Contents){0})};
    inputs[RECURRENT_WEIGHTS] = case_input(c, type, SHAPE(rows, units), (Contents){.low = -0.125, .high = 0.125});
    inputs[RECURRENT_HIDDEN] = case_operand(c, type, SHAPE(batch, units));
    if (attrs.cell == CELL_LSTM)
        inputs[RECURRENT_CELL] = case_operand(c, type, SHAPE(batch, units));
    if (attrs.cell == CELL_GRU && chance(c, 50))
        inputs[RECURRENT_GATE_BIAS] = case_operand(c, type, SHAPE(units));
    if (chance(c, 50))
        inputs[RECURRENT_LENGTHS] = case_input(c, FR_I32, SHAPE(batch), (Contents){.bound = steps, .lengths = true});
    case_outputs(c, &op_recurrent, &attrs, RECURRENT_INPUTS, inputs);
}

/* The last of a graph's inputs is one length, of at most 6. */
static void check_lengths_are_refused(Graph *graph, Tensor x) {
    fr_error error;
    Runner runner = runner_open(graph, &(PlanOptions){.device = &test_gpu()->base, .strict_device = true});
    for (int length = -1; length <= 7; length++) {
        Tensor lengths = tensor_of(FR_I32, EXTENTS(1), NUMBERS(length)), y = {0};
        fr_status status = runner_try(&runner, (Tensor[]){x, lengths}, &y, &error);
        Label words = label_printf("the length %d is out of range for a sequence of 6", length);
        if (length < 0 || length > 6)
            ASSERT_FAILS(status, FR_INVALID_INPUT, words.chars);
        else
            ASSERT_OK(status);
        release_tensors((Tensor[]){lengths, y}, 2);
    }
    runner_close(&runner);
    graph_release(graph);
    tensor_release(&x);
}

TEST(lengths_out_of_range_are_refused) {
    (void)test_gpu();
    Builder b;
    fr_error error;
    Random random = random_seeded(1);
    Tensor x = random_tensor(&random, FR_F16, EXTENTS(1, 6, 2, 16));
    builder_begin(&b, NULL, &error);
    Value *heads = input_like(&b, "x", &x), *attention[ATTENTION_LENGTHS + 1] = {heads, heads, heads};
    attention[ATTENTION_LENGTHS] = input_of(&b, "lengths", FR_I32, "1");
    Value *y = builder_op(&b, &op_attention, &(AttentionAttrs){.scale = 1}, COUNT_OF(attention), attention);
    check_lengths_are_refused(finish_graph(&b, y), x);

    x = random_tensor(&random, FR_F32, EXTENTS(6, 1, 4));
    builder_begin(&b, NULL, &error);
    Value *layer[RECURRENT_LENGTHS + 1] = {[RECURRENT_X] = input_like(&b, "x", &x)};
    layer[RECURRENT_WEIGHTS] = random_constant(&b, &random, FR_F32, EXTENTS(4, 4));
    layer[RECURRENT_HIDDEN] = random_constant(&b, &random, FR_F32, EXTENTS(1, 4));
    layer[RECURRENT_LENGTHS] = input_of(&b, "lengths", FR_I32, "1");
    y = builder_op(&b, &op_recurrent, &(RecurrentAttrs){0}, COUNT_OF(layer), layer);
    check_lengths_are_refused(finish_graph(&b, y), x);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lengths_out_of_range_are_refused), cmocka_unit_test(attention_over_many_queries),
        cmocka_unit_test(attention_over_a_long_cache),      cmocka_unit_test(attention_in_a_folded_grid),
        cmocka_unit_test(recurrent_cells_keep_their_state),
    };
    return cmocka_run_group_tests(tests, NULL, close_test_gpu);
}
