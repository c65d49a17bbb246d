/* Builds what demand.c decides: first the nodes that choose the tokens, then the spans, and then all the others. */
#include "ragged/ragged.h"

#include "passes/match/match.h"
#include "ragged/demand.h"
#include "ragged/spans.h"

/* On a device that records its launches for each shape, and that the host must wait for to learn the count of tokens.
 */
enum { LENGTHS = 16, FEWEST_WORTH_A_WAIT = 2048 };

typedef struct Packing {
    Demands demands;
    int64_t steps;
    Spans spans;
    Value *seen, *needed; /* by any query; and by that or a sink */
} Packing;

static const Demand *demand_of(const Rewrite *r, const Value *old) {
    return &((const Packing *)r->context)->demands.of[old->id];
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    (void)inputs;
    return !demand_of(r, node->outputs[0])->chooses_tokens;
}

static bool find_sink(const Rewrite *r, const Node *node, Sink *sink) {
    const Packing *p = r->context;
    return !demand_of(r, node->outputs[0])->is_packed && demands_find_sink(&p->demands, node, sink) &&
           demand_of(r, node->inputs[sink->input])->is_packed;
}

static Value *build_sliced(Builder *b, const Batch *batch, const SliceAttrs *slice) {
    Dim last = dim_add(slice->start, dim_mul(dim_sub(slice->count, DIM(1)), DIM(slice->step)));
    Value *position = build_iota(b, FR_I32, &(Shape){1, {batch->positions}}, 0);
    Value *low = build_dim(b, FR_I32, slice->step > 0 ? slice->start : last);
    Value *high = build_dim(b, FR_I32, slice->step > 0 ? last : slice->start);
    return build_binary(b, MAP_EQUAL, position, build_clamp(b, position, low, high));
}

/* Which elements of its data a gather reads, by scattering to the same places. */
static Value *build_gathered(Builder *b, const Node *node, Value *indices) {
    const Shape *data = &node->inputs[0]->fact.shape;
    Shape hit = *data, ones = indices->fact.shape, laid = *data;
    ScatterAttrs attrs = {.in_any_order = true};
    if (node->op == &op_gather_nd) {
        hit.rank = (int)ones.at[--ones.rank].value;
        for (int axis = hit.rank; axis < data->rank; axis++)
            laid.at[axis] = DIM(1);
    } else if (node->op == &op_gather) {
        hit = (Shape){1, {data->at[ATTRS(node, AxisAttrs)->axis]}};
        ones = (Shape){1, {shape_count(&ones)}};
        indices = build_reshape(b, indices, &ones);
        for (int axis = 0; axis < data->rank; axis++)
            laid.at[axis] = axis == ATTRS(node, AxisAttrs)->axis ? data->at[axis] : DIM(1);
    } else {
        attrs.axis = ATTRS(node, AxisAttrs)->axis;
    }
    Value *hits = BUILD(b, node->op == &op_gather_nd ? &op_scatter_nd : &op_scatter_elements, &attrs,
                        build_full(b, FR_I32, &hit, 0), indices, build_full(b, FR_I32, &ones, 1));
    return build_cast(b, build_reshape(b, hits, &laid), FR_BOOL);
}

static Value *build_passed(Builder *b, const Node *node, const Sink *sink, Value *gate) {
    gate = build_narrowed(b, gate);
    if (ATTRS(node, MapAttrs)->function == MAP_MUL)
        return build_with(b, MAP_NOT_EQUAL, gate, 0);
    return sink->input == 1 ? gate : build_unary(b, MAP_NOT, gate);
}

static Value *build_read_by_sink(Rewrite *r, const Node *node, const Sink *sink) {
    const Batch *batch = &((const Packing *)r->context)->demands.batch;
    if (sink->gate < 0)
        return build_sliced(r->b, batch, node->attrs);
    Value *gate = rewrite_get(r, node->inputs[sink->gate]);
    if (!gate)
        return NULL;
    r->b->name = node->name; /* for the error of an index that is out of range */
    Value *reads = node->op == &op_map ? build_passed(r->b, node, sink, gate) : build_gathered(r->b, node, gate);
    r->b->name = "padding";
    return build_any_by_token(r->b, batch, reads, &node->inputs[sink->input]->fact.shape, &sink->axes);
}

static void choose_tokens(Rewrite *r, Packing *p) {
    Builder *b = r->b;
    const Demands *d = &p->demands;
    Value *sees_itself = NULL;
    b->name = "padding";
    for (int i = 0; i < d->mask_count; i++) {
        Value *bias = rewrite_get(r, d->masks[i]);
        double hiding = demands_hiding_bias(d, value_type(d->masks[i]));
        Value *seen = build_seen_keys(b, &d->batch, bias, hiding);
        Value *sees = build_queries_that_see_themselves(b, &d->batch, bias, hiding);
        p->seen = i ? build_binary(b, MAP_OR, p->seen, seen) : seen;
        sees_itself = i ? build_binary(b, MAP_AND, sees_itself, sees) : sees;
    }
    p->needed = p->seen;
    for (int n = 0; n < r->old->nodes.count; n++) {
        Sink sink;
        if (find_sink(r, r->old->nodes.at[n], &sink))
            p->needed = build_binary(b, MAP_OR, p->needed, build_read_by_sink(r, r->old->nodes.at[n], &sink));
    }
    if (d->packs)
        p->spans = build_spans(b, &d->batch, p->needed, sees_itself, p->steps);
}

static Value *packed_operand(Rewrite *r, const Node *node, int input) {
    const Packing *p = r->context;
    const Value *old = node->inputs[input];
    Value *x = rewrite_get(r, old);
    TokenAxes axes;
    OperandForm form = demands_operand_form(&p->demands, node, &demand_of(r, node->outputs[0])->axes, input, &axes);
    if (form == OPERAND_SHARED || demand_of(r, old)->is_packed)
        return x;
    return build_packed(r->b, &p->spans, x, &(form == OPERAND_SPREAD ? node->outputs[0] : old)->fact.shape, &axes);
}

static void build_on_packed(Rewrite *r, const Node *node, Value **inputs) {
    const Spans *spans = &((const Packing *)r->context)->spans;
    const Value *result = node->outputs[0];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = packed_operand(r, node, i);
    if (node->op == &op_attention) {
        rewrite_set(r, result,
                    BUILD(r->b, &op_ragged_attention, node->attrs, inputs[ATTENTION_Q], inputs[ATTENTION_K],
                          inputs[ATTENTION_V], inputs[ATTENTION_BIAS], spans->table, spans->sources, spans->targets));
        return;
    }
    ShapeAttrs packed = {packed_shape(&spans->batch, &result->fact.shape, &demand_of(r, result)->axes, spans->tokens)};
    const void *attrs = node->op == &op_reshape || node->op == &op_broadcast ? &packed : node->attrs;
    rewrite_set(r, result, builder_op(r->b, node->op, attrs, node->input_count, inputs));
}

static Value *padded(Rewrite *r, const Value *old) {
    const Packing *p = r->context;
    const Demand *demand = demand_of(r, old);
    Value *x = rewrite_get(r, old);
    return demand->is_packed ? build_padded(r->b, &p->spans, x, &old->fact.shape, &demand->axes) : x;
}

/* A sink may multiply what it does not read by zero, which a NaN from another row would survive. */
static Value *whole_operand(Rewrite *r, const Value *old) {
    const Packing *p = r->context;
    if (!old || !demand_of(r, old)->is_packed)
        return rewrite_get(r, old);
    return build_masked(r->b, &p->demands.batch, padded(r, old), &demand_of(r, old)->axes, p->needed);
}

/* Padding that had to be computed is zero too, so that callers can rely on it. */
static Value *output_of(Rewrite *r, const Value *old) {
    const Packing *p = r->context;
    TokenAxes axes;
    bool has_padding = p->demands.skips && demands_find_tokens(&p->demands, old, &axes);
    return has_padding ? build_masked(r->b, &p->demands.batch, padded(r, old), &axes, p->seen) : rewrite_get(r, old);
}

static void end(Rewrite *r) {
    Packing *p = r->context;
    choose_tokens(r, p);
    for (int n = 0; n < r->old->nodes.count && !builder_failed(r->b); n++) {
        const Node *node = r->old->nodes.at[n];
        const Demand *result = demand_of(r, node->outputs[0]);
        Value **inputs = builder_allocate(r->b, (size_t)node->input_count + 1, sizeof(Value *));
        if (result->chooses_tokens || !inputs)
            continue;
        r->b->name = node->name;
        if (result->is_packed) {
            build_on_packed(r, node, inputs);
            continue;
        }
        for (int i = 0; i < node->input_count; i++)
            inputs[i] = whole_operand(r, node->inputs[i]);
        rewrite_copy(r, node, inputs);
    }
    r->b->name = "padding";
    for (int i = 0; i < r->old->outputs.count && !builder_failed(r->b); i++)
        builder_output(r->b, r->old->outputs.at[i].name, output_of(r, r->old->outputs.at[i].value));
}

static bool is_known_to_be_small(const Batch *batch, const int64_t *hints) {
    int64_t tokens;
    return dim_try_evaluate(dim_mul(batch->rows, batch->positions), hints, &tokens) && tokens < FEWEST_WORTH_A_WAIT;
}

fr_status graph_pack_tokens(Graph **graph, Padding padding, const Capabilities *capabilities, const int64_t *hints,
                            fr_error *error) {
    bool is_cheap = capabilities->traits.rebinds_cheaply;
    if (padding == PADDING_COMPUTE || (padding == PADDING_AUTO && !capabilities->traits.has_ragged_attention) ||
        (*graph)->slots.count || !graph_may_have(*graph, &op_attention))
        return FR_OK;
    Packing p = {.steps = is_cheap ? 0 : LENGTHS};
    Pass pass = {.visit = visit, .end = end, .skip_subgraphs = true, .keep_constants = capabilities->keep_constants};
    fr_status status = demands_find(*graph, padding == PADDING_SKIP, &p.demands, error);
    if (status == FR_OK && p.demands.packs && padding == PADDING_AUTO && !is_cheap)
        p.demands.packs = !is_known_to_be_small(&p.demands.batch, hints);
    if (status == FR_OK && (p.demands.packs || (p.demands.skips && p.demands.mask_count)))
        status = graph_rewrite(graph, &pass, &p, error);
    memory_free(p.demands.of);
    return status;
}
