/* Follows one element of a value back through the ops that made it. */
#include "base/arithmetic.h"
#include "ops/ops.h"
#include "passes/proof/case.h"

#include <math.h>
#include <string.h>

enum { MAX_DEPTH = 128, MAX_STEPS = 1 << 12 };

/* An element of a node's result, being asked for. */
typedef struct Query {
    Case *c;
    const Node *node;
    const Value *result;
    fr_type type;
    int rank;
    Dim index[FR_MAX_RANK]; /* a rule may overwrite it */
} Query;

static Dim extent_of(Case *c, const Value *value, int axis) {
    return case_dim(c, value_extent(value, axis));
}

static Dim any_place(Case *c, Dim extent) {
    return case_fresh(c, 0, max_i64(dim_highest(extent), 1) - 1, 0);
}

void case_any_index(Case *c, const Value *value, Dim *index) {
    for (int axis = 0; axis < value_rank(value); axis++)
        index[axis] = any_place(c, extent_of(c, value, axis));
}

static Element of_operand(const Query *q, int input) {
    return element_at(q->c, q->node->inputs[input], q->index);
}

static Element unknown(const Query *q, unsigned depends) {
    for (int axis = 0; axis < q->rank; axis++)
        depends |= case_depends(q->c, q->index[axis]);
    return element_unknown(q->c, q->type, depends);
}

/* An index may stray below zero where no element is, so a sign is judged over the elements that exist. */
static bool is_never_negative(Case *c, const Value *value, Element element) {
    Dim index[FR_MAX_RANK];
    if (element.low >= 0)
        return true;
    case_any_index(c, value, index);
    return element_at(c, value, index).low >= 0;
}

/* An operand that broadcasts to the result. */
static Element of_broadcast_operand(const Query *q, int input) {
    const Value *x = q->node->inputs[input];
    Dim index[FR_MAX_RANK];
    for (int axis = 0, own = q->rank - value_rank(x); axis < value_rank(x); axis++, own++) {
        Dim extent = extent_of(q->c, x, axis);
        bool is_whole = dim_lowest(extent) > 1 || dim_same(extent, extent_of(q->c, q->result, own));
        index[axis] = dim_is(extent, 1) ? DIM(0)
                      : is_whole        ? q->index[own]
                                        : dim_min(q->index[own], dim_sub(extent, DIM(1)));
    }
    return element_at(q->c, x, index);
}

static Element of_map(Query *q) {
    MapFunction function = ATTRS(q->node, MapAttrs)->function;
    fr_type type = value_type(q->node->inputs[q->node->input_count - 1]);
    Element operands[3] = {0};
    for (int i = 0; i < q->node->input_count; i++)
        operands[i] = of_broadcast_operand(q, i);
    bool truncates = function == MAP_TRUNC || function == MAP_REM || (function == MAP_DIV && type_is_integer(type));
    if (truncates && (function == MAP_TRUNC || operands[1].low > 0) &&
        is_never_negative(q->c, q->node->inputs[0], operands[0]))
        function = function == MAP_TRUNC ? MAP_FLOOR : function == MAP_REM ? MAP_MOD : MAP_FLOOR_DIV;
    return element_map(q->c, function, type, operands);
}

static Element of_cast(Query *q) {
    Element x = of_operand(q, 0);
    if (x.divisor > 1 && type_is_integer(q->type) && is_never_negative(q->c, q->node->inputs[0], x))
        x = element_map(q->c, MAP_FLOOR, value_type(q->node->inputs[0]), &x);
    return element_cast(q->c, x, q->type);
}

static Element of_number(const Query *q, Dim number) {
    return element_cast(q->c, element_of_dim(q->c, number), q->type);
}

static Element of_iota(Query *q) {
    return of_number(q, q->index[ATTRS(q->node, IotaAttrs)->axis]);
}

static Element of_dims(Query *q) {
    const Shape *values = &ATTRS(q->node, DimsAttrs)->values;
    Dim place = q->rank ? q->index[0] : DIM(0);
    if (!dim_is_constant(place) || place.value < 0 || place.value >= values->rank)
        return unknown(q, case_depends(q->c, place));
    return of_number(q, case_dim(q->c, values->at[place.value]));
}

static Element of_copy(Query *q) {
    return of_operand(q, 0);
}

static Element of_broadcast(Query *q) {
    return of_broadcast_operand(q, 0);
}

static Element of_transpose(Query *q) {
    Dim index[FR_MAX_RANK];
    for (int axis = 0; axis < q->rank; axis++)
        index[ATTRS(q->node, TransposeAttrs)->order.at[axis]] = q->index[axis];
    return element_at(q->c, q->node->inputs[0], index);
}

static Element of_slice(Query *q) {
    const SliceAttrs *attrs = q->node->attrs;
    Dim *place = &q->index[attrs->axis];
    *place = dim_add(case_dim(q->c, attrs->start), dim_mul(*place, DIM(attrs->step)));
    return of_operand(q, 0);
}

static Element of_frames(Query *q) {
    const FramesAttrs *attrs = q->node->attrs;
    Dim *place = &q->index[attrs->axis];
    place[0] = dim_add(dim_mul(place[0], DIM(attrs->step)), place[1]);
    memmove(place + 1, place + 2, (size_t)(q->rank - attrs->axis - 2) * sizeof *place);
    return of_operand(q, 0);
}

/* Each run of axes that holds the same elements on both sides is flattened and unflattened on its own. */
static Element of_reshape(Query *q) {
    const Value *x = q->node->inputs[0];
    const Shape *from = &x->fact.shape, *to = &q->result->fact.shape;
    Dim index[FR_MAX_RANK], flat = DIM(0);
    int first = 0, own_first = 0;
    for (int own = 0; own < q->rank; own++) {
        Dim place = dim_is(to->at[own], 1) ? DIM(0) : q->index[own];
        flat = dim_add(dim_mul(flat, extent_of(q->c, q->result, own)), place);
        int end = own == q->rank - 1 ? from->rank : first;
        Dim count = shape_product(to, own_first, own + 1);
        while (end < from->rank && !dim_same(shape_product(from, first, end), count))
            end++;
        if (own < q->rank - 1 && !dim_same(shape_product(from, first, end), count))
            continue;
        for (; first < end; first++) {
            Dim inner = case_dim(q->c, shape_product(from, first + 1, end));
            index[first] = dim_is(from->at[first], 1) ? DIM(0) : case_divide(q->c, flat, inner);
            flat = dim_sub(flat, dim_mul(index[first], inner));
        }
        flat = DIM(0);
        own_first = own + 1;
    }
    for (; first < from->rank; first++)
        index[first] = DIM(0);
    return element_at(q->c, x, index);
}

static Element is_within(Case *c, Dim place, Dim extent) {
    return element_of_dim(c, dim_min(dim_less(DIM(-1), place), dim_less(place, extent)));
}

static Element of_concat(Query *q) {
    Dim *place = &q->index[ATTRS(q->node, AxisAttrs)->axis];
    Element found = {0};
    unsigned depends = 0;
    for (int i = 0, parts = 0;; i++) {
        Dim extent = extent_of(q->c, q->node->inputs[i], (int)ATTRS(q->node, AxisAttrs)->axis);
        Element is_here = element_of_dim(q->c, i + 1 < q->node->input_count ? dim_less(*place, extent) : DIM(1));
        depends |= is_here.depends;
        if (is_here.high > 0)
            found = parts++ ? element_either(q->c, q->type, found, of_operand(q, i), depends) : of_operand(q, i);
        if (is_here.low > 0)
            return found;
        *place = dim_sub(*place, extent);
    }
}

static Element of_pad(Query *q) {
    const PadAttrs *attrs = q->node->attrs;
    Element choice[] = {element_of_dim(q->c, DIM(1)), [2] = element_of_dim(q->c, DIM(0))};
    for (int axis = 0; axis < q->rank; axis++) {
        if (dim_is(attrs->before.at[axis], 0) && dim_is(attrs->after.at[axis], 0))
            continue;
        q->index[axis] = dim_sub(q->index[axis], case_dim(q->c, attrs->before.at[axis]));
        Element inside = is_within(q->c, q->index[axis], extent_of(q->c, q->node->inputs[0], axis));
        choice[0] = element_of_dim(q->c, dim_min(choice[0].dim, inside.dim));
    }
    choice[1] = of_operand(q, 0);
    if (attrs->mode != PAD_CONSTANT)
        choice[2] = unknown(q, 0);
    else if (node_input(q->node, 1))
        choice[2] = element_at(q->c, q->node->inputs[1], (Dim[FR_MAX_RANK]){{0}});
    return element_map(q->c, MAP_SELECT, q->type, choice);
}

/* The place on the data's axis that an element of the indices names. */
static Dim gathered_place(const Query *q, const Dim *index, int axis) {
    Element place = element_at(q->c, q->node->inputs[1], index);
    if (is_never_negative(q->c, q->node->inputs[1], place))
        return place.dim;
    return dim_add(place.dim, dim_mul(dim_less(place.dim, DIM(0)), extent_of(q->c, q->node->inputs[0], axis)));
}

static Element of_gather(Query *q) {
    int axis = (int)ATTRS(q->node, AxisAttrs)->axis, taken = value_rank(q->node->inputs[1]);
    Dim place = gathered_place(q, q->index + axis, axis);
    memmove(q->index + axis + 1, q->index + axis + taken, (size_t)(q->rank - axis - taken) * sizeof(Dim));
    q->index[axis] = place;
    return of_operand(q, 0);
}

static Element of_gather_elements(Query *q) {
    int axis = (int)ATTRS(q->node, AxisAttrs)->axis;
    q->index[axis] = gathered_place(q, q->index, axis);
    return of_operand(q, 0);
}

static Element of_gather_nd(Query *q) {
    const Value *indices = q->node->inputs[1];
    int batch = (int)ATTRS(q->node, GatherNdAttrs)->batch_axes, outer = value_rank(indices) - 1;
    int depth = (int)value_extent(indices, -1).value;
    Dim index[FR_MAX_RANK];
    memcpy(index, q->index, sizeof index);
    memcpy(index + batch + depth, q->index + outer, (size_t)(q->rank - outer) * sizeof(Dim));
    for (int i = 0; i < depth; i++) {
        q->index[outer] = DIM(i);
        index[batch + i] = gathered_place(q, q->index, batch + i);
    }
    return element_at(q->c, q->node->inputs[0], index);
}

/* PyTorch exports `x[..., :n] = y` as a scatter in which each update names its own index. */
static Element of_scatter_nd(Query *q) {
    const Value *indices = q->node->inputs[1], *updates = q->node->inputs[2];
    int depth = value_rank(indices) - 1;
    if (ATTRS(q->node, ScatterAttrs)->mode != SCATTER_REPLACE || !dim_is(value_extent(indices, -1), depth))
        return unknown(q, 0);
    Dim any[FR_MAX_RANK], is_updated = DIM(1);
    case_any_index(q->c, indices, any);
    for (int axis = 0; axis < depth; axis++) {
        Dim extent = extent_of(q->c, updates, axis);
        any[depth] = DIM(axis);
        Element named = element_at(q->c, indices, any);
        if (!dim_same(named.dim, any[axis]))
            return unknown(q, named.depends);
        if (!dim_same(extent, extent_of(q->c, q->result, axis)))
            is_updated = dim_min(is_updated, dim_less(q->index[axis], extent));
    }
    Element choice[] = {element_of_dim(q->c, is_updated), of_operand(q, 2), of_operand(q, 0)};
    return element_map(q->c, MAP_SELECT, q->type, choice);
}

static Element sum_of_uniform(const Query *q, Element each, Dim count) {
    if (each.low != each.high)
        return unknown(q, each.depends);
    return element_map(q->c, MAP_MUL, q->type, (Element[]){each, of_number(q, count)});
}

static Element of_cumulate(Query *q) {
    const CumulateAttrs *attrs = q->node->attrs;
    Dim place = q->index[attrs->axis], extent = extent_of(q->c, q->result, (int)attrs->axis);
    Dim count = dim_sub(attrs->reverse ? dim_sub(extent, place) : dim_add(place, DIM(1)), DIM(attrs->exclusive));
    q->index[attrs->axis] = any_place(q->c, extent);
    return attrs->function == REDUCE_SUM ? sum_of_uniform(q, of_operand(q, 0), count) : unknown(q, 0);
}

/* An extreme is no less extreme than any one element. To tell whether a row of a mask shows any key, try its ends
 * and the query's own key. */
static Element extreme_with_witnesses(Query *q, Element all, int axis, bool is_max) {
    const Value *x = q->node->inputs[0];
    Dim extent = extent_of(q->c, x, axis);
    Dim own = axis ? dim_add(q->index[axis - 1], dim_sub(extent, extent_of(q->c, x, axis - 1))) : DIM(0);
    Dim witnesses[] = {DIM(0), dim_sub(extent, DIM(1)), own};
    for (int i = 0; i < COUNT_OF(witnesses); i++) {
        if (is_within(q->c, witnesses[i], extent).low == 0)
            continue;
        q->index[axis] = witnesses[i];
        Element witness = of_operand(q, 0);
        all.low = is_max ? fmax(all.low, witness.low) : all.low;
        all.high = is_max ? all.high : fmin(all.high, witness.high);
        all.depends |= witness.depends;
    }
    return element_between(q->c, q->type, all.low, all.high, all.depends);
}

static Element of_reduce(Query *q) {
    const ReduceAttrs *attrs = q->node->attrs;
    Dim count = DIM(1);
    int last = -1;
    for (int axis = 0; axis < q->rank; axis++) {
        if (!(attrs->axes >> axis & 1))
            continue;
        Dim extent = extent_of(q->c, q->node->inputs[0], last = axis);
        q->index[axis] = any_place(q->c, extent);
        count = dim_mul(count, extent);
    }
    if (attrs->function == REDUCE_SUM)
        return sum_of_uniform(q, of_operand(q, 0), count);
    if ((attrs->function != REDUCE_MAX && attrs->function != REDUCE_MIN) || last < 0)
        return unknown(q, 0);
    return extreme_with_witnesses(q, of_operand(q, 0), last, attrs->function == REDUCE_MAX);
}

static Element of_branch(const Query *q, const Graph *branch, int first_input) {
    for (int i = 0; i < branch->inputs.count; i++)
        case_remember(q->c, &q->c->arguments, (const void *)&branch->inputs.at[i], sizeof(Value *),
                      (const void *)&q->node->inputs[first_input + i], sizeof(Value *));
    return element_at(q->c, branch->outputs.at[q->result->index].value, q->index);
}

static Element of_if(Query *q) {
    const IfAttrs *attrs = q->node->attrs;
    Element choice[] = {element_at(q->c, q->node->inputs[0], (Dim[FR_MAX_RANK]){{0}}),
                        of_branch(q, attrs->then_graph, 1),
                        of_branch(q, attrs->else_graph, 1 + (int)attrs->then_inputs)};
    return element_map(q->c, MAP_SELECT, q->type, choice);
}

static const struct {
    const Op *op;
    Element (*follow)(Query *q);
} rules[] = {{&op_map, of_map},
             {&op_cast, of_cast},
             {&op_iota, of_iota},
             {&op_dims, of_dims},
             {&op_copy, of_copy},
             {&op_broadcast, of_broadcast},
             {&op_transpose, of_transpose},
             {&op_slice, of_slice},
             {&op_frames, of_frames},
             {&op_reshape, of_reshape},
             {&op_concat, of_concat},
             {&op_pad, of_pad},
             {&op_gather, of_gather},
             {&op_gather_elements, of_gather_elements},
             {&op_gather_nd, of_gather_nd},
             {&op_scatter_nd, of_scatter_nd},
             {&op_cumulate, of_cumulate},
             {&op_reduce, of_reduce},
             {&op_if, of_if}};

static Element follow(Query *q) {
    Case *c = q->c;
    if (q->result->constant)
        return element_of_table(c, q->result->constant, q->index);
    for (int i = 0; q->node && i < COUNT_OF(rules); i++)
        if (rules[i].op == q->node->op)
            return rules[i].follow(q);
    const Value *const *argument = map_get(&c->arguments, (const void *)&q->result, sizeof(Value *));
    if (argument)
        return element_at(c, *argument, q->index);
    Dim given;
    if (!q->node && c->claim->input && c->claim->input(c, q->result, q->index, &given, c->claim->context))
        return of_number(q, given);
    return unknown(q, 0);
}

Element element_at(Case *c, const Value *value, const Dim *index) {
    Query q = {c, value->producer, value, value_type(value), value_rank(value), {{0}}};
    struct {
        int64_t value;
        int64_t index[FR_MAX_RANK][2];
    } key = {(intptr_t)value, {{0}}};
    for (int axis = 0; axis < q.rank; axis++) {
        q.index[axis] = element_of_dim(c, index[axis]).dim;
        key.index[axis][0] = q.index[axis].value;
        key.index[axis][1] = (intptr_t)q.index[axis].expression;
    }
    const Element *known = map_get(&c->elements, &key, sizeof key);
    if (known)
        return *known;
    if (c->depth == MAX_DEPTH || c->steps++ > MAX_STEPS || !type_is_number_or_bool(q.type))
        return unknown(&q, 0);
    c->depth++;
    Element element = follow(&q);
    c->depth--;
    case_remember(c, &c->elements, &key, sizeof key, &element, sizeof element);
    return element;
}
