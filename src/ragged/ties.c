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

/* The symbols of one requirement: a pair, or two where a mask is reshaped to its tokens' batch. */
typedef struct Mentioned {
    int symbols[4], count; /* which is past them if there are more */
    InputAxis places[4];
} Mentioned;

static void mention(void *context, int symbol) {
    Mentioned *m = context;
    for (int i = 0; i < m->count && i < COUNT_OF(m->symbols); i++)
        if (m->symbols[i] == symbol)
            return;
    if (m->count < COUNT_OF(m->symbols))
        m->symbols[m->count] = symbol;
    m->count++;
}

static bool find_input_axis(const Graph *graph, int symbol, InputAxis *found) {
    for (int i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.at[i];
        for (int axis = 0; axis < value_rank(input); axis++) {
            *found = (InputAxis){input->index, axis};
            if (dim_symbol(value_extent(input, axis)) == symbol)
                return true;
        }
    }
    return false;
}

static void swap_mentioned(Mentioned *m, int i, int j) {
    const Mentioned old = *m;
    m->symbols[i] = old.symbols[j], m->places[i] = old.places[j];
    m->symbols[j] = old.symbols[i], m->places[j] = old.places[i];
}

/* Sorts them by axis, so that each stands beside its partner. */
static bool pair_up(const Graph *graph, Mentioned *m) {
    if (m->count != 2 && m->count != 4)
        return false;
    for (int i = 0; i < m->count; i++) {
        if (!find_input_axis(graph, m->symbols[i], &m->places[i]))
            return false;
        for (int j = i; j > 0 && m->places[j].axis < m->places[j - 1].axis; j--)
            swap_mentioned(m, j, j - 1);
    }
    return true;
}

/* With each pair equal, but for a `difference` in the last. */
static bool holds_at(Dim holds, const Mentioned *m, int64_t difference) {
    for (int i = 0; i < m->count; i++)
        holds = dim_substitute(holds, m->symbols[i], DIM((i < 2 ? 6 : 10) + (i == m->count - 1 ? difference : 0)));
    return dim_is(holds, 1);
}

/* But for special values such as 1. A wrong answer costs only a variant. */
static bool asks_for_equality(const Graph *graph, Dim holds, Mentioned *m) {
    dim_visit_symbols(holds, mention, m);
    return pair_up(graph, m) && holds_at(holds, m, 0) && !holds_at(holds, m, -2) && !holds_at(holds, m, 2);
}

static bool lies_within(Dim inner, Dim outer) {
    return dim_lowest(inner) >= dim_lowest(outer) && dim_highest(inner) <= dim_highest(outer);
}

/* Expressions were simplified by a symbol's bounds, so its replacement must lie within them. */
static void tie(const Graph *graph, Tying *t, const int *symbols, const InputAxis *places) {
    const Dim pair[] = {symbols_dim(graph->symbols, symbols[0]), symbols_dim(graph->symbols, symbols[1])};
    const int last = t->ties->count, older = symbols[1] < symbols[0];
    const int narrower = lies_within(pair[older], pair[!older]) ? older : !older;
    const Dim kept = pair[narrower], replaced = pair[!narrower];
    if (last == MOST_TIES || !lies_within(kept, replaced))
        return;
    for (int i = 0; i < last; i++)
        t->kept[i] = dim_same(t->kept[i], replaced) ? kept : t->kept[i];
    t->kept[last] = kept;
    t->replaced[last] = replaced;
    t->ties->pairs[last][0] = places[0];
    t->ties->pairs[last][1] = places[1];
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
    for (int i = 0; i < old->requirements.count; i++) {
        Mentioned m = {0};
        if (asks_for_equality(old, dim_replace_symbols(old->requirements.at[i].holds, representative, &t), &m))
            for (int first = 0; first < m.count; first += 2)
                tie(old, &t, &m.symbols[first], &m.places[first]);
    }
    ties->are_assumed = ties_hold(ties, inputs);
    if (!ties->count || !ties->are_assumed)
        return FR_OK;
    Pass pass = {.begin = substitute, .skip_subgraphs = true, .keep_constants = keep_constants};
    return graph_rewrite(graph, &pass, &t, error);
}
