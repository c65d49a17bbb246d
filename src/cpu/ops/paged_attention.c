/* First each token's heads are normalised and rotated, and its key and value go to their page. Then a task takes one
 * head of a tile of one sequence's queries. */
#include "cpu/attention.h"
#include "cpu/ops/ops.h"
#include "ops/decoding.h"

#include <math.h>
#include <string.h>

enum { PAGE, HEAD, PLACE, FEATURE }; /* of a cache */

typedef struct Tile {
    int32_t sequence, first, count; /* of the step's tokens */
} Tile;

typedef struct PagedParams {
    int64_t tile, token_tasks;
    size_t tiles_at; /* the shared room begins with the queries */
    AttentionRoom room;
    Rooms rooms;
} PagedParams;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return !node->epilogue && value_type(node->inputs[PAGED_QUERIES]) == FR_F32 &&
           value_type(node->inputs[PAGED_KEYS]) == FR_F32;
}

static bool takes_layout(const Node *node, int input) {
    return value_is_unit_stride(node->inputs[input], -1);
}

static void bind(Call *call) {
    const Tensor *q = &call->in[PAGED_QUERIES];
    const int64_t tokens = q->shape[0], heads = q->shape[1], sequences = call->in[PAGED_PAGES].shape[0];
    PagedParams *p = call->params;
    int64_t tiles = ceil_div(4 * (int64_t)cpu_kernel(call)->threads, heads);
    p->tile = min_i64(round_up(ceil_div(tokens, tiles), SCORE_ROWS), MOST_QUERIES);
    p->tile = tokens == sequences ? 1 : min_i64(p->tile, tokens);
    p->token_tasks = task_count(call, 3.0 * (double)tensor_count(q), tokens);
    room_take(&p->rooms.shared, tensor_count(q), sizeof(float));
    p->tiles_at = room_take(&p->rooms.shared, tokens / p->tile + sequences, sizeof(Tile));
    p->room = attention_room(NULL, p->tile, q->shape[2], call->out[0].shape[2], &p->rooms.each);
    rooms_reserve(call, &p->rooms, tokens * heads);
}

static const int32_t *table(const Call *call, int input, int64_t index) {
    return (const int32_t *)call->in[input].data + index * call->in[input].strides[0];
}

static const float *row_of(const Call *call, int input, int64_t token, int64_t head) {
    const Tensor *from = &call->in[input];
    return (const float *)from->data + token * from->strides[0] + head * from->strides[1];
}

static HeadRows cache_rows(const Call *call, int input, int64_t head) {
    const Tensor *cache = call_input(call, PAGED_NEW_KEYS) ? &call->out[input] : &call->in[input];
    return (HeadRows){(float *)cache->data + head * cache->strides[HEAD], (ptrdiff_t)cache->strides[PLACE],
                      (ptrdiff_t)cache->strides[PAGE]};
}

static void prepare_head(const Call *call, int input, int64_t token, int64_t head, float *y) {
    const PagedAttrs *attrs = call->node->attrs;
    const Tensor *gains = call_input(call, input == PAGED_QUERIES ? PAGED_QUERY_GAINS : PAGED_KEY_GAINS);
    const float *x = row_of(call, input, token, head);
    const int64_t size = call->in[input].shape[2];
    memcpy(y, x, (size_t)size * sizeof *x);
    if (gains) {
        float square;
        cpu_kernel(call)->simd->rows->dots(&square, x, x, 0, 1, size);
        float factor = 1 / sqrtf(square / (float)size + (float)attrs->epsilon);
        for (int64_t i = 0; i < size; i++)
            y[i] *= factor * ((const float *)gains->data)[i];
    }
    if (!call_input(call, PAGED_COSINES))
        return;
    const float *cosines = row_of(call, PAGED_COSINES, token, 0), *sines = row_of(call, PAGED_SINES, token, 0);
    const int64_t turned = call->in[PAGED_COSINES].shape[1], apart = attrs->interleaved ? 1 : turned / 2;
    for (int64_t i = 0; i + apart < turned; i += attrs->interleaved ? 2 : 1) {
        float first = y[i], second = y[i + apart];
        y[i] = first * cosines[i] - second * sines[i];
        y[i + apart] = second * cosines[i + apart] + first * sines[i + apart];
    }
}

static void prepare_tokens(const void *context, int64_t task, int thread) {
    (void)thread;
    const Call *call = context;
    const int64_t *shape = call->in[PAGED_QUERIES].shape;
    int64_t token, end, key_heads = call_input(call, PAGED_NEW_KEYS) ? call->in[PAGED_KEYS].shape[HEAD] : 0;
    for (task_range(task, ((const PagedParams *)call->params)->token_tasks, shape[0], &token, &end); token < end;
         token++) {
        for (int64_t head = 0; head < shape[1]; head++)
            prepare_head(call, PAGED_QUERIES, token, head,
                         (float *)call->scratch.data + (token * shape[1] + head) * shape[2]);
        int64_t position = *table(call, PAGED_POSITIONS, token), place = position % PAGE_TOKENS;
        int64_t page = table(call, PAGED_PAGES, *table(call, PAGED_OWNERS, token))[position / PAGE_TOKENS];
        for (int64_t head = 0; head < key_heads; head++) {
            HeadRows keys = cache_rows(call, PAGED_KEYS, head), values = cache_rows(call, PAGED_VALUES, head);
            prepare_head(call, PAGED_NEW_KEYS, token, head, keys.first + page * keys.page_step + place * keys.step);
            memcpy(values.first + page * values.page_step + place * values.step,
                   row_of(call, PAGED_NEW_VALUES, token, head), (size_t)call->out[0].shape[2] * sizeof(float));
        }
    }
}

static Tile *tiles_of(const Call *call) {
    return (Tile *)((char *)call->scratch.data + ((const PagedParams *)call->params)->tiles_at);
}

static void attend(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const PagedAttrs *attrs = call->node->attrs;
    const PagedParams *p = call->params;
    const int64_t heads = call->out[0].shape[1], depth = call->in[PAGED_QUERIES].shape[2], size = call->out[0].shape[2];
    const Tile tile = tiles_of(call)[task / heads];
    const int64_t head = task % heads, shared = head / (heads / call->in[PAGED_KEYS].shape[HEAD]);
    const int64_t line = tile.first * heads + head, position = *table(call, PAGED_POSITIONS, tile.first);
    AttentionPart part = {
        .simd = cpu_kernel(call)->simd,
        .attrs = {.scale = attrs->scale, .softcap = attrs->softcap, .window = attrs->window, .causal = true},
        .queries = {(float *)call->scratch.data + line * depth, (ptrdiff_t)(heads * depth), 0},
        .keys = cache_rows(call, PAGED_KEYS, shared),
        .values = cache_rows(call, PAGED_VALUES, shared),
        .results = {(float *)call->out[0].data + line * size, (ptrdiff_t)(heads * size), 0},
        .pages = table(call, PAGED_PAGES, tile.sequence),
        .depth = depth,
        .value_depth = size,
        .query_count = tile.count,
        .length = position + tile.count,
        .shift = position,
        .sink = call_input(call, PAGED_SINKS) ? (const float *)call->in[PAGED_SINKS].data + head : NULL};
    attention_run(&part, &p->room, room_of(call, &p->rooms, thread));
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    const PagedParams *p = call->params;
    TRY(check_paged_step(call->in, error));
    int64_t tiles = 0;
    for (int32_t s = 0; s < call->in[PAGED_PAGES].shape[0]; s++)
        for (int64_t first = *table(call, PAGED_STARTS, s), end = *table(call, PAGED_STARTS, s + 1); first < end;
             first += p->tile)
            tiles_of(call)[tiles++] = (Tile){s, (int32_t)first, (int32_t)min_i64(p->tile, end - first)};
    run_tasks(stream, p->token_tasks, prepare_tokens, call);
    return run_tasks(stream, tiles * call->out[0].shape[1], attend, call);
}

const CpuOp cpu_paged_attention = {
    .name = "paged_attention",
    .op = &op_paged_attention,
    .params_size = sizeof(PagedParams),
    .supports = supports,
    .takes_layout = takes_layout,
    .bind = bind,
    .launch = launch,
};
