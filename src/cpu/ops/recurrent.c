/* RNN, GRU and LSTM over an input that is already projected: each step is a product with the packed weights, and then
 * the gates. A GRU's third gate has a product of its own, since the reset gate may come before it. */
#include "cpu/gemm.h"
#include "cpu/ops/ops.h"
#include "ops/loops.h"
#include "ops/sequential.h"

#include <math.h>
#include <string.h>

typedef struct RecurrentParams {
    CpuGemm gates, third;
    int64_t batch, size;
    size_t third_at, spare_at; /* the gates begin the scratch memory */
} RecurrentParams;

static int64_t first_gates(const Node *node) {
    RecurrentCell cell = ATTRS(node, RecurrentAttrs)->cell;
    return cell == CELL_LSTM ? 4 : cell == CELL_GRU ? 2 : 1;
}

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return !node->epilogue && value_type(node->inputs[RECURRENT_X]) == FR_F32 &&
           node->inputs[RECURRENT_WEIGHTS]->constant;
}

static bool takes_layout(const Node *node, int input) {
    return input == RECURRENT_X ? value_is_unit_stride(node->inputs[input], -1) : input != RECURRENT_GATE_BIAS;
}

static int64_t words_of(const CpuKernel *kernel, int64_t gates) {
    int64_t size = value_extent(kernel->node->inputs[RECURRENT_WEIGHTS], 1).value;
    return packed_words(&kernel->simd->floats, size, gates * size);
}

static bool compile(CpuKernel *kernel, const CpuDevice *device, const int64_t *hints) {
    (void)device, (void)hints;
    bool is_gru = ATTRS(kernel->node, RecurrentAttrs)->cell == CELL_GRU;
    room_take(&kernel->weight_bytes, words_of(kernel, first_gates(kernel->node)) + words_of(kernel, is_gru), 4);
    kernel->kernel.absorbed = 1u << RECURRENT_WEIGHTS;
    return true;
}

static void pack(const CpuKernel *kernel) {
    const Tensor *weights = kernel->node->inputs[RECURRENT_WEIGHTS]->constant;
    int64_t gates = first_gates(kernel->node), rows = gates * weights->shape[1];
    Tensor first = slice_view(weights, 0, 0, rows);
    pack_matrix(kernel->simd, &kernel->simd->floats, kernel->weights, &first, NULL, 0);
    if (rows == weights->shape[0])
        return;
    Tensor third = slice_view(weights, 0, rows, weights->shape[1]);
    pack_matrix(kernel->simd, &kernel->simd->floats, (float *)kernel->weights + words_of(kernel, gates), &third, NULL,
                0);
}

static Plane rows_of(const Call *call, const Slab *slab, float *states) {
    int64_t size = ((const RecurrentParams *)call->params)->size;
    return (Plane){states + slab->row * size + slab->first_step, (ptrdiff_t)size * 4, 4};
}

/* The last hidden state is the current one while the node runs. */
static Plane hidden_rows(const Call *call, const Slab *slab, const Plane *room) {
    (void)room;
    return rows_of(call, slab, call->out[1].data);
}

static float *scratch_at(const Call *call, size_t offset) {
    return (float *)((char *)call->scratch.data + offset);
}

static Plane reset_rows(const Call *call, const Slab *slab, const Plane *room) {
    (void)room;
    return rows_of(call, slab, scratch_at(call, ((const RecurrentParams *)call->params)->spare_at));
}

static void bind(Call *call) {
    RecurrentParams *p = call->params;
    p->batch = call->out[1].shape[0];
    p->size = call->out[1].shape[1];
    p->gates = (CpuGemm){.multiplier = &cpu_kernel(call)->simd->floats,
                         .batches = 1,
                         .rows = p->batch,
                         .columns = first_gates(call->node) * p->size,
                         .depth = p->size,
                         .bare = true,
                         .left = hidden_rows};
    room_take(&p->gates.rooms.shared, p->batch * p->gates.columns, sizeof(float));
    p->third_at = room_take(&p->gates.rooms.shared, p->batch * p->size, sizeof(float));
    p->spare_at = room_take(&p->gates.rooms.shared, p->batch * p->size, sizeof(float));
    p->third = p->gates;
    p->third.columns = p->size;
    p->third.left = ATTRS(call->node, RecurrentAttrs)->linear_before_reset ? hidden_rows : reset_rows;
    gemm_bind(call, &p->third);
    gemm_bind(call, &p->gates);
}

/* to = function(x, y), where y may be NULL. */
static void map_row(const Call *call, MapFunction function, float *to, const float *x, const float *y, int64_t count) {
    cpu_kernel(call)->simd->float_maps[function](&(Plane){to, 0, 4}, (Plane[]){{(float *)x, 0, 4}, {(float *)y, 0, 4}},
                                                 1, count);
}

static float *hidden_of(const Call *call, int64_t item) {
    return (float *)call->out[1].data + item * call->out[1].shape[1];
}

static const float *input_of(const Call *call, int64_t step, int64_t item) {
    const Tensor *x = &call->in[RECURRENT_X];
    return (const float *)x->data + step * x->strides[0] + item * x->strides[1];
}

static void multiply_third_gate(Stream *stream, const Call *call) {
    const RecurrentParams *p = call->params;
    const Tensor *bias = call_input(call, RECURRENT_GATE_BIAS);
    float *gates = call->scratch.data;
    map_row(call, MAP_SIGMOID, gates, gates, NULL, p->batch * p->gates.columns);
    for (int64_t item = 0; p->third.left == reset_rows && item < p->batch; item++)
        map_row(call, MAP_MUL, scratch_at(call, p->spare_at) + item * p->size, hidden_of(call, item),
                gates + item * p->gates.columns + p->size, p->size);
    gemm_run(stream, &(GemmJob){.call = call,
                                .gemm = &p->third,
                                .weights = (float *)cpu_kernel(call)->weights + words_of(cpu_kernel(call), 2),
                                .result = scratch_at(call, p->third_at),
                                .start = bias ? bias->data : NULL});
}

static void update_gru(const Call *call, int64_t step, int64_t item, const float *update) {
    const RecurrentParams *p = call->params;
    float *candidate = scratch_at(call, p->third_at) + item * p->size, *hidden = hidden_of(call, item);
    if (p->third.left == hidden_rows)
        map_row(call, MAP_MUL, candidate, candidate, update + p->size, p->size);
    map_row(call, MAP_ADD, candidate, candidate, input_of(call, step, item) + 2 * p->size, p->size);
    map_row(call, MAP_TANH, candidate, candidate, NULL, p->size);
    map_row(call, MAP_SUB, hidden, hidden, candidate, p->size);
    map_row(call, MAP_MUL, hidden, hidden, update, p->size);
    map_row(call, MAP_ADD, hidden, hidden, candidate, p->size);
}

/* A cell state seldom reaches its bound, so the units that do are put right afterwards. */
static void update_lstm(const Call *call, int64_t item, const float *gates, float *y) {
    const RecurrentAttrs *attrs = call->node->attrs;
    int64_t size = call->out[1].shape[1];
    float *hidden = hidden_of(call, item), *cell = (float *)call->out[2].data + item * size,
          bound = (float)attrs->cell_clip;
    cpu_kernel(call)->simd->rows->lstm(hidden, cell, gates, (ptrdiff_t)size, size);
    for (int64_t i = 0; bound > 0 && i < size; i++) {
        if (fabsf(cell[i]) > bound) {
            cell[i] = copysignf(bound, cell[i]);
            hidden[i] = tanhf(cell[i]) / (1 + expf(-gates[size + i]));
        }
    }
    if (attrs->with_cells)
        memcpy(y + size, cell, (size_t)size * sizeof *y);
}

static void update_item(const Call *call, int64_t step, int64_t item) {
    const RecurrentParams *p = call->params;
    const Tensor *lengths = call_input(call, RECURRENT_LENGTHS);
    const RecurrentCell cell = ATTRS(call->node, RecurrentAttrs)->cell;
    const float *gates = (float *)call->scratch.data + item * p->gates.columns;
    int64_t width = call->out[0].shape[2];
    float *y = (float *)call->out[0].data + (step * p->batch + item) * width, *hidden = hidden_of(call, item);
    if (lengths && step >= tensor_integer(lengths, item)) {
        memset(y, 0, (size_t)width * sizeof *y);
        return;
    }
    if (cell == CELL_LSTM)
        update_lstm(call, item, gates, y);
    else if (cell == CELL_GRU)
        update_gru(call, step, item, gates);
    else
        map_row(call, MAP_TANH, hidden, gates, NULL, p->size);
    memcpy(y, hidden, (size_t)p->size * sizeof *y);
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    const RecurrentAttrs *attrs = call->node->attrs;
    const RecurrentParams *p = call->params;
    const Tensor *x = &call->in[RECURRENT_X];
    TRY(check_lengths(call_input(call, RECURRENT_LENGTHS), x->shape[0], error));
    for (int state = 1; state < call->node->output_count; state++)
        tensor_copy(&call->out[state], &call->in[RECURRENT_HIDDEN + state - 1]);
    GemmJob job = {.call = call,
                   .gemm = &p->gates,
                   .weights = cpu_kernel(call)->weights,
                   .result = call->scratch.data,
                   .start_step = (ptrdiff_t)x->strides[1]};
    for (int64_t i = 0; i < x->shape[0]; i++) {
        int64_t step = attrs->reverse ? x->shape[0] - 1 - i : i;
        job.start = input_of(call, step, 0);
        job.backwards = i % 2;
        gemm_run(stream, &job);
        if (attrs->cell == CELL_GRU)
            multiply_third_gate(stream, call);
        for (int64_t item = 0; item < p->batch; item++)
            update_item(call, step, item);
    }
    return FR_OK;
}

const CpuOp cpu_recurrent = {
    .name = "recurrent",
    .op = &op_recurrent,
    .params_size = sizeof(RecurrentParams),
    .supports = supports,
    .takes_layout = takes_layout,
    .compile = compile,
    .pack = pack,
    .bind = bind,
    .launch = launch,
};
