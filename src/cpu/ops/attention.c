/* Attention without the score matrix. A task takes some queries of one head through the keys, a block at a time,
 * keeping for each query its highest score so far and its sums relative to that. */
#include "cpu/ops/ops.h"
#include "cpu/planes.h"
#include "ops/loops.h"
#include "ops/sequential.h"

#include <math.h>
#include <string.h>

enum { BATCH, POSITION, HEAD, FEATURE };

enum {
    KEY_BLOCK = 256,
    SCORE_ROWS = 4 * TILE_ROWS,
    SCORE_PITCH = KEY_BLOCK + MAX_LANES,
    MOST_QUERIES = 512,
    MOST_UNPACKED_QUERIES = 3 /* for which keys and values are read where they lie */
};

typedef struct AttentionParams {
    int64_t parts, tasks; /* of one head's queries; the second is 1 if threads do not pay */
    int64_t depth_pitch, value_pitch, relative_offset;
    bool packs;
    size_t sums_at, tallies_at, scores_at, keys_at, values_at;
    Rooms rooms;
} AttentionParams;

typedef struct Tally {
    float top, total;
} Tally;

typedef struct Part {
    const Call *call;
    const AttentionAttrs *attrs;
    const AttentionParams *p;
    const Kernels *simd;
    int64_t batch, head, first_query, queries;
    int64_t length, depth, value_depth;
    const float *keys, *values; /* of its head */
    int64_t first_key, key_count;
    float *scaled, *sums, *scores, *packed_keys, *packed_values;
    Tally *tallies;
} Part;

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return !node->epilogue && value_type(node->inputs[ATTENTION_Q]) == FR_F32;
}

static bool takes_layout(const Node *node, int input) {
    return input == ATTENTION_BIAS || input == ATTENTION_LENGTHS || value_is_unit_stride(node->inputs[input], -1);
}

static void bind(Call *call) {
    const Tensor *q = &call->in[ATTENTION_Q], *v = &call->in[ATTENTION_V];
    const int64_t queries = q->shape[POSITION], heads = q->shape[BATCH] * q->shape[HEAD];
    AttentionParams *p = call->params;
    p->relative_offset = dim_evaluate(ATTRS(call->node, AttentionAttrs)->relative_offset, call->symbols);
    p->depth_pitch = round_up(q->shape[FEATURE], MAX_LANES);
    p->value_pitch = round_up(v->shape[FEATURE], MAX_LANES);
    p->packs = queries > MOST_UNPACKED_QUERIES;
    double each_key = (double)(p->depth_pitch + p->value_pitch) / cpu_kernel(call)->simd->lanes;
    p->tasks = task_count(call, (double)heads * (double)(queries + 2) * (double)(v->shape[POSITION] + 16) * each_key,
                          INT64_MAX);
    p->parts = max_i64(ceil_div(queries, MOST_QUERIES), min_i64(ceil_div(p->tasks, heads), queries / SCORE_ROWS));
    int64_t rows = ceil_div(ceil_div(queries, TILE_ROWS), p->parts) * TILE_ROWS;
    size_t *each = &p->rooms.each;
    room_take(each, rows * p->depth_pitch, sizeof(float));
    p->sums_at = room_take(each, rows * p->value_pitch, sizeof(float));
    p->tallies_at = room_take(each, rows, sizeof(Tally));
    p->scores_at = room_take(each, min_i64(rows, SCORE_ROWS) * SCORE_PITCH, sizeof(float));
    p->keys_at = room_take(each, p->packs ? KEY_BLOCK * p->depth_pitch : 0, sizeof(float));
    p->values_at = room_take(each, p->packs ? KEY_BLOCK * p->value_pitch : 0, sizeof(float));
    rooms_reserve(call, &p->rooms, p->tasks);
}

/* The keys that a query may see are [*first, *end). */
static void visible_keys(const Part *t, int64_t query, int64_t *first, int64_t *end) {
    int64_t own = query + t->length - t->call->out[0].shape[POSITION];
    *first = t->attrs->window ? max_i64(0, own - t->attrs->window + 1) : 0;
    *end = t->attrs->causal || t->attrs->window ? max_i64(0, own + 1) : t->length;
}

static const void *score_row(const Part *t, const Tensor *tensor, int64_t query, int64_t column) {
    const int64_t *strides = tensor->strides;
    int64_t offset = t->batch * strides[0] + t->head * strides[1] + query * strides[2] + column * strides[3];
    return (const char *)tensor->data + offset * (tensor->type == FR_BOOL ? 1 : 4);
}

static void add_bias(const Part *t, const Tensor *bias, int64_t query, int64_t key, float *scores, int64_t count) {
    const void *row = score_row(t, bias, query, key);
    const int64_t stride = bias->strides[3];
    if (stride == 1 && bias->type == FR_BOOL)
        t->simd->rows->hide(scores, row, count);
    else if (stride == 1)
        t->simd->rows->add_scaled(scores, row, 1, count);
    for (int64_t i = 0; stride != 1 && i < count; i++)
        if (bias->type != FR_BOOL)
            scores[i] += ((const float *)row)[i * stride];
        else if (!((const uint8_t *)row)[i * stride])
            scores[i] = -INFINITY;
}

/* `scores` are those of `count` keys from `key` on. */
static void adjust_scores(const Part *t, int64_t query, int64_t key, float *scores, int64_t count) {
    const RowKernels *rows = t->simd->rows;
    const Call *call = t->call;
    if (t->attrs->softcap > 0) {
        t->simd->float_maps[MAP_TANH](&(Plane){scores, 0, 4}, &(Plane){scores, 0, 4}, 1, count);
        rows->scale(scores, scores, (float)t->attrs->softcap, count);
    }
    if (call->node->input_count > ATTENTION_RELATIVE && call->in[ATTENTION_RELATIVE].type) {
        const Tensor *relative = &call->in[ATTENTION_RELATIVE];
        int64_t column = t->p->relative_offset + key - query;
        int64_t first = max_i64(0, -column), end = min_i64(count, relative->shape[3] - column);
        if (first < end)
            rows->add_scaled(scores + first, score_row(t, relative, query, column + first),
                             (float)t->attrs->relative_scale, end - first);
    }
    if (call->node->input_count > ATTENTION_BIAS && call->in[ATTENTION_BIAS].type)
        add_bias(t, &call->in[ATTENTION_BIAS], query, key, scores, count);
}

/* Turns a row's scores for the block's first `count` keys into weights, and brings its sums to the same scale. */
static void weigh(const Part *t, int64_t row, float *scores, int64_t count) {
    const RowKernels *rows = t->simd->rows;
    int64_t first, end;
    visible_keys(t, t->first_query + row, &first, &end);
    first = clamp_i64(first - t->first_key, 0, count);
    end = clamp_i64(end - t->first_key, first, count);
    if (end - first < count) {
        memset(scores, 0, (size_t)first * sizeof *scores);
        memset(scores + end, 0, (size_t)(count - end) * sizeof *scores);
    }
    if (first == end)
        return;
    adjust_scores(t, t->first_query + row, t->first_key + first, scores + first, end - first);
    Tally *tally = &t->tallies[row];
    /* Keys whose weight is dropped count towards the total alone. */
    float filler = (float)t->attrs->hidden_score;
    bool drops = t->attrs->zero_hidden_rows;
    int64_t hidden = filler != 0 ? rows->fill_hidden(scores + first, drops ? -INFINITY : filler, end - first) : 0;
    float top = rows->largest(scores + first, end - first);
    top = hidden && filler > top ? filler : top;
    if (top > tally->top && tally->total != 0) {
        float shrink = expf(tally->top - top), *sums = t->sums + row * t->p->value_pitch;
        tally->total *= shrink;
        rows->scale(sums, sums, shrink, t->value_depth);
    }
    tally->top = top > tally->top ? top : tally->top;
    tally->total += rows->exponentiate(scores + first, tally->top == -INFINITY ? 0 : tally->top, end - first);
    if (hidden && drops)
        tally->total += (float)hidden * expf(filler - tally->top);
}

static void attend_in_place(const Part *t) {
    ptrdiff_t key_step = (ptrdiff_t)t->call->in[ATTENTION_K].strides[POSITION];
    ptrdiff_t value_step = (ptrdiff_t)t->call->in[ATTENTION_V].strides[POSITION];
    for (int64_t row = 0; row < t->queries; row++) {
        t->simd->rows->dots(t->scores, t->scaled + row * t->p->depth_pitch, t->keys + t->first_key * key_step, key_step,
                            t->key_count, t->depth);
        weigh(t, row, t->scores, t->key_count);
        t->simd->rows->mix(t->sums + row * t->p->value_pitch, t->scores, t->values + t->first_key * value_step,
                           value_step, t->key_count, t->value_depth);
    }
}

static void pack_block(const Part *t) {
    const int64_t panel = t->simd->floats.panel, lanes = t->simd->lanes;
    ptrdiff_t key_step = (ptrdiff_t)t->call->in[ATTENTION_K].strides[POSITION];
    ptrdiff_t value_step = (ptrdiff_t)t->call->in[ATTENTION_V].strides[POSITION];
    for (int64_t key = 0; key < t->key_count; key += panel) {
        int64_t count = min_i64(panel, t->key_count - key);
        t->simd->rows->transpose(t->packed_keys + key * t->depth, (ptrdiff_t)round_up(count, lanes),
                                 t->keys + (t->first_key + key) * key_step, key_step, t->depth, count);
    }
    for (int64_t feature = 0; feature < t->value_depth; feature += panel) {
        int64_t count = min_i64(panel, t->value_depth - feature);
        Plane to = {t->packed_values + feature * t->key_count, (ptrdiff_t)round_up(count, lanes) * 4, 4};
        Plane from = {(float *)t->values + t->first_key * value_step + feature, value_step * 4, 4};
        t->simd->copy(&to, &from, t->key_count, count);
    }
}

/* Some rows against the packed block's first `count` keys, which fill whole panels or end the block. */
static void attend_packed(const Part *t, int64_t row, int64_t rows, int64_t count) {
    const Multiplier *m = &t->simd->floats;
    const AttentionParams *p = t->p;
    Strip strip = {.a = t->scaled + row * p->depth_pitch,
                   .a_step = (ptrdiff_t)p->depth_pitch * 4,
                   .c_step = SCORE_PITCH,
                   .rows = rows,
                   .depth = t->depth};
    for (int64_t key = 0; key < count; key += m->panel) {
        strip.ahead = (uintptr_t)(strip.b = t->packed_keys + key * t->depth);
        strip.c = t->scores + key;
        strip.columns = min_i64(m->panel, count - key);
        m->multiply(&strip);
    }
    for (int64_t r = 0; r < rows; r++)
        weigh(t, row + r, t->scores + r * SCORE_PITCH, count);
    strip = (Strip){.a = t->scores, .a_step = sizeof(float[SCORE_PITCH]), .rows = rows, .depth = count};
    strip.start_step = strip.c_step = (ptrdiff_t)p->value_pitch;
    for (int64_t feature = 0; feature < t->value_depth; feature += m->panel) {
        strip.ahead = (uintptr_t)(strip.b = t->packed_values + feature * t->key_count);
        strip.start = strip.c = t->sums + row * p->value_pitch + feature;
        strip.columns = min_i64(m->panel, t->value_depth - feature);
        m->multiply(&strip);
    }
}

static void attend_to_block(const Part *t) {
    if (!t->p->packs) {
        attend_in_place(t);
        return;
    }
    pack_block(t);
    for (int64_t row = 0, rows; row < t->queries; row += rows) {
        int64_t first, end, unused;
        rows = min_i64(SCORE_ROWS, t->queries - row);
        visible_keys(t, t->first_query + row, &first, &unused);
        visible_keys(t, t->first_query + row + rows - 1, &unused, &end);
        if (end > t->first_key && first < t->first_key + t->key_count)
            attend_packed(t, row, rows, min_i64(t->key_count, round_up(end - t->first_key, t->simd->floats.panel)));
    }
}

static float *features_of(const Tensor *tensor, int64_t batch, int64_t position, int64_t head) {
    return (float *)tensor->data + batch * tensor->strides[BATCH] + position * tensor->strides[POSITION] +
           head * tensor->strides[HEAD];
}

static Part part_of(const Call *call, int64_t task, char *room) {
    const AttentionParams *p = call->params;
    const Tensor *q = &call->in[ATTENTION_Q], *k = &call->in[ATTENTION_K], *v = &call->in[ATTENTION_V];
    const Tensor *lengths = call_input(call, ATTENTION_LENGTHS);
    int64_t head = task / p->parts % q->shape[HEAD], batch = task / p->parts / q->shape[HEAD], first, end;
    int64_t key_head = head / (q->shape[HEAD] / k->shape[HEAD]);
    task_range(task % p->parts, p->parts, ceil_div(q->shape[POSITION], TILE_ROWS), &first, &end);
    return (Part){.call = call,
                  .attrs = call->node->attrs,
                  .p = p,
                  .simd = cpu_kernel(call)->simd,
                  .batch = batch,
                  .head = head,
                  .first_query = first * TILE_ROWS,
                  .queries = min_i64(end * TILE_ROWS, q->shape[POSITION]) - first * TILE_ROWS,
                  .length = lengths ? tensor_integer(lengths, batch) : k->shape[POSITION],
                  .depth = q->shape[FEATURE],
                  .value_depth = v->shape[FEATURE],
                  .keys = features_of(k, batch, 0, key_head),
                  .values = features_of(v, batch, 0, key_head),
                  .scaled = (float *)room,
                  .sums = (float *)(room + p->sums_at),
                  .scores = (float *)(room + p->scores_at),
                  .packed_keys = (float *)(room + p->keys_at),
                  .packed_values = (float *)(room + p->values_at),
                  .tallies = (Tally *)(room + p->tallies_at)};
}

static void run_task(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const AttentionParams *p = call->params;
    Part t = part_of(call, task, room_of(call, &p->rooms, thread));
    float scale = (float)(t.attrs->softcap > 0 ? t.attrs->scale / t.attrs->softcap : t.attrs->scale);
    for (int64_t row = 0; row < t.queries; row++) {
        const float *query = features_of(&call->in[ATTENTION_Q], t.batch, t.first_query + row, t.head);
        t.simd->rows->scale(t.scaled + row * p->depth_pitch, query, scale, t.depth);
        t.tallies[row] = (Tally){-INFINITY, 0};
    }
    memset(t.sums, 0, (size_t)(t.queries * p->value_pitch) * sizeof(float));
    int64_t end, unused;
    visible_keys(&t, t.first_query, &t.first_key, &unused);
    visible_keys(&t, t.first_query + t.queries - 1, &unused, &end);
    for (; t.first_key < end; t.first_key += t.key_count) {
        t.key_count = min_i64(KEY_BLOCK, end - t.first_key);
        attend_to_block(&t);
    }
    for (int64_t row = 0; row < t.queries; row++) {
        float total = t.tallies[row].total;
        t.simd->rows->scale(features_of(&call->out[0], t.batch, t.first_query + row, t.head),
                            t.sums + row * p->value_pitch, total != 0 ? 1 / total : 0, t.value_depth);
    }
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    const AttentionParams *p = call->params;
    const int64_t *shape = call->out[0].shape;
    TRY(check_lengths(call_input(call, ATTENTION_LENGTHS), call->in[ATTENTION_K].shape[POSITION], error));
    return run_tasks(p->tasks > 1 ? stream : NULL, shape[BATCH] * shape[HEAD] * p->parts, run_task, call);
}

const CpuOp cpu_attention = {
    .name = "attention",
    .op = &op_attention,
    .params_size = sizeof(AttentionParams),
    .supports = supports,
    .takes_layout = takes_layout,
    .bind = bind,
    .launch = launch,
};
