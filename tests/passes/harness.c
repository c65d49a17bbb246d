#include "harness.h"

#include "base/arithmetic.h"
#include "passes/match/match.h"

#include <math.h>
#include <stdio.h>

enum { MAX_SYMBOLS = 256, SIZES = 3 };

static bool supports_all_but_rows(const void *device, const Node *node) {
    (void)device;
    return !(node->op->flags & OP_ROW_WISE);
}

void case_begin_for_passes(Case *c) {
    case_begin(c, c->random);
    c->device = (Capabilities){supports_all_but_rows, .traits.computes_on_bytes = true};
    c->tolerance = 2e-5;
}

static Value *constant_between(Case *c, const Shape *shape, double low, double high) {
    int64_t extents[FR_MAX_RANK];
    assert_true(shape_extents(shape, extents));
    return case_constant(c, random_tensor_between(c->random, FR_F32, shape->rank, extents, low, high));
}

Value *weights_of(Case *c, const Shape *shape) {
    double reach = 1.5 / pow((double)max_i64(shape_count(shape).value, 1), 0.25);
    return constant_between(c, shape, -reach, reach);
}

Value *vector_of(Case *c, int64_t count) {
    return constant_between(c, SHAPE(DIM(count)), 0.5, 1.5);
}

Value *either_way(Case *c, MapFunction function, Value *x, Value *y) {
    return toss(c) ? build_binary(c->b, function, x, y) : build_binary(c->b, function, y, x);
}

Value *linear_layer(Case *c, Value *x, int64_t columns) {
    Shape shape = x->fact.shape;
    int64_t depth = value_extent(x, -1).value;
    shape.at[shape.rank - 1] = DIM(columns);
    Value *w = toss(c) ? WEIGHTS(c, depth, columns) : build_swap_axes(c->b, WEIGHTS(c, columns, depth), 0, 1);
    Value *y = build_matmul(c->b, x, w);
    return build_reshape(c->b, either_way(c, MAP_ADD, y, WEIGHTS(c, columns)), &shape);
}

Value *planar_conv(Case *c, Value *x, int64_t channels, int64_t kernel, int64_t groups) {
    Shape padding = {2, {DIM(kernel / 2), DIM(kernel / 2)}};
    ConvAttrs attrs = {{{2, {1, 1}}, {2, {1, 1}}, padding, padding}, groups};
    Value *w = build_move_axis(c->b, WEIGHTS(c, channels, value_extent(x, 1).value / groups, kernel, kernel), 1, -1);
    return build_move_axis(c->b, BUILD(c->b, &op_conv, &attrs, build_move_axis(c->b, x, 1, -1), w), -1, 1);
}

Value *skewed(Case *c, Value *x) {
    Builder *b = c->b;
    Shape shape = x->fact.shape, column = shape;
    Dim length = value_extent(x, -2), width = value_extent(x, -1);
    column.at[column.rank - 1] = DIM(1);
    x = toss(c) ? build_pad_axis(b, x, -1, DIM(1), DIM(0), NULL)
                : build_concat(b, -1, 2, (Value *[]){build_full(b, FR_F32, &column, 0), x});
    x = build_split_axis(b, build_merge_axes(b, x, -2, 2), -1, dim_add(width, DIM(1)), length);
    return build_slice(b, build_reshape(b, build_slice(b, x, -2, DIM(1), width, 1), &shape), -1, DIM(0), length, 1);
}

void random_inputs(Random *random, const Graph *graph, int64_t largest, Tensor *inputs) {
    int64_t symbols[MAX_SYMBOLS];
    assert_true(symbols_count(graph->symbols) <= MAX_SYMBOLS);
    for (int i = 0; i < symbols_count(graph->symbols); i++) {
        Dim symbol = symbols_dim(graph->symbols, i);
        symbols[i] = clamp_i64(random_between(random, 1, largest), dim_lowest(symbol), dim_highest(symbol));
    }
    for (int i = 0; i < graph->inputs.count; i++) {
        const Value *input = graph->inputs.at[i];
        int64_t shape[FR_MAX_RANK];
        for (int axis = 0; axis < value_rank(input); axis++)
            shape[axis] = dim_evaluate(value_extent(input, axis), symbols);
        fr_type type = value_type(input);
        inputs[i] = type == FR_I32 || type == FR_I64
                        ? random_tensor_between(random, type, value_rank(input), shape, 0, 1)
                        : random_tensor(random, type, value_rank(input), shape);
    }
}

static bool split_epilogue(Rewrite *r, const Node *node, Value *const *inputs) {
    if (!node->epilogue)
        return false;
    Step steps[REGION_MAX_STEPS];
    Region region = *node->epilogue;
    Value *operands[REGION_MAX_INPUTS + 1];
    int own = node_own_input_count(node);
    for (int i = 0; i < region.input_count; i++)
        operands[i] = inputs[own + i];
    for (int i = 0; i < region.step_count; i++) {
        steps[i] = region.steps[i];
        if (steps[i].kind == STEP_ANCHOR)
            steps[i] = (Step){.kind = STEP_INPUT, .type = steps[i].type, .index = region.input_count};
    }
    operands[region.input_count++] = builder_op(r->b, node->op, node->attrs, own, inputs);
    region.steps = steps;
    rewrite_set(r, node->outputs[0],
                builder_op(r->b, &op_region, &(RegionAttrs){&region}, region.input_count, operands));
    return true;
}

Graph *without_epilogues(Graph *graph) {
    fr_error error;
    graph = graph_retain(graph);
    ASSERT_OK(graph_rewrite(&graph, &(Pass){.visit = split_epilogue}, NULL, &error));
    return graph;
}

void print_graph(const Graph *graph) {
    Text text = {0};
    graph_print(graph, &text);
    fprintf(stderr, "%s\n", text_view(&text));
    text_free(&text);
}

/* Of one kind a run: an infinity times a denormal has no stable result. */
static void plant_special_values(Random *random, const Tensor *inputs, int count) {
    static const float specials[] = {NAN, INFINITY, -INFINITY, -0.0F, 1e-41F};
    float special = specials[random_between(random, 0, COUNT_OF(specials) - 1)];
    for (const Tensor *input = inputs; input < inputs + count; input++)
        for (int i = 0; input->type == FR_F32 && tensor_count(input) && i < 2; i++)
            ((float *)input->data)[random_between(random, 0, tensor_count(input) - 1)] = special;
}

void compare_with_reference(Case *c, Runner *runner) {
    for (int size = 0, sizes = SIZES + c->with_special_values; size < sizes; size++) {
        c->with_special_values = size == SIZES;
        release_tensors(c->inputs, c->graph->inputs.count);
        case_forget_results(c);
        random_inputs(c->random, c->graph, 1 + 3 * (size < SIZES ? size : 1), c->inputs);
        if (size == SIZES)
            plant_special_values(c->random, c->inputs, c->graph->inputs.count);
        assert_true(case_agrees(c, runner, NULL));
    }
}

static void check(Case *c, Value *result, bool for_device) {
    fr_error error;
    case_finish(c, result);
    c->after = graph_retain(c->graph);
    ASSERT_OK(passes_portable(&c->after, &c->options, &error));
    if (for_device)
        ASSERT_OK(passes_device(&c->after, &c->device, &error));
    Graph *runnable = without_epilogues(c->after);
    Runner runner = runner_open(runnable, NULL);
    compare_with_reference(c, &runner);
    runner_close(&runner);
    graph_release(runnable);
}

void check_portable(Case *c, Value *result) {
    check(c, result, false);
}

void check_all_passes(Case *c, Value *result) {
    check(c, result, true);
}

int count_maps(const Graph *graph, MapFunction function) {
    int count = 0;
    for (int i = 0; i < graph->nodes.count; i++)
        count += match_map(graph->nodes.at[i]->outputs[0], function) != NULL;
    return count;
}

int count_copies(const Graph *graph) {
    int count = 0;
    for (int i = 0; i < graph->nodes.count; i++) {
        const Node *node = graph->nodes.at[i];
        count += node->op == &op_copy || is_copying_reshape(node->outputs[0]) ||
                 (node_slides_window(node) && !value_is_dense(node->inputs[0]));
    }
    for (int i = 0; i < graph->outputs.count; i++)
        count += !is_whole_storage(graph->outputs.at[i].value);
    return count;
}

int count_kernels(const Graph *graph) {
    int count = count_copies(graph);
    for (int i = 0; i < graph->nodes.count; i++)
        count += !node_is_view(graph->nodes.at[i]) && graph->nodes.at[i]->op != &op_copy;
    return count;
}

const Node *first_node(const Graph *graph, const Op *op) {
    for (int i = 0; i < graph->nodes.count; i++)
        if (graph->nodes.at[i]->op == op)
            return graph->nodes.at[i];
    print_graph(graph);
    FAIL("the graph has no %s", op->name);
}

void assert_count(const Case *c, int found, int expected, const char *file, int line) {
    if (found == expected)
        return;
    print_graph(c->after);
    print_error("counted %d, not %d\n", found, expected);
    _fail(file, line);
}
