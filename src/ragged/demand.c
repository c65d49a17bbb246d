#include "ragged/demand.h"

#include "ops/ops.h"
#include "passes/match/attention.h"

/* From an output or a sink back to the last attention. */
enum { LONGEST_PATH = 256 };

double demands_hiding_bias(const Demands *d, fr_type type) {
    return d->skips ? HIGHEST_MASK : absorbing_score(type);
}

static int find_mask(const Demands *d, const Value *bias) {
    for (int i = 0; i < d->mask_count; i++)
        if (d->masks[i] == bias)
            return i;
    return -1;
}

static bool is_masked_self_attention(const Demands *d, const Node *node) {
    const Value *bias = node->op == &op_attention ? node_input(node, ATTENTION_BIAS) : NULL;
    if (!bias || node_input(node, ATTENTION_RELATIVE) || node_input(node, ATTENTION_LENGTHS))
        return false;
    const Value *q = node->inputs[ATTENTION_Q];
    double hidden_score = ATTRS(node, AttentionAttrs)->hidden_score;
    return d->of[bias->id].from_inputs && !d->of[bias->id].is_late && dim_highest(value_extent(q, 0)) > 0 &&
           dim_highest(value_extent(q, 1)) > 1 &&
           dim_same(value_extent(q, 1), value_extent(node->inputs[ATTENTION_K], 1)) &&
           (hidden_score == 0 || hidden_score <= demands_hiding_bias(d, value_type(q)));
}

static bool has_batch(const Demands *d, const Value *value) {
    return dim_same(value_extent(value, 0), d->batch.rows) && dim_same(value_extent(value, 1), d->batch.positions);
}

static bool can_be_ragged(const Demands *d, const Node *node) {
    return is_masked_self_attention(d, node) && find_mask(d, node->inputs[ATTENTION_BIAS]) >= 0 &&
           has_batch(d, node->inputs[ATTENTION_Q]) && has_batch(d, node->inputs[ATTENTION_K]) &&
           has_batch(d, node->inputs[ATTENTION_V]);
}

/* The first masked attention says what the batch is. */
static void note_mask(Demands *d, const Node *node) {
    const Value *q = node->inputs[ATTENTION_Q], *bias = node->inputs[ATTENTION_BIAS];
    if (!d->mask_count)
        d->batch = (Batch){value_extent(q, 0), value_extent(q, 1)};
    if (has_batch(d, q) && d->mask_count < MOST_MASKS && find_mask(d, bias) < 0)
        d->masks[d->mask_count++] = bias;
}

static bool binds_symbols(const Node *node) {
    return node->first_symbol < node->end_symbol;
}

static void trace_origins(const Graph *graph, Demands *d) {
    for (int i = 0; i < graph->inputs.count; i++)
        d->of[graph->inputs.at[i]->id].from_inputs = true;
    bool symbols_are_late = false; /* any later node may name them, without reading what bound them */
    for (int n = 0; n < graph->nodes.count; n++) {
        const Node *node = graph->nodes.at[n];
        if (is_masked_self_attention(d, node))
            note_mask(d, node);
        Demand origin = {.is_costly = node_is_product(node), .is_late = symbols_are_late || can_be_ragged(d, node)};
        for (int i = 0; i < node->input_count; i++) {
            const Demand *operand = node->inputs[i] ? &d->of[node->inputs[i]->id] : &origin;
            origin.from_inputs |= operand->from_inputs;
            origin.is_costly |= operand->is_costly;
            origin.is_late |= operand->is_late;
        }
        symbols_are_late |= origin.is_late && binds_symbols(node);
        for (int i = 0; i < node->output_count; i++)
            d->of[node->outputs[i]->id] = origin;
    }
}

OperandForm demands_operand_form(const Demands *d, const Node *node, const TokenAxes *axes, int input, TokenAxes *own) {
    if (!can_be_ragged(d, node))
        return operand_form(&d->batch, node, axes, input, own);
    *own = token_axes_leading(&d->batch, 4);
    return !token_axes_same(axes, own) ? OPERAND_MIXES : input <= ATTENTION_V ? OPERAND_PACKED : OPERAND_SHARED;
}

/* The late operand with those tokens that was made last, or NULL. */
static const Value *step_back(const Demands *d, const Node *node, TokenAxes *axes) {
    const TokenAxes given = *axes;
    const Value *latest = NULL;
    for (int i = 0; i < node->input_count; i++) {
        const Value *operand = node->inputs[i];
        TokenAxes own;
        if (operand_form(&d->batch, node, &given, i, &own) == OPERAND_PACKED && d->of[operand->id].is_late &&
            (!latest || operand->producer->id > latest->producer->id)) {
            latest = operand;
            *axes = own;
        }
    }
    return latest;
}

static bool leads_to_attention(const Demands *d, const Value *value, TokenAxes axes) {
    const TokenAxes leading = token_axes_leading(&d->batch, 4);
    for (int step = 0; value && step < LONGEST_PATH; step++) {
        if (can_be_ragged(d, value->producer))
            return token_axes_same(&axes, &leading);
        value = step_back(d, value->producer, &axes);
    }
    return false;
}

/* The shape alone would mislead: a classifier may have as many classes as there are positions. */
bool demands_find_tokens(const Demands *d, const Value *value, TokenAxes *axes) {
    TokenAxes guesses[MOST_GUESSES];
    int count = d->of[value->id].is_late ? token_axes_guess(&d->batch, &value->fact.shape, guesses) : 0;
    for (int i = 0; i < count; i++) {
        *axes = guesses[i];
        if (leads_to_attention(d, value, *axes))
            return true;
    }
    return false;
}

/* Of a fixed number of positions, counted from either end. */
static bool find_slice_sink(const Demands *d, const Node *node, Sink *sink) {
    const SliceAttrs *slice = node->attrs;
    const Value *x = node->inputs[0];
    *sink = (Sink){.input = 0, .gate = -1};
    return dim_is_constant(slice->count) &&
           (dim_is_constant(slice->start) || dim_is_constant(dim_sub(slice->start, d->batch.positions))) &&
           demands_find_tokens(d, x, &sink->axes) && value_rank(x) + sink->axes.position.axis == slice->axis &&
           dim_same(value_extent(x, (int)slice->axis), d->batch.positions);
}

static bool find_gated_sink(const Demands *d, const Node *node, int input, int gate, Sink *sink) {
    const Demand *of_gate = &d->of[node->inputs[gate]->id];
    *sink = (Sink){.input = input, .gate = gate};
    return of_gate->from_inputs && !of_gate->is_late && !of_gate->is_costly &&
           same_shape(node->inputs[input], node->outputs[0]) &&
           demands_find_tokens(d, node->inputs[input], &sink->axes);
}

/* As a classifier or an embedder on a decoder picks each row's last token. */
static bool find_gather_sink(const Demands *d, const Node *node, Sink *sink) {
    const Value *x = node->inputs[0], *indices = node->inputs[1];
    *sink = (Sink){.input = 0, .gate = 1};
    if (d->of[indices->id].is_late || d->of[indices->id].is_costly || !demands_find_tokens(d, x, &sink->axes))
        return false;
    int axis = value_rank(x) + sink->axes.position.axis;
    if (node->op != &op_gather_nd)
        return ATTRS(node, AxisAttrs)->axis == axis;
    return ATTRS(node, GatherNdAttrs)->batch_axes == 0 && value_extent(indices, -1).value > axis;
}

bool demands_find_sink(const Demands *d, const Node *node, Sink *sink) {
    if (node->op == &op_slice)
        return find_slice_sink(d, node, sink);
    if (node->op == &op_gather || node->op == &op_gather_elements || node->op == &op_gather_nd)
        return find_gather_sink(d, node, sink);
    if (node->op != &op_map)
        return false;
    if (ATTRS(node, MapAttrs)->function == MAP_MUL)
        return find_gated_sink(d, node, 0, 1, sink) || find_gated_sink(d, node, 1, 0, sink);
    return ATTRS(node, MapAttrs)->function == MAP_SELECT &&
           (find_gated_sink(d, node, 1, 0, sink) || find_gated_sink(d, node, 2, 0, sink));
}

static void read_whole(Demands *d, const Value *value) {
    if (value)
        d->of[value->id].whole = true;
}

static void read_packed(Demands *d, const Value *value, const TokenAxes *axes) {
    Demand *demand = &d->of[value->id];
    demand->whole |= demand->packed && !token_axes_same(&demand->axes, axes);
    demand->packed = true;
    demand->axes = *axes;
}

/* What comes before the first product, embeddings above all, stays padded: it is cheap, and is then packed once. */
static bool can_be_packed(const Demands *d, const Node *node) {
    const Demand *result = &d->of[node->outputs[0]->id];
    if (node->output_count != 1 || !node->input_count || result->whole || !result->packed ||
        !(result->is_late || result->is_costly))
        return false;
    TokenAxes own;
    for (int i = 0; i < node->input_count; i++)
        if (demands_operand_form(d, node, &result->axes, i, &own) == OPERAND_MIXES)
            return false;
    return true;
}

static void read_operands(Demands *d, const Node *node) {
    Demand *result = &d->of[node->outputs[0]->id];
    result->is_packed = can_be_packed(d, node);
    Sink sink;
    bool is_sink = !result->is_packed && demands_find_sink(d, node, &sink);
    for (int i = 0; i < node->input_count; i++) {
        TokenAxes own;
        if (result->is_packed && demands_operand_form(d, node, &result->axes, i, &own) == OPERAND_PACKED)
            read_packed(d, node->inputs[i], &own);
        else if (is_sink && i == sink.input)
            read_packed(d, node->inputs[i], &sink.axes);
        else
            read_whole(d, node->inputs[i]);
    }
}

/* Returns whether any attention is packed. */
static bool walk_back(const Graph *graph, Demands *d) {
    for (int i = 0; i < graph->outputs.count; i++) {
        const Value *output = graph->outputs.at[i].value;
        TokenAxes axes;
        if (d->skips && demands_find_tokens(d, output, &axes))
            read_packed(d, output, &axes);
        else
            read_whole(d, output);
    }
    bool packs = false;
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        const Node *node = graph->nodes.at[n];
        read_operands(d, node);
        packs |= node->op == &op_attention && d->of[node->outputs[0]->id].is_packed;
    }
    return packs;
}

/* Masks, gates, and whatever binds symbols that their shapes may hold. All that they read is whole, and is not late. */
static void mark_choosers(const Graph *graph, Demands *d) {
    for (int i = 0; i < d->mask_count; i++)
        d->of[d->masks[i]->id].chooses_tokens = true;
    for (int n = graph->nodes.count - 1; n >= 0; n--) {
        const Node *node = graph->nodes.at[n];
        Demand *first = &d->of[node->outputs[0]->id];
        Sink sink;
        if (!first->is_packed && demands_find_sink(d, node, &sink) && sink.gate >= 0)
            d->of[node->inputs[sink.gate]->id].chooses_tokens = true;
        first->chooses_tokens |= binds_symbols(node) && !first->is_late;
        for (int i = 1; i < node->output_count; i++)
            first->chooses_tokens |= d->of[node->outputs[i]->id].chooses_tokens;
        for (int i = 0; first->chooses_tokens && i < node->input_count; i++)
            if (node->inputs[i])
                d->of[node->inputs[i]->id].chooses_tokens = true;
    }
}

fr_status demands_find(const Graph *graph, bool skips, Demands *d, fr_error *error) {
    *d = (Demands){.skips = skips, .of = NEW_ARRAY(Demand, graph->values.count)};
    if (!d->of)
        return fail_memory(error);
    trace_origins(graph, d);
    d->packs = d->mask_count && walk_back(graph, d);
    for (int i = 0; !d->packs && i < graph->values.count; i++)
        d->of[i].is_packed = false;
    if (d->mask_count)
        mark_choosers(graph, d);
    return FR_OK;
}
