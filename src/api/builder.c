/* Building a model node by node. */
#include "api/builder.h"
#include "ops/ops.h"

#include <string.h>

fr_builder *fr_builder_new(void) {
    fr_builder *builder = NEW(fr_builder);
    if (builder)
        builder_begin(builder->core = &builder->own, NULL, &builder->error);
    return builder;
}

static bool claim_name(fr_builder *builder, const char *role, const char *name) {
    Text key = {0};
    text_printf(&key, "%s %s", role, name);
    if (!key.failed && map_get_text(&builder->names, key.chars))
        builder_fail(builder->core, FR_INVALID_MODEL, "two %ss are named '%s'", role, name);
    else if (key.failed || !map_put_text(&builder->names, key.chars, builder))
        builder_fail(builder->core, FR_OUT_OF_MEMORY, "out of host memory");
    text_free(&key);
    return !builder_failed(builder->core);
}

Shape api_builder_shape(fr_builder *builder, const char *text) {
    static const Field fields[] = {FIELD(Fact, shape, FIELD_SHAPE), {0}};
    Fact fact = {0};
    attrs_parse(builder->core, &(Op){.name = "a tensor", .fields = fields}, &fact, "shape", text);
    return fact.shape;
}

fr_value *fr_builder_input(fr_builder *builder, const char *name, fr_type type, const char *shape) {
    if (!BUILDER_REQUIRE(builder, !builder->call && name && shape && type > FR_NO_TYPE && type <= FR_STRING) ||
        !claim_name(builder, "input", name))
        return NULL;
    return (fr_value *)builder_input(builder->core, name, &(Fact){type, api_builder_shape(builder, shape), NULL});
}

fr_value *fr_builder_constant(fr_builder *builder, const fr_tensor *tensor) {
    if (!BUILDER_REQUIRE(builder, tensor && tensor->core.type <= FR_STRING))
        return NULL;
    fr_tensor *copy;
    if (fr_tensor_clone(tensor, NULL, &copy, builder->core->error) != FR_OK)
        return NULL;
    Value *value = builder_tensor(builder->core, &copy->core);
    fr_tensor_free(copy);
    return (fr_value *)value;
}

static bool is_map_function(const char *name) {
    for (MapFunction function = 0; function < MAP_FUNCTION_COUNT; function++)
        if (strcmp(map_info(function)->name, name) == 0)
            return true;
    return false;
}

/* Subgraphs and regions cannot be written as text, and the builder has no slots to assign. */
static bool is_public(const Op *op) {
    for (const Field *field = op->fields; field && field->name; field++)
        if (field->kind == FIELD_GRAPH || field->kind == FIELD_REGION)
            return false;
    return op != &op_assign;
}

/* A reduction keeps its axes as bits, and callers list them. */
static void read_axes(Builder *b, ReduceAttrs *attrs, const char *text) {
    static const Field fields[] = {{"axes", FIELD_INTS, 0, NULL}, {0}};
    Ints axes = {0};
    attrs_parse(b, &(Op){.name = op_reduce.name, .fields = fields}, &axes, "axes", text);
    attrs->axes = 0;
    for (int i = 0; i < axes.count; i++)
        if (BUILDER_CHECK(b, axes.at[i] >= 0 && axes.at[i] < FR_MAX_RANK, "reduce cannot have the axes %s", text))
            attrs->axes |= INT64_C(1) << axes.at[i];
}

static void read_attribute(Builder *b, const Op *op, void *attrs, const char *pair) {
    size_t length = strcspn(pair, "=");
    char *key = builder_allocate(b, length + 1, 1);
    if (!key || !BUILDER_CHECK(b, pair[length], "attribute '%s' of %s has no value: write KEY=VALUE", pair, op->name))
        return;
    memcpy(key, pair, length);
    if (op == &op_reduce && strcmp(key, "axes") == 0)
        read_axes(b, attrs, pair + length + 1);
    else
        attrs_parse(b, op, attrs, key, pair + length + 1);
}

/* Every other attribute starts at zero. */
static void set_defaults(Builder *b, const Op *op, void *attrs) {
    static const struct {
        const Op *op;
        const char *pair;
    } defaults[] = {
        {&op_slice, "step=1"},      {&op_frames, "step=1"},
        {&op_conv, "groups=1"},     {&op_deconv, "groups=1"},
        {&op_norm, "epsilon=1e-5"}, {&op_top_k, "largest=true"},
        {&op_attention, "scale=1"}, {&op_resize, "cubic_coefficient=-0.75"},
    };
    for (int i = 0; i < COUNT_OF(defaults); i++)
        if (defaults[i].op == op)
            read_attribute(b, op, attrs, defaults[i].pair);
}

/* An operator's nodes keep the name of the one that they stand for. */
static fr_value *add_named(fr_builder *builder, const char *stem, const Op *op, const void *attrs, int input_count,
                           Value *const *inputs) {
    Builder *b = builder->core;
    const char *outer = b->name;
    Label name = label_printf("%s_%d", stem, builder->node_count++);
    b->name = builder->call ? outer : name.chars;
    const Node *probe = builder_probe(b, op, attrs, input_count, inputs);
    builder->results = builder_node(b, op, attrs, input_count, inputs);
    builder->result_count = probe && builder->results ? probe->output_count : 0;
    b->name = outer;
    if (builder->result_count && !builder->call)
        builder_name(b, builder->results[0], name.chars);
    return fr_builder_result(builder, 0);
}

fr_value *api_builder_add(fr_builder *builder, const Op *op, const void *attrs, int input_count,
                          fr_value *const *inputs) {
    return add_named(builder, op->name, op, attrs, input_count, (Value *const *)inputs);
}

fr_value *fr_builder_op(fr_builder *builder, const char *op, const char *const *attributes, int input_count,
                        fr_value *const *inputs) {
    if (!BUILDER_REQUIRE(builder, op && (input_count == 0 || (input_count > 0 && inputs))))
        return NULL;
    Builder *b = builder->core;
    const Op *found = is_map_function(op) ? &op_map : op_named(op);
    if (!found || !is_public(found))
        return builder_fail(b, FR_UNSUPPORTED, "the builder has no op '%s'", op);
    void *attrs = builder_allocate(b, 1, found->attrs_size);
    set_defaults(b, found, attrs);
    if (is_map_function(op))
        attrs_parse(b, found, attrs, "function", op);
    for (; attributes && *attributes; attributes++)
        read_attribute(b, found, attrs, *attributes);
    return add_named(builder, op, found, attrs, input_count, (Value *const *)inputs);
}

fr_value *fr_builder_result(fr_builder *builder, int index) {
    return BUILDER_REQUIRE(builder, index >= 0 && index < builder->result_count) ? (fr_value *)builder->results[index]
                                                                                 : NULL;
}

void fr_builder_output(fr_builder *builder, const char *name, fr_value *value) {
    if (!BUILDER_REQUIRE(builder, value && (name || builder->call)))
        return;
    if (!builder->call && claim_name(builder, "output", name))
        builder_output(builder->core, name, (Value *)value);
    if (builder->call && builder->output_count < builder->call->output_room)
        builder->call->outputs[builder->output_count++] = (Value *)value;
}

fr_status fr_builder_finish(fr_builder *builder, fr_model **model, fr_error *error) {
    ENTER();
    if (model)
        *model = NULL;
    if (!builder)
        return fail_memory(error);
    REQUIRE(!builder->call);
    if (BUILDER_REQUIRE(builder, model))
        BUILDER_CHECK(builder->core, builder->core->graph->outputs.count, "the model has no outputs");
    Graph *graph = builder_finish(builder->core);
    Source *source = NULL;
    fr_status status = graph ? source_of_graph(graph, &source, error) : (*error = builder->error).status;
    graph_release(graph);
    map_free(&builder->names);
    memory_free(builder);
    return status == FR_OK ? api_model_adopt(source, model, error) : status;
}
