/* For a device whose convolutions can read an image in parts. A concatenation of channels is then never stored. Nor is
 * a residual block's projected shortcut: the sum of two pointwise convolutions is one, of both their images. */
#include "passes/match/match.h"
#include "passes/match/prologue.h"
#include "passes/stages.h"

/* NULL if the device lacks it. */
static Value *build_joined(Rewrite *r, const ConvAttrs *attrs, int count, Value *const *parts, Value *weights) {
    Value *inputs[MOST_IMAGE_PARTS + 1] = {[1] = weights};
    for (int i = 0; i < count; i++)
        inputs[image_part_input(i)] = parts[i];
    const Node *probe = builder_probe(r->b, &op_joined_conv, attrs, count + 1, inputs);
    return probe && device_supports(r->context, probe) ? builder_op(r->b, &op_joined_conv, attrs, count + 1, inputs)
                                                       : NULL;
}

static bool is_plain_conv(const Node *node) {
    return node && node->op == &op_conv && node->input_count == 2 && !node->epilogue &&
           ATTRS(node, ConvAttrs)->groups == 1 && type_is_float(value_type(node->inputs[0]));
}

static Value *join_concatenation(Rewrite *r, const Node *conv) {
    const Value *image = conv->inputs[0];
    const Node *concat = value_made_by(image, &op_concat);
    if (!concat || concat->input_count < 2 || concat->input_count > MOST_IMAGE_PARTS ||
        ATTRS(concat, AxisAttrs)->axis != value_rank(image) - 1)
        return NULL;
    Value *parts[MOST_IMAGE_PARTS];
    for (int i = 0; i < concat->input_count; i++)
        parts[i] = rewrite_get(r, concat->inputs[i]);
    return build_joined(r, conv->attrs, concat->input_count, parts, rewrite_get(r, conv->inputs[1]));
}

typedef struct Term {
    const Node *conv;
    const Value *bias; /* or NULL */
} Term;

static bool match_term(const Value *value, Term *term) {
    const Value *unbiased = match_with_vector(value, MAP_ADD, &term->bias), *result = unbiased ? unbiased : value;
    term->conv = result->producer;
    if (value->uses != 1 || result->uses != 1 || !is_plain_conv(term->conv))
        return false;
    const Window *window = &ATTRS(term->conv, ConvAttrs)->window;
    const Value *weights = term->conv->inputs[1];
    for (int i = 0; i < window->strides.count; i++)
        if (!dim_is(value_extent(weights, 1 + i), 1) || !dim_is(window->before.at[i], 0) ||
            !dim_is(window->after.at[i], 0))
            return false;
    return weights->kind == VALUE_CONSTANT;
}

/* The pixels that a pointwise convolution reads. */
static Value *build_sampled(Rewrite *r, const Node *conv) {
    const Ints *strides = &ATTRS(conv, ConvAttrs)->window.strides;
    Value *image = rewrite_get(r, conv->inputs[0]);
    for (int i = 0; i < strides->count; i++)
        image = build_slice(r->b, image, 1 + i, DIM(0), value_extent(conv->outputs[0], 1 + i), strides->at[i]);
    return image;
}

static Value *join_sum(Rewrite *r, const Node *sum) {
    Term terms[2] = {0};
    if (!same_shape(sum->inputs[0], sum->inputs[1]) || !match_term(sum->inputs[0], &terms[0]) ||
        !match_term(sum->inputs[1], &terms[1]))
        return NULL;
    ConvAttrs attrs = *ATTRS(terms[0].conv, ConvAttrs);
    for (int i = 0; i < attrs.window.strides.count; i++)
        attrs.window.strides.at[i] = 1;
    Value *parts[2], *weights[2], *bias = NULL;
    for (int i = 0; i < 2; i++) {
        parts[i] = build_sampled(r, terms[i].conv);
        weights[i] = rewrite_get(r, terms[i].conv->inputs[1]);
        Value *own = build_vector(r, terms[i].bias, value_extent(sum->outputs[0], -1));
        bias = bias && own ? build_add(r->b, bias, own) : own ? own : bias;
    }
    Value *joined = build_joined(r, &attrs, 2, parts, build_concat(r->b, -1, 2, weights));
    return joined && bias ? build_add(r->b, joined, bias) : joined;
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    (void)inputs;
    Value *y = is_plain_conv(node)                                           ? join_concatenation(r, node)
               : node->op == &op_map && match_map(node->outputs[0], MAP_ADD) ? join_sum(r, node)
                                                                             : NULL;
    if (y)
        rewrite_set(r, node->outputs[0], y);
    return y;
}

fr_status pass_joined_convs(Graph **graph, const Capabilities *capabilities, fr_error *error) {
    if (!capabilities->traits.joins_convs || capabilities->keep_constants || !graph_may_have(*graph, &op_conv))
        return FR_OK;
    return graph_rewrite(graph, &(Pass){.visit = visit}, (void *)capabilities, error);
}
