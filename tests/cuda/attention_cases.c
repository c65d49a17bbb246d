#include "cuda/cases.h"
#include "cuda/operands.h"

#include <math.h>

typedef struct Heads {
    int64_t batches, heads, queries, keys;
} Heads;

/* A mask or an addend, for each key or for each score. */
static Value *add_bias(Case *c, fr_type type, Heads h) {
    bool is_full = one_in(c, 2);
    int64_t shape[] = {h.batches, is_full ? h.heads : 1, is_full ? h.queries : 1, h.keys};
    Value *bias = one_in(c, 2) ? add_operand(c, type, false, 2, 4, shape)
                               : case_given(c, random_tensor(c->random, FR_BOOL, 4, shape));
    print_message(", %s %s bias", is_full ? "full" : "key", type_name(value_type(bias)));
    return build_broadcast(c->b, bias, &(Shape){4, {DIM(h.batches), DIM(h.heads), DIM(h.queries), DIM(h.keys)}});
}

static Value *any_attention(Case *c, fr_type type, int64_t batches, int64_t queries, int64_t keys) {
    int64_t key_heads = pick(c, 1, 2), head = one_in(c, 2) ? 64 : pick_width(c, 136, false);
    int64_t value_head = one_in(c, 5) ? pick_width(c, 128, false) : head;
    Heads h = {batches, key_heads * pick(c, 1, 2), queries, keys};
    AttentionAttrs attrs = {.scale = 4 / sqrt((double)head),
                            .softcap = one_in(c, 8) ? 3 : 0,
                            .causal = one_in(c, 4),
                            .zero_hidden_rows = true};
    attrs.window = one_in(c, attrs.causal ? 2 : 6) ? pick(c, 1, 100) : 0;
    print_message("%s attention of %ld x %ld heads of %ld and %ld, %ld queries, %ld keys, causal %d, window %ld",
                  type_name(type), h.batches, h.heads, head, value_head, h.queries, h.keys, attrs.causal, attrs.window);
    Value *inputs[ATTENTION_INPUTS] = {add_operand(c, type, false, 1, EXTENTS(h.batches, h.queries, h.heads, head))};
    inputs[ATTENTION_K] =
        build_swap_axes(c->b, add_operand(c, type, false, 1, EXTENTS(h.batches, key_heads, h.keys, head)), 1, 2);
    inputs[ATTENTION_V] = add_operand(c, type, false, 1, EXTENTS(h.batches, h.keys, key_heads, value_head));
    if (one_in(c, 2)) {
        inputs[ATTENTION_BIAS] = add_bias(c, type, h);
        attrs.hidden_score = one_in(c, 3) ? -2 : 0;
    }
    if (one_in(c, 4)) {
        print_message(", relative");
        inputs[ATTENTION_RELATIVE] =
            add_operand(c, type, false, 2, EXTENTS(h.batches, h.heads, h.queries, 2 * h.keys - 1));
        attrs.relative_scale = 0.5;
        attrs.relative_offset = DIM(h.keys - 1);
    }
    if (one_in(c, 4)) {
        print_message(", lengths");
        inputs[ATTENTION_LENGTHS] =
            case_given(c, random_tensor_between(c->random, FR_I32, 1, &h.batches, 0, (double)h.keys));
    }
    print_message("\n");
    return builder_op(c->b, &op_attention, &attrs, ATTENTION_INPUTS, inputs);
}

Value *attention_case(Case *c, fr_type type, int64_t size) {
    int64_t batches = pick(c, 1, 2), queries = pick(c, 1, 150 * size);
    return any_attention(c, type, batches, queries, pick_width(c, 200 * size, false));
}

/* With heads enough that a group has several turns. */
Value *short_attention_case(Case *c, fr_type type, int64_t size) {
    int64_t batches = size == 1 ? pick(c, 1, 6) : pick(c, 1, 80), queries = pick(c, 1, toss(c) ? 64 : 300);
    return any_attention(c, type, batches, queries, pick(c, 1, batches * queries > 5000 ? 70 : 256));
}

/* A bias for each head, plus a mask for each sequence or for each window. */
Value *biased_attention_case(Case *c, fr_type type, int64_t size) {
    int64_t images = pick(c, 2, 3), windows = pick(c, 2, 3), heads = pick(c, 2, 3),
            tokens = pick_width(c, 80 * size, false) + 8;
    bool by_window = toss(c), has_both = !by_window || toss(c);
    print_message("%s attention of %ld x %ld x %ld heads over %ld tokens; by window %d, two terms %d\n",
                  type_name(type), images, windows, heads, tokens, by_window, has_both);
    Value *inputs[ATTENTION_INPUTS] = {0};
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++)
        inputs[i] = add_operand(c, type, false, 1, EXTENTS(images * windows, tokens, heads, 32));
    Shape all = {5, {DIM(images), DIM(windows), DIM(heads), DIM(tokens), DIM(tokens)}};
    Value *bias =
        by_window
            ? build_merge_axes(
                  c->b,
                  build_broadcast(c->b, add_operand(c, type, false, 3, EXTENTS(windows, 1, tokens, tokens)), &all), 0,
                  2)
            : add_operand(c, type, false, 3, EXTENTS(images * windows, 1, 1, tokens));
    inputs[ATTENTION_BIAS] =
        has_both ? build_add(c->b, bias, add_operand(c, type, toss(c), 3, EXTENTS(heads, tokens, tokens))) : bias;
    return builder_op(c->b, &op_attention, &(AttentionAttrs){.scale = 0.5}, ATTENTION_INPUTS, inputs);
}
