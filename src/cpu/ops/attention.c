/* A task takes some queries of one head. */
#include "cpu/attention.h"

#include "cpu/ops/ops.h"
#include "ops/loops.h"

#include <string.h>

enum { BATCH, POSITION, HEAD, FEATURE };

typedef struct AttentionKernel {
    CpuKernel base;
    const Multiplier *rounding;
} AttentionKernel;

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

static bool compile(CpuKernel *kernel, const CpuDevice *device, const int64_t *hints) {
    (void)hints;
    const Multiplier *on_matrices = device->set->matrix_bf16;
    if (device->device.options.bf16_products)
        ((AttentionKernel *)kernel)->rounding =
            on_matrices && on_matrices->unit && on_matrices->unit->allow() ? on_matrices : device->set->bf16;
    return true;
}

static void plan_tasks(Call *call, int64_t batch, int64_t queries, int64_t keys) {
    const Tensor *q = &call->in[ATTENTION_Q], *v = &call->in[ATTENTION_V];
    const int64_t heads = batch * q->shape[HEAD];
    AttentionParams *p = call->params;
    double each_key = (double)(round_up(q->shape[FEATURE], MAX_LANES) + round_up(v->shape[FEATURE], MAX_LANES)) /
                      cpu_kernel(call)->simd->lanes;
    p->tasks = task_count(call, (double)heads * (double)(queries + 2) * (double)(keys + 16) * each_key, INT64_MAX);
    p->parts = max_i64(ceil_div(queries, MOST_QUERIES), min_i64(ceil_div(p->tasks, heads), queries / SCORE_ROWS));
    int64_t rows = min_i64(queries, ceil_div(ceil_div(queries, TILE_ROWS), p->parts) * TILE_ROWS);
    p->room = attention_room(KERNEL_OF(call, AttentionKernel)->rounding, rows, q->shape[FEATURE], v->shape[FEATURE],
                             &p->rooms.each);
    rooms_reserve(call, &p->rooms, p->tasks);
}

static void bind(Call *call) {
    const Tensor *q = &call->in[ATTENTION_Q];
    AttentionParams *p = call->params;
    p->relative_offset = dim_evaluate(ATTRS(call->node, AttentionAttrs)->relative_offset, call->symbols);
    plan_tasks(call, q->shape[BATCH], q->shape[POSITION], call->in[ATTENTION_V].shape[POSITION]);
}

static HeadRows rows_of(const Tensor *tensor, int64_t batch, int64_t position, int64_t head) {
    return (HeadRows){(float *)tensor->data + offset_of(tensor, 3, (int64_t[]){batch, position, head}),
                      (ptrdiff_t)tensor->strides[POSITION], 0};
}

/* The queries and keys of one row of the batch, which begin at [batch, start] in q, k, v and the result. */
typedef struct Sequence {
    int64_t batch, start, queries, keys;
    const Tensor *bias, *relative;
} Sequence;

static int64_t row_of_task(const Call *call, int64_t task) {
    return task / ((const AttentionParams *)call->params)->parts / call->in[ATTENTION_Q].shape[HEAD];
}

static void attend(const Call *call, const Sequence *s, int64_t task, int thread) {
    const AttentionParams *p = call->params;
    const Tensor *q = &call->in[ATTENTION_Q], *k = &call->in[ATTENTION_K], *v = &call->in[ATTENTION_V];
    int64_t head = task / p->parts % q->shape[HEAD], key_head = head / (q->shape[HEAD] / k->shape[HEAD]), first, end;
    task_range(task % p->parts, p->parts, ceil_div(s->queries, TILE_ROWS), &first, &end);
    if (first == end)
        return;
    first *= TILE_ROWS;
    AttentionPart part = {.simd = cpu_kernel(call)->simd,
                          .attrs = *ATTRS(call->node, AttentionAttrs),
                          .queries = rows_of(q, s->batch, s->start + first, head),
                          .keys = rows_of(k, s->batch, s->start, key_head),
                          .values = rows_of(v, s->batch, s->start, key_head),
                          .results = rows_of(&call->out[0], s->batch, s->start + first, head),
                          .depth = q->shape[FEATURE],
                          .value_depth = v->shape[FEATURE],
                          .first_query = first,
                          .query_count = min_i64(end * TILE_ROWS, s->queries) - first,
                          .length = s->keys,
                          .shift = s->keys - s->queries,
                          .bias = s->bias,
                          .relative = s->relative,
                          .batch = row_of_task(call, task),
                          .head = head,
                          .relative_offset = p->relative_offset};
    attention_run(&part, &p->room, room_of(call, &p->rooms, thread));
}

static void run_task(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const Tensor *lengths = call_input(call, ATTENTION_LENGTHS);
    int64_t row = row_of_task(call, task);
    Sequence sequence = {.batch = row,
                         .queries = call->in[ATTENTION_Q].shape[POSITION],
                         .keys = lengths ? tensor_integer(lengths, row) : call->in[ATTENTION_K].shape[POSITION],
                         .bias = call_input(call, ATTENTION_BIAS),
                         .relative = call_input(call, ATTENTION_RELATIVE)};
    attend(call, &sequence, task, thread);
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
    .kernel_size = sizeof(AttentionKernel),
    .params_size = sizeof(AttentionParams),
    .supports = supports,
    .takes_layout = takes_layout,
    .compile = HAS_ROOM ? compile : NULL,
    .bind = bind,
    .launch = launch,
};

static bool ragged_takes_layout(const Node *node, int input) {
    return input != RAGGED_SPANS && (input > RAGGED_SPANS || takes_layout(node, input));
}

static void bind_ragged(Call *call) {
    const int64_t *padded = call->in[RAGGED_TARGETS].shape;
    plan_tasks(call, padded[BATCH], padded[POSITION], padded[POSITION]);
}

static const int32_t *span_of(const Call *call, int64_t row) {
    return (const int32_t *)call->in[RAGGED_SPANS].data + row * SPAN_FIELDS;
}

static void run_ragged_task(const void *context, int64_t task, int thread) {
    const Call *call = context;
    const int32_t *span = span_of(call, row_of_task(call, task));
    Tensor bias = call->in[ATTENTION_BIAS];
    bias.data = element_at(&bias, span[SPAN_FIRST] * (bias.strides[2] + bias.strides[3]));
    attend(call, &(Sequence){0, span[SPAN_START], span[SPAN_COUNT], span[SPAN_COUNT], &bias, NULL}, task, thread);
}

static fr_status launch_ragged(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    const AttentionParams *p = call->params;
    const Tensor *y = &call->out[0];
    const int64_t rows = call->in[RAGGED_SPANS].shape[BATCH];
    const int64_t used = span_of(call, rows - 1)[SPAN_START] + span_of(call, rows - 1)[SPAN_COUNT];
    const int64_t each = y->shape[HEAD] * y->shape[FEATURE];
    memset((float *)y->data + used * each, 0, (size_t)((y->shape[POSITION] - used) * each) * sizeof(float));
    return run_tasks(p->tasks > 1 ? stream : NULL, rows * y->shape[HEAD] * p->parts, run_ragged_task, call);
}

const CpuOp cpu_ragged_attention = {
    .name = "ragged_attention",
    .op = &op_ragged_attention,
    .kernel_size = sizeof(AttentionKernel),
    .params_size = sizeof(AttentionParams),
    .supports = supports,
    .takes_layout = ragged_takes_layout,
    .compile = compile,
    .bind = bind_ragged,
    .launch = launch_ragged,
};
