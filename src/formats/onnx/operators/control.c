/* Control flow, sequences and optionals. */
#include "formats/layers/containers.h"
#include "formats/layers/indexing.h"
#include "formats/onnx/operators.h"

typedef struct GraphCall {
    const OnnxCall *call;
    const OnnxGraph *graph;
} GraphCall;

static bool find_graph(const OnnxCall *c, const char *name, int input_count, GraphCall *found) {
    *found = (GraphCall){c, attr_graph(c, name)};
    return found->graph &&
           BUILDER_CHECK(c->b, found->graph->input_count == input_count, "the graph '%s' takes %d inputs, not %d", name,
                         found->graph->input_count, input_count);
}

static Value **plain_body(const void *context, Builder *b, Value *const *inputs) {
    const GraphCall *body = context;
    return call_graph(body->call, b, body->graph, inputs);
}

static void branch(OnnxCall *c) {
    GraphCall yes, no;
    if (find_graph(c, "then_branch", 0, &yes) && find_graph(c, "else_branch", 0, &no))
        call_results(c,
                     build_if(c->b, c->in[0], &(Body){plain_body, &yes, yes.graph->output_count},
                              &(Body){plain_body, &no, no.graph->output_count}),
                     yes.graph->output_count);
}

/* The body takes the condition too, which on any trip that runs is true. */
static Value **loop_body(const void *context, Builder *b, Value *const *inputs) {
    const GraphCall *body = context;
    Value **all = new_values(b, body->graph->input_count);
    for (int i = 0; all && i < body->graph->input_count; i++) {
        all[i] = i == 1 ? build_integer(b, FR_BOOL, 1) : inputs[i ? i - 1 : 0];
        if (i < 2 && body->graph->inputs[i].port.rank == 1)
            all[i] = build_flat(b, all[i]);
    }
    return all ? plain_body(context, b, all) : NULL;
}

static void loop(OnnxCall *c) {
    GraphCall body;
    int carried = c->input_count > 2 ? c->input_count - 2 : 0;
    if (find_graph(c, "body", carried + 2, &body))
        call_results(c,
                     build_loop(c->b, c->in[0], c->in[1], carried, c->in + 2,
                                &(Body){loop_body, &body, body.graph->output_count}),
                     body.graph->output_count - 1);
}

static int64_t entry(const OnnxCall *c, const char *name, int index) {
    Integers list = attr_ints(c, name);
    return index < list.count ? list.at[index] : 0;
}

static Value **scan_once(const void *context, Builder *b, Value *const *given) {
    const GraphCall *body = context;
    const OnnxCall *c = body->call;
    int count = body->graph->input_count, results = body->graph->output_count;
    int scanned = (int)attr_count(c, "num_scan_inputs", 0), carried = count - scanned;
    Value **inputs = new_values(b, count), **outputs = new_values(b, results);
    if (!BUILDER_CHECK(b, carried >= 0, "%d of %d inputs cannot be scanned", scanned, count))
        return NULL;
    for (int i = 0; i < count; i++)
        inputs[i] = given[i];
    for (int i = 0; i < scanned; i++) {
        Value *x = given[carried + i];
        x = build_move_axis(b, x, build_axis(b, entry(c, "scan_input_axes", i), rank_of(x)), 0);
        inputs[carried + i] =
            entry(c, c->version < 9 ? "directions" : "scan_input_directions", i) ? build_reverse(b, x, 0) : x;
    }
    Value *const *stacks = build_scan(b, carried, scanned, inputs, &(Body){plain_body, body, results});
    for (int i = 0; stacks && i < results; i++) {
        Value *y = i >= carried && entry(c, "scan_output_directions", i - carried) ? build_reverse(b, stacks[i], 0)
                                                                                   : stacks[i];
        outputs[i] =
            i < carried
                ? y
                : build_move_axis(b, y, 0, build_axis(b, entry(c, "scan_output_axes", i - carried), rank_of(y)));
    }
    return stacks ? outputs : NULL;
}

/* In version 8 every operand has a batch axis, and the first input holds lengths. */
static void scan(OnnxCall *c) {
    GraphCall body;
    bool batched = c->version < 9;
    int count = c->input_count - batched;
    if (batched && c->in[0])
        builder_fail(c->b, FR_UNSUPPORTED, "sequence lengths are not supported");
    if (!find_graph(c, "body", count, &body))
        return;
    Body once = {scan_once, &body, body.graph->output_count};
    call_results(c, batched ? build_scan(c->b, 0, count, c->in + 1, &once) : scan_once(&body, c->b, c->in),
                 once.output_count);
}

/* Carries a sequence for each of the body's results. */
static Value **map_body(const void *context, Builder *b, Value *const *inputs) {
    const GraphCall *body = context;
    const OnnxCall *c = body->call;
    Value **items = new_values(b, c->input_count), **next = new_values(b, body->graph->output_count + 1);
    for (int i = 0; next && i < c->input_count; i++)
        items[i] = type_of(c->in[i]) == FR_SEQUENCE ? build_item(b, c->in[i], inputs[0]) : c->in[i];
    Value **results = builder_failed(b) ? NULL : plain_body(context, b, items);
    for (int i = 0; results && i <= body->graph->output_count; i++)
        next[i] = i ? build_splice(b, inputs[i], NULL, results[i - 1]) : build_integer(b, FR_BOOL, 1);
    return results ? next : NULL;
}

static void sequence_map(OnnxCall *c) {
    GraphCall body;
    if (!find_graph(c, "body", c->input_count, &body))
        return;
    int count = body.graph->output_count;
    Value **empty = new_values(c->b, count);
    for (int i = 0; empty && i < count; i++)
        empty[i] = build_container(c->b, FR_SEQUENCE, 0, NULL);
    if (empty)
        call_results(
            c,
            build_loop(c->b, build_item_count(c->b, c->in[0]), NULL, count, empty, &(Body){map_body, &body, count + 1}),
            count);
}

static void container(OnnxCall *c) {
    c->out[0] = build_container(c->b, (fr_type)c->mode, c->in[0] ? c->input_count : 0, c->in);
}

static void sequence_at(OnnxCall *c) {
    c->out[0] = build_item(c->b, c->in[0], c->in[1]);
}

static void sequence_length(OnnxCall *c) {
    c->out[0] = build_item_count(c->b, c->in[0]);
}

static void sequence_insert(OnnxCall *c) {
    c->out[0] = build_splice(c->b, c->in[0], c->in[2], c->in[1]);
}

static void sequence_erase(OnnxCall *c) {
    c->out[0] = build_splice(c->b, c->in[0], c->in[1], NULL);
}

/* Parts of one size, and a shorter one for what is left. */
static Value *even_lengths(Builder *b, Dim extent, Dim size) {
    builder_require_at_most(b, DIM(1), size, "the size of a part must be positive");
    Dim count = dim_ceil_div(extent, size);
    if (dim_is_constant(count) && count.value >= 0 && count.value <= FR_MAX_RANK) {
        Dim lengths[FR_MAX_RANK];
        for (int i = 0; i < count.value; i++)
            lengths[i] = i < count.value - 1 ? size : dim_sub(extent, dim_mul(size, DIM(i)));
        return build_dims(b, FR_I64, (int)count.value, lengths);
    }
    Value *step = build_dim(b, FR_I64, size), *starts = build_mul(b, build_positions(b, FR_I64, count), step);
    return build_binary(b, MAP_MIN, step, build_sub(b, build_dim(b, FR_I64, extent), starts));
}

static void split_to_sequence(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *split = c->in[1];
    int axis = attr_axis(c, "axis", 0, rank_of(x));
    Value *lengths = rank_of(split) ? build_cast(b, split, FR_I64)
                                    : even_lengths(b, extent_of(x, axis), split ? build_read_dim(b, split) : DIM(1));
    /* The standard ignores keepdims if there is a split, but PyTorch's unbind and ONNX Runtime honour it for 1. */
    bool drops = !attr_int(c, "keepdims", 1) && !rank_of(split) && demand_int(c, split, 1, "the size of a part") == 1;
    c->out[0] = build_split_items(b, x, lengths, axis, drops);
}

static void concat_from_sequence(OnnxCall *c) {
    c->out[0] = build_join_items(c->b, c->in[0], attr_needed_int(c, "axis"), attr_int(c, "new_axis", 0));
}

/* Both also take a value that is not wrapped in an optional. */
static void optional_has_element(OnnxCall *c) {
    c->out[0] = type_of(c->in[0]) == FR_OPTIONAL ? build_cast(c->b, build_item_count(c->b, c->in[0]), FR_BOOL)
                                                 : build_integer(c->b, FR_BOOL, c->in[0] != NULL);
}

static void optional_get_element(OnnxCall *c) {
    c->out[0] =
        type_of(c->in[0]) == FR_OPTIONAL ? build_item(c->b, c->in[0], build_integer(c->b, FR_I64, 0)) : c->in[0];
}

static const OnnxOperator operators[] = {
    {"ConcatFromSequence", concat_from_sequence, 1, 0, HOST_UNLESS_KNOWN, "axis new_axis"},
    {"If", branch, 1, 0, ANY_DEVICE, "else_branch then_branch"},
    {"Loop", loop, 0, 0, ANY_DEVICE, "body"},
    {"Optional", container, 0, FR_OPTIONAL, HOST_UNLESS_KNOWN, "type"},
    {"OptionalGetElement", optional_get_element, 1, 0, HOST_UNLESS_KNOWN, ""},
    {"OptionalHasElement", optional_has_element, 0, 0, HOST_UNLESS_KNOWN, ""},
    {"Scan", scan, 0, 0, ANY_DEVICE,
     "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions"},
    {"SequenceAt", sequence_at, 2, 0, HOST_UNLESS_KNOWN, ""},
    {"SequenceConstruct", container, ALL_INPUTS, FR_SEQUENCE, HOST_UNLESS_KNOWN, ""},
    {"SequenceEmpty", container, 0, FR_SEQUENCE, HOST_UNLESS_KNOWN, "dtype"},
    {"SequenceErase", sequence_erase, 1, 0, HOST_UNLESS_KNOWN, ""},
    {"SequenceInsert", sequence_insert, 2, 0, HOST_UNLESS_KNOWN, ""},
    {"SequenceLength", sequence_length, 1, 0, HOST_UNLESS_KNOWN, ""},
    {"SequenceMap", sequence_map, ALL_INPUTS, 0, HOST_UNLESS_KNOWN, "body"},
    {"SplitToSequence", split_to_sequence, 1, 0, HOST_UNLESS_KNOWN, "axis keepdims"},
};

const OnnxOperatorSet onnx_control = OPERATOR_SET("", operators);
