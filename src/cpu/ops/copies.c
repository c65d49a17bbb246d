/* Ops that only move elements. */
#include "cpu/copy.h"
#include "cpu/ops/ops.h"
#include "ops/loops.h"
#include "ops/movement.h"
#include "ops/quantized.h"

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return !node->epilogue && !type_is_boxed(value_type(node->outputs[0]));
}

/* An assignment's value is its second input. */
static fr_status launch_copy(Stream *stream, const Call *call, fr_error *error) {
    (void)error;
    copy_in_parallel(stream, call, &call->out[0], &call->in[call->node->input_count - 1]);
    return FR_OK;
}

static bool plainly_takes_layout(const Node *node, int input) {
    (void)input;
    return node->op->flags & OP_ANY_STRIDES;
}

/* For ops whose own loops already copy whole runs, and beat what they would expand to. */
#define PLAINLY .supports = supports, .takes_layout = plainly_takes_layout, .launch = launch_plainly

const CpuOp cpu_diag_gather = {.name = "diag_gather", .op = &op_diag_gather, PLAINLY};
const CpuOp cpu_pad = {.name = "pad", .op = &op_pad, PLAINLY};
const CpuOp cpu_copy = {.name = "copy", .op = &op_copy, .supports = supports, .launch = launch_copy};
const CpuOp cpu_assign = {.name = "assign", .op = &op_assign, .supports = supports, .launch = launch_copy};
