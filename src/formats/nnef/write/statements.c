/* The body of a graph or a subgraph. */
#include "formats/nnef/write/writer.h"

void sheet_open(Sheet *sheet, Writer *writer, const Graph *graph) {
    *sheet = (Sheet){.writer = writer, .graph = graph, .stem = "value"};
    sheet->values = writer_allocate(writer, (size_t)graph->values.count + 1, sizeof(Spelled));
}

void sheet_free(Sheet *sheet) {
    text_free(&sheet->body);
    map_free(&sheet->statements);
}

static bool write_portably(Sheet *sheet, const Node *node) {
    static const Spelling *const tables[] = {elementwise_spellings, movement_spellings, reduction_spellings,
                                             product_spellings, window_spellings};
    if (node->epilogue || node->first_symbol < node->end_symbol)
        return false;
    for (int i = 0; i < COUNT_OF(tables); i++)
        for (const Spelling *spelling = tables[i]; spelling->op; spelling++)
            if (spelling->op == node->op)
                return spelling->write(sheet, node);
    return false;
}

void write_nodes(Sheet *sheet) {
    for (int i = 0; i < sheet->graph->nodes.count && !writer_failed(sheet->writer); i++) {
        const Node *node = sheet->graph->nodes.at[i];
        sheet->stem = node->output_count && node->outputs[0]->name ? node->outputs[0]->name : node->name;
        if (!write_portably(sheet, node))
            write_generic(sheet, node);
    }
}

/* Shape rules find most of these again, but not those of the nodes that the passes took away. */
void write_requirements(Sheet *sheet) {
    sheet->stem = "requirement";
    for (int i = 0; i < sheet->graph->requirements.count; i++) {
        const Requirement *requirement = &sheet->graph->requirements.at[i];
        Dim left = requirement->a, right = requirement->b;
        bool is_equality = dim_same(requirement->holds, dim_equal(left, right));
        if (!is_equality && !dim_same(requirement->holds, dim_sub(DIM(1), dim_less(right, left)))) {
            left = DIM(1);
            right = requirement->holds;
        }
        const char *first = text_of_dim(sheet, left), *second = text_of_dim(sheet, right);
        emit(sheet, EXTENSION_PREFIX "require(%s, \"%s\", %s)", first, is_equality ? "==" : "<=", second);
    }
}

const char *write_subgraph(Writer *writer, const Graph *graph, const char *wish) {
    Sheet sheet;
    sheet_open(&sheet, writer, graph);
    Value **outputs = (Value **)writer_allocate(writer, (size_t)graph->outputs.count + 1, sizeof(Value *));
    if (!sheet.values || !outputs)
        return "";
    for (int i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.at[i];
        const char *name = new_identifier(writer, input->name ? input->name : "argument");
        sheet_assign(&sheet, name,
                     writer_printf(writer, EXTENSION_PREFIX "external(%s)", fact_arguments(&sheet, &input->fact)));
        spell(&sheet, input, name);
    }
    write_nodes(&sheet);
    for (int i = 0; i < graph->outputs.count; i++)
        outputs[i] = graph->outputs.at[i].value;
    const char *list = operand_list(&sheet, graph->outputs.count, outputs), *result = new_identifier(writer, "results");
    write_requirements(&sheet);
    sheet_assign(&sheet, result, list);
    const char *name = new_identifier(writer, writer_printf(writer, "subgraph_%s", wish));
    text_printf(&writer->subgraphs, "fragment %s() -> (%s: tensor<scalar>[])\n{\n%s}\n\n", name, result,
                writer_take(writer, &sheet.body));
    sheet_free(&sheet);
    return name;
}
