/* A model may take its tokens' positions from the extent of its past or from its mask. Here they come from the lengths
 * instead, which are data, so that no shape changes from token to token. */
#include "base/arithmetic.h"
#include "generate/recognize/parts.h"

enum { MAX_DEPTH = 6 };

bool shape_mentions_past(const Decoding *d, const Shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (mentions_past(d, shape->at[axis]))
            return true;
    return false;
}

/* The table of which `value` is the beginning, up to the last position; or else the value. */
static Value *whole_table(const Decoding *d, Value *value, int64_t axis) {
    const Node *node = value_made_by(value, &op_slice);
    const SliceAttrs *slice = node ? node->attrs : NULL;
    bool is_beginning = slice && slice->axis == axis && dim_is(slice->start, 0) && slice->step == 1;
    return is_beginning && mentions_past(d, slice->count) ? node->inputs[0] : value;
}

/* `follows` tells, by value id, what depends on the tokens. */
static int64_t limit_of(const Decoding *d, const Node *node, const bool *follows) {
    const Value *table = NULL;
    int64_t axis = 0;
    double offset = 0; /* of position 0 in the table */
    if (node->op == &op_gather && !follows[node->inputs[1]->id] && !node->inputs[1]->is_static) {
        axis = ATTRS(node, AxisAttrs)->axis;
        table = whole_table(d, node->inputs[0], axis);
        if (!match_with_any(node->inputs[1], MAP_ADD, &offset))
            offset = 0;
    } else if (node->op == &op_block_gather && !follows[node->inputs[0]->id] && !node->inputs[0]->is_static) {
        table = node->inputs[1];
    } else if (node->op == &op_slice && mentions_past(d, ATTRS(node, SliceAttrs)->start)) {
        axis = ATTRS(node, SliceAttrs)->axis;
        table = node->inputs[0];
    }
    Dim rows = table && table->is_static ? value_extent(table, (int)axis) : DIM(0);
    if (!dim_is_constant(rows) || rows.value <= 2) /* two rows are for token types */
        return INT64_MAX;
    return rows.value - (offset > 0 && offset < (double)rows.value ? (int64_t)offset : 0);
}

int64_t position_limit(const Graph *graph, const Decoding *d, Pool *pool) {
    bool *follows = POOL_ARRAY(pool, bool, graph->values.count);
    if (!follows)
        return -1;
    follows[graph->inputs.at[GIVEN_TOKENS]->id] = true;
    int64_t limit = INT64_MAX;
    for (int n = 0; n < graph->nodes.count; n++) {
        const Node *node = graph->nodes.at[n];
        for (int i = 0; i < node->input_count; i++)
            for (int k = 0; k < node->output_count && node->inputs[i]; k++)
                follows[node->outputs[k]->id] |= follows[node->inputs[i]->id];
        limit = min_i64(limit, limit_of(d, node, follows));
    }
    return limit;
}

/* An i64 [1] for a linear function of the past's length, or NULL. It takes the first sequence to stand for all. */
static Value *build_linear(Builder *b, const Decoding *d, Dim dim) {
    int past = dim_symbol(d->past);
    Dim rest = dim_substitute(dim, past, DIM(0)), slope = dim_sub(dim_substitute(dim, past, DIM(1)), rest);
    if (!dim_is_constant(slope) || !dim_same(dim, dim_add(dim_mul(slope, d->past), rest)))
        return NULL;
    Value *length = build_cast(b, build_slice(b, d->step.lengths, 0, DIM(0), DIM(1), 1), FR_I64);
    return build_add(b, build_with(b, MAP_MUL, length, (double)slope.value),
                     build_dim(b, FR_I64, dim_sub(rest, dim_mul(slope, d->step.count))));
}

static Value *build_dims_node(Builder *b, const Decoding *d, const Node *node) {
    const DimsAttrs *attrs = node->attrs;
    Value *parts[FR_MAX_RANK];
    if (!shape_mentions_past(d, &attrs->values))
        return NULL;
    for (int i = 0; i < attrs->values.rank; i++)
        if (!(parts[i] = build_linear(b, d, attrs->values.at[i])))
            return NULL;
    Value *all = build_cast(b, build_concat(b, 0, attrs->values.rank, parts), attrs->type);
    return build_reshape(b, all, &node->outputs[0]->fact.shape);
}

static bool is_mask(const Rewrite *r, const Value *value) {
    while (value_made_by(value, &op_cast))
        value = value->producer->inputs[0];
    return value == r->old->inputs.at[GIVEN_MASK];
}

/* The new tokens' part of a value [B, past + S] that is made of the mask and its running sum; NULL for any other. */
static Value *build_tail(Rewrite *r, const Decoding *d, const Value *value, int depth) {
    Builder *b = r->b;
    const Node *node = value->producer;
    if (!shape_mentions_past(d, &value->fact.shape))
        return rewrite_get(r, value);
    if (is_mask(r, value))
        return build_full(b, value_type(value), &d->step.positions->fact.shape, 1);
    const CumulateAttrs *sum = node && node->op == &op_cumulate && is_mask(r, node->inputs[0]) ? node->attrs : NULL;
    if (sum && sum->function == REDUCE_SUM && sum->axis == 1 && !sum->reverse)
        return build_cast(b, build_with(b, MAP_ADD, d->step.positions, !sum->exclusive), value_type(value));
    if (!node_is_elementwise(node) || depth == MAX_DEPTH)
        return NULL;
    Value *inputs[3];
    for (int i = 0; i < node->input_count; i++)
        if (!(inputs[i] = build_tail(r, d, node->inputs[i], depth + 1)))
            return NULL;
    return builder_op(b, node->op, node->attrs, node->input_count, inputs);
}

static Value *build_slice_node(Rewrite *r, const Decoding *d, const Node *node) {
    Builder *b = r->b;
    const SliceAttrs *slice = node->attrs;
    const Value *x = node->inputs[0];
    if (!mentions_past(d, slice->start) || mentions_past(d, slice->count) || slice->step != 1)
        return NULL;
    bool counts = value_made_by(x, &op_iota) && value_rank(x) == 1;
    if (!counts && shape_mentions_past(d, &x->fact.shape)) {
        bool is_tail = same_shape(x, r->old->inputs.at[GIVEN_MASK]) && dim_same(slice->start, d->past);
        return is_tail && dim_same(slice->count, d->step.count) ? build_tail(r, d, x, 0) : NULL;
    }
    Value *start = build_linear(b, d, slice->start);
    Value *places = start ? build_add(b, start, build_iota(b, FR_I64, &(Shape){1, {slice->count}}, 0)) : NULL;
    if (!places)
        return NULL;
    return counts ? build_cast(b, places, value_type(x)) : build_gather(b, rewrite_get(r, x), places, (int)slice->axis);
}

Value *build_from_lengths(Rewrite *r, const Decoding *d, const Node *node) {
    Builder *b = r->b;
    if (node->op == &op_dims)
        return build_dims_node(b, d, node);
    if (node->op == &op_slice)
        return build_slice_node(r, d, node);
    if (node->op == &op_gather) {
        Value *table = whole_table(d, node->inputs[0], ATTRS(node, AxisAttrs)->axis);
        return table == node->inputs[0]
                   ? NULL
                   : BUILD(b, &op_gather, node->attrs, rewrite_get(r, table), rewrite_get(r, node->inputs[1]));
    }
    const ReduceAttrs *reduce = node->op == &op_reduce && is_mask(r, node->inputs[0]) ? node->attrs : NULL;
    if (reduce && reduce->function == REDUCE_SUM && reduce->axes == 1 << 1)
        return build_cast(b, build_unsqueeze(b, d->step.lengths, 1), value_type(node->outputs[0]));
    return NULL;
}
