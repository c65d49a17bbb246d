#include "ops/regex.h"
#include "ops/rules.h"

static void infer_match_strings(Builder *b, const Node *node) {
    if (check_type(b, node->inputs[0], FR_STRING, "the input") &&
        check_type(b, node->inputs[1], FR_STRING, "the pattern") &&
        check_ranks(b, node->inputs[1], 0, 0, "the pattern"))
        builder_result(b, FR_BOOL, &node->inputs[0]->fact.shape);
}

static fr_status evaluate_match_strings(Evaluation *e) {
    Matcher matcher;
    fr_status status = matcher_begin(&matcher, *(const String **)e->in[1].data, e->error);
    for (int64_t i = 0, count = tensor_count(&e->out[0]); i < count && status == FR_OK; i++) {
        const String *string = ((const String **)e->in[0].data)[i];
        ((bool *)e->out[0].data)[i] = matcher_matches(&matcher, (Span){string->chars, string->length});
    }
    matcher_end(&matcher);
    return status;
}

const Op op_match_strings = {
    .name = "match_strings",
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = infer_match_strings,
    .evaluate = evaluate_match_strings,
};
