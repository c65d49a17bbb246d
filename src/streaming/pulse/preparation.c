/* Brings a model into the form that the pulse pass follows, and finds its time and batch symbols. */
#include "base/text.h"
#include "passes/passes.h"
#include "streaming/pulse/pulser.h"

#include <string.h>

enum { MAX_LISTED_SYMBOLS = 8 };

typedef struct Candidates {
    int count;
    int at[MAX_LISTED_SYMBOLS]; /* in the order in which the inputs name them */
} Candidates;

typedef struct Preparation {
    int time;
    Dim renamed, frames;
    const char *length;
} Preparation;

static void note_symbol(void *context, int symbol) {
    Candidates *candidates = context;
    for (int i = 0; i < candidates->count; i++)
        if (candidates->at[i] == symbol)
            return;
    if (candidates->count < MAX_LISTED_SYMBOLS)
        candidates->at[candidates->count++] = symbol;
}

static void note_symbols(Candidates *candidates, const Value *input) {
    for (int axis = 0; axis < value_rank(input); axis++)
        dim_visit_symbols(value_extent(input, axis), note_symbol, candidates);
}

/* Of two symbols the batch is the one that is called so, or else the first. */
static int likely_time(Symbols *symbols, const Candidates *candidates) {
    if (candidates->count != 2)
        return candidates->count == 1 ? candidates->at[0] : -1;
    return candidates->at[!starts_ignoring_case(symbols_name(symbols, candidates->at[1]), "batch")];
}

static fr_status choose_time(const Graph *graph, const char *name, int *time, fr_error *error) {
    Candidates candidates = {0};
    for (int i = 0; i < graph->inputs.count; i++)
        note_symbols(&candidates, graph->inputs.at[i]);
    *time = name ? -1 : likely_time(graph->symbols, &candidates);
    Text list = {0};
    for (int i = 0; i < candidates.count; i++) {
        const char *candidate = symbols_name(graph->symbols, candidates.at[i]);
        *time = name && !strcmp(name, candidate) ? candidates.at[i] : *time;
        text_printf(&list, "%s%s", i ? ", " : "", candidate);
    }
    Label symbols = label_take(&list);
    if (!candidates.count)
        return fail(error, FR_UNSUPPORTED, "the model cannot stream: its inputs have no symbolic axis to be time");
    if (*time < 0)
        return fail(error, FR_INVALID_ARGUMENT, "name the time symbol, as SYMBOL=N: the inputs have %s", symbols.chars);
    return FR_OK;
}

/* The first input with a time axis sets the frames, and its one other symbol is the batch. */
static Dim leading_extent(const Graph *graph, int time, Dim *rows) {
    for (int i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.at[i];
        for (int axis = 0; axis < value_rank(input); axis++) {
            if (!dim_mentions(value_extent(input, axis), time))
                continue;
            Candidates symbols = {0};
            note_symbols(&symbols, input);
            *rows = symbols.count == 2 ? symbols_dim(graph->symbols, symbols.at[symbols.at[0] == time]) : DIM(0);
            return value_extent(input, axis);
        }
    }
    return DIM(0);
}

static Value *repeated_heads(Builder *b, Value *x, Dim heads) {
    if (dim_same(value_extent(x, 2), heads))
        return x;
    Shape shape = {5, {value_extent(x, 0), value_extent(x, 1), value_extent(x, 2), DIM(1), value_extent(x, 3)}};
    shape.at[3] = dim_div(heads, shape.at[2]);
    return build_merge_axes(b, build_broadcast(b, build_unsqueeze(b, x, 3), &shape), 2, 2);
}

/* Attention streams as its products and softmax do, with a key head for each query head. */
static bool expand_attention(Rewrite *r, const Node *node, Value *const *inputs) {
    if (node->op != &op_attention)
        return false;
    Value *operands[ATTENTION_INPUTS] = {0}, *result = NULL;
    for (int i = 0; i < node->input_count; i++)
        operands[i] = i == ATTENTION_K || i == ATTENTION_V
                          ? repeated_heads(r->b, inputs[i], value_extent(inputs[ATTENTION_Q], 2))
                          : inputs[i];
    if (!builder_failed(r->b))
        op_attention.expand(r->b, node, operands, &result);
    rewrite_set(r, node->outputs[0], result);
    return true;
}

static const Value *input_named(const Graph *graph, const char *name) {
    for (int i = 0; name && i < graph->inputs.count; i++)
        if (graph->inputs.at[i]->name && !strcmp(graph->inputs.at[i]->name, name))
            return graph->inputs.at[i];
    return NULL;
}

static void rename_time(Rewrite *r) {
    const Preparation *preparation = r->context;
    if (r->b->parent)
        return;
    rewrite_substitute(r, preparation->time, preparation->renamed);
    const Value *length = input_named(r->old, preparation->length);
    if (!length)
        return;
    Fact fact = rewrite_fact(r, &length->fact);
    Value *frames = build_cast(r->b, build_dim(r->b, FR_I64, rewrite_dim(r, preparation->frames)), fact.type);
    rewrite_set(r, length, build_broadcast(r->b, frames, &fact.shape));
}

/* A stream has whatever length it comes to. */
static void drop_requirements_on_time(Graph *graph, int time) {
    int kept = 0;
    for (int i = 0; i < graph->requirements.count; i++)
        if (!dim_mentions(graph->requirements.at[i].holds, time))
            graph->requirements.at[kept++] = graph->requirements.at[i];
    graph->requirements.count = kept;
}

/* Time becomes a symbol that is bounded by what the model accepts, which clears `min(S, 5000)` out of the extents. */
static fr_status lay_timeline(Graph **graph, const PulseOptions *options, int time, Pulser *p, fr_error *error) {
    Symbols *symbols = (*graph)->symbols;
    Preparation preparation = {time, symbols_fresh(symbols, 0, INT64_MAX), leading_extent(*graph, time, &p->rows),
                               options->length};
    TRY(dim_status(preparation.renamed, error));
    TRY(timeline_open(*graph, time, preparation.frames, options->frames, &p->timeline, error));
    p->symbol_name = symbols_name(symbols, time);
    p->timeline.symbol = dim_symbol(preparation.renamed);
    if (p->timeline.is_bounded)
        symbols_narrow(symbols, p->timeline.symbol, 0, p->timeline.horizon * p->timeline.step);
    TRY(graph_rewrite(graph, &(Pass){.begin = rename_time}, &preparation, error));
    drop_requirements_on_time(*graph, p->timeline.symbol);
    return FR_OK;
}

fr_status lower_whole(Source *source, const PulseOptions *options, Graph **graph, fr_error *error) {
    Lowering lowering = {.source = source,
                         .pins = NEW_ARRAY(unsigned char, source->input_count),
                         .fixed = options->fixed,
                         .fixed_count = options->fixed_count};
    fr_status status = lowering.pins ? source_lower(&lowering, graph, error) : fail_memory(error);
    memory_free(lowering.pins);
    if (status == FR_OK && !*graph)
        return fail(error, FR_UNSUPPORTED, "the model cannot stream: its shapes are known only once it has its inputs");
    return status;
}

fr_status prepare_for_pulse(const PulseOptions *options, Graph **graph, Pulser *p, fr_error *error) {
    int time;
    if ((*graph)->slots.count)
        return fail(error, FR_UNSUPPORTED, "the model cannot be pulsed: it keeps a state between runs already");
    if (options->length && !input_named(*graph, options->length))
        return fail(error, FR_INVALID_ARGUMENT, "the model has no input '%s' to tie to the length", options->length);
    TRY(choose_time(*graph, options->symbol, &time, error));
    TRY(lay_timeline(graph, options, time, p, error));
    TRY(passes_portable(graph, &(PortableOptions){0}, error));
    TRY(graph_rewrite(graph, &(Pass){.visit = expand_attention, .skip_subgraphs = true}, NULL, error));
    drop_requirements_on_time(*graph, p->timeline.symbol);
    return timeline_add_symbols(&p->timeline, (*graph)->symbols, error);
}
