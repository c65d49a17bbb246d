#include "generate/sampler.h"

#include "base/arithmetic.h"
#include "ops/build.h"
#include "ops/sampling.h"

#include <math.h>
#include <string.h>

/* The inputs after op_sample's own. An edit divides a logit by a penalty, or multiplies a negative one, and shifts it.
 */
enum { EDIT_PLACES = SAMPLE_INPUTS, EDIT_PENALTIES, EDIT_SHIFTS, ALLOWED, INPUTS };

/* Draws go to the host in whole vectors, or a GPU would compile a copy for each remainder, in mid-service. */
enum { ROWS_IN_VECTOR = DEVICE_ALIGNMENT / sizeof(int32_t) };

static int64_t alternatives(const Sampler *sampler) {
    return min_i64(MOST_ALTERNATIVES, sampler->cache->facts.vocabulary);
}

static Value *build_edited(Builder *b, Value *logits, Value *const *in) {
    Value *flat = build_merge_axes(b, logits, 0, 2), *old = build_gather(b, flat, in[EDIT_PLACES], 0);
    Value *penalised = build_select(b, build_with(b, MAP_GREATER, old, 0), build_div(b, old, in[EDIT_PENALTIES]),
                                    build_mul(b, old, in[EDIT_PENALTIES]));
    flat = BUILD(b, &op_scatter_elements, &(ScatterAttrs){0}, flat, in[EDIT_PLACES],
                 build_add(b, penalised, in[EDIT_SHIFTS]));
    return logits ? build_reshape(b, flat, &logits->fact.shape) : NULL;
}

static Value *build_masked(Builder *b, Value *logits, Value *allowed, int64_t vocabulary) {
    Value *bits = build_binary(b, MAP_SHIFT_RIGHT, build_unsqueeze(b, allowed, 2),
                               build_iota(b, FR_U8, &(Shape){1, {DIM(8)}}, 0));
    bits = build_slice(b, build_merge_axes(b, build_with(b, MAP_AND, bits, 1), 1, 2), 1, DIM(0), DIM(vocabulary), 1);
    return build_select(b, build_cast(b, bits, FR_BOOL), logits, build_real(b, FR_F32, -INFINITY));
}

static void build_scores(Builder *b, Value *logits, Value *tokens, int64_t count) {
    Value *scores = build_softmax(b, logits, 1, true);
    Value *own = BUILD(b, &op_gather_elements, &(AxisAttrs){1}, scores, build_unsqueeze(b, tokens, 1));
    Value *const *best = builder_node(b, &op_top_k, &(TopKAttrs){1, DIM(count), true}, 1, &scores);
    builder_output(b, "score", build_squeeze(b, own, 1));
    builder_output(b, "best_tokens", best ? build_cast(b, best[1], FR_I32) : NULL);
    builder_output(b, "best_scores", best ? best[0] : NULL);
}

static void build_sampler(Builder *b, const Sampler *sampler, int form) {
    static const char *const names[INPUTS] = {"logits", "settings", "keys", "places", "penalties", "shifts", "allowed"};
    const DecoderFacts *facts = &sampler->cache->facts;
    Dim rows = symbols_named(b->graph->symbols, "rows"), edits = symbols_named(b->graph->symbols, "edits");
    const Fact inputs[INPUTS] = {{facts->logits_type, {2, {rows, DIM(facts->vocabulary)}}, NULL},
                                 {FR_F32, {2, {rows, DIM(SAMPLE_SETTING_COUNT)}}, NULL},
                                 {FR_U32, {2, {rows, DIM(2)}}, NULL},
                                 {FR_I64, {1, {edits}}, NULL},
                                 {FR_F32, {1, {edits}}, NULL},
                                 {FR_F32, {1, {edits}}, NULL},
                                 {FR_U8, {2, {rows, DIM(ceil_div(facts->vocabulary, 8))}}, NULL}};
    Value *in[INPUTS];
    b->name = "sampler";
    for (int i = 0; i < (form & SAMPLER_MASKS ? INPUTS : form & SAMPLER_ADJUSTS ? ALLOWED : SAMPLE_INPUTS); i++)
        in[i] = builder_input(b, names[i], &inputs[i]);
    Value *own = form ? build_cast(b, in[SAMPLE_LOGITS], FR_F32) : in[SAMPLE_LOGITS];
    Value *logits = form & SAMPLER_ADJUSTS ? build_edited(b, own, in) : own;
    logits = form & SAMPLER_MASKS ? build_masked(b, logits, in[ALLOWED], facts->vocabulary) : logits;
    Value *tokens = BUILD(b, &op_sample, NULL, logits, in[SAMPLE_SETTINGS], in[SAMPLE_KEYS]);
    builder_output(b, "tokens", tokens);
    if (form & SAMPLER_SCORES)
        build_scores(b, own, tokens, alternatives(sampler));
}

fr_status sampler_open_form(Sampler *sampler, int form, SamplerBuild build, fr_error *error) {
    Builder b;
    builder_begin(&b, NULL, error);
    if (!builder_failed(&b))
        build(&b, sampler, form);
    Graph *graph = builder_finish(&b);
    Source *source = NULL;
    fr_status status = graph ? source_of_graph(graph, &source, error) : error->status;
    if (status == FR_OK)
        status = state_open_beside(sampler->cache->state, source, &sampler->states[form], error);
    source_release(source);
    graph_release(graph);
    return status;
}

static Stream *stream_of(const Sampler *sampler) {
    return state_stream(sampler->cache->state);
}

fr_status sampler_open(Sampler *sampler, const Cache *cache, int64_t most_rows, fr_error *error) {
    static const fr_type types[DRAWN_PARTS] = {FR_I32, FR_F32, FR_I32, FR_F32};
    *sampler = (Sampler){.cache = cache, .most_rows = round_up(most_rows, ROWS_IN_VECTOR)};
    Device *device = stream_of(sampler)->device;
    int64_t shape[] = {sampler->most_rows, alternatives(sampler)};
    for (int part = 0; part < DRAWN_PARTS; part++) {
        int rank = part < DRAWN_BEST_TOKENS ? 1 : 2;
        TRY(device_tensor(device, MEMORY_DEVICE, types[part], rank, shape, &sampler->drawn[part], error));
        for (int ticket = 0; ticket < SAMPLER_TICKETS; ticket++)
            TRY(device_tensor(device->backend->mark ? device : NULL, MEMORY_HOST_VISIBLE, types[part], rank, shape,
                              &sampler->fetched[ticket][part], error));
    }
    return sampler_open_form(sampler, 0, build_sampler, error);
}

void sampler_close(Sampler *sampler) {
    for (int form = 0; form < SAMPLER_FORMS; form++)
        state_close(sampler->states[form]);
    for (int part = 0; part < DRAWN_PARTS; part++) {
        tensor_release(&sampler->drawn[part]);
        for (int ticket = 0; ticket < SAMPLER_TICKETS; ticket++)
            tensor_release(&sampler->fetched[ticket][part]);
    }
    memory_free(sampler->edit_of);
}

static bool has_penalties(const Sampling *sampling) {
    return sampling->repetition_penalty != 1 || sampling->presence_penalty != 0 || sampling->frequency_penalty != 0;
}

bool sampling_follows_history(const Sampling *sampling) {
    return has_penalties(sampling) || sampling->is_masked;
}

typedef struct Edit {
    int64_t place;
    float penalty, shift;
    int32_t drawn;
} Edit;

/* What the host sends for one step. */
typedef struct Order {
    Pool pool;
    int form;
    float *settings;
    uint32_t *keys;
    uint8_t *allowed;
    VECTOR(Edit) edits;
} Order;

/* SplitMix64's output function. */
static uint64_t scrambled(uint64_t x) {
    x += UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

/* There is room for it. */
static Edit *edit_for(Sampler *sampler, Order *order, int64_t row, int32_t token) {
    if (!sampler->edit_of[token]) {
        order->edits.at[order->edits.count++] = (Edit){row * sampler->cache->facts.vocabulary + token, 1, 0, 0};
        sampler->edit_of[token] = order->edits.count;
    }
    return &order->edits.at[sampler->edit_of[token] - 1];
}

static bool list_edits(Sampler *sampler, Order *order, int64_t row, const Sequence *s) {
    const Sampling *sampling = &s->goal.sampling;
    int32_t vocabulary = sampler->cache->facts.vocabulary, first = order->edits.count;
    int32_t from = !has_penalties(sampling) ? s->length : sampling->repetition_penalty != 1 ? 0 : s->given;
    if (!(sampler->edit_of || (sampler->edit_of = NEW_ARRAY(int32_t, vocabulary))) ||
        !VECTOR_RESERVE(&order->edits, (int64_t)first + s->length - from + sampling->bias_count))
        return false;
    for (int32_t at = from; at < s->length; at++) {
        Edit *edit = edit_for(sampler, order, row, s->tokens[at]);
        edit->penalty = (float)sampling->repetition_penalty;
        if (at >= s->given)
            edit->shift -= (float)(sampling->frequency_penalty + (edit->drawn++ ? 0 : sampling->presence_penalty));
    }
    for (int i = 0; i < sampling->bias_count; i++)
        edit_for(sampler, order, row, sampling->biases[i].token)->shift += sampling->biases[i].bias;
    for (int i = first; i < order->edits.count; i++)
        sampler->edit_of[order->edits.at[i].place % vocabulary] = 0;
    return true;
}

static bool add_draw(Sampler *sampler, Order *order, int64_t row, int64_t rows, Draw draw) {
    const Sampling *sampling = &draw.sequence->goal.sampling;
    float *settings = order->settings + row * SAMPLE_SETTING_COUNT;
    settings[SAMPLE_TEMPERATURE] = sampling->top_k == 1 ? 0 : (float)fmin(sampling->temperature, 1e30);
    settings[SAMPLE_TOP_K] = (float)sampling->top_k;
    settings[SAMPLE_TOP_P] = (float)sampling->top_p;
    settings[SAMPLE_MIN_P] = (float)sampling->min_p;
    uint64_t key = scrambled(scrambled(scrambled(sampling->seed) + sampling->row) + (uint64_t)draw.position);
    order->keys[2 * row] = (uint32_t)key;
    order->keys[2 * row + 1] = (uint32_t)(key >> 32);
    order->form |= sampling->is_scored ? SAMPLER_SCORES : 0;
    size_t bytes = (size_t)ceil_div(sampler->cache->facts.vocabulary, 8);
    if (sampling->is_masked) {
        if (!order->allowed && !(order->allowed = pool_zeroed(&order->pool, (size_t)rows, bytes)))
            return false;
        if (!(order->form & SAMPLER_MASKS))
            memset(order->allowed, 0xff, (size_t)rows * bytes);
        memcpy(order->allowed + (size_t)row * bytes, draw.sequence->mask, bytes);
        order->form |= SAMPLER_MASKS;
    }
    return (!has_penalties(sampling) && !sampling->bias_count) || list_edits(sampler, order, row, draw.sequence);
}

static Tensor edit_field(const Order *order, fr_type type, size_t offset) {
    static Edit none;
    Tensor field = tensor_over(type, 1, (int64_t[]){order->edits.count},
                               (char *)(order->edits.at ? order->edits.at : &none) + offset);
    field.strides[0] = (int64_t)(sizeof(Edit) / type_size(type));
    return field;
}

static fr_status send_to_host(Sampler *sampler, int64_t rows, int parts, int ticket, fr_error *error) {
    Stream *stream = stream_of(sampler);
    for (int part = 0; part < parts; part++) {
        Tensor to = sampler->fetched[ticket][part], from = sampler->drawn[part];
        to.shape[0] = from.shape[0] = round_up(rows, ROWS_IN_VECTOR);
        TRY(device_copy(stream, &to, &from, error));
    }
    return FR_OK;
}

static fr_status run_order(Sampler *sampler, Order *order, const Tensor *logits, const Draw *draws, int ticket,
                           fr_error *error) {
    int64_t rows = logits->shape[0];
    bool room = (order->settings = POOL_ARRAY(&order->pool, float, rows *SAMPLE_SETTING_COUNT)) &&
                (order->keys = POOL_ARRAY(&order->pool, uint32_t, 2 * rows));
    for (int64_t row = 0; room && row < rows; row++)
        room = !draws[row].sequence || add_draw(sampler, order, row, rows, draws[row]);
    if (!room)
        return fail_memory(error);
    int form = order->form | (order->edits.count ? SAMPLER_ADJUSTS : 0);
    TRY(sampler->states[form] ? FR_OK : sampler_open_form(sampler, form, build_sampler, error));
    const Tensor in[INPUTS] = {*logits,
                               tensor_over(FR_F32, 2, (int64_t[]){rows, SAMPLE_SETTING_COUNT}, order->settings),
                               tensor_over(FR_U32, 2, (int64_t[]){rows, 2}, order->keys),
                               edit_field(order, FR_I64, offsetof(Edit, place)),
                               edit_field(order, FR_F32, offsetof(Edit, penalty)),
                               edit_field(order, FR_F32, offsetof(Edit, shift)),
                               tensor_over(FR_U8, 2, (int64_t[]){rows, ceil_div(logits->shape[1], 8)}, order->allowed)};
    Tensor drawn[DRAWN_PARTS];
    for (int part = 0; part < DRAWN_PARTS; part++) {
        drawn[part] = sampler->drawn[part];
        drawn[part].shape[0] = rows;
    }
    TRY(state_run(sampler->states[form], (const Tensor *[]){in, in + 1, in + 2, in + 3, in + 4, in + 5, in + 6}, drawn,
                  RUN_ASYNC, error));
    return send_to_host(sampler, rows, form & SAMPLER_SCORES ? DRAWN_PARTS : 1, ticket, error);
}

fr_status sampler_queue(Sampler *sampler, const Tensor *logits, const Draw *draws, int ticket, fr_error *error) {
    Order order = {0};
    fr_status status = run_order(sampler, &order, logits, draws, ticket, error);
    VECTOR_FREE(&order.edits);
    pool_free(&order.pool);
    return status;
}

int32_t sampler_token(const Sampler *sampler, int ticket, int64_t row) {
    return ((const int32_t *)sampler->fetched[ticket][DRAWN_TOKENS].data)[row];
}

Scores sampler_scores(const Sampler *sampler, int ticket, int64_t row) {
    const Tensor *parts = sampler->fetched[ticket];
    int64_t count = alternatives(sampler);
    return (Scores){((const float *)parts[DRAWN_SCORE].data)[row], (int)count,
                    (const int32_t *)parts[DRAWN_BEST_TOKENS].data + row * count,
                    (const float *)parts[DRAWN_BEST_SCORES].data + row * count};
}
