/* Turns a graph into a Program's instructions, storages and phases. */
#include "ops/ops.h"
#include "runtime/prepare/program.h"

typedef struct Scheduler {
    Program *program;
    const Devices *devices;
    Assignment *assignments;
    int (*storage_of)[PLACE_COUNT]; /* by value id, counted from 1 */
    Place *homes;                   /* by value id: where an input or slot is kept, or a result is made */
    Program *(*bodies)[2];          /* by node id, until an instruction takes them */
    fr_error *error;
} Scheduler;

static fr_status schedule_graph(Graph *graph, const Devices *devices, bool strict, Program **program, fr_error *error);

static Place other_place(Place place) {
    return place == ON_HOST ? ON_GPU : ON_HOST;
}

static int storage_at(const Scheduler *s, const Value *base, Place place) {
    return s->storage_of[base->id][place] - 1;
}

static fr_status add_storage(Scheduler *s, const Value *base, Place place, StorageKind kind, int *index) {
    Program *program = s->program;
    Storage storage = {.kind = kind,
                       .place = place,
                       .value = base,
                       .phase = program->phases.count,
                       .last_use = program->instructions.count,
                       .next_freed = NO_STORAGE};
    *index = program->storages.count;
    if (!VECTOR_PUSH(&program->storages, storage))
        return fail_memory(s->error);
    s->storage_of[base->id][place] = *index + 1;
    return FR_OK;
}

static fr_status end_phase(Scheduler *s) {
    Program *program = s->program;
    int first = program->phases.count ? program->phases.at[program->phases.count - 1].end : 0;
    Phase phase = {.first = first, .end = program->instructions.count};
    return VECTOR_PUSH(&program->phases, phase) ? FR_OK : fail_memory(s->error);
}

static fr_status add_instruction(Scheduler *s, Instruction instruction) {
    Program *program = s->program;
    for (int i = 0; i < instruction.input_count + instruction.output_count; i++)
        if (instruction.operands[i].value)
            program->storages.at[instruction.operands[i].storage].last_use = program->instructions.count;
    instruction.made_end = program->storages.count;
    instruction.first_freed = NO_STORAGE;
    return VECTOR_PUSH(&program->instructions, instruction) ? FR_OK : fail_memory(s->error);
}

static fr_status add_transfer(Scheduler *s, const Value *base, Place place, const Node *reader) {
    StorageRef *operands = POOL_ARRAY(&s->program->pool, StorageRef, 2);
    if (!operands)
        return fail_memory(s->error);
    operands[0] = (StorageRef){base, storage_at(s, base, other_place(place))};
    operands[1].value = base;
    TRY(add_storage(s, base, place, STORAGE_ARENA, &operands[1].storage));
    return add_instruction(s, (Instruction){.kind = RUN_TRANSFER,
                                            .node = reader,
                                            .input_count = 1,
                                            .output_count = 1,
                                            .operands = operands,
                                            .first_made = operands[1].storage});
}

static fr_status bring(Scheduler *s, const Node *reader, const Value *value, Place place, StorageRef *operand) {
    *operand = (StorageRef){value, NO_STORAGE};
    if (!value)
        return FR_OK;
    const Value *base = value->layout.base;
    if (storage_at(s, base, place) == NO_STORAGE) {
        if (base->kind == VALUE_CONSTANT)
            return add_storage(s, base, place, STORAGE_CONSTANT, &operand->storage);
        TRY(add_transfer(s, base, place, reader));
    }
    operand->storage = storage_at(s, base, place);
    return FR_OK;
}

static Place body_input_place(const Program *body, int input) {
    return body->storages.at[body->inputs[input]].place;
}

static Place body_result_place(const Program *body, int result) {
    return body->storages.at[body->results.at[result].operand.storage].place;
}

static Place input_place(const Scheduler *s, const Node *node, int input) {
    Program *const *bodies = s->bodies[node->id];
    if (node->op == &op_scan)
        return body_input_place(bodies[0], input);
    if (node->op == &op_loop)
        return input < 2 ? ON_HOST : body_input_place(bodies[0], input - 1);
    if (node->op != &op_if)
        return executor_place(s->devices, s->assignments[node->id].executor);
    int then_inputs = (int)ATTRS(node, IfAttrs)->then_inputs;
    if (input > then_inputs)
        return body_input_place(bodies[1], input - 1 - then_inputs);
    return input == 0 ? ON_HOST : body_input_place(bodies[0], input - 1);
}

static Place output_place(const Scheduler *s, const Node *node, int output) {
    if (node_is_control(node))
        return body_result_place(s->bodies[node->id][0], output + (node->op == &op_loop));
    return executor_place(s->devices, s->assignments[node->id].executor);
}

static fr_status add_output(Scheduler *s, const Instruction *instruction, int index, StorageRef *operand) {
    const Node *node = instruction->node;
    const Value *value = node->outputs[index], *base = value->layout.base;
    Place place = output_place(s, node, index);
    operand->value = value;
    if (base == value) {
        s->homes[base->id] = place;
        return add_storage(s, base, place, instruction_ends_phase(instruction) ? STORAGE_HELD : STORAGE_ARENA,
                           &operand->storage);
    }
    if (base->kind != VALUE_SLOT || s->homes[base->id] != place)
        return fail(s->error, FR_UNSUPPORTED, "%s can only overwrite a state slot on its own device",
                    node_label(node).chars);
    operand->storage = storage_at(s, base, place);
    s->storage_of[base->id][other_place(place)] = 0; /* a transferred copy is now stale */
    return FR_OK;
}

static fr_status add_node(Scheduler *s, const Node *node) {
    Program *program = s->program;
    Instruction instruction = {.executor = s->assignments[node->id].executor,
                               .node = node,
                               .input_count = node->input_count,
                               .output_count = node->output_count};
    instruction.kind = node_is_control(node) ? RUN_CONTROL : node->op->flags & OP_DYNAMIC ? RUN_DYNAMIC : RUN_KERNEL;
    instruction.operands = POOL_ARRAY(&program->pool, StorageRef, node->input_count + node->output_count);
    if (!instruction.operands)
        return fail_memory(s->error);
    for (int i = 0; i < node->input_count; i++)
        TRY(bring(s, node, node->inputs[i], input_place(s, node, i), &instruction.operands[i]));
    instruction.first_made = program->storages.count;
    for (int i = 0; i < node->output_count; i++)
        TRY(add_output(s, &instruction, i, &instruction.operands[node->input_count + i]));
    TRY(add_instruction(s, instruction));
    for (int i = 0; i < 2; i++) {
        program->instructions.at[program->instructions.count - 1].bodies[i] = s->bodies[node->id][i];
        s->bodies[node->id][i] = NULL;
    }
    program->uses[instruction.executor] = true;
    return instruction_ends_phase(&instruction) ? end_phase(s) : FR_OK;
}

static fr_status schedule_bodies(Scheduler *s, const Node *node, bool strict) {
    int count = 0;
    for (const Field *field = node->op->fields; field->name; field++) {
        if (field->kind != FIELD_GRAPH)
            continue;
        Graph *graph = *(Graph *const *)((const char *)node->attrs + field->offset);
        Program **body = &s->bodies[node->id][count++];
        TRY(schedule_graph(graph, s->devices, strict, body, s->error));
        for (int executor = 0; executor < EXECUTOR_COUNT; executor++)
            s->program->uses[executor] |= (*body)->uses[executor];
    }
    return FR_OK;
}

static bool changes_shape(const Slot *slot) {
    return slot->next->layout.base != slot->current;
}

/* An input is kept on the GPU if only the GPU reads it; a slot is kept where it is written. */
static void choose_homes(Scheduler *s) {
    const Graph *graph = s->program->graph;
    for (int i = 0; i < graph->values.count; i++) {
        const Value *value = graph->values.at[i];
        s->homes[i] = value->uses ? executor_place(s->devices, BY_DEVICE) : ON_HOST;
    }
    for (int i = 0; i < graph->nodes.count; i++) {
        const Node *node = graph->nodes.at[i];
        for (int input = 0; !node_is_view(node) && input < node->input_count; input++)
            if (node->inputs[input] && input_place(s, node, input) == ON_HOST)
                s->homes[node->inputs[input]->layout.base->id] = ON_HOST;
    }
    for (int i = 0; i < graph->slots.count; i++) {
        const Slot *slot = &graph->slots.at[i];
        const Value *written = slot->next;
        while (written->producer && node_is_view(written->producer))
            written = written->producer->inputs[0];
        if (written->producer)
            s->homes[slot->current->id] = output_place(s, written->producer, written->index);
    }
}

static fr_status add_sources(Scheduler *s) {
    Program *program = s->program;
    const Graph *graph = program->graph;
    program->inputs = POOL_ARRAY(&program->pool, int, graph->inputs.count);
    program->slots = POOL_ARRAY(&program->pool, SlotPlan, graph->slots.count);
    if (!program->inputs || !program->slots)
        return fail_memory(s->error);
    for (int i = 0; i < graph->inputs.count; i++)
        TRY(add_storage(s, graph->inputs.at[i], s->homes[graph->inputs.at[i]->id], STORAGE_HELD, &program->inputs[i]));
    for (int i = 0; i < graph->slots.count; i++) {
        const Value *current = graph->slots.at[i].current;
        if (type_is_boxed(value_type(current)))
            return fail(s->error, FR_UNSUPPORTED, "state '%s' is no numeric tensor", graph->slots.at[i].name);
        TRY(add_storage(s, current, s->homes[current->id], STORAGE_HELD, &program->slots[i].storage));
    }
    return FR_OK;
}

static fr_status add_result(Scheduler *s, const Value *value) {
    const Value *base = value->layout.base;
    int index = storage_at(s, base, s->homes[base->id]);
    Storage *storage = &s->program->storages.at[index];
    bool by_kernel = storage->kind == STORAGE_ARENA;
    storage->kind = STORAGE_HELD;
    Result result = {{value, index}, storage->phase + !by_kernel, by_kernel};
    return VECTOR_PUSH(&s->program->results, result) ? FR_OK : fail_memory(s->error);
}

static fr_status add_results(Scheduler *s) {
    Program *program = s->program;
    const Graph *graph = program->graph;
    for (int i = 0; i < graph->outputs.count; i++)
        TRY(add_result(s, graph->outputs.at[i].value));
    for (int i = 0; i < graph->slots.count; i++) {
        program->slots[i].result = changes_shape(&graph->slots.at[i]) ? program->results.count : -1;
        if (program->slots[i].result >= 0)
            TRY(add_result(s, graph->slots.at[i].next));
    }
    return FR_OK;
}

static void link_last_uses(Program *program) {
    for (int i = 0; i < program->storages.count; i++) {
        Storage *storage = &program->storages.at[i];
        if (storage->kind != STORAGE_ARENA)
            continue;
        Instruction *last = &program->instructions.at[storage->last_use];
        storage->next_freed = last->first_freed;
        last->first_freed = i;
    }
}

static fr_status refuse_fallbacks(const Scheduler *s) {
    const Graph *graph = s->program->graph;
    Text list = {0};
    for (int i = 0; i < graph->nodes.count; i++)
        if (s->assignments[i].falls_back && list.length < sizeof s->error->message)
            text_printf(&list, "%s%s", list.length ? ", " : "", node_label(graph->nodes.at[i]).chars);
    fr_status status = text_status(&list, s->error);
    if (list.length)
        status = fail(s->error, FR_UNSUPPORTED, "%s would leave these to the host, which a strict device forbids: %s",
                      s->devices->at[BY_DEVICE]->backend->name, text_view(&list));
    text_free(&list);
    return status;
}

static fr_status schedule(Scheduler *s, bool strict) {
    const Graph *graph = s->program->graph;
    if (!s->assignments || !s->storage_of || !s->homes || !s->bodies)
        return fail_memory(s->error);
    TRY(assign_nodes(graph, s->devices, s->assignments, s->error));
    if (strict)
        TRY(refuse_fallbacks(s));
    for (int i = 0; i < graph->nodes.count; i++)
        if (node_is_control(graph->nodes.at[i]))
            TRY(schedule_bodies(s, graph->nodes.at[i], strict));
    choose_homes(s);
    TRY(add_sources(s));
    for (int i = 0; i < graph->nodes.count; i++)
        if (!node_is_view(graph->nodes.at[i]))
            TRY(add_node(s, graph->nodes.at[i]));
    TRY(end_phase(s));
    TRY(add_results(s));
    link_last_uses(s->program);
    return FR_OK;
}

static fr_status schedule_graph(Graph *graph, const Devices *devices, bool strict, Program **program, fr_error *error) {
    *program = NEW(Program);
    if (!*program)
        return fail_memory(error);
    (*program)->graph = graph_retain(graph);
    Pool pool = {0};
    size_t nodes = (size_t)graph->nodes.count, values = (size_t)graph->values.count;
    Scheduler s = {.program = *program, .devices = devices, .error = error};
    s.assignments = (*program)->assignments = POOL_ARRAY(&(*program)->pool, Assignment, nodes);
    s.storage_of = pool_zeroed(&pool, values, sizeof *s.storage_of);
    s.homes = POOL_ARRAY(&pool, Place, values);
    s.bodies = pool_zeroed(&pool, nodes, sizeof *s.bodies);
    fr_status status = schedule(&s, strict);
    for (size_t i = 0; s.bodies && i < nodes; i++) {
        program_free(s.bodies[i][0]);
        program_free(s.bodies[i][1]);
    }
    pool_free(&pool);
    return status;
}

fr_status program_schedule(Graph *graph, const Devices *devices, bool strict, Program **program, fr_error *error) {
    fr_status status = schedule_graph(graph, devices, strict, program, error);
    if (status == FR_OK)
        status = program_find_symbols(*program, NULL, error);
    if (status != FR_OK) {
        program_free(*program);
        *program = NULL;
    }
    return status;
}

void program_free(Program *program) {
    if (!program)
        return;
    for (int i = 0; i < program->instructions.count; i++) {
        Instruction *instruction = &program->instructions.at[i];
        if (instruction->kernel)
            instruction->kernel->destroy(instruction->kernel);
        program_free(instruction->bodies[0]);
        program_free(instruction->bodies[1]);
    }
    for (int i = 0; i < program->storages.count; i++)
        tensor_release(&program->storages.at[i].constant);
    for (int i = 0; i < program->phases.count; i++) {
        VECTOR_FREE(&program->phases.at[i].symbols);
        VECTOR_FREE(&program->phases.at[i].requirements);
    }
    VECTOR_FREE(&program->instructions);
    VECTOR_FREE(&program->storages);
    VECTOR_FREE(&program->phases);
    VECTOR_FREE(&program->results);
    VECTOR_FREE(&program->own_symbols);
    pool_free(&program->pool);
    graph_release(program->graph);
    memory_free(program);
}
