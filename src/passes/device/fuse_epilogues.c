/* Gives each product the element-wise work that follows it.
 *
 * The nodes that depend on the product are taken in graph order. Wherever just one of the values so far is still
 * needed, the epilogue may end, and it ends at the last such place that the device accepts. Since nothing else leaves
 * it, it can stand where its last node stood, and makes no cycle. */
#include "passes/device/region_draft.h"
#include "passes/match/match.h"
#include "passes/stages.h"

#include <stdlib.h>

enum { MAX_DEQUANTIZING_STEPS = 3 };

typedef struct Chain {
    const Node *nodes[REGION_MAX_STEPS]; /* the product first */
    int count;
} Chain;

typedef struct Fusion {
    const Capabilities *capabilities;
    Users users;
    const Node **anchor; /* by node id: the product whose epilogue has taken it */
    const Node **next;   /* by node id: the following node of that epilogue */
} Fusion;

static int uses_within(const Chain *chain, const Value *value) {
    int uses = 0;
    for (int n = 1; n < chain->count; n++)
        for (int i = 0; i < chain->nodes[n]->input_count; i++)
            uses += chain->nodes[n]->inputs[i] == value;
    return uses;
}

static bool is_member(const Chain *chain, const Node *node) {
    for (int n = 0; n < chain->count; n++)
        if (chain->nodes[n] == node)
            return true;
    return false;
}

/* A cast to a wider type is left to whatever reads it, so that fewer bytes pass between the two. */
static bool widens_for_another(const Node *node) {
    const Value *result = node->outputs[0];
    return node->op == &op_cast && result->consumer &&
           (node_is_elementwise(result->consumer) || result->consumer->op->flags & OP_ROW_WISE) &&
           type_size(value_type(result)) > type_size(value_type(node->inputs[0]));
}

static bool can_end(const Chain *chain) {
    if (widens_for_another(chain->nodes[chain->count - 1]))
        return false;
    for (int n = 0; n + 1 < chain->count; n++)
        if (uses_within(chain, chain->nodes[n]->outputs[0]) != chain->nodes[n]->outputs[0]->uses)
            return false;
    return true;
}

static const Node *next_user(const Fusion *f, const Chain *chain) {
    const Node *first = NULL;
    for (int n = 0; n < chain->count; n++) {
        const Value *value = chain->nodes[n]->outputs[0];
        for (int i = 0; i < users_count(&f->users, value); i++) {
            const Node *user = users_at(&f->users, value, i);
            if (user->id <= chain->nodes[chain->count - 1]->id)
                continue;
            first = first && first->id < user->id ? first : user;
            break;
        }
    }
    return first;
}

static bool can_follow(const Fusion *f, const Node *product, const Node *node) {
    return node_is_elementwise(node) && node_fits_region(node) && !f->anchor[node->id] &&
           same_shape(node->outputs[0], product->outputs[0]);
}

static void begin_draft(RegionDraft *draft, const Node *product) {
    draft_begin(draft, &product->outputs[0]->fact.shape);
    draft_anchor(draft, product->outputs[0]);
}

static bool extend(Chain *chain, RegionDraft *draft, const Node *node) {
    draft_add(draft, node);
    if (!draft->overflowed)
        chain->nodes[chain->count++] = node;
    return !draft->overflowed;
}

/* Takes in the dequantisation of a residual, which would otherwise be stored at four times the size of its codes. */
static void take_dequantization(const Fusion *f, Chain *chain, RegionDraft *draft, const Value *operand) {
    const Node *steps[MAX_DEQUANTIZING_STEPS];
    int count = 0;
    for (; count < MAX_DEQUANTIZING_STEPS && type_is_float(value_type(operand)); operand = steps[count++]->inputs[0]) {
        steps[count] = operand->producer;
        if (operand->uses != 1 || !can_follow(f, chain->nodes[0], steps[count]) || is_member(chain, steps[count]))
            return;
    }
    while (type_is_integer(value_type(operand)) && count > 0 && extend(chain, draft, steps[--count])) {
    }
}

static void claim_epilogue(Fusion *f, const Node *product) {
    Chain chain = {{product}, 1};
    RegionDraft draft;
    int accepted = 0;
    bool is_quantized = type_is_integer(value_type(product->outputs[0]));
    begin_draft(&draft, product);
    for (const Node *node = next_user(f, &chain); can_follow(f, product, node); node = next_user(f, &chain)) {
        for (int i = 0; is_quantized && i < node->input_count; i++)
            take_dequantization(f, &chain, &draft, node->inputs[i]);
        if (!extend(&chain, &draft, node))
            break;
        draft.region.output_count = 0;
        draft_output(&draft, node->outputs[0]);
        if (can_end(&chain) && draft_is_supported(&draft, product, f->capabilities))
            accepted = chain.count;
    }
    for (int n = 0; n < accepted; n++) {
        f->anchor[chain.nodes[n]->id] = product;
        f->next[chain.nodes[n]->id] = n + 1 < accepted ? chain.nodes[n + 1] : NULL;
    }
}

typedef struct Ranked {
    const Node *node;
    int depth; /* products on the longest path to it */
} Ranked;

static int deeper_first(const void *left, const void *right) {
    const Ranked *a = left, *b = right;
    return a->depth != b->depth ? b->depth - a->depth : b->node->id - a->node->id;
}

/* Where two products meet, as at the sum of a residual block, the deeper takes the sum. That leaves the other free to
 * run beside it. */
static void begin(Rewrite *r) {
    size_t count = (size_t)r->old->nodes.count;
    Fusion *f = builder_allocate(r->b, 1, sizeof *f);
    Ranked *ranked = builder_allocate(r->b, count, sizeof *ranked);
    if (!f || !ranked || !users_find(r->b, r->old, &f->users))
        return;
    f->capabilities = ((const Fusion *)r->context)->capabilities;
    f->anchor = builder_allocate(r->b, count, sizeof(Node *));
    f->next = builder_allocate(r->b, count, sizeof(Node *));
    r->context = f;
    if (builder_failed(r->b))
        return;
    for (size_t n = 0; n < count; n++) {
        const Node *node = ranked[n].node = r->old->nodes.at[n];
        for (int i = 0; i < node->input_count; i++)
            if (node->inputs[i] && node->inputs[i]->producer &&
                ranked[node->inputs[i]->producer->id].depth > ranked[n].depth)
                ranked[n].depth = ranked[node->inputs[i]->producer->id].depth;
        ranked[n].depth += node_is_product(node);
    }
    qsort(ranked, count, sizeof *ranked, deeper_first);
    for (size_t n = 0; n < count; n++)
        if (node_is_product(ranked[n].node) && !ranked[n].node->epilogue)
            claim_epilogue(f, ranked[n].node);
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    (void)inputs;
    const Fusion *f = r->context;
    const Node *product = f->anchor[node->id];
    if (!product || f->next[node->id])
        return product != NULL;
    RegionDraft draft;
    begin_draft(&draft, product);
    for (const Node *member = f->next[product->id]; member; member = f->next[member->id])
        draft_add(&draft, member);
    draft_output(&draft, node->outputs[0]);
    draft_emit(r, &draft, product);
    return true;
}

fr_status pass_fuse_epilogues(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    Pass pass = {.begin = begin, .visit = visit, .keep_constants = capabilities->keep_constants};
    return graph_rewrite(graph, &pass, &(Fusion){.capabilities = capabilities}, error);
}
