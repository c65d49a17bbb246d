/* Attention, in the spellings of several exporters, becomes one node. */
#include "harness.h"

#include <float.h>
#include <math.h>

enum { HEADS = 4, FEATURES = 3, WIDTH = HEADS * FEATURES };

static Value *heads_of(Case *c, Value *x, int64_t heads) {
    Value *split = build_split_axis(c->b, linear_layer(c, x, heads * FEATURES), -1, DIM(heads), DIM(FEATURES));
    Value *shared = build_unsqueeze(c->b, build_swap_axes(c->b, split, 1, 2), 2);
    Shape shape = shared->fact.shape;
    shape.at[2] = DIM(HEADS / heads);
    return build_merge_axes(c->b, build_broadcast(c->b, shared, &shape), 1, 2);
}

/* The scale falls on the queries, on both operands or on the scores. */
static Value *scores_of(Case *c, Value *q, Value *k) {
    double scale = 1 / sqrt(FEATURES);
    int64_t place = pick(c, 0, 2);
    k = build_swap_axes(c->b, k, -1, -2);
    if (place == 0)
        return build_matmul(c->b, build_with(c->b, MAP_MUL, q, scale), k);
    if (place == 1)
        return build_matmul(c->b, build_with(c->b, MAP_MUL, q, sqrt(scale)), build_with(c->b, MAP_MUL, k, sqrt(scale)));
    return build_with(c->b, MAP_DIV, build_matmul(c->b, q, k), 1 / scale);
}

static Value *hidden_unless(Case *c, Value *shown, Value *scores, double low) {
    Value *zero = build_like(c->b, scores, 0), *number = build_like(c->b, scores, low);
    if (toss(c))
        return either_way(c, MAP_ADD, scores, build_select(c->b, shown, zero, number));
    return toss(c) ? build_select(c->b, shown, scores, number)
                   : build_select(c->b, build_unary(c->b, MAP_NOT, shown), number, scores);
}

static Value *attended(Case *c, Value *scores, Value *v, bool guarded) {
    Value *weights = build_softmax(c->b, scores, -1, false);
    if (guarded)
        weights = build_select(c->b, build_unary(c->b, MAP_IS_NAN, weights), build_like(c->b, weights, 0), weights);
    return build_merge_axes(c->b, build_swap_axes(c->b, build_matmul(c->b, weights, v), 1, 2), 2, 2);
}

static Value *sequence(Case *c) {
    return input_of(c->b, "x", FR_F32, "B,S,12");
}

static Value *padding_mask(Case *c) {
    return input_of(c->b, "mask", FR_BOOL, "B,1,1,S");
}

static Value *causal_mask(Case *c, Dim length, int64_t diagonal) {
    Value *query = build_with(c->b, MAP_ADD, build_iota(c->b, FR_I64, SHAPE(length, DIM(1)), 0), (double)diagonal);
    Value *key = build_iota(c->b, FR_I64, SHAPE(length), 0);
    return toss(c) ? build_binary(c->b, MAP_LESS_EQUAL, key, query)
                   : build_unary(c->b, MAP_NOT, build_binary(c->b, MAP_LESS, query, key));
}

static const Node *sole_attention(const Case *c) {
    ASSERT_NODES(c, &op_attention, 1);
    ASSERT_COUNT(c, count_copies(c->after), 0);
    return first_node(c->after, &op_attention);
}

TEST(padding_masks_and_the_nan_guard) {
    FOR_CASES(c, 40, 400) {
        Value *x = sequence(&c), *scores = scores_of(&c, heads_of(&c, x, HEADS), heads_of(&c, x, HEADS));
        bool infinite = toss(&c);
        scores = hidden_unless(&c, padding_mask(&c), scores, infinite ? -INFINITY : -FLT_MAX);
        check_all_passes(&c, attended(&c, scores, heads_of(&c, x, HEADS), infinite || toss(&c)));
        assert_true(dim_is(sole_attention(&c)->inputs[ATTENTION_BIAS]->layout.strides[2], 0));
        ASSERT_NODES(&c, &op_matmul, 1);
    }
}

TEST(only_the_true_diagonal_is_causal) {
    FOR_CASES(c, 30, 300) {
        Value *x = sequence(&c), *scores = scores_of(&c, heads_of(&c, x, HEADS), heads_of(&c, x, HEADS));
        int64_t diagonal = pick(&c, 0, 1);
        scores =
            hidden_unless(&c, causal_mask(&c, value_extent(x, 1), diagonal), scores, toss(&c) ? -INFINITY : -FLT_MAX);
        check_all_passes(&c, attended(&c, scores, heads_of(&c, x, HEADS), false));
        assert_int_equal(ATTRS(sole_attention(&c), AttentionAttrs)->causal, diagonal == 0);
        assert_int_equal(node_input(sole_attention(&c), ATTENTION_BIAS) == NULL, diagonal == 0);
    }
}

/* Under a finite mask, a row that is all padding attends to later keys too. */
TEST(causal_and_padding_come_apart_if_infinite) {
    FOR_CASES(c, 30, 300) {
        Value *x = sequence(&c), *scores = scores_of(&c, heads_of(&c, x, HEADS), heads_of(&c, x, HEADS));
        bool infinite = toss(&c);
        Value *shown = either_way(&c, MAP_AND, causal_mask(&c, value_extent(x, 1), 0), padding_mask(&c));
        scores = hidden_unless(&c, shown, scores, infinite ? -INFINITY : -FLT_MAX);
        check_all_passes(&c, attended(&c, scores, heads_of(&c, x, HEADS), true));
        assert_int_equal(ATTRS(sole_attention(&c), AttentionAttrs)->causal, infinite);
    }
}

TEST(repeated_key_heads_are_not_copied) {
    FOR_CASES(c, 12, 100) {
        int64_t key_heads = pick(&c, 1, 2);
        Value *x = sequence(&c), *memory = input_of(c.b, "memory", FR_F32, "B,T,12");
        Value *scores = scores_of(&c, heads_of(&c, x, HEADS), heads_of(&c, memory, key_heads));
        check_all_passes(&c, attended(&c, scores, heads_of(&c, memory, key_heads), false));
        assert_int_equal(value_extent(sole_attention(&c)->inputs[ATTENTION_K], 2).value, key_heads);
    }
}

TEST(capped_scores) {
    FOR_CASES(c, 6, 50) {
        Value *x = sequence(&c), *scores = scores_of(&c, heads_of(&c, x, HEADS), heads_of(&c, x, HEADS));
        scores = build_with(c.b, MAP_MUL, build_unary(c.b, MAP_TANH, build_with(c.b, MAP_DIV, scores, 2)), 2);
        check_all_passes(&c, attended(&c, scores, heads_of(&c, x, HEADS), false));
        assert_true(ATTRS(sole_attention(&c), AttentionAttrs)->softcap == 2);
    }
}

TEST(attention_between_the_pixels_of_an_image) {
    FOR_CASES(c, 6, 50) {
        Value *packed = planar_conv(&c, input_of(c.b, "image", FR_F32, "B,3,H,2"), 3L * WIDTH, 1, 1), *parts[3];
        Dim height = value_extent(packed, 2);
        packed = build_split_axis(c.b, build_merge_axes(c.b, packed, 2, 2), 1, DIM(HEADS), DIM(3L * FEATURES));
        for (int64_t i = 0; i < 3; i++)
            parts[i] = build_slice(c.b, packed, 2, DIM(i * FEATURES), DIM(FEATURES), 1);
        Value *scores = scores_of(&c, build_swap_axes(c.b, parts[0], 2, 3), build_swap_axes(c.b, parts[1], 2, 3));
        Value *y = build_matmul(c.b, parts[2], build_swap_axes(c.b, build_softmax(c.b, scores, -1, false), 2, 3));
        y = build_split_axis(c.b, build_merge_axes(c.b, y, 1, 2), 2, height, DIM(2));
        check_all_passes(&c, build_move_axis(c.b, planar_conv(&c, y, 4, 1, 1), 1, -1));
        ASSERT_NODES(&c, &op_attention, 1);
        ASSERT_KERNELS(&c, 4);
    }
}

TEST(weights_that_are_also_an_output_stay_apart) {
    FOR_CASES(c, 2, 20) {
        Value *x = sequence(&c), *scores = scores_of(&c, heads_of(&c, x, HEADS), heads_of(&c, x, HEADS));
        builder_output(c.b, "weights", build_softmax(c.b, scores, -1, false));
        check_all_passes(&c, attended(&c, scores, heads_of(&c, x, HEADS), false));
        ASSERT_NODES(&c, &op_attention, 0);
    }
}

TEST(relative_positions_with_a_symbolic_length) {
    FOR_CASES(c, 10, 100) {
        Value *x = input_of(c.b, "x", FR_F32, "B,T+1,12"), *positions = input_of(c.b, "p", FR_F32, "4,3,2*T+1");
        Value *q = heads_of(&c, x, HEADS), *k = heads_of(&c, x, HEADS);
        Value *by_content = scores_of(&c, build_add(c.b, q, WEIGHTS(&c, HEADS, 1, FEATURES)), k);
        Value *by_position =
            skewed(&c, build_matmul(c.b, build_add(c.b, q, WEIGHTS(&c, HEADS, 1, FEATURES)), positions));
        Value *scores = either_way(&c, MAP_ADD, by_content, build_with(c.b, MAP_MUL, by_position, 0.5));
        check_all_passes(&c, attended(&c, scores, heads_of(&c, x, HEADS), false));
        assert_non_null(node_input(sole_attention(&c), ATTENTION_RELATIVE));
        ASSERT_NODES(&c, &op_pad, 0);
    }
}

static Value *normalised(Case *c, Value *x) {
    return build_add(c->b, build_mul(c->b, build_norm(c->b, x, -1, 1e-2, false), vector_of(c, WIDTH)),
                     WEIGHTS(c, WIDTH));
}

static Value *feed_forward(Case *c, Value *x) {
    return linear_layer(c, build_unary(c->b, MAP_GELU, linear_layer(c, x, 20)), WIDTH);
}

static Value *self_attention(Case *c, Value *x) {
    Value *scores = scores_of(c, heads_of(c, x, HEADS), heads_of(c, x, HEADS));
    return linear_layer(c, attended(c, scores, heads_of(c, x, HEADS), toss(c)), WIDTH);
}

/* As torch.nn.MultiheadAttention has it: the sequence first, and the heads folded into the batch. */
static Value *sequence_first_attention(Case *c, Value *x) {
    Builder *b = c->b;
    Value *packed = linear_layer(c, build_swap_axes(b, x, 0, 1), 3L * WIDTH), *parts[3];
    Dim batch = value_extent(x, 0), length = value_extent(x, 1);
    for (int64_t i = 0; i < 3; i++) {
        Value *part = build_slice(b, packed, -1, DIM(i * WIDTH), DIM(WIDTH), 1);
        parts[i] =
            build_swap_axes(b, build_reshape(b, part, SHAPE(length, dim_mul(batch, DIM(HEADS)), DIM(FEATURES))), 0, 1);
    }
    Value *y = build_matmul(b, build_softmax(b, scores_of(c, parts[0], parts[1]), -1, false), parts[2]);
    y = linear_layer(c, build_reshape(b, build_swap_axes(b, y, 0, 1), SHAPE(dim_mul(length, batch), DIM(WIDTH))),
                     WIDTH);
    return build_swap_axes(b, build_split_axis(b, y, 0, length, batch), 0, 1);
}

TEST(a_layer_is_seven_kernels) {
    FOR_CASES(c, 24, 200) {
        Value *x = sequence(&c), *(*attend)(Case *, Value *) = toss(&c) ? self_attention : sequence_first_attention;
        bool norm_first = toss(&c);
        for (int block = 0; block < 4; block++) {
            Value *y = (block % 2 ? feed_forward : attend)(&c, norm_first ? normalised(&c, x) : x);
            x = either_way(&c, MAP_ADD, x, y);
            x = norm_first ? x : normalised(&c, x);
        }
        c.tolerance = 1e-4;
        check_all_passes(&c, x);
        ASSERT_KERNELS(&c, 14);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(padding_masks_and_the_nan_guard),
        cmocka_unit_test(only_the_true_diagonal_is_causal),
        cmocka_unit_test(causal_and_padding_come_apart_if_infinite),
        cmocka_unit_test(repeated_key_heads_are_not_copied),
        cmocka_unit_test(capped_scores),
        cmocka_unit_test(attention_between_the_pixels_of_an_image),
        cmocka_unit_test(weights_that_are_also_an_output_stay_apart),
        cmocka_unit_test(relative_positions_with_a_symbolic_length),
        cmocka_unit_test(a_layer_is_seven_kernels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
