/* Exporters spell the causal mask in too many ways to match. So each attention's mask is computed, with no padding, at
 * both ends of the context, and must there be the causal one with a single window. */
#include "base/arithmetic.h"
#include "generate/recognize/parts.h"
#include "passes/match/attention.h"

typedef struct Probe {
    Decoding *d;
    int64_t past, count;
    bool sets_windows;
} Probe;

static void begin(Rewrite *r) {
    const Probe *probe = r->context;
    const Decoding *d = probe->d;
    Builder *b = r->b;
    if (b->parent)
        return;
    if (!dim_is_constant(d->step.batch))
        rewrite_substitute(r, dim_symbol(d->step.batch), DIM(1));
    rewrite_substitute(r, dim_symbol(d->step.count), DIM(probe->count));
    rewrite_substitute(r, dim_symbol(d->past), DIM(probe->past));
    const Value *mask = r->old->inputs.at[GIVEN_MASK], *positions = r->old->inputs.at[GIVEN_POSITIONS];
    Fact whole = rewrite_fact(r, &mask->fact), fresh = rewrite_fact(r, &positions->fact);
    rewrite_set(r, mask, build_full(b, FR_I32, &whole.shape, 1));
    rewrite_set(r, positions, build_with(b, MAP_ADD, build_iota(b, FR_I32, &fresh.shape, 1), (double)probe->past));
}

typedef enum Sight { SIGHT_HIDDEN, SIGHT_SHOWN, SIGHT_BIASED } Sight;

/* `bias` is dense, with extent 1 where it repeats, or NULL. */
static Sight sight_of(const Probe *probe, const AttentionAttrs *attrs, const Tensor *bias, int64_t matrix,
                      int64_t query, int64_t key) {
    int64_t age = probe->past + query - key;
    if (((attrs->causal || attrs->window) && age < 0) || (attrs->window && age >= attrs->window))
        return SIGHT_HIDDEN;
    if (!bias)
        return SIGHT_SHOWN;
    int64_t rows = bias->shape[2], columns = bias->shape[3];
    double term = tensor_real(bias, (matrix * rows + query % rows) * columns + key % columns);
    if (bias->type == FR_BOOL)
        return term != 0 ? SIGHT_SHOWN : SIGHT_HIDDEN;
    return term == 0 ? SIGHT_SHOWN : hides_key(term) ? SIGHT_HIDDEN : SIGHT_BIASED;
}

static int64_t window_of_last_query(const Probe *probe, const AttentionAttrs *attrs, const Tensor *bias) {
    int64_t keys = probe->past + probe->count, first = 0;
    while (first + 1 < keys && sight_of(probe, attrs, bias, 0, probe->count - 1, first) == SIGHT_HIDDEN)
        first++;
    return first ? keys - first : 0;
}

static bool is_causal(const Probe *probe, const AttentionAttrs *attrs, const Tensor *bias, int64_t window) {
    for (int64_t matrix = 0; matrix < (bias ? bias->shape[0] * bias->shape[1] : 1); matrix++)
        for (int64_t query = 0; query < probe->count; query++)
            for (int64_t key = 0; key < probe->past + probe->count; key++) {
                int64_t age = probe->past + query - key;
                bool shown = age >= 0 && (!window || age < window);
                if (sight_of(probe, attrs, bias, matrix, query, key) != (shown ? SIGHT_SHOWN : SIGHT_HIDDEN))
                    return false;
            }
    return true;
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    const Probe *probe = r->context;
    if (node->op != &op_attention || r->b->parent)
        return false;
    bool has_bias = node_input(node, ATTENTION_BIAS);
    const Tensor *bias = has_bias ? builder_constant(r->b, build_narrowed(r->b, inputs[ATTENTION_BIAS])) : NULL;
    int64_t *window = &probe->d->windows[node->id];
    if (probe->sets_windows)
        *window = window_of_last_query(probe, node->attrs, bias);
    if ((has_bias && (!bias || !tensor_count(bias))) || node_input(node, ATTENTION_RELATIVE) ||
        !is_causal(probe, node->attrs, bias, *window))
        builder_fail(r->b, FR_UNSUPPORTED, NO_DECODER "%s has a bias, or a mask that is neither causal nor a window",
                     node_label(node).chars);
    return false;
}

fr_status find_windows(Graph *graph, Decoding *d, fr_error *error) {
    int64_t few = min_i64(d->step.context, 3);
    Probe probes[] = {{d, d->step.context - few, few, true}, {d, d->step.context / 2, 1, false}, {d, 0, few, false}};
    for (int i = 0; i < COUNT_OF(probes); i++) {
        Graph *copy = graph_retain(graph);
        fr_status status = graph_rewrite(&copy, &(Pass){.begin = begin, .visit = visit}, &probes[i], error);
        graph_release(copy);
        TRY(status);
    }
    return FR_OK;
}
