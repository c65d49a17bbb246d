#include "base/arithmetic.h"
#include "base/digest.h"
#include "generate/recognize/parts.h"
#include "graph/attrs.h"
#include "passes/passes.h"
#include "tensor/mapped_files.h"

#include <inttypes.h>
#include <string.h>

enum { SAMPLED_WEIGHTS = 16 };

typedef struct Building {
    Decoding *d;
    bool *is_positions; /* by old value id */
} Building;

/* Of the graph as loaded, so that saved states outlast changes to the passes. */
static int64_t fingerprint_of(const Graph *graph) {
    uint64_t hash = 0;
    for (int i = 0; i < graph->values.count; i++) {
        const Tensor *weights = graph->values.at[i]->constant;
        int64_t count = weights && weights->rank >= 2 && !type_is_boxed(weights->type) ? tensor_count(weights) : 0;
        /* A sum, so that it does not depend on the order in which the loader declares the weights. */
        for (int64_t k = 0; count > 1 << 10 && k < SAMPLED_WEIGHTS; k++) {
            const unsigned char *bytes = tensor_element(weights, (count - 1) / SAMPLED_WEIGHTS * k + k);
            for (size_t at = 0; at < type_size(weights->type); at++)
                hash += bytes[at] * (uint64_t)(k * 8 + (int64_t)at + 1) * UINT64_C(0x9e3779b97f4a7c15);
        }
    }
    return (int64_t)(hash >> 1);
}

static void digest_graph(Digest *digest, const Graph *graph) {
    for (int i = 0; i < graph->values.count; i++) {
        const Tensor *constant = graph->values.at[i]->constant;
        int64_t first, end;
        if (constant && !type_is_boxed(constant->type) && tensor_span(constant, &first, &end) && first < end) {
            digest_add(digest, (const unsigned char *)constant->data + first, (size_t)(end - first));
            tensor_drop_pages(constant);
        }
    }
    for (int i = 0; i < graph->nodes.count; i++) {
        const Node *node = graph->nodes.at[i];
        digest_add(digest, node->op->name, strlen(node->op->name));
        for (int k = 0; node_subgraph(node, k); k++)
            digest_graph(digest, node_subgraph(node, k));
        if (!node_subgraph(node, 0)) /* which would be hashed by its address */
            digest_add_number(digest, (int64_t)attrs_hash(node->op, node->attrs, 0));
    }
}

/* Never 0, which stands for none. */
static int64_t digest_of(const Graph *graph) {
    Digest digest = {0};
    digest_graph(&digest, graph);
    return (int64_t)((digest.lanes[0] ^ digest.lanes[1] ^ digest.lanes[2] ^ digest.lanes[3]) >> 1) | 1;
}

static void declare_step(Builder *b, RowStep *step) {
    Fact tokens = {FR_I32, {2, {step->batch, step->count}}, NULL};
    step->tokens = builder_input(b, "tokens", &tokens);
    step->lengths = builder_input(b, "lengths", &(Fact){FR_I32, {1, {step->batch}}, NULL});
    b->name = "positions";
    Value *ages = build_sub(b, build_dim(b, FR_I32, step->count), build_iota(b, FR_I32, &tokens.shape, 1));
    step->positions = build_sub(b, build_unsqueeze(b, step->lengths, 1), ages);
    decoder_set_property(b, DECODER_CONTEXT, step->context);
}

static void begin(Rewrite *r) {
    Building *building = r->context;
    Decoding *d = building->d;
    Builder *b = r->b;
    const Graph *old = r->old;
    declare_step(b, &d->step);
    for (int i = 0; i < old->inputs.count; i++) {
        const Value *input = old->inputs.at[i];
        rewrite_set(r, input,
                    i == GIVEN_TOKENS      ? d->step.tokens
                    : i == GIVEN_POSITIONS ? d->step.positions
                                           : build_full(b, value_type(input), &input->fact.shape, i == GIVEN_MASK));
    }
    building->is_positions = builder_allocate(b, (size_t)old->values.count, sizeof(bool));
    for (int i = 0; building->is_positions && i < old->nodes.count; i++) {
        const Value *positions = written_positions(d, old->nodes.at[i]);
        if (positions)
            building->is_positions[positions->id] = true;
    }
    decoder_set_property(b, DECODER_FINGERPRINT, d->fingerprint);
    decoder_set_property(b, DECODER_DIGEST, d->digest);
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    (void)inputs;
    const Building *building = r->context;
    const Decoding *d = building->d;
    if (node->output_count != 1)
        return false;
    const Value *old = node->outputs[0];
    Value *result;
    if (building->is_positions[old->id])
        result = build_reshape(r->b, build_cast(r->b, d->step.positions, value_type(old)), &old->fact.shape);
    else if (node->op == &op_attention)
        result = build_cached_attention(r, d, node);
    else
        result = build_from_lengths(r, d, node);
    if (result)
        rewrite_set(r, old, result);
    return result || builder_failed(r->b);
}

static void end(Rewrite *r) {
    if (!r->b->graph->slots.count)
        builder_fail(r->b, FR_UNSUPPORTED, NO_DECODER "no attention over a past was found in it");
    builder_output(r->b, "logits", rewrite_get(r, r->old->outputs.at[0].value));
}

typedef struct Search {
    const Decoding *d;
    bool found;
} Search;

static void look_for_past(void *context, Dim dim) {
    Search *search = context;
    search->found |= mentions_past(search->d, dim);
}

/* The context stands in for what the model required of its past. */
static bool is_about_past(const Rewrite *r, const Requirement *requirement) {
    return mentions_past(r->context, requirement->holds);
}

static fr_status check_free_of_past(const Graph *graph, const Decoding *d, fr_error *error) {
    for (int i = 0; i < graph->nodes.count; i++) {
        Search search = {d, false};
        node_visit_dims(graph->nodes.at[i], look_for_past, &search);
        if (search.found)
            return fail(error, FR_UNSUPPORTED, NO_DECODER "%s depends on the length of the past",
                        node_label(graph->nodes.at[i]).chars);
    }
    return FR_OK;
}

/* Whether some positions follow the first sequence's length alone: see positions.c. */
static bool follows_one_sequence(const Graph *graph) {
    const Value *lengths = graph->slots.at[0].current->consumer->inputs[ATTENTION_LENGTHS];
    for (int i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.at[i]->op == &op_slice && graph->nodes.at[i]->inputs[0] == lengths)
            return true;
    return false;
}

static void fix_batch(Rewrite *r) {
    rewrite_substitute(r, dim_symbol(((const Decoding *)r->context)->step.batch), DIM(1));
}

static fr_status check_context(int64_t wanted, int64_t limit, fr_error *error) {
    if (wanted > limit)
        return fail(error, FR_LIMIT_EXCEEDED,
                    "a context of %" PRId64 " tokens is past the model's %" PRId64 " positions", wanted, limit);
    return FR_OK;
}

static fr_status choose_context(const Graph *graph, int64_t wanted, Decoding *d, Pool *pool, fr_error *error) {
    int64_t limit = min_i64(position_limit(graph, d, pool), LONGEST_CONTEXT);
    if (limit < 0)
        return fail_memory(error);
    TRY(check_context(wanted, limit, error));
    d->step.context = wanted ? wanted : min_i64(limit, DEFAULT_CONTEXT);
    return FR_OK;
}

static fr_status make_decoder(Graph **graph, const DecoderOptions *options, Pool *pool, fr_error *error) {
    Decoding d = {.fingerprint = fingerprint_of(*graph), .digest = digest_of(*graph)};
    TRY(settle_ports(graph, &d, error));
    TRY(passes_portable(graph, &(PortableOptions){0}, error));
    TRY(choose_context(*graph, options->context, &d, pool, error));
    if (!(d.windows = POOL_ARRAY(pool, int64_t, (*graph)->nodes.count)))
        return fail_memory(error);
    TRY(find_windows(*graph, &d, error));
    Pass pass = {.begin = begin, .visit = visit, .end = end, .skip_subgraphs = true};
    TRY(graph_rewrite(graph, &pass, &(Building){.d = &d}, error));
    TRY(check_free_of_past(*graph, &d, error));
    TRY(graph_rewrite(graph, &(Pass){.drops = is_about_past, .skip_subgraphs = true}, &d, error));
    if (follows_one_sequence(*graph) && !dim_is_constant(d.step.batch))
        TRY(graph_rewrite(graph, &(Pass){.begin = fix_batch, .skip_subgraphs = true}, &d, error));
    return pack_step(graph, error);
}

static void set_context(Rewrite *r) {
    decoder_set_property(r->b, DECODER_CONTEXT, *(const int64_t *)r->context);
}

/* Of a graph that is a decoder already. */
static fr_status adopt_decoder(Graph **graph, int64_t wanted, fr_error *error) {
    TRY(is_unpacked_step(*graph) ? pack_step(graph, error) : FR_OK);
    int64_t own = decoder_property(*graph, DECODER_CONTEXT), longest = decoder_property(*graph, DECODER_LONGEST);
    if (!wanted || wanted == own)
        return FR_OK;
    if (!longest)
        return fail(error, FR_INVALID_ARGUMENT, "the model has a context of %" PRId64 " already", own);
    TRY(check_context(wanted, min_i64(longest, LONGEST_CONTEXT), error));
    return graph_rewrite(graph, &(Pass){.end = set_context, .skip_subgraphs = true}, &wanted, error);
}

static fr_status decode_whole(Source *source, const DecoderOptions *options, Graph **graph, Pool *pool,
                              fr_error *error) {
    Lowering lowering = {.source = source,
                         .pins = POOL_ARRAY(pool, unsigned char, source->input_count),
                         .fixed = options->fixed,
                         .fixed_count = options->fixed_count};
    TRY(lowering.pins ? source_lower(&lowering, graph, error) : fail_memory(error));
    if (!*graph)
        return fail(error, FR_UNSUPPORTED, NO_DECODER "its shapes are known only once it has its inputs");
    return graph_property(*graph, DECODER_CONTEXT) ? adopt_decoder(graph, options->context, error)
                                                   : make_decoder(graph, options, pool, error);
}

fr_status decoder_source(Source *source, const DecoderOptions *options, Source **decoder, fr_error *error) {
    Graph *graph = NULL;
    Pool pool = {0};
    *decoder = NULL;
    fr_status status = decode_whole(source, options, &graph, &pool, error);
    if (status == FR_OK)
        status = source_of_graph(graph, decoder, error);
    graph_release(graph);
    pool_free(&pool);
    return status;
}

static bool is_named(const Port *port, const char *name) {
    return port->name && strcmp(port->name, name) == 0;
}

fr_status decoder_migrate(Source **source, fr_error *error) {
    const Source *old = *source;
    if (strcmp(old->format, "nnef") != 0 || old->input_count != 2 || old->output_count != 2 ||
        !is_named(&old->inputs[0], "tokens") || !is_named(&old->inputs[1], "lengths") ||
        !is_named(&old->outputs[1], "best"))
        return FR_OK;
    Graph *graph = NULL;
    TRY(source_lower(&(Lowering){.source = old, .pins = (unsigned char[2]){0}}, &graph, error));
    Source *migrated = NULL;
    fr_status status = FR_OK;
    if (graph && graph_property(graph, DECODER_CONTEXT) && !(status = adopt_decoder(&graph, 0, error)) &&
        !(status = source_of_graph(graph, &migrated, error))) {
        source_release(*source);
        *source = migrated;
    }
    graph_release(graph);
    return status;
}
