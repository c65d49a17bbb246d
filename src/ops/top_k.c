#include "ops/loops.h"
#include "ops/ranking.h"
#include "ops/rules.h"

#include <string.h>

static void infer_top_k(Builder *b, const Node *node) {
    const TopKAttrs *attrs = node->attrs;
    const Value *x = node->inputs[0];
    if (!check_number(b, x, "the input") || !check_axis(b, attrs->axis, x) ||
        !builder_require_at_most(b, attrs->k, value_extent(x, (int)attrs->axis), "k must not exceed the axis"))
        return;
    Shape shape = x->fact.shape;
    shape.at[attrs->axis] = attrs->k;
    builder_result(b, value_type(x), &shape);
    builder_result(b, FR_I64, &shape);
}

static Ranked ranked_at(const Evaluation *e, Lines lines, int64_t start, int64_t index) {
    const Tensor *x = &e->in[0];
    uint64_t key = ascending_key(x->type, scalar_load(x->type, element_at(x, start + index * lines.stride)));
    return (Ranked){ATTRS(e->node, TopKAttrs)->largest ? ~key : key, index};
}

/* Leaves the best k sorted at the front. Whenever the room for 2k is full, the worse half goes and sets the bar. */
static void select_best(const Evaluation *e, Lines lines, int64_t start, int64_t k, Ranked *best) {
    uint64_t bar = UINT64_MAX;
    int64_t count = 0;
    for (int64_t i = 0; i < lines.length; i++) {
        Ranked next = ranked_at(e, lines, start, i);
        if (next.key <= bar)
            best[count++] = next;
        if (count == 2 * k || i == lines.length - 1) {
            ranked_select(best, count, k);
            count = k;
            bar = best[k - 1].key;
        }
    }
}

static void sift_up(Ranked *heap, int64_t hole, Ranked item) {
    for (; hole > 0 && ranks_before(heap[(hole - 1) / 2], item); hole = (hole - 1) / 2)
        heap[hole] = heap[(hole - 1) / 2];
    heap[hole] = item;
}

/* The first k + 1 make a heap, from which the worst goes. It goes again before each later one that is better. */
static void select_by_heap(const Evaluation *e, Lines lines, int64_t start, int64_t k, Ranked *heap) {
    for (int64_t i = k; i >= 0; i--)
        ranked_sift_down(heap, k + 1, i, ranked_at(e, lines, start, i));
    ranked_sift_down(heap, k, 0, heap[k]);
    for (int64_t i = k + 1; i < lines.length; i++) {
        Ranked next = ranked_at(e, lines, start, i);
        if (ranks_before(next, heap[0])) {
            ranked_sift_down(heap, k - 1, 0, heap[k - 1]);
            sift_up(heap, k - 1, next);
        }
    }
}

static fr_status evaluate_top_k(Evaluation *e) {
    int axis = (int)ATTRS(e->node, TopKAttrs)->axis;
    Lines from = lines_along(&e->in[0], axis), to = lines_along(&e->out[0], axis);
    Ranked *best = NEW_ARRAY(Ranked, to.count ? min_i64(2 * to.length, from.length) : 0);
    if (!best)
        return fail_memory(e->error);
    for (int64_t line = 0; line < to.count; line++) {
        int64_t start = line_start(from, line), offset = line_start(to, line);
        bool by_heap = e->node->op == &op_top_k_heap && to.length < from.length;
        (by_heap ? select_by_heap : select_best)(e, from, start, to.length, best);
        for (int64_t i = 0; i < to.length; i++, offset += to.stride) {
            memcpy(element_at(&e->out[0], offset), element_at(&e->in[0], start + best[i].index * from.stride),
                   type_size(e->in[0].type));
            ((int64_t *)e->out[1].data)[offset] = best[i].index;
        }
    }
    memory_free(best);
    return FR_OK;
}

#define TOP_K_OP                                                                                                       \
    .flags = OP_ARITHMETIC, .min_inputs = 1, .max_inputs = 1,                                                          \
    OP_ATTRS(TopKAttrs, FIELD(TopKAttrs, axis, FIELD_INT), FIELD(TopKAttrs, k, FIELD_DIM),                             \
             FIELD(TopKAttrs, largest, FIELD_BOOL)),                                                                   \
    .infer = infer_top_k, .evaluate = evaluate_top_k

const Op op_top_k = {.name = "top_k", TOP_K_OP};
const Op op_top_k_heap = {.name = "top_k_heap", TOP_K_OP};
