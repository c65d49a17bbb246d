/* Ferrule's extension, which docs/nnef.md defines: any core op by its own name, and the edges of a graph. */
#include "formats/layers/control.h"
#include "formats/nnef/operations/operations.h"

#include <string.h>

enum { MAX_SUBGRAPHS = 8 };

/* A subgraph is a fragment without parameters. Its externals are its inputs, and its one result lists its outputs. */
static Graph *read_subgraph(Model *model, const char *name) {
    Reader *reader = model->reader;
    Builder *outer = reader->b, inner;
    const Fragment *fragment = model_fragment(model, name);
    if (!fragment || !BUILDER_CHECK(outer, fragment->results->count == 1, "a subgraph has one result"))
        return NULL;
    builder_begin_subgraph(&inner, outer);
    reader->b = &inner;
    Scope scope = {.model = model};
    fragment_execute(&scope, fragment);
    Item outputs = item_list(&inner, scope_get(&scope, fragment->results->parts[0]->label));
    for (int i = 0; i < outputs.count; i++)
        builder_output(&inner, NULL, item_stored(&inner, outputs.at[i], FR_NO_TYPE));
    map_free(&scope.names);
    reader->b = outer;
    return builder_finish(&inner);
}

/* Returns the subgraph that it made, if any, for the caller to release. */
static Graph *read_attribute(Model *model, const Op *op, void *attrs, const char *name, Item item) {
    Builder *b = model->reader->b;
    const Field *field = op->fields;
    while (field && field->name && strcmp(field->name, name) != 0)
        field++;
    if (!field || !field->name || field->kind == FIELD_REGION)
        return builder_fail(b, FR_UNSUPPORTED, "attribute '%s' is not supported", name);
    void *member = (char *)attrs + field->offset;
    switch (field->kind) {
    case FIELD_INT:
        *(int64_t *)member = item_integer(b, item);
        return NULL;
    case FIELD_BOOL:
        *(bool *)member = item_integer(b, item);
        return NULL;
    case FIELD_REAL:
        *(double *)member = item_real(b, item);
        return NULL;
    case FIELD_INTS:
        *(Ints *)member = item_ints(b, item);
        return NULL;
    case FIELD_DIM:
        *(Dim *)member = item_dim(b, item);
        return NULL;
    case FIELD_SHAPE:
        *(Shape *)member = item_shape(b, item);
        return NULL;
    case FIELD_GRAPH:
        return *(Graph **)member = read_subgraph(model, item_text(b, item));
    default:
        attrs_parse(b, op, attrs, name, item_text(b, item));
        return NULL;
    }
}

/* Each entry is (symbol, result, "extent" or "element", index). */
static void bind_symbols(Model *model, Item entries, Item results) {
    Builder *b = model->reader->b;
    for (int i = 0; i < entries.count; i++) {
        Item entry = entries.at[i], result = item_part(b, results, item_integer(b, item_part(b, entry, 1)));
        bool is_extent = strcmp(item_text(b, item_part(b, entry, 2)), "extent") == 0;
        int64_t index = item_integer(b, item_part(b, entry, 3)), count = 0;
        const Value *value = item_stored(b, result, FR_NO_TYPE);
        if (value && (is_extent || value->dims))
            count = is_extent ? value_rank(value) : count_of(value).value;
        if (BUILDER_CHECK(b, value && index >= 0 && index < count,
                          "a symbol is bound to something that the result lacks"))
            model_define_symbol(model, item_text(b, item_part(b, entry, 0)),
                                is_extent ? value_extent(value, (int)index) : value->dims[index]);
    }
}

static Item add_node(const Scope *scope, const Op *op, const void *attrs, Item operands) {
    Builder *b = scope->model->reader->b;
    Value **inputs = new_values(b, operands.count);
    for (int i = 0; inputs && i < operands.count; i++)
        inputs[i] = item_is_absent(operands.at[i]) ? NULL : item_stored(b, operands.at[i], FR_NO_TYPE);
    const Node *probe = builder_probe(b, op, attrs, operands.count, inputs); /* for the number of results */
    Value *const *results = builder_node(b, op, attrs, operands.count, inputs);
    return item_of_tensors(&(Call){.model = scope->model}, ITEM_ARRAY, probe ? probe->output_count : 0, results);
}

Item nnef_core_op(const Scope *scope, const Op *op, const Expr *call, const Item *arguments) {
    Model *model = scope->model;
    Builder *b = model->reader->b;
    void *attrs = reader_allocate(model->reader, 1, op->attrs_size + 1);
    Graph *subgraphs[MAX_SUBGRAPHS];
    int subgraph_count = 0;
    Item operands = {0}, binds = {0};
    for (int i = 0; i < call->count && BUILDER_CHECK(b, subgraph_count < MAX_SUBGRAPHS, "too many subgraphs"); i++) {
        const char *label = call->parts[i]->label;
        if (!label && BUILDER_CHECK(b, i == 0, "only the list of inputs goes without a name"))
            operands = item_list(b, arguments[i]);
        else if (label && strcmp(label, "binds") == 0)
            binds = item_list(b, arguments[i]);
        else if (label && (subgraphs[subgraph_count] = read_attribute(model, op, attrs, label, arguments[i])))
            subgraph_count++;
    }
    Item results = add_node(scope, op, attrs, operands);
    bind_symbols(model, binds, results);
    while (subgraph_count)
        graph_release(subgraphs[--subgraph_count]);
    return results.count == 1 ? results.at[0] : results;
}

/* `items` has the type and shape of a container's items, then of their items, and so on. */
static Fact read_fact(const Call *call) {
    Builder *b = call->b;
    Fact fact = {.type = arg_type(call, "type", FR_NO_TYPE)}, *outer = &fact;
    fact.shape = arg_shape(call, "shape");
    Item items = item_list(b, argument(call, "items"));
    for (int i = 0; i < items.count; i++) {
        Fact *item = builder_allocate(b, 1, sizeof *item);
        if (!item)
            break;
        item->type = type_from_text(b, item_text(b, item_part(b, items.at[i], 0)), &(Quantization){0});
        item->shape = item_shape(b, item_part(b, items.at[i], 1));
        outer->item = item;
        outer = item;
    }
    return fact;
}

static Item lower_external(const Call *call) {
    Fact fact = read_fact(call);
    bool in_subgraph = call->b->parent != call->model->caller;
    return item_of_tensor(in_subgraph ? builder_input(call->b, NULL, &fact) : nnef_input(call, &fact));
}

static Item lower_state(const Call *call) {
    Fact fact = read_fact(call);
    const char *name = arg_text(call, "name");
    return item_of_tensor(nnef_named_state(call, name, fact.type, &fact.shape, arg_optional(call, "initial")));
}

static Item lower_set_state(const Call *call) {
    Value *state = arg_tensor(call, "state"), *next = arg_tensor(call, "next");
    builder_set_slot(call->b, state, next);
    return item_of_tensor(next);
}

static Item lower_require(const Call *call) {
    static const char *const relations[] = {"==", "<=", NULL};
    Dim left = arg_dim(call, "left"), right = arg_dim(call, "right");
    if (arg_choice(call, "relation", relations))
        builder_require_at_most(call->b, left, right, "an extent must not pass its bound");
    else
        builder_require_equal(call->b, left, right, "two extents must be equal");
    return item_of_logical(true);
}

static Item lower_dim_function(const Call *call) {
    static Dim (*const functions[])(Dim, Dim) = {dim_broadcast, dim_less, dim_equal};
    Dim x = arg_dim(call, "x");
    return item_of_dim(functions[call->mode](x, arg_dim(call, "y")));
}

const Primitive nnef_extension[] = {
    WITH_SYMBOLS("ferrule_external(type, shape, items = [])", lower_external),
    WITH_SYMBOLS("ferrule_state(name, type, shape, items = [], initial = false)", lower_state),
    OPERATION("ferrule_set_state(state, next)", lower_set_state),
    OPERATION("ferrule_require(left, relation, right)", lower_require),
    WITH_MODE("ferrule_dim_broadcast(x, y)", lower_dim_function, 0),
    WITH_MODE("ferrule_dim_less(x, y)", lower_dim_function, 1),
    WITH_MODE("ferrule_dim_equal(x, y)", lower_dim_function, 2),
    {0},
};
