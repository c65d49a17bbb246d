/* Copies and broadcast adds at shapes that overflow a grid's axes or a 32-bit index. */
#include "gpu/device.h"

#include "support/run.h"

#define LARGEST_BY_DEFAULT (1 << 21) /* elements, on a CPU */

/* A zone in the corner of a source and a target, which differ from it along the last axis alone. */
typedef struct Corner {
    Ints zone;
    int64_t source, target;
} Corner;

static const Corner corners[] = {
    {{2, {70000, 8}}, 8, 9},       {{3, {70000, 3, 5}}, 5, 5},       {{4, {70001, 2, 3, 4}}, 4, 5},
    {{2, {70000, 300}}, 300, 300}, {{3, {70000, 2, 300}}, 300, 300}, {{4, {260, 256, 65, 16}}, 17, 17},
};

static Tensor numbered(Ints shape, int64_t last_extent) {
    fr_error error;
    Tensor tensor;
    shape.at[shape.count - 1] = last_extent;
    ASSERT_OK(tensor_allocate(FR_I32, shape.count, shape.at, &tensor, &error));
    for (int64_t i = 0, count = tensor_count(&tensor); i < count; i++)
        ((int32_t *)tensor.data)[i] = (int32_t)i;
    return tensor;
}

static Tensor zone_of(Tensor tensor, const Corner *corner) {
    tensor.shape[tensor.rank - 1] = corner->zone.at[tensor.rank - 1];
    return tensor;
}

static void run_add(const Tensor *x, const Tensor *y, Tensor *sum) {
    Builder b;
    fr_error error;
    builder_begin(&b, NULL, &error);
    Value *first = input_like(&b, "x", x);
    Graph *graph = finish_graph(&b, build_add(&b, first, input_like(&b, "y", y)));
    Runner runner = runner_open(graph, &(PlanOptions){.device = &test_gpu()->base, .strict_device = true});
    ASSERT_OK(state_run(runner.state, (const Tensor *[]){x, y}, sum, 0, &error));
    runner_close(&runner);
    graph_release(graph);
}

/* Element [row, column] must be the source's plus `step * column`, and those outside the zone poison. */
static void check_target(const Corner *corner, const Tensor *target, int64_t step) {
    Tensor found = downloaded(target);
    const int32_t *values = found.data;
    int64_t columns = corner->zone.at[found.rank - 1], rows = tensor_count(&found) / corner->target;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < corner->target; column++, values++)
            if (*values != (column < columns ? row * corner->source + column + step * column : -1))
                FAIL("%s has %d in row %lld", tensor_label(target).chars, *values, (long long)row);
    assert_true(guards_are_intact(target));
    tensor_release(&found);
}

static void check_corner(const Corner *corner) {
    fr_error error;
    Ints shape = corner->zone;
    Tensor host = numbered(shape, corner->source), addend = numbered((Ints){.count = 1}, shape.at[shape.count - 1]);
    shape.at[shape.count - 1] = corner->target;
    Tensor source = guarded_copy(&host), target = guarded_tensor(FR_I32, shape.count, shape.at);
    Tensor from = zone_of(source, corner), to = zone_of(target, corner);
    ASSERT_OK(device_copy(test_stream(), &to, &from, &error));
    check_target(corner, &target, 0);
    run_add(&from, &addend, &to);
    check_target(corner, &target, 1);
    release_tensors((Tensor[]){host, addend, source, target}, 4);
}

TEST(more_rows_than_a_grid_has) {
    for (int i = 0; i < COUNT_OF(corners); i++) {
        Shape zone = shape_of_extents(corners[i].zone.count, corners[i].zone.at);
        if (test_gpu()->base.is_real_gpu || test_cases(0, 1) || shape_count(&zone).value <= LARGEST_BY_DEFAULT)
            check_corner(&corners[i]);
    }
}

/* Element [row, column] must be down[row] + across[column]. */
static void check_sums(const Tensor *sums, const Tensor *down, const Tensor *across) {
    fr_error error;
    const int64_t band = 1024, rows = sums->shape[0], columns = sums->shape[1];
    for (int64_t first = 0; first < rows; first += band) {
        Tensor part = *sums;
        ASSERT_OK(tensor_slice(&part, 0, first, rows - first < band ? rows - first : band, 1, &error));
        Tensor found = downloaded(&part);
        for (int64_t row = 0; row < found.shape[0]; row++) {
            const uint8_t *values = (uint8_t *)found.data + row * columns, *terms = across->data;
            uint8_t term = ((uint8_t *)down->data)[first + row], wrong = 0;
            for (int64_t column = 0; column < columns; column++)
                wrong |= (uint8_t)(values[column] - terms[column] - term);
            if (wrong)
                FAIL("row %lld is wrong", (long long)(first + row));
        }
        tensor_release(&found);
    }
}

TEST(more_elements_than_32_bits_count) {
    enum { ROWS = 65539, COLUMNS = 65552 };
    fr_error error;
    Device *gpu = &test_gpu()->base;
    if (!gpu->is_real_gpu)
        SKIP("it needs a real GPU with 9 GB");
    Tensor sums = {0}, turned = {0};
    if (device_tensor(gpu, MEMORY_DEVICE, FR_U8, EXTENTS(ROWS, COLUMNS), &sums, &error) ||
        device_tensor(gpu, MEMORY_DEVICE, FR_U8, EXTENTS(COLUMNS, ROWS), &turned, &error)) {
        tensor_release(&sums);
        SKIP(error.message);
    }
    Random random = random_seeded(1);
    Tensor down = random_tensor(&random, FR_U8, EXTENTS(ROWS, 1)),
           across = random_tensor(&random, FR_U8, EXTENTS(COLUMNS));
    run_add(&down, &across, &sums);
    check_sums(&sums, &down, &across);

    Tensor view = sums;
    ASSERT_OK(tensor_permute(&view, (int[]){1, 0}, &error));
    ASSERT_OK(device_copy(test_stream(), &turned, &view, &error));
    check_sums(&turned, &across, &down);
    release_tensors((Tensor[]){sums, turned, down, across}, 4);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(more_rows_than_a_grid_has),
        cmocka_unit_test(more_elements_than_32_bits_count),
    };
    return cmocka_run_group_tests(tests, NULL, close_test_gpu);
}
