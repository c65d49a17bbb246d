#include "runtime/prepare/placement.h"

#include "ops/ops.h"

bool node_is_control(const Node *node) {
    return node->op == &op_if || node->op == &op_loop || node->op == &op_scan;
}

Executor executor_for(const Devices *devices, const Node *node) {
    if (node->op->flags & OP_DYNAMIC)
        return BY_REFERENCE;
    Executor executor = BY_DEVICE;
    for (; executor < EXECUTOR_COUNT; executor++) {
        const Device *device = devices->at[executor];
        if (device && device->backend->supports(device, node))
            break;
    }
    return executor;
}

bool executor_takes(const Devices *devices, Executor executor, const Node *node, int input) {
    const Device *device = devices->at[executor];
    const Value *value = node->inputs[input];
    return !value || value_is_dense(value) || node->op == &op_copy || node->op == &op_assign ||
           device->backend->takes_layout(device, node, input);
}

static bool is_small(const Value *value) {
    return !value || dim_highest(shape_count(&value->fact.shape)) <= MAX_SYMBOLIC_ELEMENTS;
}

/* Whether the host must read this input to decide what runs next. */
static bool steers(const Node *node, int input) {
    return node->op == &op_bind_dims || (node->op == &op_if && input == 0) || (node->op == &op_loop && input < 2);
}

typedef struct Readers {
    bool steering, other;
} Readers;

/* Small work whose results only steer: on the host it spares a launch and a wait. */
static bool is_shape_arithmetic(const Node *node, const Readers *readers) {
    for (int i = 0; i < node->input_count; i++)
        if (!is_small(node->inputs[i]))
            return false;
    for (int i = 0; i < node->output_count; i++) {
        const Value *output = node->outputs[i];
        if (!is_small(output) || readers[output->id].other || !readers[output->id].steering)
            return false;
    }
    return !(node->op->flags & OP_DYNAMIC) && !node->op->in_place;
}

static Executor host_executor_for(const Devices *devices, const Node *node) {
    Devices on_host = *devices;
    on_host.at[BY_DEVICE] = NULL;
    Executor executor = executor_for(&on_host, node);
    for (int i = 0; executor != EXECUTOR_COUNT && i < node->input_count; i++)
        if (!executor_takes(devices, executor, node, i))
            return EXECUTOR_COUNT;
    return executor;
}

/* Returns whether the node is shape arithmetic. */
static bool assign_node(const Devices *devices, const Node *node, const Readers *readers, Assignment *assignment) {
    bool gpu = executor_place(devices, BY_DEVICE) == ON_GPU;
    Executor nearby = gpu && is_shape_arithmetic(node, readers) ? host_executor_for(devices, node) : EXECUTOR_COUNT;
    bool arithmetic = nearby != EXECUTOR_COUNT;
    assignment->executor = arithmetic ? nearby : executor_for(devices, node);
    assignment->falls_back = gpu && assignment->executor != BY_DEVICE && !arithmetic && node->op != &op_bind_dims;
    return arithmetic;
}

/* A copy of what the host made stays there. */
static void keep_copies_near(const Graph *graph, const Devices *devices, Assignment *assignments) {
    for (int i = 0; i < graph->nodes.count; i++) {
        const Node *node = graph->nodes.at[i];
        const Node *producer = node->op == &op_copy ? node->inputs[0]->layout.base->producer : NULL;
        if (producer && assignments[producer->id].falls_back)
            assignments[i] = (Assignment){host_executor_for(devices, node), true};
    }
}

fr_status assign_nodes(const Graph *graph, const Devices *devices, Assignment *assignments, fr_error *error) {
    Readers *readers = NEW_ARRAY(Readers, graph->values.count);
    if (!readers)
        return fail_memory(error);
    for (int i = 0; i < graph->outputs.count; i++)
        readers[graph->outputs.at[i].value->layout.base->id].other = true;
    for (int i = graph->nodes.count - 1; i >= 0; i--) {
        const Node *node = graph->nodes.at[i];
        assignments[i] = (Assignment){BY_DEVICE, false};
        if (node_is_view(node))
            continue;
        bool arithmetic = !node_is_control(node) && assign_node(devices, node, readers, &assignments[i]);
        for (int input = 0; input < node->input_count; input++) {
            if (!node->inputs[input])
                continue;
            Readers *of_input = &readers[node->inputs[input]->layout.base->id];
            *(arithmetic || steers(node, input) ? &of_input->steering : &of_input->other) = true;
        }
    }
    memory_free(readers);
    keep_copies_near(graph, devices, assignments);
    return FR_OK;
}
