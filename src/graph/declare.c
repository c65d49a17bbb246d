/* Giving a model's inputs other shapes than its file does. */
#include "graph/source.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static fr_status read_extent(Pool *pool, const char *text, size_t length, Port *port, fr_error *error) {
    if (port->rank == FR_MAX_RANK)
        return fail(error, FR_LIMIT_EXCEEDED, "'%s' cannot have more than %d axes", port->name, FR_MAX_RANK);
    char *word = pool_text(pool, text, length), *end;
    if (!word)
        return fail_memory(error);
    errno = 0;
    int64_t number = strtoll(word, &end, 10);
    if (!length || (!*end && (number < 0 || errno)))
        return fail(error, FR_INVALID_ARGUMENT, "'%s' cannot have the extent '%s'", port->name, word);
    port->extents[port->rank] = *end ? -1 : number;
    port->symbols[port->rank++] = *end && strcmp(word, "?") != 0 ? word : NULL;
    return FR_OK;
}

/* A name may hold '=', and a shape does not. */
static fr_status declare_input(Source *source, Port *ports, const char *declaration, fr_error *error) {
    const char *sign = strrchr(declaration, '=');
    if (!sign)
        return fail(error, FR_INVALID_ARGUMENT, "'%s' declares nothing: write INPUT=N,SYMBOL,...", declaration);
    size_t length = (size_t)(sign - declaration);
    Port *port = ports, *end = ports + source->input_count;
    while (port < end && (strlen(port->name) != length || memcmp(port->name, declaration, length) != 0))
        port++;
    if (port == end || port->type > FR_STRING)
        return fail(error, FR_INVALID_ARGUMENT, "the model has no tensor '%.*s' among its inputs", (int)length,
                    declaration);
    *port = (Port){.name = port->name, .type = port->type, .optional = port->optional, .is_redeclared = true};
    for (const char *at = sign; sign[1] && *at; at += length + 1)
        TRY(read_extent(&source->pool, at + 1, length = strcspn(at + 1, ","), port, error));
    return FR_OK;
}

/* Whether the requirement leaves the extent just one value, as a reshape to a constant shape does. */
static bool fixes(const Requirement *requirement, Dim extent, int64_t *values, int count) {
    int symbol = dim_symbol(extent);
    for (int i = 0; i < count; i++)
        values[i] = SYMBOL_UNBOUND;
    if (symbol < 0 || !dim_same(requirement->holds, dim_equal(requirement->a, requirement->b)))
        return false;
    bool a_varies = dim_mentions(requirement->a, symbol);
    Dim fixed = a_varies ? requirement->b : requirement->a;
    return dim_is_constant(fixed) &&
           dim_solve(a_varies ? requirement->a : requirement->b, fixed.value, values) == DIM_SOLVED &&
           values[symbol] != SYMBOL_UNBOUND;
}

static fr_status check_free(const Graph *graph, const Value *input, int64_t *values, fr_error *error) {
    for (int axis = 0; axis < value_rank(input); axis++) {
        Dim extent = value_extent(input, axis);
        for (int i = 0; i < graph->requirements.count; i++) {
            const Requirement *requirement = &graph->requirements.at[i];
            if (fixes(requirement, extent, values, symbols_count(graph->symbols)))
                return fail(error, FR_UNSUPPORTED, "axis %d of '%s' can only be %" PRId64 ": at node '%s', %s", axis,
                            input->name, values[dim_symbol(extent)], requirement->node, requirement->what);
        }
    }
    return FR_OK;
}

static fr_status check_inputs(const Source *source, const Graph *graph, fr_error *error) {
    int64_t *values = NEW_ARRAY(int64_t, symbols_count(graph->symbols) + 1);
    fr_status status = values ? FR_OK : fail_memory(error);
    for (int i = 0; status == FR_OK && i < graph->inputs.count; i++)
        if (source->inputs[graph->inputs.at[i]->index].is_redeclared)
            status = check_free(graph, graph->inputs.at[i], values, error);
    memory_free(values);
    return status;
}

/* What the file says of the outputs no longer holds. `graph` is NULL if they depend on the run. */
static fr_status describe_outputs(Source *source, const Graph *graph, fr_error *error) {
    Port *ports = pool_copy(&source->pool, source->outputs, (size_t)source->output_count * sizeof *ports);
    bool room = ports != NULL;
    for (int i = 0; room && i < source->output_count; i++)
        if (graph)
            room = port_set_shape(&ports[i], graph->symbols, &graph->outputs.at[i].value->fact.shape, &source->pool);
        else
            ports[i].rank = -1;
    source->outputs = room ? ports : source->outputs;
    return room ? FR_OK : fail_memory(error);
}

fr_status source_declare(Source *source, int count, const char *const *declarations, fr_error *error) {
    Port *ports = pool_copy(&source->pool, source->inputs, (size_t)source->input_count * sizeof *ports);
    Lowering lowering = {.source = source,
                         .guesses = &(Guesses){0},
                         .pins = POOL_ARRAY(&source->pool, unsigned char, source->input_count)};
    if (!ports || !lowering.pins)
        return fail_memory(error);
    for (int i = 0; i < count; i++)
        TRY(declare_input(source, ports, declarations[i], error));
    source->inputs = ports;
    Graph *graph;
    fr_status status = source_lower(&lowering, &graph, error);
    if (status == FR_OK && graph)
        status = check_inputs(source, graph, error);
    if (status == FR_OK)
        status = describe_outputs(source, lowering.guess_count ? NULL : graph, error);
    graph_release(graph);
    return status == FR_OK ? FR_OK : error_context(error, "the model does not take the shapes that were declared");
}
