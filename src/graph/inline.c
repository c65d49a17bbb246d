/* One graph's nodes added to another. */
#include "graph/inline.h"

#include "graph/builder_state.h"

typedef struct Inlining {
    Value *const *inputs;
    Value **outputs;
} Inlining;

typedef struct OpenSymbols {
    const Rewrite *r;
    int symbol; /* the last that has no substitute, or -1 */
} OpenSymbols;

static void note_open_symbol(void *context, int symbol) {
    OpenSymbols *open = context;
    if (!rewrite_substitutes(open->r, symbol))
        open->symbol = symbol;
}

/* For an extent such as 2*S. */
static void solve_extent(Rewrite *r, Dim declared, Dim given) {
    OpenSymbols open = {r, -1};
    dim_visit_symbols(declared, note_open_symbol, &open);
    if (open.symbol < 0 || !dim_is_constant(given))
        return;
    Dim rest = rewrite_dim(r, declared);
    int count = symbols_count(r->old->symbols);
    int64_t *values = NEW_ARRAY(int64_t, count);
    for (int i = 0; values && i < count; i++)
        values[i] = SYMBOL_UNBOUND;
    if (!values)
        builder_fail_memory(r->b);
    else if (dim_solve(rest, given.value, values) == DIM_SOLVED && values[open.symbol] != SYMBOL_UNBOUND)
        rewrite_substitute(r, open.symbol, DIM(values[open.symbol]));
    memory_free(values);
}

static void take_bare_symbol(Rewrite *r, Dim declared, Dim given) {
    int symbol = dim_symbol(declared);
    if (symbol >= 0 && !rewrite_substitutes(r, symbol))
        rewrite_substitute(r, symbol, given);
}

static void require_extent(Rewrite *r, Dim declared, Dim given) {
    builder_require_equal(r->b, rewrite_dim(r, declared), given, "an input's extent must be as it was declared");
}

static void for_each_extent(Rewrite *r, Value *const *inputs, void (*match)(Rewrite *r, Dim declared, Dim given)) {
    for (int i = 0; i < r->old->inputs.count && !builder_failed(r->b); i++)
        for (int axis = 0; axis < value_rank(inputs[i]); axis++)
            match(r, value_extent(r->old->inputs.at[i], axis), value_extent(inputs[i], axis));
}

void rewrite_bind_inputs(Rewrite *r, Value *const *inputs) {
    for (int i = 0; i < r->old->inputs.count; i++) {
        const Value *old = r->old->inputs.at[i];
        Value *given = builder_capture(r->b, inputs[i]);
        if (!BUILDER_CHECK(r->b, given, "input %d of a subgraph is missing", i) ||
            !BUILDER_CHECK(r->b, value_type(given) == value_type(old) && value_rank(given) == value_rank(old),
                           "input %d of a subgraph is %s, but is given %s", i, fact_label(&old->fact).chars,
                           fact_label(&given->fact).chars))
            return;
        rewrite_set(r, old, given);
    }
    for_each_extent(r, inputs, take_bare_symbol);
    for_each_extent(r, inputs, solve_extent);
    for_each_extent(r, inputs, require_extent);
}

static void inline_graph(Rewrite *r, void *argument) {
    const Inlining *inlining = argument;
    rewrite_bind_inputs(r, inlining->inputs);
    rewrite_nodes(r);
    rewrite_requirements(r);
    for (int i = 0; i < r->old->outputs.count && !builder_failed(r->b); i++)
        inlining->outputs[i] = rewrite_get(r, r->old->outputs.at[i].value);
}

void builder_inline(Builder *b, const Graph *graph, Value *const *inputs, Value **outputs) {
    for (int i = 0; graph && i < graph->outputs.count; i++)
        outputs[i] = NULL;
    if (builder_failed(b))
        return;
    if (!graph || graph->symbols != b->graph->symbols || graph->slots.count)
        builder_fail(b, FR_INVALID_ARGUMENT, "an inlined graph must share its parent's symbols and have no state");
    else
        rewrite_for_inlining(b, graph, inline_graph, &(Inlining){inputs, outputs});
}
