/* From a step of B rows of S tokens, each row with a cache of its own, to the packed step of ops/decoder.h.
 *
 * The first is what the recogniser builds, and what a saved decoder of version 1 holds. Its inputs are `tokens` [B, S]
 * and `lengths` [B], and its first output the logits after each row. Where B is free, each packed token becomes a row
 * of one token, which changes nothing else in the graph. Where it is fixed, every row is the step's one sequence. */
#include "generate/recognize/parts.h"

enum { BATCH, POSITION };

typedef struct Packer {
    DecoderStep step;
    bool has_fixed_batch;
} Packer;

bool is_unpacked_step(const Graph *graph) {
    Value *const *inputs = graph->inputs.at;
    return graph->inputs.count == 2 && graph->outputs.count > 0 && value_rank(inputs[0]) == 2 &&
           value_rank(inputs[1]) == 1;
}

static void begin(Rewrite *r) {
    Packer *p = r->context;
    Builder *b = r->b;
    const Value *tokens = r->old->inputs.at[0], *lengths = r->old->inputs.at[1];
    int batch = dim_symbol(value_extent(tokens, BATCH)), count = dim_symbol(value_extent(tokens, POSITION));
    p->step = decoder_begin(b, decoder_property(r->old, DECODER_CONTEXT));
    p->has_fixed_batch = batch < 0;
    if (!BUILDER_CHECK(b, count >= 0 && count != batch, "a decoder's tokens must have a free length"))
        return;
    Value *given = p->step.inputs[DECODER_TOKENS], *ends = build_with(b, MAP_ADD, p->step.inputs[DECODER_POSITIONS], 1);
    rewrite_substitute(r, count, p->has_fixed_batch ? p->step.tokens : DIM(1));
    if (p->has_fixed_batch) {
        ends = build_slice(b, ends, 0, dim_sub(p->step.tokens, DIM(1)), DIM(1), 1);
        decoder_set_property(b, DECODER_SEQUENCES, 1);
    } else {
        rewrite_substitute(r, batch, p->step.tokens);
        given = build_unsqueeze(b, given, 1);
    }
    Fact token_fact = rewrite_fact(r, &tokens->fact), length_fact = rewrite_fact(r, &lengths->fact);
    rewrite_set(r, tokens, build_broadcast(b, given, &token_fact.shape));
    rewrite_set(r, lengths, build_broadcast(b, ends, &length_fact.shape));
    for (int i = 0; i < r->old->slots.count; i++) {
        const Value *cache = r->old->slots.at[i].current;
        rewrite_set(r, cache, build_like(b, cache, 0));
    }
}

/* [B, S, ...] to [T, ...] */
static Value *packed(Builder *b, const Packer *p, Value *rows) {
    return rows ? build_index(b, rows, p->has_fixed_batch ? BATCH : POSITION, DIM(0)) : NULL;
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    Packer *p = r->context;
    Builder *b = r->b;
    if (node->op != &op_cached_attention)
        return false;
    const AttentionAttrs *old = node->attrs;
    PagedAttrs attrs = {old->scale, old->softcap, old->window, .interleaved = ATTRS(node, CacheAttrs)->interleaved};
    Value *operands[PAGED_INPUTS] = {packed(b, p, inputs[ATTENTION_Q])};
    for (int i = 0; i < 2; i++) {
        operands[PAGED_NEW_KEYS + i] = packed(b, p, inputs[CACHE_NEW_KEYS + i]);
        if (inputs[CACHE_COSINES])
            operands[PAGED_COSINES + i] = build_squeeze(b, packed(b, p, inputs[CACHE_COSINES + i]), 1);
        rewrite_set(r, node->outputs[ATTENTION_K + i], inputs[ATTENTION_K + i]);
    }
    Value *y = decoder_attention(b, &p->step, &attrs, operands);
    Fact fact = rewrite_fact(r, &node->outputs[0]->fact);
    rewrite_set(r, node->outputs[0],
                build_broadcast(b, build_unsqueeze(b, y, p->has_fixed_batch ? BATCH : POSITION), &fact.shape));
    return true;
}

/* A saved step has the logits of its rows' last tokens alone, and a step of one sequence wants no others. */
static void end(Rewrite *r) {
    const Packer *p = r->context;
    Builder *b = r->b;
    const Value *old = r->old->outputs.at[0].value;
    const Node *reshape = value_rank(old) == 2 ? value_made_by(old, &op_reshape) : NULL;
    Value *logits = rewrite_get(r, reshape ? reshape->inputs[0] : old), *picks = p->step.inputs[DECODER_PICKS];
    b->name = "logits";
    if (!p->has_fixed_batch)
        logits = decoder_pick(b, &p->step, logits, BATCH);
    else if (logits && value_rank(logits) == 3 && dim_same(value_extent(logits, POSITION), p->step.tokens))
        logits = packed(b, p, decoder_pick(b, &p->step, logits, POSITION));
    else
        logits = build_gather(b, logits, build_with(b, MAP_MUL, picks, 0), BATCH);
    decoder_end(b, logits);
}

fr_status pack_step(Graph **graph, fr_error *error) {
    Pass pass = {.begin = begin, .visit = visit, .end = end, .skip_subgraphs = true};
    return graph_rewrite(graph, &pass, &(Packer){0}, error);
}
