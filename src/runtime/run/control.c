/* The host steps between phases: if, loop, scan, and ops whose results' shapes depend on data. */
#include "base/limits.h"
#include "ops/ops.h"
#include "runtime/reference.h"
#include "runtime/run/state.h"
#include "runtime/shapes.h"

#include <inttypes.h>

typedef struct HostStep {
    Frame *frame;
    const Instruction *instruction;
    Frame **bodies;
    const Call *call;
    Stream *stream;
    fr_error *error;
} HostStep;

static int result_storage(const HostStep *step, int index) {
    return step->instruction->operands[step->instruction->input_count + index].storage;
}

static fr_status hold_result(const HostStep *step, int index, const Tensor *like) {
    step->call->out[index] = *like;
    return frame_hold(step->frame, result_storage(step, index), &step->call->out[index], step->error);
}

static fr_status set_result(const HostStep *step, int index, const Tensor *value) {
    TRY(hold_result(step, index, value));
    return device_copy(step->stream, &step->call->out[index], value, step->error);
}

static fr_status allocate_result(Evaluation *evaluation, int index, const int64_t *shape) {
    const Value *value = evaluation->node->outputs[index];
    Tensor like = {.type = value_type(value), .rank = value_rank(value)};
    for (int axis = 0; axis < like.rank; axis++)
        like.shape[axis] = shape[axis];
    return hold_result(evaluation->context, index, &like);
}

static fr_status run_dynamic(HostStep *step) {
    const Call *call = step->call;
    Evaluation evaluation = {.node = call->node,
                             .in = call->in,
                             .out = call->out,
                             .symbols = call->symbols,
                             .objects = reference_objects(step->frame->state->streams[BY_REFERENCE]),
                             .error = step->error,
                             .allocate = allocate_result,
                             .context = step};
    return call->node->op->evaluate(&evaluation);
}

static fr_status open_body(const HostStep *step, int index, Frame **body) {
    if (!step->bodies[index])
        TRY(frame_open(step->frame->state, step->instruction->bodies[index], step->frame->symbols, &step->bodies[index],
                       step->error));
    *body = step->bodies[index];
    return FR_OK;
}

static fr_status run_body(Frame *body, fr_error *error) {
    TRY(frame_solve(body, error));
    return frame_run(body, NULL, error);
}

static fr_status read_scalar(const HostStep *step, const Tensor *tensor, int64_t *number) {
    if (tensor_count(tensor) != 1)
        return fail(step->error, FR_INVALID_INPUT, "expected one element, found %s", tensor_label(tensor).chars);
    int64_t element = 0;
    Tensor on_host = tensor_over(tensor->type, tensor->rank, tensor->shape, &element);
    TRY(device_copy(step->stream, &on_host, tensor, step->error));
    *number = element_integer(tensor->type, &element);
    return FR_OK;
}

static fr_status run_if(const HostStep *step) {
    const Call *call = step->call;
    int64_t condition;
    Frame *body;
    TRY(read_scalar(step, &call->in[0], &condition));
    TRY(open_body(step, !condition, &body));
    const Tensor *inputs = call->in + 1 + (condition ? 0 : ATTRS(call->node, IfAttrs)->then_inputs);
    for (int i = 0; i < body->program->graph->inputs.count; i++)
        body->inputs[i] = &inputs[i];
    TRY(run_body(body, step->error));
    for (int i = 0; i < call->node->output_count; i++)
        TRY(set_result(step, i, &body->results[i]));
    return FR_OK;
}

/* Element `index` along the first axis, without that axis. */
static Tensor row_of(const Tensor *tensor, int64_t index) {
    Tensor row = *tensor;
    int64_t offset = tensor_count(tensor) ? index * tensor->strides[0] * (int64_t)type_size(tensor->type) : 0;
    row.offset += offset;
    row.data = row.data ? (char *)row.data + offset : NULL;
    row.rank--;
    for (int axis = 0; axis < row.rank; axis++) {
        row.shape[axis] = tensor->shape[axis + 1];
        row.strides[axis] = tensor->strides[axis + 1];
    }
    return row;
}

/* Gives a stack room for `rows` rows, keeping those that it has. */
static fr_status grow_stack(const HostStep *step, int index, int64_t rows) {
    Tensor *stack = &step->call->out[index], filled = *stack;
    Buffer **held = &step->frame->held[result_storage(step, index)], *old = *held;
    stack->shape[0] = rows;
    size_t bytes;
    TRY(tensor_measure(stack->type, stack->rank, stack->shape, &bytes, step->error));
    if (old && bytes <= old->size)
        return hold_result(step, index, stack);
    *held = NULL;
    stack->shape[0] = filled.shape[0] ? 2 * rows : rows;
    fr_status status = hold_result(step, index, stack);
    stack->shape[0] = filled.shape[0];
    if (status == FR_OK)
        status = device_copy(step->stream, stack, &filled, step->error);
    stack->shape[0] = rows;
    state_unreserve(step->frame->state, &old);
    return status;
}

static fr_status push_row(const HostStep *step, int index, int64_t trip, const Tensor *value) {
    Tensor *stack = &step->call->out[index];
    if (trip == 0) {
        *stack = (Tensor){.type = value->type, .rank = value->rank + 1};
        for (int axis = 0; axis < value->rank; axis++)
            stack->shape[axis + 1] = value->shape[axis];
    }
    Tensor row = row_of(stack, 0);
    if (!tensor_same_shape(&row, value))
        return fail(step->error, FR_INVALID_INPUT, "one trip gives %s to stack and another %s",
                    tensor_label(&row).chars, tensor_label(value).chars);
    TRY(grow_stack(step, index, trip + 1));
    row = row_of(stack, trip);
    return device_copy(step->stream, &row, value, step->error);
}

/* The results of no trips: the initial values, and empty stacks. */
static fr_status keep_initial(const HostStep *step, int carried, const Tensor *initial) {
    const Node *node = step->call->node;
    for (int i = 0; i < carried; i++)
        TRY(set_result(step, i, &initial[i]));
    for (int i = carried; i < node->output_count; i++) {
        Tensor empty = {.type = value_type(node->outputs[i]), .rank = value_rank(node->outputs[i])};
        for (int axis = 1; axis < empty.rank; axis++)
            if (!dim_try_evaluate(value_extent(node->outputs[i], axis), step->frame->symbols, &empty.shape[axis]))
                empty.shape[axis] = 0;
        TRY(hold_result(step, i, &empty));
    }
    return FR_OK;
}

/* Runs the body once, keeps its results, and points its carried inputs at them. */
static fr_status run_trip(const HostStep *step, Frame *body, int64_t trip, int carried) {
    if (trip >= LIMIT_LOOP_TRIPS)
        return fail(step->error, FR_LIMIT_EXCEEDED, "the loop ran for more than %" PRId64 " trips", LIMIT_LOOP_TRIPS);
    int first = step->call->node->op == &op_loop; /* past a loop's trip number and condition */
    TRY(run_body(body, step->error));
    for (int i = 0; i < carried; i++) {
        TRY(set_result(step, i, &body->results[first + i]));
        body->inputs[first + i] = &step->call->out[i];
    }
    for (int i = carried; i < step->call->node->output_count; i++)
        TRY(push_row(step, i, trip, &body->results[first + i]));
    return FR_OK;
}

static fr_status run_loop(const HostStep *step) {
    const Call *call = step->call;
    int carried = (int)ATTRS(call->node, LoopAttrs)->carried;
    int64_t most = INT64_MAX, going = 1, trip = 0;
    Frame *body;
    TRY(call->in[0].type ? read_scalar(step, &call->in[0], &most) : FR_OK);
    TRY(call->in[1].type ? read_scalar(step, &call->in[1], &going) : FR_OK);
    TRY(open_body(step, 0, &body));
    Tensor counter = tensor_over(FR_I64, 0, NULL, &trip);
    for (int i = 0; i < body->program->graph->inputs.count; i++)
        body->inputs[i] = i ? &call->in[i + 1] : &counter;
    for (; going && trip < most; trip++) {
        TRY(run_trip(step, body, trip, carried));
        TRY(read_scalar(step, &body->results[0], &going));
    }
    return trip ? FR_OK : keep_initial(step, carried, call->in + 2);
}

static fr_status run_scan(const HostStep *step) {
    const Call *call = step->call;
    const ScanAttrs *attrs = ATTRS(call->node, ScanAttrs);
    int carried = (int)attrs->carried;
    Frame *body;
    TRY(open_body(step, 0, &body));
    int inputs = body->program->graph->inputs.count;
    if (!body->rows && !(body->rows = POOL_ARRAY(&body->pool, Tensor, attrs->scanned)))
        return fail_memory(step->error);
    for (int i = 0; i < inputs; i++)
        body->inputs[i] = i >= carried && i < carried + attrs->scanned ? &body->rows[i - carried] : &call->in[i];
    int64_t trips = call->in[carried].shape[0];
    for (int64_t trip = 0; trip < trips; trip++) {
        for (int i = 0; i < attrs->scanned; i++)
            body->rows[i] = row_of(&call->in[carried + i], trip);
        TRY(run_trip(step, body, trip, carried));
    }
    return trips ? FR_OK : keep_initial(step, carried, call->in);
}

static fr_status bind_result_symbols(const HostStep *step, const Value *value, const Tensor *result) {
    int axis;
    bool solved = shape_solve(value, result, step->frame->symbols, &axis) == DIM_SOLVED;
    for (int64_t i = 0; solved && value->dims && result->data && i < tensor_count(result); i++) {
        int64_t number = tensor_integer(result, i); /* a slice may end at the very number that marks no value */
        solved = dim_solve(value->dims[i], number + (number == SYMBOL_UNBOUND), step->frame->symbols) == DIM_SOLVED;
    }
    if (!solved)
        return fail(step->error, FR_INVALID_INPUT, "its result %s does not suit %s", tensor_label(result).chars,
                    fact_label(&value->fact).chars);
    return FR_OK;
}

fr_status frame_end_phase(Frame *frame, int phase, const Call *call, fr_error *error) {
    const Program *program = frame->program;
    const Op *op = call->node->op;
    HostStep step = {.frame = frame,
                     .instruction = &program->instructions.at[program->phases.at[phase].end - 1],
                     .bodies = frame->phases[phase].bodies,
                     .call = call,
                     .stream = frame->state->streams[BY_DEVICE],
                     .error = error};
    TRY(op == &op_if     ? run_if(&step)
        : op == &op_loop ? run_loop(&step)
        : op == &op_scan ? run_scan(&step)
                         : run_dynamic(&step));
    for (int i = 0; i < call->node->output_count; i++)
        TRY(bind_result_symbols(&step, call->node->outputs[i], &call->out[i]));
    return FR_OK;
}
