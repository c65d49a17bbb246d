/* Launch geometry at awkward extents, with no GPU. */
#include "gpu/null_driver.h"

#include "base/arithmetic.h"
#include "passes/passes.h"
#include "support/graphs.h"

#define MOST_RANK 6
#define MOST_ELEMENTS (INT64_C(1) << 33)
#define PREPARED_ELEMENTS 4096 /* up to which no grid folds, so that prepare has compiled all that is needed */

static const int64_t extents[] = {1, 2, 3, 17, 31, 32, 255, 256, 257, 1024, 65535, 65536, 70000};
static const GpuLimits *const all_limits[] = {&cuda_limits, &metal_limits};

typedef struct Walk {
    int rank;
    int64_t shape[MOST_RANK];
    const GpuLimits *limits;
    void (*visit)(struct Walk *walk, int64_t count);
    void *context;
} Walk;

static void walk_from(Walk *walk, int axis, int64_t count) {
    if (axis == walk->rank)
        walk->visit(walk, count);
    for (int i = 0; axis < walk->rank && i < COUNT_OF(extents) && count * extents[i] <= MOST_ELEMENTS; i++) {
        walk->shape[axis] = extents[i];
        walk_from(walk, axis + 1, count * extents[i]);
    }
}

/* Groups take consecutive runs of `each`, so all is covered once if the last is the first to reach the end. Groups of
 * a folded grid are numbered in row-major order, and those past the last return at once. */
static void check_cover(const Walk *walk, Cover cover, int64_t each, int64_t wanted) {
    int64_t groups = cover.groups.value;
    Grid grid;
    bool sound = dim_is_constant(cover.groups) && groups * each >= wanted && (groups - 1) * each < wanted &&
                 cover.threads <= GROUP_THREADS && cover.threads % cover.team == 0 &&
                 grid_fold(groups, walk->limits, &grid);
    for (int axis = 0; sound && axis < 3; axis++)
        sound = grid.groups[axis] >= 1 && grid.groups[axis] <= walk->limits->groups[axis];
    int64_t launched = sound ? grid.groups[0] * grid.groups[1] * grid.groups[2] : 0;
    if (launched < groups || launched > groups + groups / 1000)
        FAIL("%s is not covered by %lld groups", extents_label(walk->rank, walk->shape).chars, (long long)groups);
}

static void check_covers(Walk *walk, int64_t count) {
    int64_t columns = walk->shape[walk->rank - 1], rows = count / columns;
    for (int bytes = 1; bytes <= VECTOR_BYTES; bytes *= 4) {
        Cover cover = cover_vectors(DIM(count), count, bytes, walk->limits);
        check_cover(walk, cover, (int64_t)cover.threads * cover.items, count);
    }
    Cover cover = cover_each(DIM(count), count, walk->limits);
    check_cover(walk, cover, cover.threads, count);

    cover = cover_rows(DIM(rows), rows, columns, walk->limits);
    check_cover(walk, cover, cover.threads / cover.team, rows);
    assert_int_equal(cover.items, ceil_div(columns, cover.team));

    int64_t height = walk->rank > 1 ? walk->shape[walk->rank - 2] : 1;
    cover = cover_tiles(DIM(rows / height), DIM(height), DIM(columns), 64, 32);
    check_cover(walk, cover, INT64_C(64) * 32, rows / height * round_up(height, 64) * round_up(columns, 32));

    ASSERT_BETWEEN(parts_to_fill(DIM(rows), DIM(columns), 256, walk->limits).value, 1, max_i64(columns / 256, 1));
}

TEST(every_element_is_covered_once) {
    for (int i = 0; i < COUNT_OF(all_limits); i++)
        for (int rank = 1; rank <= MOST_RANK; rank++)
            walk_from(&(Walk){rank, .limits = all_limits[i], .visit = check_covers}, 0, 1);
}

static void add_output(Builder *b, Value *value) {
    builder_output(b, label_printf("y%d", b->graph->outputs.count).chars, value);
}

static void add_images(Builder *b, Value *x) {
    int rank = value_rank(x), axes = rank - 2;
    Ints ones = {axes, {1, 1, 1}};
    Shape padding = {axes, {DIM(1), DIM(1), DIM(1)}}, kernel = {rank, {DIM(1), DIM(3), DIM(3), DIM(3), DIM(3)}};
    Window window = {ones, ones, padding, padding};
    kernel.at[rank - 1] = value_extent(x, -1);
    add_output(b, BUILD(b, &op_conv, (&(ConvAttrs){window, 1}), x, build_full(b, FR_F32, &kernel, 2)));
    add_output(b, BUILD(b, &op_pool, (&(PoolAttrs){.kernel = {axes, {3, 3, 3}}, .window = window}), x));
}

/* A node of each family over one input, whose extents are the first symbols. */
static Graph *every_family(int rank) {
    Builder b;
    fr_error error;
    builder_begin(&b, NULL, &error);
    Value *x = input_of(&b, "x", FR_F32, label_printf("%.*s", 2 * rank - 1, "a,b,c,d,e,f").chars);
    Value *rows = build_to_rank(&b, x, rank < 2 ? 2 : rank), *indices = input_of(&b, "indices", FR_I64, "2");
    add_output(&b, build_add(&b, x, build_slice(&b, x, 0, DIM(0), DIM(1), 1)));
    add_output(&b, BUILD(&b, &op_copy, NULL, build_move_axis(&b, x, -1, 0)));
    add_output(&b, build_softmax(&b, x, -1, false));
    add_output(&b, build_reduce_axis(&b, REDUCE_SUM, x, 0));
    add_output(&b, build_reduce_axis(&b, REDUCE_ARGMAX, x, -1));
    add_output(&b, build_concat(&b, -1, VALUE_LIST(x, x)));
    add_output(&b, build_pad_axis(&b, x, 0, DIM(1), DIM(0), NULL));
    add_output(&b, build_gather(&b, x, indices, 0));
    add_output(&b, BUILD(&b, &op_diag_gather, (&(DiagGatherAttrs){DIM(1), DIM(3)}), rows));
    add_output(&b, BUILD(&b, &op_cumulate, &(CumulateAttrs){.axis = rank - 1}, x));
    add_output(&b, BUILD(&b, &op_top_k, (&(TopKAttrs){rank - 1, DIM(1), true}), x));
    add_output(&b, BUILD(&b, &op_resize, &(ResizeAttrs){.extent = DIM(2)}, x));
    add_output(&b, build_matmul(&b, rows, build_full(&b, FR_F32, &(Shape){2, {value_extent(x, -1), DIM(3)}}, 2)));
    if (rank >= 3 && rank <= 5)
        add_images(&b, x);
    if (rank == 3) {
        Value *heads = input_of(&b, "heads", FR_F32, "a,b,c,1");
        add_output(&b, BUILD(&b, &op_attention, &(AttentionAttrs){.scale = 1}, heads, heads, heads));
    }
    return finish_graph(&b, NULL);
}

typedef struct Compiled {
    NullDevice device;
    VECTOR(const Node *) nodes;
    Kernel *kernels[64];
    Random random;
} Compiled;

static void launch_all(Walk *walk, int64_t count) {
    Compiled *compiled = walk->context;
    if (walk->rank > 3 && random_between(&compiled->random, 1, test_cases(100, 1)) != 1)
        return;
    fr_error error;
    Tensor operands[REGION_MAX_INPUTS] = {0};
    for (int i = 0; i < compiled->nodes.count; i++) {
        const Kernel *kernel = compiled->kernels[i];
        void *params;
        Call call = {kernel, compiled->nodes.at[i], operands, operands, walk->shape, .params = (void *)&params};
        int64_t before = compiled->device.launches;
        int builds = compiled->device.builds;
        if (kernel->bind(kernel, &call, &error) ||
            kernel->launch(&(GpuStream){.base.device = &compiled->device.gpu.base}.base, &call, &error))
            FAIL("%s at %s: %s", kernel->name, extents_label(walk->rank, walk->shape).chars, error.message);
        assert_true(call.launches > 0 && compiled->device.launches == before + call.launches);
        if (count <= PREPARED_ELEMENTS && compiled->device.builds != builds)
            FAIL("%s compiles at %s", kernel->name, extents_label(walk->rank, walk->shape).chars);
    }
}

static bool supports(const void *device, const Node *node) {
    return gpu_supports(device, node);
}

static void check_families(const GpuLimits *limits, int rank) {
    fr_error error;
    Compiled compiled = {.random = random_seeded(1)};
    null_device_begin(&compiled.device, limits, &(DeviceOptions){.cache_folder = ""});
    Device *device = &compiled.device.gpu.base;
    Graph *graph = every_family(rank);
    ASSERT_OK(passes_device(&graph, &(Capabilities){supports, device, .traits = device->traits}, &error));
    for (int i = 0; i < graph->nodes.count; i++)
        if (!node_is_view(graph->nodes.at[i]))
            assert_true(VECTOR_PUSH(&compiled.nodes, graph->nodes.at[i]));
    ASSERT_BETWEEN(compiled.nodes.count, 12, COUNT_OF(compiled.kernels));
    const int64_t hints[MOST_RANK] = {4, 4, 4, 4, 4, 4};
    WeightStore weights = {0};
    device->weights = &weights;
    ASSERT_OK(gpu_compile(device, compiled.nodes.count, compiled.nodes.at, hints, compiled.kernels, &error));

    walk_from(&(Walk){rank, .visit = launch_all, .context = &compiled}, 0, 1);
    for (int i = 0; i < compiled.nodes.count; i++)
        compiled.kernels[i]->destroy(compiled.kernels[i]);
    weights_end(&weights);
    weights_free(&weights);
    VECTOR_FREE(&compiled.nodes);
    graph_release(graph);
    gpu_device_end(&compiled.device.gpu.base);
}

TEST(every_family_launches_within_the_limits) {
    for (int i = 0; i < COUNT_OF(all_limits); i++)
        for (int rank = 1; rank <= MOST_RANK; rank++)
            check_families(all_limits[i], rank);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_element_is_covered_once),
        cmocka_unit_test(every_family_launches_within_the_limits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
