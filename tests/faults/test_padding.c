/* Host allocations that fail while a masked batch is prepared and run on packed tokens. */
#include "faults/sweep.h"

#include "api/handles.h"
#include "support/graphs.h"

#include <float.h>
#include <stdio.h>

enum { WIDTH = 4, ROWS = 2, POSITIONS = 3 };

/* Its mask's extents are named apart, and each kind of sink reads its tokens. */
static void save_masked_layer(Random *random, const char *path) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Value *x = input_of(&b, "x", FR_F32, "B,S,4"), *mask = input_of(&b, "mask", FR_F32, "C,T");
    x = build_matmul(&b, x, random_constant(&b, random, FR_F32, EXTENTS(WIDTH, WIDTH)));
    Value *bias = build_with(&b, MAP_MUL, build_with(&b, MAP_SUB, build_unsqueeze(&b, mask, 1), 1), FLT_MAX);
    Value *scores = build_add(&b, build_matmul(&b, x, build_swap_axes(&b, x, 1, 2)), bias);
    x = build_matmul(&b, build_softmax(&b, scores, -1, false), x);
    builder_output(&b, "tokens", x);
    builder_output(&b, "first", build_index(&b, x, 1, DIM(0)));
    builder_output(&b, "picked", build_gather(&b, x, build_cast(&b, build_index(&b, mask, 1, DIM(0)), FR_I64), 1));
    Graph *graph =
        finish_graph(&b, build_reduce_axis(&b, REDUCE_SUM, build_mul(&b, x, build_unsqueeze(&b, mask, 2)), 1));
    Source *source;
    fr_model *model;
    ASSERT_OK(source_of_graph(graph, &source, &error));
    ASSERT_OK(api_model_adopt(source, &model, &error));
    graph_release(graph);
    ASSERT_OK(fr_model_save(model, path, NULL, &error));
    fr_model_free(model);
}

typedef struct Given {
    Label path;
    fr_tensor *inputs[2];
} Given;

static uint64_t prepare_and_run(const void *context) {
    const Given *given = context;
    fr_error error;
    fr_model *model;
    fr_plan *plan;
    fr_state *state;
    fr_tensor *outputs[4] = {0};
    ATTEMPT(fr_model_load(given->path.chars, NULL, &model, &error));
    ATTEMPT(fr_plan_new(model, (const char *[]){"device=cpu", "threads=1", "padding=skip", NULL}, &plan, &error));
    ATTEMPT(fr_state_new(plan, NULL, &state, &error));
    ATTEMPT(fr_state_run(state, 2, (const fr_tensor *const *)given->inputs, COUNT_OF(outputs), outputs, 0, &error));
    const float *tokens = fr_tensor_data(outputs[0]);
    assert_true(tokens[0] != 0 && tokens[ROWS * POSITIONS * WIDTH - 1] == 0);
    uint64_t digest = digest_bytes(0, tokens, sizeof(float[ROWS][POSITIONS][WIDTH]));
    for (int i = 0; i < COUNT_OF(outputs); i++)
        fr_tensor_free(outputs[i]);
    fr_state_free(state);
    fr_plan_free(plan);
    fr_model_free(model);
    return digest;
}

TEST(any_allocation_may_fail) {
    fr_error error;
    Random random = random_seeded(1);
    Given given = {.path = scratch_path("masked.nnef.tar")};
    save_masked_layer(&random, given.path.chars);
    Tensor x = random_tensor(&random, FR_F32, EXTENTS(ROWS, POSITIONS, WIDTH));
    Tensor mask = tensor_of(FR_F32, EXTENTS(ROWS, POSITIONS), NUMBERS(1, 1, 1, 1, 1, 0));
    ASSERT_OK(api_tensor_adopt(&x, NULL, &given.inputs[0], &error));
    ASSERT_OK(api_tensor_adopt(&mask, NULL, &given.inputs[1], &error));
    assert_true(sweep(&heap_fault, 300, prepare_and_run, &given) > 0);
    fr_tensor_free(given.inputs[0]);
    fr_tensor_free(given.inputs[1]);
    assert_int_equal(remove(given.path.chars), 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
