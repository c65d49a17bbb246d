/* Where tensors come from: inputs, files, literals, resources and nested models. */
#include "formats/archives/tar.h"
#include "formats/layers/blocks.h"
#include "formats/nnef/operations/operations.h"

#include <stdlib.h>
#include <string.h>

/* A nested model's input is what its caller passes, whose extents its symbols then stand for. */
static Value *given_input(const Call *call, const Fact *fact) {
    Builder *b = call->b;
    Value *given = call->model->input_given;
    if (!check_rank(b, given, fact->shape.rank, "the input of a nested model"))
        return NULL;
    for (int axis = 0; axis < fact->shape.rank; axis++) {
        model_alias_symbol(call->model, fact->shape.at[axis], extent_of(given, axis));
        if (dim_is_constant(fact->shape.at[axis]))
            builder_require_equal(b, fact->shape.at[axis], extent_of(given, axis),
                                  "an input must have the shape that the nested model declares");
    }
    return build_cast(b, given, fact->type);
}

Value *nnef_input(const Call *call, const Fact *fact) {
    Model *model = call->model;
    const char *name = model->input_name;
    model->input_name = NULL;
    if (!BUILDER_CHECK(call->b, name && call->b->parent == model->caller, "only the graph's parameters are external"))
        return NULL;
    if (model->reader->model_depth)
        return given_input(call, fact);
    Fact declared = *fact;
    if (model->reader->widened)
        pulsed_widen_input(model, name, &declared);
    return builder_input(call->b, name, &declared);
}

static fr_type generic_type(const Call *call, fr_type otherwise) {
    static const struct {
        const char *name;
        fr_type type;
    } types[] = {{"scalar", FR_F32}, {"integer", FR_I64}, {"logical", FR_BOOL}, {"string", FR_STRING}};
    for (int i = 0; call->generic && i < COUNT_OF(types); i++)
        if (strcmp(types[i].name, call->generic) == 0)
            return types[i].type;
    return otherwise;
}

/* As in tract, an input that graph.quant lists takes its integers. */
static Item lower_external(const Call *call) {
    Fact fact = {.type = generic_type(call, FR_F32), .shape = arg_shape(call, "shape")};
    const Expr *entry = call->model->input_name ? call->model->input_quantization : NULL;
    Quantization quantization;
    if (entry && quantization_read(call->scope, entry, &quantization))
        fact.type = quantization.type;
    return item_of_tensor(nnef_input(call, &fact));
}

static Item lower_typed_external(const Call *call) {
    Quantization quantization = {0};
    Fact fact = {.type = type_from_text(call->b, arg_text(call, "datum_type"), &quantization)};
    fact.shape = arg_shape(call, "shape");
    Item input = item_of_tensor(nnef_input(call, &fact));
    return quantization.type ? item_quantized(call->model->reader, input, &quantization) : input;
}

static const void *find_safetensor(Model *model, const char *label) {
    fr_error *error = model->reader->b->error;
    NameList names = {0};
    if (!model->safetensors_listed && !error->status)
        bundle_list(model->bundle, model->prefix, ".safetensors", &names, error);
    model->safetensors_listed = true;
    for (int i = 0; i < names.count && !error->status; i++) {
        Blob file;
        if (bundle_find(model->bundle, names.at[i], &file, error) == FR_OK && file.buffer)
            safetensors_index(names.at[i], file, &model->reader->pool, &model->safetensors, error);
    }
    VECTOR_FREE(&names);
    return map_get_text(&model->safetensors, label);
}

static Value *value_of_stored(Builder *b, const StoredTensor *stored, const Shape *declared) {
    Shape shape = shape_of_extents(stored->rank, stored->shape);
    bool has_blocks = stored->format != NULL;
    /* To NNEF, axes of extent 1 at the end make no difference; and tract stores blocks as a matrix. */
    bool agrees = shape_is_constant(declared) && dim_same(shape_count(&shape), shape_count(declared));
    for (int axis = 0; !has_blocks && axis < shape.rank && axis < declared->rank; axis++)
        agrees &= dim_same(shape.at[axis], declared->at[axis]);
    if (!BUILDER_CHECK(b, agrees, "its shape is %s, but the graph declares %s", shape_label(&shape).chars,
                       shape_label(declared).chars))
        return NULL;
    Value *value = has_blocks ? build_from_blocks(b, stored->format, builder_tensor(b, &stored->data))
                              : builder_tensor(b, &stored->data);
    return stored->is_complex ? value : build_reshape(b, value, declared);
}

static Item lower_variable(const Call *call) {
    Builder *b = call->b;
    const char *label = arg_text(call, "label");
    Shape declared = arg_shape(call, "shape");
    Blob file = model_file(call->model, label, ".dat");
    const void *entry = file.buffer ? NULL : find_safetensor(call->model, label);
    if (!BUILDER_CHECK(b, file.buffer || entry, "the model has no file '%s.dat'", label))
        return (Item){0};
    StoredTensor stored;
    Value *value = NULL;
    if ((entry ? safetensors_read(entry, &stored, b->error) : dat_read(file, &stored, b->error)) == FR_OK)
        value = value_of_stored(b, &stored, &declared);
    tensor_release(&stored.data);
    if (builder_failed(b))
        error_context(b->error, "'%s%s'", label, entry ? "" : ".dat");
    return item_of_tensor(value);
}

static Item lower_constant(const Call *call) {
    Shape shape = arg_shape(call, "shape");
    Value *values = arg_stored(call, "value", generic_type(call, FR_NO_TYPE));
    return item_of_tensor(dim_is(count_of(values), 1) ? build_broadcast(call->b, build_scalar(call->b, values), &shape)
                                                      : build_reshape(call->b, values, &shape));
}

/* A path such as "$.audio.rates[0]". */
static const Expr *follow_path(Reader *reader, const Expr *value, const char *path) {
    if (*path++ != '$')
        return NULL;
    while (value && *path) {
        size_t length = strcspn(path + 1, ".[");
        char *step = reader_allocate(reader, length + 1, 1);
        if (!step)
            return NULL;
        unsigned long index = strtoul(memcpy(step, path + 1, length), NULL, 10);
        if (*path == '[')
            value = value->kind == EXPR_ARRAY && index < (unsigned long)value->count ? value->parts[index] : NULL;
        else
            value = expr_member(value, step);
        path += length + 1;
    }
    return value;
}

static const Expr *read_resource(Model *model, const char *label) {
    Reader *reader = model->reader;
    const Expr *root = map_get_text(&model->resources, label);
    Blob file = model_file(model, label, ".json");
    if (root || !BUILDER_CHECK(reader->b, file.buffer, "the model has no file '%s.json'", label))
        return root;
    Lexer lexer = lexer_open(reader_join(reader, label, ".json"), blob_bytes(file), file.size, true, &reader->pool,
                             reader->b->error);
    root = parse_json(&lexer);
    reader_put(reader, &model->resources, label, root);
    return root;
}

static Item lower_resource(const Call *call) {
    const char *label = arg_text(call, "label"), *key = arg_text(call, "key");
    const Expr *value = follow_path(call->model->reader, read_resource(call->model, label), key);
    if (!BUILDER_CHECK(call->b, value, "'%s.json' has nothing at '%s'", label, key))
        return (Item){0};
    return evaluate(&(Scope){.model = call->model, .is_library = true}, value);
}

/* A nested model is an archive or a folder. */
static void open_nested(Model *outer, const char *label, Bundle *unpacked, Model *nested) {
    static const char *const archives[] = {".nnef.tgz", ".nnef.tar", ".nnef.tar.gz"};
    Reader *reader = outer->reader;
    for (int i = 0; i < COUNT_OF(archives); i++) {
        Blob file = model_file(outer, label, archives[i]);
        if (file.buffer) {
            tar_read(file, &reader->unpacked, unpacked, reader->b->error);
            model_open(nested, reader, unpacked,
                       builder_failed(reader->b) ? "" : model_find_prefix(reader->b, unpacked));
            return;
        }
    }
    const char *folder = model_file(outer, label, ".nnef/graph.nnef").buffer ? ".nnef/" : "/";
    model_open(nested, reader, outer->bundle, reader_join(reader, reader_join(reader, outer->prefix, label), folder));
}

static Item lower_submodel(const Call *call) {
    Reader *reader = call->model->reader;
    const char *label = arg_text(call, "label");
    Item inputs = item_list(call->b, argument(call, "input"));
    if (reader->model_depth == LIMIT_NESTED_MODELS)
        builder_fail(call->b, FR_LIMIT_EXCEEDED, "models are nested more than %d deep", LIMIT_NESTED_MODELS);
    if (builder_failed(call->b))
        return (Item){0};
    Bundle unpacked = {0};
    Model nested;
    reader->model_depth++;
    open_nested(call->model, label, &unpacked, &nested);
    Item results = model_call(&nested, inputs);
    reader->model_depth--;
    model_close(&nested);
    bundle_free(&unpacked);
    if (builder_failed(call->b))
        error_context(call->b->error, "the nested model '%s'", label);
    return results;
}

static Item lower_generic_cast(const Call *call) {
    return item_of_tensor(arg_as(call, "input", generic_type(call, FR_F32)));
}

const Primitive nnef_sources[] = {
    WITH_SYMBOLS("external(shape)", lower_external),
    WITH_SYMBOLS("tract_core_external(datum_type, shape)", lower_typed_external),
    OPERATION("variable(shape, label)", lower_variable),
    OPERATION("constant(shape, value)", lower_constant),
    OPERATION("cast(input)", lower_generic_cast),
    OPERATION("tract_resource_get(label, key)", lower_resource),
    OPERATION("tract_core_submodel(input, label)", lower_submodel),
    {0},
};
