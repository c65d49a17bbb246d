/* Marks the traced nodes that must be computed, loads their tensors and notes the operators that are missing. */
#include "formats/tensorflow/model.h"

typedef VECTOR(TfNode *) Nodes;

bool tf_computes_input(const TfGraph *graph, const TfNode *node, int input) {
    return input < node->data_count ? !(node->op && node->op->flags & TF_INERT) : graph->assigns;
}

static void need(Loader *l, Nodes *waiting, TfNode *node) {
    if (node->progress == RESOLVED)
        return;
    node->progress = RESOLVED;
    loader_stored(l, VECTOR_PUSH(waiting, node));
}

static void join(TfGroup *group, TfNode *node) {
    node->sibling = group->first;
    group->first = node;
    group->count++;
}

static void join_merges(Loader *l, TfNode *node) {
    uintptr_t key[] = {(uintptr_t)node->inner->sides, (uintptr_t)node->level};
    node->group = map_get(&l->groups, key, sizeof key);
    if (!node->group && (node->group = LOADER_ARRAY(l, TfGroup, 1)))
        loader_stored(l, map_put(&l->groups, key, sizeof key, node->group));
    if (node->group)
        join(node->group, node);
}

/* False unless it has the form that tf.cond and tf.while_loop give. */
static bool join_structure(Loader *l, Nodes *waiting, TfNode *node) {
    if (node->role == ROLE_ENTER) {
        join(&node->region->enters, node);
    } else if (node->role == ROLE_LOOP_VARIABLE) {
        const TfNode *enter = node->inputs[0].node;
        if (enter->role != ROLE_ENTER || enter->region != node->region)
            return false;
        join(&node->region->variables, node);
    } else if (node->role == ROLE_MERGE || node->role == ROLE_EXIT) {
        if (!node->inner || !node->inner->predicate.node || node->data_count != node->inner->side_count)
            return false;
        need(l, waiting, node->inner->predicate.node);
        if (node->role == ROLE_MERGE)
            join_merges(l, node);
        else
            join(&node->inner->exits, node);
    }
    return true;
}

static void load_variable(Loader *l, TfNode *node) {
    if (node->checkpoint_key)
        node->constant = tf_read_variable(l, node->checkpoint_key);
    else
        loader_fail(l, FR_INVALID_MODEL,
                    "the variable '%s' has no saved value, so this is a training graph: load the model's SavedModel "
                    "folder, or freeze the graph (convert_variables_to_constants)",
                    node->name);
}

static void resolve_node(Loader *l, TfNode *node, bool may_be_skipped) {
    if (node->role == ROLE_OPERATOR && !node->op && !may_be_skipped)
        tf_missing_add(&l->missing, node->op_name, node->name);
    if (node->role == ROLE_VARIABLE || node->role == ROLE_HANDLE)
        load_variable(l, node);
    if (node->role == ROLE_CONSTANT) {
        node->constant = tf_read_tensor(l, tf_attr(node->attrs, "value")->tensor);
        if (loader_failed(l))
            error_context(l->error, "Const '%s'", node->name);
    }
    for (int i = 0; i < node->callee_count; i++)
        tf_resolve(l, node->callees[i], may_be_skipped || node->role == ROLE_IF || node->role == ROLE_CASE);
}

/* What lies in a branch is refused only when the branch is lowered, since one for training often never is. */
void tf_resolve(Loader *l, TfGraph *graph, bool may_be_skipped) {
    if (graph->progress != TRACED || loader_failed(l))
        return;
    graph->progress = RESOLVED;
    Nodes waiting = {0};
    for (int i = 0; i < (graph->assigns ? graph->root_count : graph->result_count); i++)
        need(l, &waiting, graph->results[i].node);
    while (waiting.count && !loader_failed(l)) {
        TfNode *node = waiting.at[--waiting.count];
        for (int i = 0; i < node->input_count; i++)
            if (tf_computes_input(graph, node, i))
                need(l, &waiting, node->inputs[i].node);
        resolve_node(l, node, may_be_skipped || (node->region && node->region->may_be_skipped));
        if (!join_structure(l, &waiting, node))
            loader_fail(l, FR_UNSUPPORTED, "%s '%s' is not part of a tf.cond or a tf.while_loop", node->op_name,
                        node->name);
    }
    VECTOR_FREE(&waiting);
}
