#include "generate/generator.h"

#include "base/arithmetic.h"

#include <inttypes.h>
#include <string.h>

enum { MOST_ROWS = 1 << 12, ROW_ALIGNMENT = DEVICE_ALIGNMENT / sizeof(int32_t) };

static int64_t integer_property(const Graph *graph, const char *name) {
    const Tensor *property = graph_property(graph, name);
    return property && property->type == FR_I64 && property->rank == 0 ? tensor_integer(property, 0) : 0;
}

static fr_status describe(Generator *g, const Graph *graph, fr_type *logits_type, fr_error *error) {
    DecoderFacts facts;
    TRY(decoder_describe(graph, &facts, error));
    if (plan_source(g->plan)->input_count != DECODER_INPUTS)
        return fail(error, FR_INVALID_MODEL, "the model is marked as a decoder, but has other inputs");
    if (facts.batch && facts.batch != g->rows)
        return fail(error, FR_UNSUPPORTED, "this model generates for a batch of %" PRId64 " only", facts.batch);
    g->context = facts.context;
    g->vocabulary = facts.vocabulary;
    g->fingerprint = integer_property(graph, DECODER_FINGERPRINT);
    g->digest = integer_property(graph, DECODER_DIGEST);
    *logits_type = facts.logits_type;
    return FR_OK;
}

static fr_status allocate(Generator *g, fr_type logits_type, fr_error *error) {
    int64_t steps[] = {1 + BURST_STEPS, round_up(g->rows, ROW_ALIGNMENT)}, logits[] = {g->rows, g->vocabulary};
    g->sequences = POOL_ARRAY(&g->pool, Sequence, g->rows);
    g->staged_tokens = POOL_ARRAY(&g->pool, int32_t, max_i64(g->chunk, steps[0]) * steps[1]);
    g->staged_lengths = POOL_ARRAY(&g->pool, int32_t, steps[0] * steps[1]);
    g->candidates = POOL_ARRAY(&g->pool, Candidate, g->vocabulary);
    bool room = g->sequences && g->staged_tokens && g->staged_lengths && g->candidates;
    for (int row = 0; room && row < g->rows; row++)
        room = (g->sequences[row].tokens = POOL_ARRAY(&g->pool, int32_t, g->context));
    if (!room)
        return fail_memory(error);
    Device *device = plan_device(g->plan);
    TRY(device_tensor(device, MEMORY_DEVICE, FR_I32, 2, steps, &g->picks, error));
    TRY(device_tensor(device, MEMORY_DEVICE, FR_I32, 2, steps, &g->lengths, error));
    TRY(device_tensor(device, MEMORY_DEVICE, logits_type, 2, logits, &g->logits, error));
    return tensor_allocate(logits_type, 2, logits, &g->host_logits, error);
}

fr_status generator_open(Plan *plan, State *state, int64_t rows, int64_t chunk, Generator **generator,
                         fr_error *error) {
    *generator = NULL;
    if (rows < 1 || rows > MOST_ROWS || chunk < 1)
        return fail(error, FR_INVALID_ARGUMENT, "the batch must be from 1 to %d, and the chunk at least 1", MOST_ROWS);
    Generator *g = NEW(Generator);
    if (!g)
        return fail_memory(error);
    g->plan = plan;
    g->state = state;
    g->rows = (int)rows;
    Graph *graph = plan_graph(plan);
    fr_type logits_type = FR_NO_TYPE;
    fr_status status = describe(g, graph, &logits_type, error);
    graph_release(graph);
    g->chunk = (int32_t)min_i64(chunk, g->context);
    if (status == FR_OK)
        status = allocate(g, logits_type, error);
    if (status == FR_OK)
        *generator = g;
    else
        generator_close(g);
    return status;
}

void generator_close(Generator *g) {
    if (!g)
        return;
    tensor_release(&g->logits);
    tensor_release(&g->picks);
    tensor_release(&g->lengths);
    tensor_release(&g->host_logits);
    pool_free(&g->pool);
    memory_free(g);
}

static fr_status fail_full(const Generator *g, int row, int64_t more, fr_error *error) {
    return fail(error, FR_LIMIT_EXCEEDED,
                "the cache is full: sequence %d has %d tokens, and %" PRId64
                " more would pass the context of %d. Truncate it, or make the decoder with a larger context",
                row, g->sequences[row].length, more, g->context);
}

fr_status generator_append(Generator *g, int row, int64_t count, const int32_t *tokens, fr_error *error) {
    Sequence *s = &g->sequences[row];
    if (count > g->context - s->length)
        return fail_full(g, row, count, error);
    for (int64_t i = 0; i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= g->vocabulary)
            return fail(error, FR_INVALID_INPUT, "token %d is outside the vocabulary of %d", tokens[i], g->vocabulary);
    for (int64_t i = 0; i < count; i++)
        s->tokens[s->length++] = tokens[i];
    g->has_logits &= count == 0;
    return FR_OK;
}

void generator_truncate(Generator *g, int row, int64_t length) {
    Sequence *s = &g->sequences[row];
    g->has_logits &= length >= s->length;
    s->length = (int32_t)min_i64(s->length, length);
    s->cached = (int32_t)min_i64(s->cached, length);
}

/* One step's part of `picks` or `lengths`, as [rows, 1] or [rows]. */
static Tensor step_of(const Generator *g, const Tensor *steps, int step, int rank) {
    Tensor row = tensor_over(FR_I32, rank, (int64_t[]){g->rows, 1}, NULL);
    tensor_place(&row, steps->buffer, steps->offset + step * steps->strides[0] * (int64_t)sizeof(int32_t));
    return row;
}

static fr_status run_step(Generator *g, const Tensor *tokens, const Tensor *lengths, int step, fr_error *error) {
    g->has_logits = false;
    Tensor outputs[] = {[DECODER_LOGITS] = g->logits, [DECODER_BEST] = step_of(g, &g->picks, step + 1, 2)};
    return state_run(g->state, (const Tensor *[]){tokens, lengths}, outputs, RUN_ASYNC | RUN_CONTINUES, error);
}

/* Runs `count` tokens of each sequence, up to `later` from its end. One that has fewer to add runs some again. */
static fr_status run_chunk(Generator *g, int32_t count, int32_t later, fr_error *error) {
    for (int row = 0; row < g->rows; row++) {
        const Sequence *s = &g->sequences[row];
        int32_t end = s->is_active && (!later || s->length - later > s->cached) ? s->length - later : 0;
        g->staged_lengths[row] = end;
        for (int32_t i = 0; i < count; i++)
            g->staged_tokens[(int64_t)row * count + i] = end - count + i < 0 ? 0 : s->tokens[end - count + i];
    }
    Tensor tokens = tensor_over(FR_I32, 2, (int64_t[]){g->rows, count}, g->staged_tokens);
    Tensor lengths = tensor_over(FR_I32, 1, tokens.shape, g->staged_lengths);
    TRY(run_step(g, &tokens, &lengths, 0, error));
    const Backend *backend = plan_device(g->plan)->backend;
    /* Queued work cannot be cancelled, so a long prompt is not queued all at once. */
    TRY(later && !backend->on_host ? backend->finish(state_stream(g->state), error) : FR_OK);
    for (int row = 0; row < g->rows; row++)
        g->sequences[row].cached = (int32_t)max_i64(g->sequences[row].cached, g->staged_lengths[row]);
    return FR_OK;
}

fr_status generator_make_caches(Generator *g, fr_error *error) {
    state_begin_call(g->state);
    if (state_slot_count(g->state) && state_slot(g->state, state_slot_count(g->state) - 1)->type != FR_NO_TYPE)
        return FR_OK;
    for (int row = 0; row < g->rows; row++)
        g->sequences[row].is_active = false;
    return run_chunk(g, 1, 0, error);
}

/* Leaves the logits after each active sequence, and the best token in step 1 of `picks`. */
static fr_status catch_up(Generator *g, fr_error *error) {
    int32_t left = g->has_logits ? 0 : 1;
    bool all = true;
    for (const Sequence *s = g->sequences; s < g->sequences + g->rows; s++) {
        left = s->is_active ? (int32_t)max_i64(left, s->length - s->cached) : left;
        all &= s->is_active || !s->length;
    }
    if (!left)
        return FR_OK;
    for (int32_t count; left > 0; left -= count) {
        count = (int32_t)min_i64(left, g->chunk);
        TRY(run_chunk(g, count, left - count, error));
    }
    g->has_logits = all;
    return FR_OK;
}

static fr_status begin_call(Generator *g, fr_error *error) {
    bool any = false;
    state_begin_call(g->state);
    for (Sequence *s = g->sequences; s < g->sequences + g->rows; s++) {
        any |= s->is_active = s->length > 0;
        s->produced = 0;
    }
    return any ? FR_OK : fail(error, FR_INVALID_INPUT, "there is no token to continue from: append a prompt first");
}

static fr_status fetch_logits(Generator *g, Tensor *logits, fr_error *error) {
    TRY(device_copy(state_stream(g->state), &g->host_logits, &g->logits, error));
    return tensor_cast(&g->host_logits, FR_F32, logits, error);
}

fr_status generator_logits(Generator *g, Tensor *logits, fr_error *error) {
    TRY(begin_call(g, error));
    TRY(catch_up(g, error));
    Tensor shared = {0};
    TRY(fetch_logits(g, &shared, error));
    fr_status status = tensor_allocate(FR_F32, 2, shared.shape, logits, error);
    if (status == FR_OK)
        tensor_copy(logits, &shared);
    tensor_release(&shared);
    return status;
}

static fr_status take_token(Generator *g, const Generation *generation, int row, int32_t token, fr_error *error) {
    Sequence *s = &g->sequences[row];
    if (token < 0 || token >= g->vocabulary)
        return fail(error, FR_INVALID_INPUT,
                    "no token can follow the %d of sequence %d: the logits hold NaN, or are all minus infinity. The "
                    "weights may be damaged, or a 16-bit precision may have overflowed",
                    s->length, row);
    s->cached = s->length;
    s->tokens[s->length++] = token;
    g->has_logits = false;
    s->is_active = ++s->produced < generation->max_tokens;
    for (int i = 0; i < generation->stop_count; i++)
        s->is_active &= token != generation->stops[i];
    if (generation->on_token && generation->on_token(generation->context, row, token))
        s->is_active = false;
    return FR_OK;
}

static fr_status sample_step(Generator *g, const Generation *generation, fr_error *error) {
    Tensor logits = {0};
    TRY(fetch_logits(g, &logits, error));
    fr_status status = FR_OK;
    for (int row = 0; row < g->rows && status == FR_OK; row++) {
        if (!g->sequences[row].is_active)
            continue;
        int32_t token = sample_token(&generation->sampling, (const float *)logits.data + (int64_t)row * g->vocabulary,
                                     g->vocabulary, row, g->sequences[row].length, g->candidates);
        status = take_token(g, generation, row, token, error);
    }
    tensor_release(&logits);
    return status;
}

/* Steps after the first, which catch_up has queued. What follows a stop token is computed and never taken. */
static fr_status queue_burst(Generator *g, int steps, fr_error *error) {
    int64_t pitch = g->lengths.shape[1];
    for (int step = 1; step < steps; step++)
        for (int row = 0; row < g->rows; row++)
            g->staged_lengths[step * pitch + row] = g->sequences[row].is_active ? g->sequences[row].length + step : 0;
    Tensor staged = tensor_over(FR_I32, 2, g->lengths.shape, g->staged_lengths);
    TRY(device_copy(state_stream(g->state), &g->lengths, &staged, error));
    for (int step = 1; step < steps; step++) {
        Tensor tokens = step_of(g, &g->picks, step, 2), lengths = step_of(g, &g->lengths, step, 1);
        TRY(run_step(g, &tokens, &lengths, step, error));
    }
    return FR_OK;
}

static fr_status greedy_steps(Generator *g, const Generation *generation, int steps, fr_error *error) {
    TRY(steps > 1 ? queue_burst(g, steps, error) : FR_OK);
    Tensor picks = tensor_over(FR_I32, 2, g->picks.shape, g->staged_tokens);
    TRY(device_copy(state_stream(g->state), &picks, &g->picks, error));
    for (int step = 1; step <= steps && !state_is_cancelled(g->state); step++)
        for (int row = 0; row < g->rows; row++)
            if (g->sequences[row].is_active)
                TRY(take_token(g, generation, row, g->staged_tokens[step * picks.shape[1] + row], error));
    return FR_OK;
}

/* How many tokens every active sequence may yet take, up to a burst; 0 once none is active. */
static fr_status count_steps(const Generator *g, const Generation *generation, int *steps, fr_error *error) {
    int64_t most = plan_device(g->plan)->backend->on_host ? 1 : BURST_STEPS;
    *steps = 0;
    for (int row = 0; row < g->rows; row++) {
        const Sequence *s = &g->sequences[row];
        if (!s->is_active)
            continue;
        if (s->length == g->context)
            return fail_full(g, row, 1, error);
        most = min_i64(most, min_i64(generation->max_tokens - s->produced, g->context - s->length));
        *steps = (int)most;
    }
    return FR_OK;
}

fr_status generator_generate(Generator *g, const Generation *generation, fr_error *error) {
    TRY(begin_call(g, error));
    for (int steps; generation->max_tokens > 0;) {
        TRY(count_steps(g, generation, &steps, error));
        if (!steps)
            break;
        if (state_is_cancelled(g->state))
            return fail(error, FR_CANCELLED, "the generation was cancelled");
        TRY(catch_up(g, error));
        TRY(generation->sampling.temperature > 0 ? sample_step(g, generation, error)
                                                 : greedy_steps(g, generation, steps, error));
    }
    return FR_OK;
}
