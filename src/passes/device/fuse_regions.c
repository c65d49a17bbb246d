/* Groups element-wise work and row reductions into regions.
 *
 * In graph order, each node joins the groups of its operands if they run over its shape and the device accepts the
 * result. A group closes once anything outside it reads one of its values. So every reader comes after the group's last
 * node, where the region then stands, and no cycle can form. */
#include "passes/device/region_draft.h"
#include "passes/match/match.h"
#include "passes/stages.h"

enum { DEQUANTIZING_STEPS = 2 };

typedef struct Member {
    struct Member *first; /* of its group; NULL for a node in none */
    struct Member *next;  /* in graph order */
    const Node *node;
    bool closed; /* of the first member */
} Member;

typedef struct Fusion {
    const Capabilities *capabilities;
    Member *members; /* by node id */
} Fusion;

typedef struct Group {
    Member *at[2 * REGION_MAX_STEPS];
    int count;
} Group;

/* Merges the list that starts at `member` into the group, in graph order. */
static void gather(Group *group, Member *member) {
    for (; member; member = member->next) {
        int place = group->count++;
        for (; place > 0 && group->at[place - 1] > member; place--)
            group->at[place] = group->at[place - 1];
        group->at[place] = member;
    }
}

static bool is_read_outside(const Group *group, const Value *value) {
    int uses = 0;
    for (int m = 0; m < group->count; m++)
        for (int i = 0; i < group->at[m]->node->input_count; i++)
            uses += group->at[m]->node->inputs[i] == value;
    return uses < value->uses;
}

/* The first member is never one that has a value for each row alone, so it has the group's shape. */
static const Shape *shape_of(const Member *first) {
    return node_domain(first->node);
}

/* The cast of bytes that a value is made from, by at most `steps` steps with numbers; or NULL. */
static const Node *dequantizing_cast(const Value *value, int steps) {
    const Node *node = value->producer;
    if (!node_is_elementwise(node) || !same_shape(node->inputs[0], value) || !type_is_float(value_type(value)))
        return NULL;
    if (node->op == &op_cast)
        return value_type(node->inputs[0]) == FR_I8 || value_type(node->inputs[0]) == FR_U8 ? node : NULL;
    bool has_number = node->input_count == 2 && node->inputs[1]->is_static && draft_computes(node->inputs[1]);
    bool is_affine = match_map(value, MAP_MUL) || match_map(value, MAP_SUB);
    return steps > 0 && has_number && is_affine && sole_user(node->inputs[0])
               ? dequantizing_cast(node->inputs[0], steps - 1)
               : NULL;
}

/* Whether the floats, or the bytes that they come from, have several readers. Then each reader of the floats makes them
 * from the bytes, which are a quarter of the size to store. */
static bool is_shared_dequantization(const Value *value) {
    const Node *cast = dequantizing_cast(value, DEQUANTIZING_STEPS);
    return cast && match_map(value, MAP_MUL) && (value->uses > 1 || cast->inputs[0]->uses > 1);
}

static bool begins_shared_dequantization(const Node *node) {
    const Value *value = node->outputs[0];
    for (int step = 0; step < DEQUANTIZING_STEPS && node_is_elementwise(sole_user(value)); step++) {
        value = sole_user(value)->outputs[0];
        if (is_shared_dequantization(value))
            return dequantizing_cast(value, DEQUANTIZING_STEPS) == node;
    }
    return false;
}

static void add_dequantization(RegionDraft *draft, const Node *node) {
    if (node->op != &op_cast)
        add_dequantization(draft, node->inputs[0]->producer);
    draft_add(draft, node);
}

static void add_node(RegionDraft *draft, const Node *node) {
    for (int i = 0; i < node->input_count; i++)
        if (is_shared_dequantization(node->inputs[i]) && !draft_has(draft, node->inputs[i]))
            add_dequantization(draft, node->inputs[i]->producer);
    draft_add(draft, node);
}

static void write_draft(const Group *group, RegionDraft *draft) {
    draft_begin(draft, shape_of(group->at[0]));
    for (int m = 0; m < group->count; m++)
        add_node(draft, group->at[m]->node);
    for (int m = 0; m < group->count; m++)
        if (is_read_outside(group, group->at[m]->node->outputs[0]))
            draft_output(draft, group->at[m]->node->outputs[0]);
}

static bool try_merging(const Fusion *f, Member *a, Member *b) {
    Group group = {.count = 0};
    RegionDraft draft;
    gather(&group, a);
    gather(&group, b);
    write_draft(&group, &draft);
    if (!draft_is_supported(&draft, NULL, f->capabilities))
        return false;
    for (int m = 0; m < group.count; m++) {
        group.at[m]->first = group.at[0];
        group.at[m]->next = m + 1 < group.count ? group.at[m + 1] : NULL;
    }
    return true;
}

static Member *group_of(const Fusion *f, const Value *value) {
    return value && value->producer ? f->members[value->producer->id].first : NULL;
}

/* Whether a node that works on a row's reduced value can do so at every place in the row. It cannot read an input
 * there if the row may be empty. */
static bool continues_row(const Fusion *f, const Node *node, const Value *operand, const Member *group) {
    const Shape *shape = shape_of(group);
    if (!node_is_elementwise(node) || !same_shape(node->outputs[0], operand))
        return false;
    for (int i = 0; i < node->input_count; i++)
        if (group_of(f, node->inputs[i]) != group && !draft_computes(node->inputs[i]) &&
            dim_lowest(shape->at[shape->rank - 1]) < 1)
            return false;
    return true;
}

static bool fits(const Fusion *f, const Member *member, const Value *operand, const Member *group) {
    if (shape_same(shape_of(member->first), shape_of(group)))
        return true;
    return member->first == member && continues_row(f, member->node, operand, group);
}

static void join_operands(const Fusion *f, Member *member) {
    for (int i = 0; i < member->node->input_count; i++) {
        const Value *operand = member->node->inputs[i];
        Member *group = group_of(f, operand);
        if (!group || group == member->first)
            continue;
        /* A group that stays apart closes at once: a later operand must not pull in what this one reads. */
        if (group->closed || !fits(f, member, operand, group) || !try_merging(f, group, member->first))
            group->closed = true;
    }
}

static void place(const Fusion *f, const Node *node) {
    Member *member = &f->members[node->id];
    /* Positions and extents are computed again wherever they are read. */
    if (node_fits_region(node))
        *member = (Member){.first = member, .node = node, .closed = node->input_count == 0};
    if (node_fits_region(node) && !begins_shared_dequantization(node)) {
        join_operands(f, member);
        member->first->closed |= is_shared_dequantization(node->outputs[0]);
        return;
    }
    for (int i = 0; i < node->input_count; i++)
        if (group_of(f, node->inputs[i]))
            group_of(f, node->inputs[i])->closed = true;
}

static void begin(Rewrite *r) {
    Fusion *f = builder_allocate(r->b, 1, sizeof *f);
    Member *members = builder_allocate(r->b, (size_t)r->old->nodes.count, sizeof *members);
    if (!f || !members)
        return;
    *f = (Fusion){((const Fusion *)r->context)->capabilities, members};
    r->context = f;
    for (int n = 0; n < r->old->nodes.count; n++)
        place(f, r->old->nodes.at[n]);
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    (void)inputs;
    const Fusion *f = r->context;
    Member *member = &f->members[node->id];
    if (!member->first || member->next)
        return member->first != NULL;
    Group group = {.count = 0};
    RegionDraft draft;
    gather(&group, member->first);
    write_draft(&group, &draft);
    bool is_lone_reduction = group.count == 1 && node->op == &op_reduce;
    if (is_lone_reduction &&
        (device_supports(f->capabilities, node) || !draft_is_supported(&draft, NULL, f->capabilities)))
        return false;
    draft_emit(r, &draft, NULL);
    return true;
}

fr_status pass_fuse_regions(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    Pass pass = {.begin = begin, .visit = visit, .keep_constants = capabilities->keep_constants};
    return graph_rewrite(graph, &pass, &(Fusion){.capabilities = capabilities}, error);
}
