/* Whole strings against a pattern, through the states that earlier strings of the call have led to. */
#include "cpu/ops/ops.h"
#include "ops/boxed.h"
#include "ops/regex.h"

enum { FEWEST_STRINGS = 16 }; /* that repay the states' memory */

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    return !node->epilogue;
}

static fr_status launch(Stream *stream, const Call *call, fr_error *error) {
    const int64_t count = tensor_count(&call->out[0]);
    if (count < FEWEST_STRINGS)
        return launch_plainly(stream, call, error);
    Matcher matcher;
    RegexStates states = {0};
    fr_status status = matcher_begin(&matcher, *(const String **)call->in[1].data, error);
    for (int64_t i = 0; i < count && status == FR_OK; i++) {
        const String *string = ((const String **)call->in[0].data)[i];
        ((bool *)call->out[0].data)[i] = states_match(&states, &matcher, (Span){string->chars, string->length});
    }
    states_free(&states);
    matcher_end(&matcher);
    return status;
}

const CpuOp cpu_match_strings = {
    .name = "match_strings",
    .op = &op_match_strings,
    .supports = supports,
    .takes_layout = takes_only_dense,
    .launch = launch,
};
