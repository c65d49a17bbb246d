/* Host allocations that fail while a model is calibrated. */
#include "faults/sweep.h"

#include "api/handles.h"
#include "support/graphs.h"

#include <string.h>

enum { WIDTH = 32, SAMPLES = 3 };

static fr_model *two_layers(Random *random) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Value *x = input_of(&b, "x", FR_F32, "N,32");
    for (int layer = 0; layer < 2; layer++)
        x = build_unary(&b, MAP_RELU, build_matmul(&b, x, random_constant(&b, random, FR_F32, EXTENTS(WIDTH, WIDTH))));
    Graph *graph = finish_graph(&b, x);
    Source *source;
    fr_model *model;
    ASSERT_OK(source_of_graph(graph, &source, &error));
    ASSERT_OK(api_model_adopt(source, &model, &error));
    graph_release(graph);
    return model;
}

typedef struct Given {
    fr_model *model;
    fr_tensor *samples;
} Given;

static uint64_t calibrate(const void *context) {
    const Given *given = context;
    fr_error error;
    fr_model *quantized;
    char *report;
    ATTEMPT(fr_model_calibrate(given->model, 1, (const fr_tensor *[]){given->samples},
                               (const char *[]){"threads=1", NULL}, &quantized, &report, &error));
    uint64_t digest = digest_bytes(0, report, strlen(report));
    fr_text_free(report);
    fr_model_free(quantized);
    return digest;
}

TEST(any_allocation_may_fail) {
    fr_error error;
    Random random = random_seeded(1);
    Given given = {two_layers(&random), NULL};
    Tensor samples = random_tensor(&random, FR_F32, EXTENTS(SAMPLES, WIDTH));
    ASSERT_OK(api_tensor_adopt(&samples, NULL, &given.samples, &error));
    assert_true(sweep(&heap_fault, 300, calibrate, &given) > 0);
    fr_tensor_free(given.samples);
    fr_model_free(given.model);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_allocation_may_fail)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
