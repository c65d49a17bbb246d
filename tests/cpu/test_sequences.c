/* Attention and recurrent cells. */
#include "cpu/cases.h"

static Value *lengths_between(Case *t, int64_t batch, int64_t fewest, int64_t most) {
    return case_given(t, random_tensor_between(t->random, FR_I32, 1, &batch, (double)fewest, (double)most));
}

static Value *attention_bias(Case *t, const int64_t *scores) {
    int64_t shape[4];
    for (int axis = 0; axis < 4; axis++)
        shape[axis] = one_in(t, axis == 3 ? 8 : 2) ? 1 : scores[axis];
    Shape full = shape_of_extents(4, scores);
    return build_broadcast(t->b, viewed_operand(t, one_in(t, 2) ? FR_F32 : FR_BOOL, 4, shape, false), &full);
}

static Value *any_attention(Case *t) {
    bool long_keys = one_in(t, 4), long_queries = !long_keys && one_in(t, 12);
    int64_t batch = pick(t, 1, 2), key_heads = pick(t, 1, 2), heads = key_heads * pick(t, 1, 3);
    int64_t keys = long_keys ? pick(t, 250, 700) : pick_extent(t, long_queries ? 8 : 90);
    int64_t queries = long_queries ? pick(t, 500, 600) : pick_extent(t, long_keys ? 30 : 60);
    int64_t depth = pick_extent(t, long_keys ? 20 : 140), value_depth = pick_extent(t, long_keys ? 20 : 140);
    AttentionAttrs attrs = {.scale = random_real(t->random, 0.1, 1),
                            .softcap = one_in(t, 5) ? 2 : 0,
                            .relative_scale = 0.5,
                            .relative_offset = DIM(pick(t, -2, queries)),
                            .window = one_in(t, 4) ? pick(t, 1, keys) : 0,
                            .causal = one_in(t, 2),
                            .zero_hidden_rows = true};
    Value *inputs[ATTENTION_INPUTS] = {viewed_operand(t, FR_F32, EXTENTS(batch, queries, heads, depth), false)};
    inputs[ATTENTION_K] = viewed_operand(t, FR_F32, EXTENTS(batch, keys, key_heads, depth), false);
    inputs[ATTENTION_V] = viewed_operand(t, FR_F32, EXTENTS(batch, keys, key_heads, value_depth), false);
    if (one_in(t, 2)) {
        inputs[ATTENTION_BIAS] = attention_bias(t, (int64_t[]){batch, heads, queries, keys});
        attrs.hidden_score = one_in(t, 3) ? -2 : 0;
    }
    int64_t distances = pick(t, 1, queries + keys);
    if (one_in(t, 4))
        inputs[ATTENTION_RELATIVE] = viewed_operand(t, FR_F32, EXTENTS(batch, heads, queries, distances), false);
    if (one_in(t, 3))
        inputs[ATTENTION_LENGTHS] = lengths_between(t, batch, 0, keys);
    return builder_op(t->b, &op_attention, &attrs, ATTENTION_INPUTS, inputs);
}

/* The weights of the values are rounded too, which no choice of operands can avoid. */
static Value *bf16_attention(Case *t) {
    t->bf16_products = true;
    t->tolerance = type_tolerance(FR_BF16);
    return any_attention(t);
}

static Value *any_recurrent(Case *t) {
    RecurrentAttrs attrs = {.cell = (RecurrentCell)pick(t, CELL_RNN, CELL_LSTM), one_in(t, 2), one_in(t, 2)};
    attrs.cell_clip = attrs.cell == CELL_LSTM && one_in(t, 2) ? 0.5 : 0;
    attrs.with_cells = attrs.cell == CELL_LSTM && one_in(t, 2);
    int64_t steps = pick(t, 0, 5), batch = pick_extent(t, 8), size = pick_extent(t, 130);
    int64_t gates = size * (attrs.cell == CELL_LSTM ? 4 : attrs.cell == CELL_GRU ? 3 : 1);
    Value *inputs[RECURRENT_INPUTS] = {viewed_operand(t, FR_F32, EXTENTS(steps, batch, gates), false)};
    Tensor weights = random_tensor_between(t->random, FR_F32, EXTENTS(gates, size), -0.15, 0.15);
    inputs[RECURRENT_WEIGHTS] = builder_tensor(t->b, &weights);
    tensor_release(&weights);
    inputs[RECURRENT_HIDDEN] = viewed_operand(t, FR_F32, EXTENTS(batch, size), one_in(t, 2));
    if (attrs.cell == CELL_LSTM)
        inputs[RECURRENT_CELL] = viewed_operand(t, FR_F32, EXTENTS(batch, size), false);
    if (attrs.cell == CELL_GRU && one_in(t, 2))
        inputs[RECURRENT_GATE_BIAS] = viewed_operand(t, FR_F32, EXTENTS(size), true);
    if (one_in(t, 3))
        inputs[RECURRENT_LENGTHS] = lengths_between(t, batch, 0, steps);
    Value *const *results = builder_node(t->b, &op_recurrent, &attrs, RECURRENT_INPUTS, inputs);
    static const char *const names[] = {"all", "hidden", "cell"};
    for (int i = 0; results && i < 2 + (attrs.cell == CELL_LSTM); i++)
        builder_output(t->b, names[i], results[i]);
    return NULL;
}

TEST(attention_takes_masks_groups_and_lengths) {
    run_cases(any_attention, 80, "attention ");
}

TEST(attention_may_round_to_bf16) {
    run_cases(bf16_attention, 40, "attention ");
}

TEST(recurrent_cells_take_lengths_and_both_directions) {
    run_cases(any_recurrent, 60, "recurrent ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_takes_masks_groups_and_lengths),
        cmocka_unit_test(attention_may_round_to_bf16),
        cmocka_unit_test(recurrent_cells_take_lengths_and_both_directions),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
