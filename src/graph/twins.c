#include "graph/twins.h"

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

Value *const *twins_find(const Twins *twins, const Node *node) {
    int id = newest_input(node);
    const Twin *twin = id < twins->first.count ? &twins->first.at[id] : NULL;
    if (!twin || !twin->node)
        return NULL;
    if (nodes_equal(twin->node, node))
        return twin->results;
    uint64_t hash = hash_node(node);
    twin = map_get(&twins->others, &hash, sizeof hash);
    return twin && nodes_equal(twin->node, node) ? twin->results : NULL;
}

bool twins_add(Twins *twins, const Node *node, Value *const *results) {
    int id = newest_input(node);
    while (twins->first.count <= id)
        if (!VECTOR_PUSH(&twins->first, (Twin){0}))
            return false;
    if (!twins->first.at[id].node) {
        twins->first.at[id] = (Twin){node, results};
        return true;
    }
    uint64_t hash = hash_node(node);
    const Twin *twin = pool_copy(&twins->pool, &(Twin){node, results}, sizeof *twin);
    return twin && map_put(&twins->others, &hash, sizeof hash, twin);
}

void twins_free(Twins *twins) {
    VECTOR_FREE(&twins->first);
    map_free(&twins->others);
    pool_free(&twins->pool);
}
