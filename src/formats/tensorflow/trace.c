/* Walks back from a graph's results, and recovers the branches and loops that Switch, Merge, Enter and Exit spell. */
#include "formats/tensorflow/model.h"

#include "base/arithmetic.h"
#include "base/limits.h"

typedef struct Visit {
    TfNode *node;
    int next_input;
} Visit;

typedef struct Walk {
    VECTOR(Visit) stack;
    VECTOR(TfNode *) starts; /* back edges join them, so that a loop's variables are placed before its body */
} Walk;

static int depth_of(const TfRegion *region) {
    return region ? region->depth : 0;
}

TfRegion *tf_edge_region(TfEdge edge) {
    const TfRegion *branch = edge.node->role == ROLE_SWITCH ? edge.node->inner : NULL;
    return branch && edge.port >= 0 && edge.port < branch->side_count ? &branch->sides[edge.port] : edge.node->region;
}

static TfRegion *new_regions(Loader *l, TfRegion *parent, bool is_loop, int count) {
    if (depth_of(parent) >= LIMIT_NESTING)
        loader_fail(l, FR_LIMIT_EXCEEDED, "branches and loops are nested more than %d deep", LIMIT_NESTING);
    TfRegion *regions = LOADER_ARRAY(l, TfRegion, count);
    for (int i = 0; regions && i < count; i++)
        regions[i] = (TfRegion){.parent = parent,
                                .depth = depth_of(parent) + 1,
                                .is_loop = is_loop,
                                .may_be_skipped = !is_loop || (parent && parent->may_be_skipped),
                                .sides = regions,
                                .side_count = count};
    return regions;
}

static void place_switch(Loader *l, TfGraph *graph, TfNode *node) {
    TfEdge predicate = tf_behind_identities(l, graph, node->inputs[1]);
    if (predicate.node->role == ROLE_LOOP_CONDITION)
        return;
    const TfAttr *outputs = tf_attr(node->attrs, "num_outs");
    int count = outputs->name ? (int)clamp_i64(outputs->integer, 1, LIMIT_NESTING) : 2;
    uintptr_t key[] = {(uintptr_t)node->region, (uintptr_t)predicate.node, (uintptr_t)predicate.port,
                       (uintptr_t)outputs->integer};
    if ((node->inner = map_get(&l->regions, key, sizeof key)) ||
        !(node->inner = new_regions(l, node->region, false, count)))
        return;
    for (int i = 0; i < count; i++) {
        node->inner[i].predicate = node->inputs[1];
        node->inner[i].is_indexed = outputs->name;
    }
    loader_stored(l, map_put(&l->regions, key, sizeof key, node->inner));
}

static void place_enter(Loader *l, const TfGraph *graph, TfNode *node) {
    const char *frame = tf_attr(node->attrs, "frame_name")->text;
    Text key = {0};
    text_printf(&key, "%s %s", graph->name ? graph->name : "", frame ? frame : "");
    TfRegion *loop = map_get_text(&l->regions, text_view(&key));
    if (!loop && (loop = new_regions(l, node->region, true, 1)))
        loader_stored(l, !key.failed && map_put_text(&l->regions, text_view(&key), loop));
    text_free(&key);
    node->region = loop;
}

static bool is_back_edge(TfEdge edge) {
    return edge.node->role == ROLE_NEXT_ITERATION;
}

static void place_merge(TfNode *node) {
    if (node->data_count == 2 && is_back_edge(node->inputs[0]) != is_back_edge(node->inputs[1])) {
        node->role = ROLE_LOOP_VARIABLE;
        TfEdge first = node->inputs[0];
        node->inputs[0] = is_back_edge(first) ? node->inputs[1] : first;
        node->inputs[1] = is_back_edge(first) ? first : node->inputs[1];
    } else if (node->region && !node->region->is_loop) {
        node->inner = node->region;
        node->region = node->inner->parent;
        node->level++;
    }
}

/* A node lies in the innermost region of any input, unless it crosses a boundary. */
static void place(Loader *l, TfGraph *graph, TfNode *node) {
    for (const TfEdge *input = node->inputs; input < node->inputs + node->input_count; input++) {
        if (is_back_edge(*input))
            continue;
        if (depth_of(tf_edge_region(*input)) > depth_of(node->region))
            node->region = tf_edge_region(*input);
        node->level = input->node->level > node->level ? input->node->level : node->level;
    }
    if (node->role == ROLE_SWITCH) {
        place_switch(l, graph, node);
    } else if (node->role == ROLE_ENTER) {
        place_enter(l, graph, node);
    } else if (node->role == ROLE_MERGE) {
        place_merge(node);
    } else if (node->role == ROLE_LOOP_CONDITION && node->region && node->region->is_loop) {
        node->region->predicate = (TfEdge){node, 0};
    } else if (node->role == ROLE_EXIT && node->region && node->region->is_loop) {
        node->inner = node->region;
        node->region = node->inner->parent;
    }
}

static void trace_callees(Loader *l, TfGraph *graph, TfNode *node) {
    tf_parse_callees(l, node);
    for (int i = 0; i < node->callee_count; i++) {
        tf_trace(l, node->callees[i]);
        graph->assigns |= node->callees[i]->assigns;
    }
}

static void enter(Loader *l, TfGraph *graph, Walk *walk, TfNode *node) {
    if (node->progress == ENTERED)
        loader_fail(l, FR_INVALID_MODEL, "the node '%s' depends on itself", node->name);
    if (node->progress != UNSEEN)
        return;
    node->progress = ENTERED;
    tf_parse_node(l, graph, node);
    bool passes_on = node->role >= ROLE_IF || node->role == ROLE_DEFAULT_INPUT;
    if (node->data_count < passes_on + (node->role == ROLE_SWITCH))
        loader_fail(l, FR_INVALID_MODEL, "%s '%s' lacks an input", node->op_name, node->name);
    node->op = node->role == ROLE_OPERATOR ? tf_find_operator(node->op_name) : NULL;
    if (node->op)
        graph->assigns |= (node->op->flags & TF_ASSIGNS) != 0;
    else
        trace_callees(l, graph, node);
    loader_stored(l, VECTOR_PUSH(&walk->stack, (Visit){node, 0}));
}

static void step(Loader *l, TfGraph *graph, Walk *walk) {
    Visit *top = &walk->stack.at[walk->stack.count - 1];
    TfNode *node = top->node;
    if (top->next_input == node->input_count) {
        walk->stack.count--;
        place(l, graph, node);
        node->progress = TRACED;
        loader_stored(l, VECTOR_PUSH(&graph->order, node));
        return;
    }
    TfEdge input = node->inputs[top->next_input++];
    if (is_back_edge(input))
        loader_stored(l, VECTOR_PUSH(&walk->starts, input.node));
    else
        enter(l, graph, walk, input.node);
}

void tf_trace(Loader *l, TfGraph *graph) {
    if (graph->progress == ENTERED)
        loader_fail(l, FR_UNSUPPORTED, "the function '%s' calls itself", graph->name);
    if (l->depth >= LIMIT_NESTING)
        loader_fail(l, FR_LIMIT_EXCEEDED, "functions are nested more than %d deep", LIMIT_NESTING);
    if (graph->progress != UNSEEN || loader_failed(l))
        return;
    graph->progress = ENTERED;
    l->depth++;
    Walk walk = {0};
    for (int i = 0; i < graph->root_count; i++)
        loader_stored(l, VECTOR_PUSH(&walk.starts, graph->results[i].node));
    for (int i = 0; i < walk.starts.count && !loader_failed(l); i++)
        for (enter(l, graph, &walk, walk.starts.at[i]); walk.stack.count && !loader_failed(l);)
            step(l, graph, &walk);
    VECTOR_FREE(&walk.stack);
    VECTOR_FREE(&walk.starts);
    l->depth--;
    graph->progress = TRACED;
}
