/* Which axes map straight through an op, and so what a window of its result needs of each input. */
#include "streaming/pulse/pulser.h"

typedef struct Mapping {
    const Node *node;
    const Value *result, *operand;
    int input, axis;
} Mapping;

static int aligned(const Mapping *m) {
    int axis = m->axis - value_rank(m->result) + value_rank(m->operand);
    return axis < 0 ? NO_AXIS : axis;
}

static int apart_from(const Mapping *m, int64_t axis) {
    return m->axis == axis ? NO_AXIS : aligned(m);
}

static int all_but_last(const Mapping *m) {
    return apart_from(m, value_rank(m->result) - 1);
}

static int all_but_last_two(const Mapping *m) {
    return m->axis < value_rank(m->result) - 2 ? m->axis : NO_AXIS;
}

/* For attributes that begin with their axis. */
static int all_but_own(const Mapping *m) {
    return apart_from(m, *ATTRS(m->node, int64_t));
}

static int of_cumulate(const Mapping *m) {
    return apart_from(m, ATTRS(m->node, CumulateAttrs)->axis);
}

static int of_reduce(const Mapping *m) {
    return ATTRS(m->node, ReduceAttrs)->axes >> m->axis & 1 ? NO_AXIS : m->axis;
}

static int of_transpose(const Mapping *m) {
    return (int)ATTRS(m->node, TransposeAttrs)->order.at[m->axis];
}

static int of_reshape(const Mapping *m) {
    const Shape *from = &m->operand->fact.shape, *to = &m->result->fact.shape;
    for (int axis = 0; axis < from->rank; axis++)
        if (dim_same(from->at[axis], to->at[m->axis]) &&
            dim_same(shape_product(from, 0, axis), shape_product(to, 0, m->axis)))
            return axis;
    return NO_AXIS;
}

static int of_frames(const Mapping *m) {
    int axis = (int)ATTRS(m->node, FramesAttrs)->axis;
    return m->axis < axis ? m->axis : m->axis > axis + 1 ? m->axis - 1 : NO_AXIS;
}

static int of_pad(const Mapping *m) {
    const PadAttrs *attrs = m->node->attrs;
    return !m->input && dim_is(attrs->before.at[m->axis], 0) && dim_is(attrs->after.at[m->axis], 0) ? m->axis : NO_AXIS;
}

/* Its rows are skewed by their position, which only a second time axis makes up for. */
static int of_diag_gather(const Mapping *m) {
    return dim_is_constant(value_extent(m->result, -1)) ? all_but_last_two(m) : all_but_last(m);
}

static int of_matmul(const Mapping *m) {
    return apart_from(m, value_rank(m->result) - 1 - m->input % 2);
}

static int first_batch_axis(const Mapping *m) {
    return m->input == 0 && m->axis == 0 ? 0 : NO_AXIS;
}

static int first_leading_axes(const Mapping *m) {
    return m->input == 0 && m->axis < value_rank(m->result) - 1 ? m->axis : NO_AXIS;
}

static int of_gather(const Mapping *m) {
    int first = (int)ATTRS(m->node, AxisAttrs)->axis, end = first + value_rank(m->node->inputs[1]);
    if (m->axis >= first && m->axis < end)
        return m->input == 1 ? m->axis - first : NO_AXIS;
    return m->input == 1 ? NO_AXIS : m->axis < first ? m->axis : m->axis - end + first + 1;
}

static int of_gather_elements(const Mapping *m) {
    return m->input == 1 ? m->axis : all_but_own(m);
}

static int of_recurrent(const Mapping *m) {
    if (m->axis != (m->result->index == 0))
        return NO_AXIS;
    return m->input == RECURRENT_X ? 1 : m->input == RECURRENT_WEIGHTS || m->input == RECURRENT_GATE_BIAS ? NO_AXIS : 0;
}

static const struct {
    const Op *op;
    int (*source)(const Mapping *m);
} mappings[] = {
    {&op_map, aligned},
    {&op_cast, aligned},
    {&op_copy, aligned},
    {&op_broadcast, aligned},
    {&op_quantize, aligned},
    {&op_dequantize, aligned},
    {&op_transpose, of_transpose},
    {&op_reshape, of_reshape},
    {&op_slice, all_but_own},
    {&op_concat, all_but_own},
    {&op_softmax, all_but_own},
    {&op_top_k, all_but_own},
    {&op_resize, all_but_own},
    {&op_cumulate, of_cumulate},
    {&op_reduce, of_reduce},
    {&op_frames, of_frames},
    {&op_pad, of_pad},
    {&op_norm, all_but_last},
    {&op_rotary, all_but_last},
    {&op_fft, all_but_last_two},
    {&op_diag_gather, of_diag_gather},
    {&op_matmul, of_matmul},
    {&op_conv, first_batch_axis},
    {&op_deconv, first_batch_axis},
    {&op_pool, first_batch_axis},
    {&op_block_matmul, first_leading_axes},
    {&op_block_gather, first_leading_axes},
    {&op_gather, of_gather},
    {&op_gather_elements, of_gather_elements},
    {&op_recurrent, of_recurrent},
};

int straight_axis(const Node *node, const Value *result, int input, int axis) {
    for (int i = 0; node->inputs[input] && i < COUNT_OF(mappings); i++)
        if (mappings[i].op == node->op)
            return mappings[i].source(&(Mapping){node, result, node->inputs[input], input, axis});
    return NO_AXIS;
}

static bool comes_straight(const Pulser *p, const Value *result, int axis) {
    const Node *node = result->producer;
    for (int i = 0; i < node->input_count; i++)
        if (node->inputs[i] && span_along(&track_of(p, node->inputs[i])->newest, straight_axis(node, result, i, axis)))
            return true;
    return node->op == &op_broadcast;
}

Cut cut_of(Pulser *p, const Value *result, const Spans *wanted) {
    Cut cut = {p, result->producer, result, wanted, NO_AXIS, NULL};
    for (int i = (int)wanted->count - 1; i >= 0 && !cut.span; i--)
        if (!comes_straight(p, result, wanted->axes[i]))
            cut.axis = wanted->axes[i], cut.span = &wanted->at[i];
    return cut;
}

static const Span *straight_span(const Cut *cut, int input, int axis) {
    for (int i = 0; i < cut->wanted->count; i++)
        if (straight_axis(cut->node, cut->result, input, cut->wanted->axes[i]) == axis)
            return &cut->wanted->at[i];
    return NULL;
}

int cut_input_axis(const Cut *cut, int input) {
    const Value *operand = cut->node->inputs[input];
    const Spans *spans = operand ? &track_of(cut->p, operand)->newest : NULL;
    for (int i = 0; spans && i < spans->count; i++)
        if (!straight_span(cut, input, spans->axes[i]))
            return spans->axes[i];
    return NO_AXIS;
}

const Rule *rule_for(const Cut *cut) {
    static const Rule *const lists[] = {sliding_rules, border_rules, contraction_rules, carried_rules};
    static const Rule cannot_stream = {0};
    bool works_along_time = cut->span;
    for (int i = 0; i < cut->node->input_count; i++)
        works_along_time |= cut_input_axis(cut, i) != NO_AXIS;
    for (int i = 0; works_along_time && i < COUNT_OF(lists); i++)
        for (const Rule *rule = lists[i]; rule->op; rule++)
            if (rule->op == cut->node->op)
                return rule;
    return works_along_time ? &cannot_stream : NULL;
}

bool cut_reach(const Cut *cut, int input, Spans *needed) {
    const Value *operand = cut->node->inputs[input];
    *needed = operand ? track_of(cut->p, operand)->newest : (Spans){0};
    for (int i = 0; i < needed->count; i++) {
        const Span *straight = straight_span(cut, input, needed->axes[i]);
        const Rule *rule = straight ? NULL : rule_for(cut);
        bool is_plain = !cut->span || !span_is_merged(cut->span) || cut->node->op == &op_reshape;
        if (straight)
            needed->at[i] = *straight;
        else if (!rule->reach || !is_plain || !rule->reach(cut, input, needed->axes[i], &needed->at[i]))
            return false;
    }
    return true;
}

void *refuse(Pulser *p, const Node *node, const char *why) {
    return builder_fail(p->b, FR_UNSUPPORTED, "the model cannot stream: %s %s", node_label(node).chars, why);
}
