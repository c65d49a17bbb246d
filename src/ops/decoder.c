#include "ops/decoder.h"

#include "ops/build.h"

#include <math.h>

enum { MAX_HEAD_DEPTH = 10, MAX_ROW_INPUTS = 8 };

void decoder_begin(Builder *b, DecoderStep *step) {
    Fact tokens = {FR_I32, {2, {step->batch, step->count}}, NULL};
    step->tokens = builder_input(b, "tokens", &tokens);
    Value *lengths = builder_input(b, "lengths", &(Fact){FR_I32, {1, {step->batch}}, NULL});
    b->name = "positions";
    step->lengths = build_clamp(b, lengths, build_integer(b, FR_I32, 0), build_integer(b, FR_I32, step->context));
    Value *ages = build_sub(b, build_dim(b, FR_I32, step->count), build_iota(b, FR_I32, &tokens.shape, 1));
    step->positions = build_with(b, MAP_MAX, build_sub(b, build_unsqueeze(b, lengths, 1), ages), 0);
    Tensor context = tensor_over(FR_I64, 0, NULL, &step->context);
    builder_property(b, DECODER_CONTEXT, &context);
}

static Value *build_cache(Builder *b, const DecoderStep *step, const Value *entries, const char *kind) {
    Fact fact = entries->fact;
    fact.shape.at[1] = DIM(step->context);
    return builder_slot(b, label_printf("%s.%d", kind, b->graph->slots.count / 2).chars, &fact, NULL);
}

Value *decoder_attention(Builder *b, const DecoderStep *step, const DecoderAttention *attention) {
    if (builder_failed(b))
        return NULL;
    CacheAttrs attrs = {.attention = {.scale = attention->scale,
                                      .softcap = attention->softcap,
                                      .window = attention->window,
                                      .causal = true,
                                      .zero_hidden_rows = true},
                        .interleaved = attention->interleaved};
    Value *inputs[CACHE_INPUTS] = {[ATTENTION_Q] = attention->queries,   [ATTENTION_LENGTHS] = step->lengths,
                                   [CACHE_NEW_KEYS] = attention->keys,   [CACHE_NEW_VALUES] = attention->values,
                                   [CACHE_COSINES] = attention->cosines, [CACHE_SINES] = attention->sines};
    inputs[ATTENTION_K] = build_cache(b, step, attention->keys, "keys");
    inputs[ATTENTION_V] = build_cache(b, step, attention->values, "values");
    Value *const *results = builder_node(b, &op_cached_attention, &attrs, CACHE_INPUTS, inputs);
    if (!results)
        return NULL;
    builder_set_slot(b, inputs[ATTENTION_K], results[ATTENTION_K]);
    builder_set_slot(b, inputs[ATTENTION_V], results[ATTENTION_V]);
    return results[0];
}

static bool works_by_rows(const Node *node) {
    return node->op == &op_map || node->op == &op_cast || node->op == &op_norm || node->op == &op_block_matmul ||
           (node->op == &op_matmul && node->input_count == 2 && value_rank(node->inputs[1]) == 2);
}

/* The last of the rows [..., S, n] of a value, with all the work from the final norm on done for that row alone. */
static Value *build_last_row(Builder *b, Dim count, Value *value, int depth) {
    if (!value || value_rank(value) < 2 || !dim_same(value_extent(value, -2), count))
        return value;
    const Node *node = value->producer;
    if (!node || depth == MAX_HEAD_DEPTH || !works_by_rows(node) || node->input_count > MAX_ROW_INPUTS)
        return build_slice(b, value, -2, dim_sub(count, DIM(1)), DIM(1), 1);
    Value *inputs[MAX_ROW_INPUTS];
    for (int i = 0; i < node->input_count; i++)
        inputs[i] = build_last_row(b, count, node->inputs[i], node->op == &op_norm ? MAX_HEAD_DEPTH : depth + 1);
    return builder_op(b, node->op, node->attrs, node->input_count, inputs);
}

static bool is_vocabulary(Dim extent) {
    return dim_is_constant(extent) && extent.value > 0 && extent.value <= INT32_MAX;
}

/* NaN wins an argmax, so the winner's logit alone tells whether the row is sound. */
static Value *build_best(Builder *b, Value *logits) {
    Value *best = build_reduce_axis(b, REDUCE_ARGMAX, logits, 1);
    Value *highest = BUILD(b, &op_gather_elements, &(AxisAttrs){1}, logits, best);
    return build_select(b, build_with(b, MAP_GREATER, highest, -INFINITY), build_cast(b, best, FR_I32),
                        build_integer(b, FR_I32, DECODER_NO_TOKEN));
}

void decoder_end(Builder *b, const DecoderStep *step, Value *logits) {
    b->name = "logits";
    if (!(logits = build_last_row(b, step->count, logits, 0)))
        return;
    Shape shape = {2, {step->batch, value_extent(logits, -1)}};
    if (!is_vocabulary(shape.at[1]) || !dim_same(shape_count(&shape), shape_count(&logits->fact.shape)))
        builder_fail(b, FR_UNSUPPORTED, "the model cannot generate: %s are no logits", fact_label(&logits->fact).chars);
    logits = build_reshape(b, logits, &shape);
    builder_output(b, "logits", logits);
    builder_output(b, "best", build_best(b, logits));
}

static bool is_float_of_rank(const Value *value, int rank) {
    return value_rank(value) == rank && type_is_float(value_type(value));
}

fr_status decoder_describe(const Graph *graph, DecoderFacts *facts, fr_error *error) {
    const Tensor *mark = graph ? graph_property(graph, DECODER_CONTEXT) : NULL;
    int64_t context = mark && mark->type == FR_I64 && mark->rank == 0 ? tensor_integer(mark, 0) : 0;
    if (!context)
        return fail(error, FR_INVALID_ARGUMENT, "the plan is not a decoder's: see fr_model_decoder");
    bool sound = context > 0 && context < INT32_MAX / 2 && graph->outputs.count == DECODER_OUTPUTS &&
                 graph->inputs.count == DECODER_INPUTS && graph->slots.count > 0;
    const Value *logits = sound ? graph->outputs.at[DECODER_LOGITS].value : NULL;
    sound = sound && is_float_of_rank(logits, 2) && is_vocabulary(value_extent(logits, 1));
    for (int i = 0; sound && i < graph->slots.count; i++) {
        const Value *cache = graph->slots.at[i].current;
        sound = is_float_of_rank(cache, 4) && dim_same(value_extent(cache, 0), value_extent(logits, 0)) &&
                dim_is(value_extent(cache, 1), context);
    }
    if (!sound)
        return fail(error, FR_INVALID_MODEL, "the model is marked as a decoder, but lacks the ports and caches of one");
    Dim batch = value_extent(logits, 0);
    *facts = (DecoderFacts){(int32_t)context, (int32_t)value_extent(logits, 1).value,
                            dim_is_constant(batch) ? batch.value : 0, value_type(logits)};
    return FR_OK;
}
