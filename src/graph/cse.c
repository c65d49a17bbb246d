#include "graph/cse.h"

#include "graph/attrs.h"
#include "graph/region.h"

#include <string.h>

static uint64_t hash_node(const Node *node) {
    uint64_t hash = hash_bytes((void *)node->inputs, (size_t)node->input_count * sizeof(Value *), (uintptr_t)node->op);
    return attrs_hash(node->op, node->attrs, hash);
}

static bool nodes_equal(const Node *a, const Node *b) {
    return a->op == b->op && a->input_count == b->input_count &&
           !memcmp((void *)a->inputs, (void *)b->inputs, (size_t)a->input_count * sizeof(Value *)) &&
           attrs_equal(a->op, a->attrs, b->attrs) && region_equal(a->epilogue, b->epilogue);
}

/* 0 for a node without inputs. */
static int newest_input(const Node *node) {
    int newest = 0;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && node->inputs[i]->id > newest)
            newest = node->inputs[i]->id;
    return newest;
}

Value *const *cse_find(const CseTable *cse, const Node *node) {
    int id = newest_input(node);
    const CseEntry *entry = id < cse->first.count ? &cse->first.at[id] : NULL;
    if (!entry || !entry->node)
        return NULL;
    if (nodes_equal(entry->node, node))
        return entry->results;
    uint64_t hash = hash_node(node);
    entry = map_get(&cse->others, &hash, sizeof hash);
    return entry && nodes_equal(entry->node, node) ? entry->results : NULL;
}

bool cse_add(CseTable *cse, const Node *node, Value *const *results) {
    int id = newest_input(node);
    while (cse->first.count <= id)
        if (!VECTOR_PUSH(&cse->first, (CseEntry){0}))
            return false;
    if (!cse->first.at[id].node) {
        cse->first.at[id] = (CseEntry){node, results};
        return true;
    }
    uint64_t hash = hash_node(node);
    const CseEntry *entry = pool_copy(&cse->pool, &(CseEntry){node, results}, sizeof *entry);
    return entry && map_put(&cse->others, &hash, sizeof hash, entry);
}

void cse_free(CseTable *cse) {
    VECTOR_FREE(&cse->first);
    map_free(&cse->others);
    pool_free(&cse->pool);
}
