/* Finds which symbols each phase of a program depends on, and when each requirement can first be checked. */
#include "runtime/prepare/program.h"

#include <string.h>

typedef struct Scope {
    Program *program;
    bool *bound;     /* by now */
    bool *mentioned; /* by the phase at hand */
    bool *scratch;
    bool *checked; /* by requirement */
    fr_error *error;
} Scope;

static void mark_dim(void *marks, Dim dim) {
    dim_mark_symbols(dim, marks);
}

static void mark_shape(bool *marks, const Value *value) {
    for (int axis = 0; axis < value_rank(value); axis++)
        mark_dim(marks, value_extent(value, axis));
}

static void mark_operand(bool *marks, const Value *value) {
    if (!value)
        return;
    mark_shape(marks, value);
    mark_shape(marks, value->layout.base);
    mark_dim(marks, value->layout.offset);
    for (int axis = 0; axis < value_rank(value); axis++)
        mark_dim(marks, value->layout.strides[axis]);
}

static void mark_results(bool *marks, const Node *node) {
    for (int i = 0; i < node->output_count; i++) {
        const Value *result = node->outputs[i];
        mark_shape(marks, result);
        for (int64_t k = 0; result->dims && k < shape_count(&result->fact.shape).value; k++)
            mark_dim(marks, result->dims[k]);
    }
}

static void mark_instruction(bool *marks, const Instruction *instruction) {
    bool last = instruction_ends_phase(instruction);
    for (int i = 0; i < instruction->input_count + (last ? 0 : instruction->output_count); i++)
        mark_operand(marks, instruction->operands[i].value);
    if (instruction->kind != RUN_TRANSFER)
        node_visit_dims(instruction->node, mark_dim, marks);
}

static bool is_known(const Scope *scope, Dim dim) {
    int count = scope->program->symbol_count;
    memset(scope->scratch, 0, (size_t)count);
    mark_dim(scope->scratch, dim);
    for (int symbol = 0; symbol < count; symbol++)
        if (scope->scratch[symbol] && !scope->bound[symbol])
            return false;
    return true;
}

static fr_status take_requirements(Scope *scope, Phase *phase) {
    const Graph *graph = scope->program->graph;
    for (int i = 0; i < graph->requirements.count; i++) {
        Dim holds = graph->requirements.at[i].holds;
        if (scope->checked[i] || !is_known(scope, holds))
            continue;
        scope->checked[i] = true;
        mark_dim(scope->mentioned, holds);
        if (!VECTOR_PUSH(&phase->requirements, i))
            return fail_memory(scope->error);
    }
    return FR_OK;
}

static fr_status list_symbols(const Scope *scope, const bool *marks, const bool *except, Numbers *list) {
    for (int symbol = 0; symbol < scope->program->symbol_count; symbol++)
        if (marks[symbol] && !(except && except[symbol]) && !VECTOR_PUSH(list, symbol))
            return fail_memory(scope->error);
    return FR_OK;
}

static fr_status scan_phase(Scope *scope, Phase *phase) {
    const Program *program = scope->program;
    memset(scope->mentioned, 0, (size_t)program->symbol_count);
    TRY(take_requirements(scope, phase));
    for (int i = phase->first; i < phase->end; i++) {
        const Instruction *instruction = &program->instructions.at[i];
        mark_instruction(scope->mentioned, instruction);
        for (int k = 0; k < COUNT_OF(instruction->bodies) && instruction->bodies[k]; k++)
            TRY(program_find_symbols(instruction->bodies[k], scope->bound, scope->error));
        if (instruction_ends_phase(instruction))
            mark_results(scope->bound, instruction->node);
    }
    return list_symbols(scope, scope->mentioned, NULL, &phase->symbols);
}

static fr_status scan(Scope *scope, const bool *outer) {
    Program *program = scope->program;
    const Graph *graph = program->graph;
    if (outer)
        memcpy(scope->bound, outer, (size_t)program->symbol_count);
    for (int i = 0; i < graph->inputs.count; i++)
        mark_shape(scope->bound, graph->inputs.at[i]);
    for (int i = 0; i < graph->slots.count; i++)
        mark_shape(scope->bound, graph->slots.at[i].current);
    for (int i = 0; i < program->phases.count; i++)
        TRY(scan_phase(scope, &program->phases.at[i]));
    return list_symbols(scope, scope->bound, outer, &program->own_symbols);
}

fr_status program_find_symbols(Program *program, const bool *outer, fr_error *error) {
    program->symbol_count = symbols_count(program->graph->symbols);
    size_t count = (size_t)program->symbol_count;
    bool *marks = NEW_ARRAY(bool, 3 * count + (size_t)program->graph->requirements.count);
    if (!marks)
        return fail_memory(error);
    Scope scope = {program, marks, marks + count, marks + 2 * count, marks + 3 * count, error};
    fr_status status = scan(&scope, outer);
    memory_free(marks);
    return status;
}
