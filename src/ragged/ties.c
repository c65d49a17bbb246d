#include "ragged/ties.h"

#include "graph/rewrite.h"
#include "passes/match/match.h"

typedef struct Tying {
    Ties *ties;
    Dim kept[MOST_TIES], replaced[MOST_TIES]; /* no symbol is in both */
} Tying;

static Dim representative(void *context, int symbol, Dim itself) {
    (void)symbol;
    const Tying *t = context;
    for (int i = 0; i < t->ties->count; i++)
        if (dim_same(t->replaced[i], itself))
            return t->kept[i];
    return itself;
}

typedef struct Mentioned {
    int symbols[2], count; /* a count of 3 stands for any more */
} Mentioned;

static void mention(void *context, int symbol) {
    Mentioned *m = context;
    for (int i = 0; i < m->count && i < 2; i++)
        if (m->symbols[i] == symbol)
            return;
    if (m->count < 2)
        m->symbols[m->count] = symbol;
    m->count += m->count < 3;
}

static bool holds_at(Dim holds, const Mentioned *m, int64_t first, int64_t second) {
    return dim_is(dim_substitute(dim_substitute(holds, m->symbols[0], DIM(first)), m->symbols[1], DIM(second)), 1);
}

/* Whether it asks that two symbols be equal, but for special values such as 1. A wrong answer costs only a variant. */
static bool asks_for_equality(Dim holds, Mentioned *m) {
    dim_visit_symbols(holds, mention, m);
    return m->count == 2 && holds_at(holds, m, 6, 6) && !holds_at(holds, m, 6, 8) && !holds_at(holds, m, 8, 6);
}

static bool find_input_axis(const Graph *graph, Dim symbol, InputAxis *found) {
    for (int i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.at[i];
        for (int axis = 0; axis < value_rank(input); axis++) {
            *found = (InputAxis){input->index, axis};
            if (dim_same(value_extent(input, axis), symbol))
                return true;
        }
    }
    return false;
}

/* Expressions were simplified by a symbol's bounds, so its replacement must have the same. */
static void tie(const Graph *graph, Tying *t, Dim kept, Dim replaced) {
    const int last = t->ties->count;
    if (dim_lowest(kept) != dim_lowest(replaced) || dim_highest(kept) != dim_highest(replaced) ||
        !find_input_axis(graph, kept, &t->ties->pairs[last][0]) ||
        !find_input_axis(graph, replaced, &t->ties->pairs[last][1]))
        return;
    for (int i = 0; i < last; i++)
        t->kept[i] = dim_same(t->kept[i], replaced) ? kept : t->kept[i];
    t->kept[last] = kept;
    t->replaced[last] = replaced;
    t->ties->count++;
}

static void substitute(Rewrite *r) {
    const Tying *t = r->context;
    for (int i = 0; i < t->ties->count; i++)
        rewrite_substitute(r, dim_symbol(t->replaced[i]), t->kept[i]);
}

fr_status graph_tie_extents(Graph **graph, const Tensor *const *inputs, bool keep_constants, Ties *ties,
                            fr_error *error) {
    const Graph *old = *graph;
    Tying t = {.ties = ties};
    if (old->slots.count || !(graph_may_have(old, &op_softmax) || graph_may_have(old, &op_attention)))
        return FR_OK;
    for (int i = 0; i < old->requirements.count && ties->count < MOST_TIES; i++) {
        Mentioned m = {0};
        if (!asks_for_equality(dim_replace_symbols(old->requirements.at[i].holds, representative, &t), &m))
            continue;
        int older = m.symbols[1] < m.symbols[0];
        tie(old, &t, symbols_dim(old->symbols, m.symbols[older]), symbols_dim(old->symbols, m.symbols[!older]));
    }
    ties->are_assumed = ties_hold(ties, inputs);
    if (!ties->count || !ties->are_assumed)
        return FR_OK;
    Pass pass = {.begin = substitute, .skip_subgraphs = true, .keep_constants = keep_constants};
    return graph_rewrite(graph, &pass, &t, error);
}
