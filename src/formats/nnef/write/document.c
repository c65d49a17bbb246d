/* The whole document: its header, its fragments, and the graph with its inputs, state and outputs. */
#include "formats/nnef/deferred.h"
#include "formats/nnef/save.h"
#include "formats/nnef/write/writer.h"

#include <inttypes.h>

#define DEFERRED_FILE "model.original"

extern const char nnef_ferrule_gelu_nnef[], nnef_ferrule_layer_norm_nnef[], nnef_ferrule_sdpa_or_zero_nnef[];

/* Inputs and outputs choose their identifiers first, so that they keep their names wherever those are identifiers. */
typedef struct Interface {
    const char **inputs, **outputs;
    Text symbols; /* their declarations */
    Sheet *sheet;
} Interface;

static const char *name_ports(Writer *writer, const Graph *graph, bool inputs, const char ***identifiers) {
    int count = inputs ? graph->inputs.count : graph->outputs.count;
    Text list = {0};
    *identifiers = (const char **)writer_allocate(writer, (size_t)count + 1, sizeof(char *));
    for (int i = 0; *identifiers && i < count; i++) {
        const char *name = inputs ? graph->inputs.at[i]->name : graph->outputs.at[i].name;
        (*identifiers)[i] = identifier_for(writer, name ? name : "");
        text_printf(&list, "%s%s", i ? ", " : "", (*identifiers)[i]);
    }
    return writer_take(writer, &list);
}

/* To tract a symbol may be negative unless the document says otherwise. */
static void declare_symbol(void *context, int symbol) {
    Interface *interface = context;
    size_t known = interface->sheet->writer->symbols.count;
    const char *identifier = symbol_identifier(interface->sheet, symbol);
    if (interface->sheet->writer->symbols.count > known)
        text_printf(&interface->symbols, "extension tract_symbol %s;\nextension tract_assert %s>=0;\n", identifier,
                    identifier);
}

static void declare_symbols(Interface *interface, const Value *value) {
    for (int axis = 0; axis < value_rank(value); axis++)
        dim_visit_symbols(value_extent(value, axis), declare_symbol, interface);
}

static const char *text_of_external(Sheet *sheet, const Fact *fact) {
    Writer *writer = sheet->writer;
    if (!dat_type_is_portable(fact->type))
        return writer_printf(writer, EXTENSION_PREFIX "external(%s)", fact_arguments(sheet, fact));
    const char *shape = text_of_shape(sheet, &fact->shape);
    if (fact->type == FR_F32 && shape_is_constant(&fact->shape))
        return writer_printf(writer, "external<scalar>(shape = %s)", shape);
    writer->needs[NEEDS_CORE] = true;
    return writer_printf(writer, "tract_core_external(shape = %s, datum_type = %s)", shape,
                         text_of_type(sheet, fact->type));
}

static void write_sources(Sheet *sheet, Interface *interface) {
    const Graph *graph = sheet->graph;
    for (int i = 0; i < graph->inputs.count; i++) {
        declare_symbols(interface, graph->inputs.at[i]);
        sheet_assign(sheet, interface->inputs[i], text_of_external(sheet, &graph->inputs.at[i]->fact));
        spell(sheet, graph->inputs.at[i], interface->inputs[i]);
    }
    for (int i = 0; i < graph->slots.count; i++) {
        const Slot *slot = &graph->slots.at[i];
        sheet->stem = slot->name;
        declare_symbols(interface, slot->current);
        const char *initial =
            slot->initial ? writer_printf(sheet->writer, ", initial = %s", operand(sheet, slot->initial)) : "";
        const char *name = text_of_string(sheet->writer, slot->name),
                   *fact = fact_arguments(sheet, &slot->current->fact);
        spell(sheet, slot->current, emit(sheet, EXTENSION_PREFIX "state(name = %s, %s%s)", name, fact, initial));
    }
}

static void write_sinks(Sheet *sheet, const Interface *interface) {
    const Graph *graph = sheet->graph;
    for (int i = 0; i < graph->slots.count; i++) {
        const Slot *slot = &graph->slots.at[i];
        sheet->stem = slot->name;
        const char *next = operand(sheet, slot->next);
        emit(sheet, EXTENSION_PREFIX "set_state(%s, %s)", operand(sheet, slot->current), next);
    }
    for (int i = 0; i < graph->outputs.count; i++) {
        sheet->stem = interface->outputs[i];
        sheet_assign(sheet, interface->outputs[i],
                     writer_printf(sheet->writer, "copy(%s)", operand(sheet, graph->outputs.at[i].value)));
    }
}

static const char *properties_fragment(Sheet *sheet) {
    Writer *writer = sheet->writer;
    const Graph *graph = sheet->graph;
    if (!graph->properties.count)
        return "";
    writer->needs[NEEDS_CORE] = true;
    Text text = {0};
    text_add(&text,
             "fragment tract_core_properties() -> (properties: (string, tensor<scalar>)[])\n{\n    properties = [");
    for (int i = 0; i < graph->properties.count; i++) {
        const Property *property = &graph->properties.at[i];
        const char *value = constant_inline(sheet, &property->value, property->name);
        text_printf(&text, "%s\n        (%s, %s)", i ? "," : "", text_of_string(writer, property->name), value);
    }
    text_add(&text, "\n    ];\n}\n\n");
    return writer_take(writer, &text);
}

/* They stand in a fragment that the graph does not call, which other readers pass over. */
static const char *requirements_fragment(Writer *writer, const Graph *graph) {
    if (!graph->requirements.count)
        return "";
    Sheet sheet = {.writer = writer, .graph = graph};
    write_requirements(&sheet);
    const char *result = new_identifier(writer, "met");
    const char *text = writer_printf(
        writer, "fragment " EXTENSION_PREFIX "requirements() -> (%s: logical)\n{\n%s    %s = true;\n}\n\n", result,
        writer_take(writer, &sheet.body), result);
    sheet_free(&sheet);
    return text;
}

static const char *names_fragment(Writer *writer) {
    const char *pairs = writer_take(writer, &writer->real_names);
    if (!*pairs)
        return "";
    writer->needs[NEEDS_EXTENSION] = true;
    return writer_printf(writer,
                         "fragment " EXTENSION_PREFIX
                         "names() -> (names: (string, string)[])\n{\n    names = [%s\n    ];\n}\n\n",
                         pairs);
}

static void add_header(Writer *writer, bool has_fragments, const char *symbols, Text *document) {
    static const char *const helpers[NEED_COUNT] = {[NEEDS_GELU] = nnef_ferrule_gelu_nnef,
                                                    [NEEDS_LAYER_NORM] = nnef_ferrule_layer_norm_nnef,
                                                    [NEEDS_SDPA_OR_ZERO] = nnef_ferrule_sdpa_or_zero_nnef};
    const bool *needs = writer->needs;
    bool has_helpers = needs[NEEDS_GELU] || needs[NEEDS_LAYER_NORM] || needs[NEEDS_SDPA_OR_ZERO];
    text_add(document, "version 1.0;\n\n");
    if (has_fragments || has_helpers)
        text_add(document, "extension KHR_enable_fragment_definitions;\nextension KHR_enable_operator_expressions;\n");
    if (needs[NEEDS_CORE] || has_helpers)
        text_add(document, "extension tract_registry tract_core;\n");
    if (needs[NEEDS_TRANSFORMERS] || needs[NEEDS_SDPA_OR_ZERO])
        text_add(document, "extension tract_registry tract_transformers;\n");
    if (needs[NEEDS_EXTENSION])
        text_printf(document, "extension " EXTENSION_PREFIX "version %d;\n", EXTENSION_VERSION);
    text_printf(document, "%s\n", symbols);
    for (int need = 0; need < NEED_COUNT; need++)
        if (needs[need] && helpers[need])
            text_printf(document, "%s\n", helpers[need]);
}

static void write_document(Writer *writer, const Graph *graph, Text *document) {
    Sheet sheet;
    Interface interface = {.sheet = &sheet};
    sheet_open(&sheet, writer, graph);
    const char *inputs = name_ports(writer, graph, true, &interface.inputs);
    const char *outputs = name_ports(writer, graph, false, &interface.outputs);
    if (sheet.values && interface.inputs && interface.outputs) {
        write_sources(&sheet, &interface);
        writer->late_symbols = &interface.symbols;
        write_nodes(&sheet);
        write_sinks(&sheet, &interface);
    }
    const char *properties = properties_fragment(&sheet), *requirements = requirements_fragment(writer, graph);
    writer->late_symbols = NULL;
    const char *names = names_fragment(writer), *subgraphs = writer_take(writer, &writer->subgraphs);
    add_header(writer, *properties || *requirements || *names || *subgraphs, writer_take(writer, &interface.symbols),
               document);
    text_printf(document, "%s%s%s%sgraph network(%s) -> (%s)\n{\n%s}\n", properties, names, requirements, subgraphs,
                inputs, outputs, writer_take(writer, &sheet.body));
    sheet_free(&sheet);
}

/* Frees the writer and the document. `original` may be NULL. */
static fr_status write_files(Writer *writer, Text *document, const Buffer *original, const char *path,
                             fr_error *error) {
    Archive *archive = NULL;
    fr_status status = writer_failed(writer) ? error->status : text_status(document, error);
    if (status == FR_OK)
        status = archive_begin(path, &archive, error);
    if (status == FR_OK)
        status =
            archive_add(archive, "graph.nnef", (Piece){0}, (Piece){document->chars, document->length}, true, error);
    if (status == FR_OK && original)
        status = archive_add(archive, DEFERRED_FILE, (Piece){0}, (Piece){original->host, original->size}, false, error);
    if (status == FR_OK)
        status = write_variables(writer, archive, error);
    text_free(document);
    writer_free(writer);
    return archive_finish(archive, status, error);
}

fr_status nnef_save(const Graph *graph, const char *path, fr_error *error) {
    Writer writer = {.error = error};
    Text document = {0};
    error_clear(error);
    write_document(&writer, graph, &document);
    return write_files(&writer, &document, NULL, path, error);
}

static void add_texts(Writer *writer, const char *label, int count, const char *const *texts, Text *document) {
    for (int i = 0; i < count; i++)
        text_printf(document, "%s%s%s", i ? ", " : writer_printf(writer, ", %s = [", label),
                    text_of_string(writer, texts[i]), i == count - 1 ? "]" : "");
}

static void add_symbols(Writer *writer, int count, const SymbolValue *fixed, Text *list) {
    for (int i = 0; i < count; i++)
        text_printf(list, "%s(%s, %" PRId64 ")", list->length ? ", " : "", text_of_string(writer, fixed[i].name),
                    fixed[i].value);
}

/* What is saved must load from its own bytes, which a folder or a file with external data does not. */
static fr_status check_self_contained(const LoadRequest *request, fr_error *error) {
    Source *again = NULL;
    fr_status status = request->bytes ? deferred_open_bytes(request, &again, error)
                                      : fail(error, FR_UNSUPPORTED, "it did not come from one file");
    source_release(again);
    if (status == FR_OK || status == FR_OUT_OF_MEMORY)
        return status;
    error_context(error, "the model's operations depend on its inputs' values or ranks, so it can only be saved whole");
    return error->status = FR_UNSUPPORTED;
}

fr_status nnef_save_deferred(const Source *source, const LoadRequest *request, const SymbolValue *fixed,
                             int fixed_count, const char *path, fr_error *error) {
    const Deferred *earlier = deferred_of(source);
    request = earlier ? &earlier->request : request;
    TRY(check_self_contained(request, error));
    Writer writer = {.error = error, .needs[NEEDS_EXTENSION] = true};
    Text document = {0}, symbols = {0};
    error_clear(error);
    add_header(&writer, false, "", &document);
    text_add(&document,
             "graph network() -> (model)\n{\n    model = " DEFERRED_OPERATION "(file = \"" DEFERRED_FILE "\"");
    add_texts(&writer, "select", request->select_count, request->select, &document);
    add_texts(&writer, "feed", request->feed_count, request->feed, &document);
    if (request->signature)
        text_printf(&document, ", signature = %s", text_of_string(&writer, request->signature));
    add_symbols(&writer, fixed_count, fixed, &symbols);
    if (earlier)
        add_symbols(&writer, earlier->fixed_count, earlier->fixed, &symbols);
    text_printf(&document, ", set = [%s]);\n}\n", writer_take(&writer, &symbols));
    return write_files(&writer, &document, request->bytes, path, error);
}
