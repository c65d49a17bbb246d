/* Any core op, by its name and its table of attributes. */
#include "formats/nnef/write/writer.h"

#include <math.h>

/* NULL for a zero, an empty list or an empty name, which is what the reader takes a missing attribute to be. Leaving
 * those out lets an older reader take a model that does not use what was added since. */
static const char *text_of_field(Sheet *sheet, const Node *node, const Field *field) {
    Writer *writer = sheet->writer;
    const void *member = (const char *)node->attrs + field->offset;
    const double *real = member;
    switch (field->kind) {
    case FIELD_INT:
        return *(const int64_t *)member ? text_of_dim(sheet, DIM(*(const int64_t *)member)) : NULL;
    case FIELD_BOOL:
        return *(const bool *)member ? "true" : NULL;
    case FIELD_REAL:
        return *real != 0 || signbit(*real) ? text_of_real(writer, *real) : NULL;
    case FIELD_ENUM:
        return *field->names[*(const int *)member] ? text_of_string(writer, field->names[*(const int *)member]) : NULL;
    case FIELD_TYPE:
        return *(const fr_type *)member ? text_of_type(sheet, *(const fr_type *)member) : NULL;
    case FIELD_INTS:
        return ((const Ints *)member)->count ? text_of_ints(sheet, member) : NULL;
    case FIELD_DIM:
        return dim_is(*(const Dim *)member, 0) ? NULL : text_of_dim(sheet, *(const Dim *)member);
    case FIELD_SHAPE:
        return ((const Shape *)member)->rank ? text_of_shape(sheet, member) : NULL;
    case FIELD_GRAPH:
        return text_of_string(writer, write_subgraph(writer, *(Graph *const *)member, field->name));
    default:
        writer_fail(writer, FR_UNSUPPORTED, "%s is fused for a device, and cannot be saved", node_label(node).chars);
        return NULL;
    }
}

static void add_bindings(Sheet *sheet, const Node *node, int result, const char *kind, int64_t count, const Dim *dims,
                         Text *list) {
    for (int i = 0; i < count; i++)
        if (node_binds(node, dims[i]))
            text_printf(list, "%s(\"%s\", %d, \"%s\", %d)", list->length ? ", " : "",
                        symbol_identifier(sheet, dim_symbol(dims[i])), result, kind, i);
}

/* The symbols that only running the node gives values, each with a place where it shows. */
static const char *text_of_bindings(Sheet *sheet, const Node *node) {
    Text list = {0};
    for (int i = 0; i < node->output_count; i++) {
        const Value *result = node->outputs[i];
        add_bindings(sheet, node, i, "extent", value_rank(result), result->fact.shape.at, &list);
        add_bindings(sheet, node, i, "element", result->dims ? count_of(result).value : 0, result->dims, &list);
    }
    const char *entries = writer_take(sheet->writer, &list);
    return *entries ? writer_printf(sheet->writer, ", binds = [%s]", entries) : "";
}

static const char *text_of_results(Sheet *sheet, const Node *node) {
    if (!node->output_count)
        return new_identifier(sheet->writer, sheet->stem);
    Text list = {0};
    for (int i = 0; i < node->output_count; i++) {
        const char *name = new_identifier(sheet->writer, sheet->stem);
        spell(sheet, node->outputs[i], name);
        text_printf(&list, "%s%s", i ? ", " : "", name);
    }
    const char *names = writer_take(sheet->writer, &list);
    return node->output_count > 1 ? writer_printf(sheet->writer, "[%s]", names) : names;
}

void write_generic(Sheet *sheet, const Node *node) {
    Writer *writer = sheet->writer;
    if (node->epilogue || op_named(node->op->name) != node->op)
        writer_fail(writer, FR_UNSUPPORTED, "%s is made for a device or calls the program, and cannot be saved",
                    node_label(node).chars);
    writer->needs[NEEDS_EXTENSION] = true;
    Text call = {0};
    text_printf(&call, EXTENSION_PREFIX "%s(%s", node->op->name, operand_list(sheet, node->input_count, node->inputs));
    for (const Field *field = node->op->fields; field && field->name; field++) {
        const char *value = text_of_field(sheet, node, field);
        if (value)
            text_printf(&call, ", %s = %s", field->name, value);
    }
    text_printf(&call, "%s)", text_of_bindings(sheet, node));
    const char *expression = writer_take(writer, &call);
    sheet_assign(sheet, text_of_results(sheet, node), expression);
}

const char *fact_arguments(Sheet *sheet, const Fact *fact) {
    Text text = {0};
    sheet->writer->needs[NEEDS_EXTENSION] = true;
    text_printf(&text, "type = %s, shape = %s", text_of_type(sheet, fact->type), text_of_shape(sheet, &fact->shape));
    for (const Fact *item = fact->item; item; item = item->item)
        text_printf(&text, "%s(%s, %s)%s", item == fact->item ? ", items = [" : ", ", text_of_type(sheet, item->type),
                    text_of_shape(sheet, &item->shape), item->item ? "" : "]");
    return writer_take(sheet->writer, &text);
}
