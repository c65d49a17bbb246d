#include "graph/rewrite.h"

#include "graph/attrs.h"
#include "graph/builder_state.h"
#include "graph/inline.h"
#include "tensor/mapped_files.h"

#include <string.h>

/* Shared by a graph's rewrite and those of its subgraphs. */
typedef struct Job {
    void *context;
    Map substitutions; /* a symbol's number to its Dim */
    Pool scratch;
    /* An inlined graph may be inlined again, so the symbols that its nodes bind are replaced by new ones. */
    bool renews_symbols;
} Job;

typedef struct RewriteState {
    const Pass *pass;
    Job *job;
    Value **values; /* by the old value's id */
    bool *nameless; /* likewise, or NULL */
} RewriteState;

static const Pass plain_copy = {0};

static const Dim *substitution_for(const Job *job, int symbol) {
    return map_get(&job->substitutions, &symbol, sizeof symbol);
}

static Dim replace_symbol(void *job, int symbol, Dim itself) {
    const Dim *replacement = substitution_for(job, symbol);
    return replacement ? *replacement : itself;
}

Dim rewrite_dim(Rewrite *r, Dim dim) {
    Job *job = r->state->job;
    return job->substitutions.count ? dim_replace_symbols(dim, replace_symbol, job) : dim;
}

static void edit_dim(void *r, Dim *dim) {
    *dim = rewrite_dim(r, *dim);
}

Fact rewrite_fact(Rewrite *r, const Fact *old) {
    Fact fact = *old;
    for (int axis = 0; axis < fact.shape.rank; axis++)
        edit_dim(r, &fact.shape.at[axis]);
    return fact;
}

void rewrite_substitute(Rewrite *r, int symbol, Dim replacement) {
    Job *job = r->state->job;
    const Dim *kept = pool_copy(&job->scratch, &replacement, sizeof replacement);
    if (!kept || !map_put(&job->substitutions, &symbol, sizeof symbol, kept))
        builder_fail_memory(r->b);
}

bool rewrite_substitutes(const Rewrite *r, int symbol) {
    return substitution_for(r->state->job, symbol) != NULL;
}

static void carry_named_view(Builder *b, const Value *old, Value *replacement) {
    Value *base = replacement->layout.base;
    if (base->kind != VALUE_COMPUTED || base->named_view)
        return;
    if (base != replacement) {
        if (replacement->name && dim_same(shape_count(&replacement->fact.shape), shape_count(&base->fact.shape)))
            base->named_view = replacement;
    } else if (old->named_view && shape_same(&old->fact.shape, &base->fact.shape)) {
        Value *view = builder_allocate(b, 1, sizeof *view);
        if (!view)
            return;
        *view =
            (Value){.fact = {value_type(base), old->named_view->fact.shape, NULL}, .layout = old->named_view->layout};
        view->layout.base = base;
        builder_name(b, view, old->named_view->name);
        base->named_view = view;
    }
}

void rewrite_set(Rewrite *r, const Value *old, Value *replacement) {
    r->state->values[old->id] = replacement;
    if (!replacement || (r->state->nameless && r->state->nameless[old->id]))
        return;
    builder_name(r->b, replacement, old->name);
    carry_named_view(r->b, old, replacement);
}

void rewrite_forget_name(Rewrite *r, const Value *old) {
    RewriteState *state = r->state;
    if (state->nameless || (state->nameless = builder_allocate(r->b, (size_t)r->old->values.count, sizeof(bool))))
        state->nameless[old->id] = true;
}

Value *rewrite_get(Rewrite *r, const Value *old) {
    if (!old)
        return NULL;
    if (old->constant && !r->state->values[old->id])
        rewrite_set(r, old, builder_tensor_like(r->b, old->constant, old->fact.item));
    return r->state->values[old->id];
}

static void rewrite_into(Builder *b, const Graph *old, const Pass *pass, Job *job);

/* Replaces each subgraph in `attrs` by one that the caller releases, or by NULL after a failure. */
static void rewrite_subgraphs(Rewrite *r, const Op *op, void *attrs) {
    const RewriteState *state = r->state;
    bool untouched = state->pass->skip_subgraphs && !state->job->substitutions.count;
    FOR_EACH_FIELD(field, op) {
        if (field->kind != FIELD_GRAPH)
            continue;
        Graph **subgraph = &FIELD_AT(attrs, field, Graph *);
        if (untouched) {
            graph_retain(*subgraph);
            continue;
        }
        Builder inner;
        builder_begin_subgraph(&inner, r->b);
        rewrite_into(&inner, *subgraph, state->pass->skip_subgraphs ? &plain_copy : state->pass, state->job);
        *subgraph = builder_finish(&inner);
    }
}

static void renew_symbol(Rewrite *r, const Node *node, Dim old, Dim renewed) {
    if (node_binds(node, old))
        rewrite_substitute(r, dim_symbol(old), renewed);
}

static void renew_symbols(Rewrite *r, const Node *node, const Value *old, const Value *renewed) {
    for (int axis = 0; axis < value_rank(old) && axis < value_rank(renewed); axis++)
        renew_symbol(r, node, value_extent(old, axis), value_extent(renewed, axis));
    for (int i = 0, count = old->dims && renewed->dims ? fact_symbolic_count(&old->fact) : 0; i < count; i++)
        renew_symbol(r, node, old->dims[i], renewed->dims[i]);
}

Value *const *rewrite_copy(Rewrite *r, const Node *node, Value *const *inputs) {
    if (builder_failed(r->b))
        return NULL;
    Job *job = r->state->job;
    Node copy = *node;
    if (job->substitutions.count || node_subgraph(node, 0)) {
        void *attrs = attrs_copy(&job->scratch, node->op, node->attrs);
        copy.attrs = attrs;
        copy.epilogue = node->epilogue ? region_copy(&job->scratch, node->epilogue) : NULL;
        if (!attrs || (node->epilogue && !copy.epilogue))
            return builder_fail_memory(r->b);
        node_edit_dims(&copy, edit_dim, r);
        rewrite_subgraphs(r, node->op, attrs);
    }
    bool binds = node->first_symbol < node->end_symbol;
    Value *const *results = builder_add(r->b, &(NodeRequest){node->op, copy.attrs, copy.epilogue, node->input_count,
                                                             inputs, binds && !job->renews_symbols ? node : NULL});
    FOR_EACH_FIELD(field, node->op) {
        if (field->kind == FIELD_GRAPH)
            graph_release(FIELD_AT(copy.attrs, field, Graph *));
    }
    for (int i = 0; results && i < node->output_count; i++) {
        rewrite_set(r, node->outputs[i], results[i]);
        if (binds && job->renews_symbols)
            renew_symbols(r, node, node->outputs[i], results[i]);
    }
    return results;
}

static void visit_node(Rewrite *r, const Node *node, Value **inputs) {
    bool complete = true;
    r->b->name = node->name;
    for (int i = 0; i < node->input_count; i++) {
        inputs[i] = rewrite_get(r, node->inputs[i]);
        complete &= inputs[i] || !node->inputs[i];
    }
    const Pass *pass = r->state->pass;
    if (builder_failed(r->b) || (pass->visit && pass->visit(r, node, inputs)))
        return;
    /* What reads a value that the pass dropped is dead too, or else an output will be found missing. */
    if (complete)
        rewrite_copy(r, node, inputs);
    else if (node->first_symbol < node->end_symbol)
        builder_fail(r->b, FR_INVALID_ARGUMENT, "a pass dropped an input of %s", node_label(node).chars);
}

void rewrite_nodes(Rewrite *r) {
    VECTOR(Value *) inputs = {0};
    for (int n = 0; n < r->old->nodes.count && !builder_failed(r->b); n++) {
        const Node *node = r->old->nodes.at[n];
        if (VECTOR_RESERVE(&inputs, node->input_count + 1))
            visit_node(r, node, inputs.at);
        else
            builder_fail_memory(r->b);
        /* A pass that reads weights, to make others from them, must not leave the whole file resident. */
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && node->inputs[i]->constant)
                tensor_drop_pages(node->inputs[i]->constant);
    }
    VECTOR_FREE(&inputs);
}

void rewrite_requirements(Rewrite *r) {
    for (int i = 0; i < r->old->requirements.count && !builder_failed(r->b); i++) {
        const Requirement *old = &r->old->requirements.at[i];
        if (r->state->pass->drops && r->state->pass->drops(r, old))
            continue;
        r->b->name = old->node;
        if (!builder_require(r->b, rewrite_dim(r, old->holds), rewrite_dim(r, old->a), rewrite_dim(r, old->b),
                             old->what))
            error_context(r->b->error, "node '%s'", old->node);
    }
}

static void declare_input(Rewrite *r, const Value *old) {
    Fact fact = rewrite_fact(r, &old->fact);
    Value *input = builder_input(r->b, old->name, &fact);
    if (!input)
        return;
    Dim dims[MAX_SYMBOLIC_ELEMENTS];
    for (int i = 0, count = old->dims ? fact_symbolic_count(&old->fact) : 0; i < count; i++)
        dims[i] = rewrite_dim(r, old->dims[i]);
    input->dims = builder_copy_dims(r->b, &fact, old->dims ? dims : NULL);
    input->index = r->b->parent ? input->index : old->index;
    rewrite_set(r, old, input);
}

/* An input that the pass declared itself stands for the port of the old one with its name. */
static void declare_inputs(Rewrite *r) {
    int declared = r->b->parent ? 0 : r->b->graph->inputs.count;
    for (int i = 0; i < r->old->inputs.count; i++) {
        const Value *old = r->old->inputs.at[i];
        if (!rewrite_get(r, old)) {
            declare_input(r, old);
            continue;
        }
        for (int k = 0; k < declared; k++) {
            Value *input = r->b->graph->inputs.at[k];
            if (input->name && old->name && !strcmp(input->name, old->name))
                input->index = old->index;
        }
    }
}

void rewrite_declare_state(Rewrite *r) {
    for (int i = 0; i < r->old->slots.count; i++) {
        const Slot *slot = &r->old->slots.at[i];
        Fact fact = rewrite_fact(r, &slot->current->fact);
        if (!rewrite_get(r, slot->current))
            rewrite_set(r, slot->current, builder_slot(r->b, slot->name, &fact, rewrite_get(r, slot->initial)));
    }
    for (int i = 0; i < r->old->properties.count; i++)
        builder_property(r->b, r->old->properties.at[i].name, &r->old->properties.at[i].value);
}

void rewrite_set_slots(Rewrite *r) {
    for (int i = 0; i < r->old->slots.count && !builder_failed(r->b); i++) {
        const Slot *slot = &r->old->slots.at[i];
        const Value *current = rewrite_get(r, slot->current);
        if (current && current->kind == VALUE_SLOT && r->b->graph->slots.at[current->index].next == current)
            builder_set_slot(r->b, current, rewrite_get(r, slot->next));
    }
}

static void run_pass(Rewrite *r, void *unused) {
    (void)unused;
    const Pass *pass = r->state->pass;
    if (pass->begin)
        pass->begin(r);
    if (builder_failed(r->b))
        return;
    rewrite_requirements(r);
    declare_inputs(r);
    rewrite_declare_state(r);
    rewrite_nodes(r);
    if (pass->end && !builder_failed(r->b))
        pass->end(r);
    rewrite_set_slots(r);
    for (int i = 0, count = builder_failed(r->b) || r->b->graph->outputs.count ? 0 : r->old->outputs.count; i < count;
         i++)
        builder_output(r->b, r->old->outputs.at[i].name, rewrite_get(r, r->old->outputs.at[i].value));
}

static void with_rewrite(Builder *b, const Graph *old, const Pass *pass, Job *job, RewriteBody body, void *argument) {
    const char *name = b->name;
    RewriteState state = {pass, job, NEW_ARRAY(Value *, old->values.count), NULL};
    if (!state.values)
        builder_fail_memory(b);
    if (!builder_failed(b))
        body(&(Rewrite){b, old, job->context, &state}, argument);
    memory_free((void *)state.values);
    b->name = name;
}

static void rewrite_into(Builder *b, const Graph *old, const Pass *pass, Job *job) {
    with_rewrite(b, old, pass, job, run_pass, NULL);
}

static void free_job(Job *job) {
    map_free(&job->substitutions);
    pool_free(&job->scratch);
}

void rewrite_for_inlining(Builder *b, const Graph *graph, RewriteBody body, void *argument) {
    Job job = {.renews_symbols = true};
    with_rewrite(b, graph, &plain_copy, &job, body, argument);
    free_job(&job);
}

fr_status graph_rewrite(Graph **graph, const Pass *pass, void *context, fr_error *error) {
    Builder b;
    Job job = {.context = context};
    builder_begin(&b, (*graph)->symbols, error);
    b.keep_constants = pass->keep_constants;
    builder_inherit_allowance(&b, *graph);
    rewrite_into(&b, *graph, pass, &job);
    free_job(&job);
    Graph *result = builder_finish(&b);
    if (!result)
        return error->status;
    graph_release(*graph);
    *graph = result;
    return FR_OK;
}
