/* A document's graph: which of its statements are needed, and its inputs, outputs and properties. */
#include "formats/nnef/operations/operations.h"

#include <string.h>

typedef struct Walk {
    Scope scope;
    Reader *reader;
    const Fragment *graph;
    const GraphRequest *request;
    Item given;     /* the inputs of a nested model */
    Map parameters; /* those not yet assigned, to their Exprs */
    Map updated;    /* the variables that `update` changes */
    Value **inputs; /* by parameter, then by fed tensor; NULL where pruned */
} Walk;

static const char *first_name(const Expr *target) {
    return target->kind == EXPR_NAME ? target->text : first_name(target->parts[0]);
}

static bool is_call_of(const Expr *expr, const char *name) {
    return expr->kind == EXPR_CALL && strcmp(expr->text, name) == 0;
}

/* A user names a tensor as the model's ports do. Of an input and an output with one name, this is the first. */
static const char *identifier_of(const Walk *walk, const char *name, bool prefers_input) {
    const Expr *lists[] = {walk->graph->results, walk->graph->parameters};
    for (int k = 0; k < 2; k++)
        for (int i = 0; i < lists[k ^ prefers_input]->count; i++)
            if (strcmp(model_real_name(walk->scope.model, lists[k ^ prefers_input]->parts[i]->label), name) == 0)
                return lists[k ^ prefers_input]->parts[i]->label;
    return name;
}

static int feed_index(const Walk *walk, const char *identifier) {
    for (int i = 0; i < walk->request->feed_count; i++)
        if (strcmp(identifier_of(walk, walk->request->feed[i], true), identifier) == 0)
            return i;
    return -1;
}

static void mark_used(Walk *walk, Map *live, const Expr *expr, int depth) {
    if (expr->kind == EXPR_NAME && feed_index(walk, expr->text) < 0)
        reader_put(walk->reader, live, expr->text, expr);
    for (int i = 0; i < expr->count && depth < LIMIT_EVALUATION_DEPTH; i++)
        mark_used(walk, live, expr->parts[i], depth + 1);
}

/* Takes the target's names out of `live`, and tells whether any was in it. */
static bool settle(Walk *walk, Map *live, const Expr *target) {
    bool was_live = target->kind == EXPR_NAME && map_get_text(live, target->text);
    if (was_live)
        reader_put(walk->reader, live, target->text, NULL);
    for (int i = 0; i < target->count; i++)
        was_live |= settle(walk, live, target->parts[i]);
    return was_live;
}

static int output_count(const Walk *walk) {
    return walk->request->select_count ? walk->request->select_count : walk->graph->results->count;
}

static const char *output_identifier(const Walk *walk, int index) {
    return walk->request->select_count ? identifier_of(walk, walk->request->select[index], false)
                                       : walk->graph->results->parts[index]->label;
}

/* Backwards, since tract's files assign a name more than once. What changes state is always needed. */
static void find_needed(Walk *walk, bool *needed) {
    bool prunes = walk->request->select_count || walk->request->feed_count;
    Map live = {0};
    for (int i = 0; i < output_count(walk); i++)
        mark_used(walk, &live, &(Expr){.kind = EXPR_NAME, .text = output_identifier(walk, i)}, 0);
    for (int i = walk->graph->count - 1; i >= 0; i--) {
        const Expr *value = walk->graph->body[i].value, *variable = expr_member(value, "variable");
        bool updates = is_call_of(value, "update") && value->count;
        if (updates && (variable = variable ? variable : value->parts[0])->kind == EXPR_NAME)
            reader_put(walk->reader, &walk->updated, variable->text, variable);
        needed[i] = !prunes || settle(walk, &live, walk->graph->body[i].target) || updates ||
                    is_call_of(value, EXTENSION_PREFIX "set_state") || expr_member(value, "binds");
        if (needed[i] && prunes)
            mark_used(walk, &live, value, 0);
    }
    for (int i = 0; i < walk->request->select_count; i++)
        if (map_get_text(&live, output_identifier(walk, i)))
            builder_fail(walk->reader->b, FR_INVALID_INPUT, "the model has no tensor named '%s'",
                         walk->request->select[i]);
    map_free(&live);
}

/* What applies to the graph's own names alone: quantisation, variables that change, and the names of values. */
static void finish_name(Walk *walk, const Expr *target) {
    for (int i = 0; i < target->count; i++)
        finish_name(walk, target->parts[i]);
    Builder *b = walk->reader->b;
    if (target->kind != EXPR_NAME || builder_failed(b))
        return;
    const char *name = target->text;
    const Expr *entry = map_get_text(&walk->scope.model->quantization, name);
    int fed = feed_index(walk, name);
    Item item =
        fed < 0 ? scope_get(&walk->scope, name) : item_of_tensor(walk->inputs[walk->graph->parameters->count + fed]);
    item = entry ? quantization_apply(&walk->scope, entry, item) : item;
    if (map_get_text(&walk->updated, name)) {
        Value *initial = item_tensor(b, item);
        Shape shape = shape_of(initial);
        item = item_of_tensor(
            nnef_state(&(Call){.b = b, .model = walk->scope.model}, "", type_of(initial), &shape, initial));
    }
    if (item.kind == ITEM_TENSOR && !walk->reader->model_depth)
        builder_name(b, item.tensor, model_real_name(walk->scope.model, name));
    scope_set(&walk->scope, name, item);
}

static void execute(Walk *walk, const Assignment *assignment) {
    Model *model = walk->scope.model;
    Builder *b = walk->reader->b;
    const char *name = first_name(assignment->target);
    Expr *const *parameter = map_get_text(&walk->parameters, name);
    int index = parameter ? (int)(parameter - walk->graph->parameters->parts) : 0;
    int inputs_before = b->graph->inputs.count;
    if (!walk->reader->model_depth)
        b->name = walk->reader->statement = model_real_name(model, name);
    if (parameter) {
        model->input_name = model_real_name(model, name);
        model->input_given = walk->given.kind ? item_stored(b, walk->given.at[index], FR_NO_TYPE) : NULL;
        model->input_quantization = map_get_text(&model->quantization, name);
        reader_put(walk->reader, &walk->parameters, name, NULL);
    }
    scope_execute(&walk->scope, assignment);
    BUILDER_CHECK(b, !model->input_name, "the graph's parameter '%s' is not declared by `external`", name);
    if (parameter && b->graph->inputs.count > inputs_before)
        walk->inputs[index] = b->graph->inputs.at[inputs_before];
    finish_name(walk, assignment->target);
}

static void walk_graph(Walk *walk, Model *model, const GraphRequest *request) {
    Reader *reader = walk->reader = model->reader;
    const Fragment *graph = walk->graph = &model->document.graph;
    walk->scope.model = model;
    walk->request = request;
    if (builder_failed(reader->b))
        return;
    int count = graph->parameters->count;
    bool *needed = reader_allocate(reader, (size_t)graph->count, sizeof *needed);
    walk->inputs = (Value **)reader_allocate(reader, (size_t)count + (size_t)request->feed_count, sizeof(Value *));
    if (builder_failed(reader->b))
        return;
    for (int i = 0; i < count; i++)
        reader_put(reader, &walk->parameters, graph->parameters->parts[i]->label,
                   (const void *)&graph->parameters->parts[i]);
    find_needed(walk, needed);
    for (int i = 0; i < request->feed_count; i++) {
        reader->statement = request->feed[i];
        walk->inputs[count + i] = builder_input(reader->b, request->feed[i], &request->fed->outputs.at[i].value->fact);
        finish_name(walk, &(Expr){.kind = EXPR_NAME, .text = identifier_of(walk, request->feed[i], true)});
    }
    for (int i = 0; i < graph->count && !builder_failed(reader->b); i++)
        if (needed[i])
            execute(walk, &graph->body[i]);
    for (int i = 0; i < count && !request->select_count && !request->feed_count; i++)
        BUILDER_CHECK(reader->b, !map_get_text(&walk->parameters, graph->parameters->parts[i]->label),
                      "the graph's parameter '%s' is never declared", graph->parameters->parts[i]->label);
}

static void walk_free(Walk *walk) {
    map_free(&walk->scope.names);
    map_free(&walk->parameters);
    map_free(&walk->updated);
}

/* The statements declare the inputs in any order, and the ports follow the graph's parameters. */
static void order_inputs(const Walk *walk, Graph *graph) {
    int placed = 0;
    for (int i = 0; i < walk->graph->parameters->count + walk->request->feed_count; i++)
        if (walk->inputs[i])
            graph->inputs.at[walk->inputs[i]->index = placed++] = walk->inputs[i];
}

static void read_properties(Model *model) {
    const Fragment *fragment = map_get_text(&model->fragments, "tract_core_properties");
    Builder *b = model->reader->b;
    Item pairs = fragment ? item_list(b, evaluate(&(Scope){.model = model}, fragment->body[0].value)) : (Item){0};
    for (int i = 0; i < pairs.count; i++) {
        const char *name = item_text(b, item_part(b, pairs.at[i], 0));
        const Tensor *value = builder_constant(b, item_stored(b, item_part(b, pairs.at[i], 1), FR_NO_TYPE));
        if (value) /* one that holds symbols has no value here */
            builder_property(b, name, value);
    }
}

static void read_requirements(Model *model) {
    const Fragment *fragment = map_get_text(&model->fragments, EXTENSION_PREFIX "requirements");
    Scope scope = {.model = model};
    if (fragment)
        fragment_execute(&scope, fragment);
    map_free(&scope.names);
}

void model_build(Model *model, const GraphRequest *request) {
    Builder *b = model->reader->b;
    Walk walk = {0};
    walk_graph(&walk, model, request);
    if (!builder_failed(b) && BUILDER_CHECK(b, output_count(&walk), "the graph has no outputs")) {
        order_inputs(&walk, b->graph);
        for (int i = 0; i < output_count(&walk); i++) {
            const char *identifier = output_identifier(&walk, i);
            builder_output(b, model_real_name(model, identifier),
                           item_stored(b, scope_get(&walk.scope, identifier), FR_NO_TYPE));
        }
        read_properties(model);
        if (request->pulsed && !request->widens)
            pulsed_add_lengths(model->reader, request->pulsed, request->whole);
        if (!request->select_count && !request->feed_count)
            read_requirements(model);
        model_require_assertions(model);
    }
    walk_free(&walk);
}

Item model_call(Model *model, Item inputs) {
    Builder *b = model->reader->b;
    const Fragment *graph = &model->document.graph;
    if (builder_failed(b) ||
        !BUILDER_CHECK(b, inputs.count == graph->parameters->count, "the model takes %d inputs, not %d",
                       graph->parameters->count, inputs.count))
        return (Item){0};
    static const GraphRequest whole = {0};
    Walk walk = {.given = inputs};
    walk_graph(&walk, model, &whole);
    Item tuple;
    Item *results = reader_list(model->reader, ITEM_TUPLE, graph->results->count, &tuple);
    for (int i = 0; results && i < tuple.count; i++)
        results[i] = scope_get(&walk.scope, graph->results->parts[i]->label);
    walk_free(&walk);
    return results && tuple.count == 1 ? results[0] : tuple;
}
