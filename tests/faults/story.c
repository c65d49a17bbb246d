#include "faults/story.h"

#include "support/graphs.h"

enum { WIDTH = 8, MOST_ROWS = 64 };

static Graph *branch(Builder *parent, Value *x, double factor) {
    Builder b;
    builder_begin_subgraph(&b, parent);
    return finish_graph(&b, build_with(&b, MAP_MUL, builder_capture(&b, x), factor));
}

Source *story_model(void) {
    fr_error error;
    Builder b;
    Source *source;
    Random random = random_seeded(1);
    builder_begin(&b, NULL, &error);
    Value *x = input_of(&b, "x", FR_F32, "N,8"), *flag = input_of(&b, "flag", FR_BOOL, "");
    x = build_norm(&b, build_matmul(&b, x, random_constant(&b, &random, FR_F32, EXTENTS(WIDTH, WIDTH))), -1, 1e-5,
                   false);
    IfAttrs attrs = {branch(&b, x, 2), branch(&b, x, 3), 1};
    Graph *graph = finish_graph(&b, build_add(&b, x, BUILD(&b, &op_if, &attrs, flag, x, x)));
    ASSERT_OK(source_of_graph(graph, &source, &error));
    graph_release(attrs.then_graph);
    graph_release(attrs.else_graph);
    graph_release(graph);
    return source;
}

static uint64_t run_often(State *state) {
    static const int64_t rows[] = {2, 2, 2, MOST_ROWS, 2};
    static float numbers[MOST_ROWS * WIDTH] = {1, -2, 3, 5, 0, 8, 1, 1, 2, 7};
    fr_error error;
    uint64_t digest = 0;
    for (int i = 0; i < COUNT_OF(rows); i++) {
        Tensor x = tensor_over(FR_F32, EXTENTS(rows[i], WIDTH), numbers), result = {0};
        Tensor flag = tensor_over(FR_BOOL, 0, NULL, &(bool){i % 2});
        const Tensor *inputs[] = {&x, &flag};
        if (!ATTEMPT(state_run(state, inputs, &result, 0, &error))) {
            assert_int_equal(state_run(state, inputs, &result, 0, &error), FR_DEVICE_LOST);
            break;
        }
        digest = digest_bytes(digest, result.data, tensor_bytes(&result));
        tensor_release(&result);
    }
    return digest;
}

uint64_t story_tell(Source *model, Device *device) {
    fr_error error;
    Plan *plan = NULL;
    State *state = NULL;
    uint64_t digest = 0;
    if (ATTEMPT(plan_prepare(model, &(PlanOptions){.device = device}, &plan, &error)) &&
        ATTEMPT(state_open(plan, NULL, &state, &error)))
        digest = run_often(state);
    state_close(state);
    plan_release(plan);
    return digest;
}
