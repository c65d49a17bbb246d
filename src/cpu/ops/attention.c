/* A task takes some queries of one head. */
#include "cpu/attention.h"

#include "cpu/ops/ops.h"
#include "ops/loops.h"

enum { BATCH, POSITION, HEAD, FEATURE };

typedef struct AttentionParams {
    int64_t parts, tasks; /* of one head's queries; the second is 1 if threads do not pay */
    int64_t relative_offset;
    AttentionRoom room;
    Rooms rooms;
} AttentionParams;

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
    double each_key = (double)(round_up(q->shape[FEATURE], MAX_LANES) + round_up(v->shape[FEATURE], MAX_LANES)) /
                      cpu_kernel(call)->simd->lanes;
    p->tasks = task_count(call, (double)heads * (double)(queries + 2) * (double)(v->shape[POSITION] + 16) * each_key,
                          INT64_MAX);
    p->parts = max_i64(ceil_div(queries, MOST_QUERIES), min_i64(ceil_div(p->tasks, heads), queries / SCORE_ROWS));
    int64_t rows = min_i64(queries, ceil_div(ceil_div(queries, TILE_ROWS), p->parts) * TILE_ROWS);
    p->room = attention_room(rows, q->shape[FEATURE], v->shape[FEATURE], &p->rooms.each);
    rooms_reserve(call, &p->rooms, p->tasks);
}

static HeadRows rows_of(const Tensor *tensor, int64_t batch, int64_t position, int64_t head) {
    return (HeadRows){(float *)tensor->data + offset_of(tensor, 3, (int64_t[]){batch, position, head}),
                      (ptrdiff_t)tensor->strides[POSITION], 0};
}

static void run_task(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const AttentionParams *p = call->params;
    const Tensor *q = &call->in[ATTENTION_Q], *k = &call->in[ATTENTION_K], *v = &call->in[ATTENTION_V];
    const Tensor *lengths = call_input(call, ATTENTION_LENGTHS);
    int64_t head = task / p->parts % q->shape[HEAD], batch = task / p->parts / q->shape[HEAD], first, end;
    int64_t key_head = head / (q->shape[HEAD] / k->shape[HEAD]);
    int64_t length = lengths ? tensor_integer(lengths, batch) : k->shape[POSITION];
    task_range(task % p->parts, p->parts, ceil_div(q->shape[POSITION], TILE_ROWS), &first, &end);
    first *= TILE_ROWS;
    AttentionPart part = {.simd = cpu_kernel(call)->simd,
                          .attrs = *ATTRS(call->node, AttentionAttrs),
                          .queries = rows_of(q, batch, first, head),
                          .keys = rows_of(k, batch, 0, key_head),
                          .values = rows_of(v, batch, 0, key_head),
                          .results = rows_of(&call->out[0], batch, first, head),
                          .depth = q->shape[FEATURE],
                          .value_depth = v->shape[FEATURE],
                          .first_query = first,
                          .query_count = min_i64(end * TILE_ROWS, q->shape[POSITION]) - first,
                          .length = length,
                          .shift = length - q->shape[POSITION],
                          .bias = call_input(call, ATTENTION_BIAS),
                          .relative = call_input(call, ATTENTION_RELATIVE),
                          .batch = batch,
                          .head = head,
                          .relative_offset = p->relative_offset};
    attention_run(&part, &p->room, room_of(call, &p->rooms, thread));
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
