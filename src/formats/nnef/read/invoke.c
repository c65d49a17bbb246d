/* Calls: finding an operation, matching arguments to its parameters, and running it. */
#include "formats/nnef/operations/operations.h"

#include <string.h>

extern const char nnef_library_nnef[];

typedef struct Operation {
    const Primitive *primitive; /* or else a fragment */
    const Fragment *fragment;
    const Expr *parameters;
    bool is_library;
} Operation;

static const Primitive *const tables[] = {nnef_sources,    nnef_elementwise, nnef_shapes,       nnef_indexing,
                                          nnef_reductions, nnef_products,    nnef_convolutions, nnef_pools,
                                          nnef_resampling, nnef_scans,       nnef_streaming,    nnef_transformers,
                                          nnef_onnx,       nnef_builtins,    nnef_extension};

static Lexer open_builtin(Reader *reader, const char *text) {
    return lexer_open("the library", text, strlen(text), false, &reader->pool, reader->b->error);
}

static void add_operation(Reader *reader, const char *name, size_t length, Operation operation) {
    Operation *kept = reader_allocate(reader, 1, sizeof *kept);
    if (kept && map_put(&reader->operations, name, length, kept))
        *kept = operation;
    else
        builder_fail(reader->b, FR_OUT_OF_MEMORY, "out of host memory");
}

void reader_load_library(Reader *reader) {
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const Primitive *entry = tables[i]; entry->signature; entry++)
            add_operation(reader, entry->signature, strcspn(entry->signature, "("), (Operation){.primitive = entry});
    Lexer lexer = open_builtin(reader, nnef_library_nnef);
    Document library = parse_fragments(&lexer);
    for (int i = 0; i < library.fragment_count; i++) {
        const Fragment *fragment = &library.fragments[i];
        add_operation(reader, fragment->name, strlen(fragment->name),
                      (Operation){.fragment = fragment, .parameters = fragment->parameters, .is_library = true});
    }
}

/* A primitive's signature is parsed when it is first called. A bare name in it is a parameter without a default. */
static const Operation *builtin_named(Reader *reader, const char *name) {
    Operation *operation = map_get(&reader->operations, name, strlen(name));
    if (!operation || operation->parameters)
        return operation;
    Lexer lexer = open_builtin(reader, operation->primitive->signature);
    Expr *signature = parse_expression(&lexer);
    for (int i = 0; signature && i < signature->count; i++) {
        Expr *parameter = signature->parts[i];
        if (!parameter->label)
            *parameter = (Expr){.kind = EXPR_ABSENT, .label = parameter->text};
    }
    operation->parameters = signature;
    return signature ? operation : NULL;
}

static bool is_extension_name(const char *name) {
    return strncmp(name, EXTENSION_PREFIX, strlen(EXTENSION_PREFIX)) == 0;
}

static const Op *core_op_named(const char *name) {
    return is_extension_name(name) ? op_named(name + strlen(EXTENSION_PREFIX)) : NULL;
}

/* A document's fragment hides a built-in operation, except one of Ferrule's, whose body is there for other readers. */
static bool find_operation(const Scope *scope, const char *name, Operation *operation) {
    const Fragment *fragment = scope->is_library ? NULL : map_get_text(&scope->model->fragments, name);
    const Operation *builtin = fragment && !is_extension_name(name) ? NULL : builtin_named(scope->model->reader, name);
    if (builtin)
        *operation = *builtin;
    else if (fragment)
        *operation = (Operation){.fragment = fragment, .parameters = fragment->parameters, .is_library = false};
    return builtin || fragment;
}

typedef struct Unknown {
    const Scope *scope;
    Map seen;
    Text names;
} Unknown;

static void note_unknown(Unknown *unknown, const Expr *expr, int depth) {
    Operation operation;
    if (expr->kind == EXPR_CALL && !core_op_named(expr->text) && !map_get_text(&unknown->seen, expr->text) &&
        !find_operation(unknown->scope, expr->text, &operation) && map_put_text(&unknown->seen, expr->text, expr))
        text_printf(&unknown->names, "%s%s", unknown->names.length ? ", " : "", expr->text);
    for (int i = 0; i < expr->count && depth < LIMIT_EVALUATION_DEPTH; i++)
        note_unknown(unknown, expr->parts[i], depth + 1);
}

/* Lists all that the document lacks, so that its user learns of them at once. */
static void fail_unknown(const Scope *scope, const Expr *call) {
    const Document *document = &scope->model->document;
    Unknown unknown = {.scope = scope};
    note_unknown(&unknown, call, 0);
    for (int f = 0; f <= document->fragment_count; f++) {
        const Fragment *fragment = f ? &document->fragments[f - 1] : &document->graph;
        for (int i = 0; i < fragment->count; i++)
            note_unknown(&unknown, fragment->body[i].value, 0);
    }
    builder_fail(scope->model->reader->b, FR_UNSUPPORTED, "these operations are not supported: %s",
                 text_view(&unknown.names));
    text_free(&unknown.names);
    map_free(&unknown.seen);
}

const Fragment *model_fragment(Model *model, const char *name) {
    const Fragment *fragment = map_get_text(&model->fragments, name);
    return BUILDER_CHECK(model->reader->b, fragment, "there is no fragment named '%s'", name) ? fragment : NULL;
}

void fragment_execute(Scope *scope, const Fragment *fragment) {
    Reader *reader = scope->model->reader;
    if (++reader->fragment_depth > LIMIT_NESTING)
        builder_fail(reader->b, FR_LIMIT_EXCEEDED, "fragments are nested more than %d deep", LIMIT_NESTING);
    for (int i = 0; i < fragment->count && !builder_failed(reader->b); i++)
        scope_execute(scope, &fragment->body[i]);
    reader->fragment_depth--;
}

static Item run_fragment(Model *model, const Operation *operation, const Item *arguments) {
    const Fragment *fragment = operation->fragment;
    Scope scope = {.model = model, .is_library = operation->is_library};
    for (int i = 0; i < fragment->parameters->count; i++) {
        const Expr *parameter = fragment->parameters->parts[i];
        bool converts = parameter->is_tensor && item_is_list(arguments[i]) && (scope.is_library || !model->is_tract);
        scope_set(&scope, parameter->label,
                  converts ? item_of_tensor(item_tensor(model->reader->b, arguments[i])) : arguments[i]);
    }
    fragment_execute(&scope, fragment);
    Item tuple;
    Item *results = reader_list(model->reader, ITEM_TUPLE, fragment->results->count, &tuple);
    for (int i = 0; results && i < tuple.count; i++)
        results[i] = scope_get(&scope, fragment->results->parts[i]->label);
    map_free(&scope.names);
    return results && tuple.count == 1 ? results[0] : tuple;
}

/* `arguments` has ITEM_NONE where the call gives nothing. */
static Item run(const Scope *scope, const Operation *operation, const char *generic, Item *arguments) {
    Builder *b = scope->model->reader->b;
    const Expr *parameters = operation->parameters;
    for (int i = 0; i < parameters->count && !builder_failed(b); i++) {
        const Expr *parameter = parameters->parts[i];
        if (!arguments[i].kind &&
            BUILDER_CHECK(b, parameter->kind != EXPR_ABSENT, "argument '%s' is missing", parameter->label))
            arguments[i] = evaluate(&(Scope){.model = scope->model, .is_library = true}, parameter);
    }
    if (builder_failed(b))
        return (Item){0};
    const Primitive *primitive = operation->primitive;
    if (!primitive)
        return run_fragment(scope->model, operation, arguments);
    return primitive->lower(&(Call){b, scope->model, scope, generic, primitive->mode, parameters, arguments});
}

/* Where an argument goes, or -1. Like tract, this lets a call give more than a fragment of the document takes. */
static int place_of(const Scope *scope, const Operation *operation, const char *label, int position) {
    const Expr *parameters = operation->parameters;
    for (int i = 0; i < parameters->count; i++)
        if (label ? strcmp(parameters->parts[i]->label, label) == 0 : i == position)
            return i;
    if (scope->model->is_tract && operation->fragment && !operation->is_library)
        return -1;
    if (label)
        builder_fail(scope->model->reader->b, FR_UNSUPPORTED, "argument '%s' is not supported", label);
    builder_fail(scope->model->reader->b, FR_INVALID_MODEL, "it takes at most %d arguments", parameters->count);
    return -1;
}

static Item invoke_core_op(const Scope *scope, const Op *op, const Expr *call) {
    Item list;
    Item *arguments = reader_list(scope->model->reader, ITEM_TUPLE, call->count, &list);
    for (int i = 0; arguments && i < call->count; i++)
        arguments[i] = evaluate(scope, call->parts[i]);
    return builder_failed(scope->model->reader->b) ? (Item){0} : nnef_core_op(scope, op, call, arguments);
}

Item invoke(const Scope *scope, const Expr *call, const Item *first) {
    Model *model = scope->model;
    Operation operation;
    if (core_op_named(call->text))
        return invoke_core_op(scope, core_op_named(call->text), call);
    if (!find_operation(scope, call->text, &operation)) {
        fail_unknown(scope, call);
        return (Item){0};
    }
    Item list;
    Item *arguments = reader_list(model->reader, ITEM_TUPLE, operation.parameters->count + 1, &list);
    if (!arguments)
        return list;
    arguments[0] = first ? *first : (Item){0};
    bool were_open = model->symbols_open;
    model->symbols_open |= operation.primitive && operation.primitive->opens_symbols;
    for (int i = 0; i < call->count && !builder_failed(model->reader->b); i++) {
        int place = place_of(scope, &operation, call->parts[i]->label, i + (first != NULL));
        if (place >= 0 && BUILDER_CHECK(model->reader->b, !arguments[place].kind, "argument '%s' is given twice",
                                        operation.parameters->parts[place]->label))
            arguments[place] = evaluate(scope, call->parts[i]);
    }
    model->symbols_open = were_open;
    return run(scope, &operation, call->generic, arguments);
}

Item invoke_builtin(const Scope *scope, const char *name, int count, const Item *arguments) {
    Reader *reader = scope->model->reader;
    const Operation *operation = builder_failed(reader->b) ? NULL : builtin_named(reader, name);
    Item list = {0};
    Item *all = operation ? reader_list(reader, ITEM_TUPLE, operation->parameters->count, &list) : NULL;
    return all ? run(scope, operation, NULL, memcpy(all, arguments, (size_t)count * sizeof *all)) : list;
}
