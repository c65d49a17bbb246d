#include "ops/decoder.h"

#include "base/arithmetic.h"
#include "base/limits.h"
#include "graph/source.h"
#include "ops/build.h"

enum { MAX_HEAD_DEPTH = 10, MAX_ROW_INPUTS = 8 };

const char *const decoder_input_names[DECODER_INPUTS] = {"tokens", "positions", "owners",       "starts", "lengths",
                                                         "cells",  "pages",     "window_pages", "picks"};

static const char *const slot_symbols[SLOT_KINDS] = {"page_count", "window_page_count", "cell_count"};

int64_t decoder_property(const Graph *graph, const char *name) {
    const Tensor *property = graph_property(graph, name);
    return property && property->type == FR_I64 && property->rank == 0 ? tensor_integer(property, 0) : 0;
}

void decoder_set_property(Builder *b, const char *name, int64_t number) {
    Tensor tensor = tensor_over(FR_I64, 0, NULL, &number);
    builder_property(b, name, &tensor);
}

void decoder_facts_of_inputs(Symbols *symbols, Fact facts[DECODER_INPUTS]) {
    Dim tokens = symbols_named(symbols, "step_tokens"), sequences = symbols_named(symbols, "step_sequences");
    Dim width = symbols_named(symbols, "table_width"), picks = symbols_named(symbols, "step_picks");
    const Shape shapes[DECODER_INPUTS] = {
        {1, {tokens}},    {1, {tokens}},    {1, {tokens}},           {1, {dim_add(sequences, DIM(1))}},
        {1, {sequences}}, {1, {sequences}}, {2, {sequences, width}}, {2, {sequences, width}},
        {1, {picks}}};
    for (int i = 0; i < DECODER_INPUTS; i++)
        facts[i] = (Fact){FR_I32, shapes[i], NULL};
}

DecoderStep decoder_begin(Builder *b, int64_t context) {
    Fact facts[DECODER_INPUTS];
    DecoderStep step = {.context = context};
    if (builder_failed(b))
        return step;
    decoder_facts_of_inputs(b->graph->symbols, facts);
    step.tokens = facts[DECODER_TOKENS].shape.at[0];
    for (int i = 0; i < DECODER_INPUTS; i++)
        step.inputs[i] =
            b->lowering ? lowering_input(b, i, &facts[i]) : builder_input(b, decoder_input_names[i], &facts[i]);
    decoder_set_property(b, DECODER_CONTEXT, context);
    return step;
}

/* The symbol does not count the one for padding, which a run on a state without a cache then has. */
static Value *build_slot(Builder *b, const DecoderStep *step, const char *name, SlotKind kind, Fact fact) {
    fact.shape.at[0] = dim_add(symbols_named(b->graph->symbols, slot_symbols[kind]), DIM(1));
    return builder_slot(b, label_printf("%s.%d", name, step->layers).chars, &fact, NULL);
}

static Value *build_cache(Builder *b, const DecoderStep *step, const char *name, SlotKind kind, const Value *entries) {
    Shape shape = {4, {DIM(0), value_extent(entries, 1), DIM(PAGE_TOKENS), value_extent(entries, -1)}};
    return build_slot(b, step, name, kind, (Fact){value_type(entries), shape, NULL});
}

/* Results 1 and 2 are the next values of inputs 1 and 2. */
static Value *update_slots(Builder *b, DecoderStep *step, Value *const *results, Value **inputs) {
    for (int i = 1; results && i <= 2; i++) {
        builder_set_slot(b, inputs[i], results[i]);
        inputs[i] = results[i];
    }
    step->layers++;
    return results ? results[0] : NULL;
}

Value *decoder_attention(Builder *b, DecoderStep *step, const PagedAttrs *attrs, Value *inputs[PAGED_INPUTS]) {
    if (builder_failed(b))
        return NULL;
    inputs[PAGED_POSITIONS] = step->inputs[DECODER_POSITIONS];
    inputs[PAGED_OWNERS] = step->inputs[DECODER_OWNERS];
    inputs[PAGED_STARTS] = step->inputs[DECODER_STARTS];
    inputs[PAGED_PAGES] = step->inputs[attrs->window ? DECODER_WINDOW_PAGES : DECODER_PAGES];
    if (!inputs[PAGED_NEW_KEYS])
        return builder_op(b, &op_paged_attention, attrs, PAGED_INPUTS, inputs);
    SlotKind kind = attrs->window ? SLOT_WINDOW_PAGES : SLOT_PAGES;
    inputs[PAGED_KEYS] = build_cache(b, step, "keys", kind, inputs[PAGED_NEW_KEYS]);
    inputs[PAGED_VALUES] = build_cache(b, step, "values", kind, inputs[PAGED_NEW_VALUES]);
    return update_slots(b, step, builder_node(b, &op_paged_attention, attrs, PAGED_INPUTS, inputs), inputs);
}

Value *decoder_recurrence(Builder *b, DecoderStep *step, const DeltaAttrs *attrs, const DeltaSizes *z,
                          Value *inputs[DELTA_INPUTS]) {
    if (builder_failed(b))
        return NULL;
    Shape history = {3, {DIM(0), DIM(z->taps - 1), DIM(z->channels)}};
    Shape state = {4, {DIM(0), DIM(z->heads), DIM(z->key_size), DIM(z->value_size)}};
    inputs[DELTA_HISTORY] = build_slot(b, step, "history", SLOT_CELLS, (Fact){FR_F32, history, NULL});
    inputs[DELTA_STATE] = build_slot(b, step, "state", SLOT_CELLS, (Fact){FR_F32, state, NULL});
    inputs[DELTA_POSITIONS] = step->inputs[DECODER_POSITIONS];
    inputs[DELTA_STARTS] = step->inputs[DECODER_STARTS];
    inputs[DELTA_CELLS] = step->inputs[DECODER_CELLS];
    return update_slots(b, step, builder_node(b, &op_gated_delta, attrs, DELTA_INPUTS, inputs), inputs);
}

static bool works_by_rows(const Node *node) {
    return node->op == &op_map || node->op == &op_cast || node->op == &op_norm || node->op == &op_block_matmul ||
           (node->op == &op_matmul && node->input_count == 2 && value_rank(node->inputs[1]) == 2);
}

/* `axis` counts from the end. */
static Value *pick(Builder *b, const DecoderStep *step, Value *value, int axis, int depth) {
    if (!value || value_rank(value) < -axis || !dim_same(value_extent(value, axis), step->tokens))
        return value;
    const Node *node = value->producer;
    if (!node || depth == MAX_HEAD_DEPTH || !works_by_rows(node) || node->input_count > MAX_ROW_INPUTS)
        return build_gather(b, value, step->inputs[DECODER_PICKS], axis);
    Value *inputs[MAX_ROW_INPUTS];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = pick(b, step, node->inputs[i], axis, node->op == &op_norm ? MAX_HEAD_DEPTH : depth + 1);
    return builder_op(b, node->op, node->attrs, node->input_count, inputs);
}

Value *decoder_pick(Builder *b, const DecoderStep *step, Value *rows, int axis) {
    return builder_failed(b) ? NULL : pick(b, step, rows, axis - value_rank(rows), 0);
}

static bool is_vocabulary(Dim extent) {
    return dim_is_constant(extent) && extent.value > 0 && extent.value <= INT32_MAX / 2;
}

void decoder_end(Builder *b, Value *logits) {
    if (builder_failed(b))
        return;
    Shape shape = {2, {symbols_named(b->graph->symbols, "step_picks"), value_extent(logits, -1)}};
    if (!is_vocabulary(shape.at[1]) || !dim_same(shape_count(&shape), shape_count(&logits->fact.shape)))
        builder_fail(b, FR_UNSUPPORTED, "the model cannot generate: %s are no logits", fact_label(&logits->fact).chars);
    builder_output(b, "logits", build_reshape(b, logits, &shape));
}

SlotKind decoder_slot_kind(const Graph *graph, int slot) {
    const Value *value = graph->slots.at[slot].current;
    for (SlotKind kind = 0; kind < SLOT_KINDS && value_rank(value) > 0; kind++) {
        int symbol = symbols_find(graph->symbols, slot_symbols[kind]);
        if (symbol >= 0 && dim_same(value_extent(value, 0), dim_add(symbols_dim(graph->symbols, symbol), DIM(1))))
            return kind;
    }
    return SLOT_KINDS;
}

static bool describe_slot(const Graph *graph, int slot, DecoderFacts *facts) {
    const Value *value = graph->slots.at[slot].current;
    SlotKind kind = decoder_slot_kind(graph, slot);
    Shape unit = value->fact.shape;
    unit.at[0] = DIM(1);
    if (kind == SLOT_KINDS || !type_is_float(value_type(value)) || !shape_is_constant(&unit) ||
        (kind != SLOT_CELLS && (unit.rank != 4 || !dim_is(unit.at[2], PAGE_TOKENS))))
        return false;
    int64_t count = dim_highest(shape_count(&unit));
    if (count <= 0 || count > INT32_MAX)
        return false;
    facts->bytes[kind] += count * (int64_t)type_size(value_type(value));
    return facts->bytes[kind] <= LIMIT_TENSOR_BYTES;
}

static int32_t limit_of(const Graph *graph, const char *name) {
    int64_t limit = decoder_property(graph, name);
    return limit > 0 && limit < INT32_MAX ? (int32_t)limit : INT32_MAX;
}

fr_status decoder_describe(const Graph *graph, DecoderFacts *facts, fr_error *error) {
    int64_t context = graph ? decoder_property(graph, DECODER_CONTEXT) : 0;
    if (!context)
        return fail(error, FR_INVALID_ARGUMENT, "the plan is not a decoder's: see fr_model_decoder");
    *facts = (DecoderFacts){.switch_at = limit_of(graph, DECODER_SWITCH),
                            .sequences = limit_of(graph, DECODER_SEQUENCES),
                            .fingerprint = decoder_property(graph, DECODER_FINGERPRINT),
                            .digest = decoder_property(graph, DECODER_DIGEST)};
    bool sound = context > 0 && context <= LONGEST_CONTEXT && graph->outputs.count == 1 &&
                 graph->inputs.count == DECODER_INPUTS && graph->slots.count > 0;
    const Value *logits = sound ? graph->outputs.at[0].value : NULL;
    sound =
        sound && value_rank(logits) == 2 && type_is_float(value_type(logits)) && is_vocabulary(value_extent(logits, 1));
    for (int i = 0; sound && i < graph->slots.count; i++)
        sound = describe_slot(graph, i, facts);
    if (!sound)
        return fail(error, FR_INVALID_MODEL, "the model is marked as a decoder, but lacks the ports and caches of one");
    for (int i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.at[i]->op == &op_paged_attention)
            facts->window =
                (int32_t)max_i64(facts->window, min_i64(ATTRS(graph->nodes.at[i], PagedAttrs)->window, context));
    facts->context = (int32_t)context;
    facts->vocabulary = (int32_t)value_extent(logits, 1).value;
    facts->logits_type = value_type(logits);
    return FR_OK;
}
