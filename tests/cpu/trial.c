#include "cpu/trial.h"

#include "cpu/cpu.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_TRIAL_OUTPUTS = 4, SEEN_LENGTH = 1024 };

bool one_in(Trial *trial, int odds) {
    return random_between(trial->random, 1, odds) == 1;
}

int64_t pick(Trial *trial, int64_t low, int64_t high) {
    return random_between(trial->random, low, high);
}

int64_t pick_extent(Trial *trial, int64_t most) {
    int64_t limit = one_in(trial, 3) ? most : one_in(trial, 2) ? 20 : 4;
    return pick(trial, 1, limit < most ? limit : most);
}

Value *trial_input(Trial *trial, Tensor tensor) {
    char name[16];
    assert_true(trial->input_count < MAX_TRIAL_INPUTS);
    snprintf(name, sizeof name, "x%d", trial->input_count);
    trial->inputs[trial->input_count++] = tensor;
    return input_like(trial->b, name, &tensor);
}

static Value *stored(Trial *trial, fr_type type, int rank, const int64_t *shape, bool constant) {
    Tensor tensor = type == FR_I8 || type == FR_U8
                        ? random_tensor_between(trial->random, type, rank, shape, type_lowest(type), type_highest(type))
                        : random_tensor(trial->random, type, rank, shape);
    if (!constant)
        return trial_input(trial, tensor);
    Value *value = builder_tensor(trial->b, &tensor);
    tensor_release(&tensor);
    return value;
}

Value *trial_operand(Trial *trial, fr_type type, int rank, const int64_t *shape, bool constant) {
    if (rank == 0 || one_in(trial, 2))
        return stored(trial, type, rank, shape, constant);
    int64_t outer[FR_MAX_RANK];
    memcpy(outer, shape, (size_t)rank * sizeof *outer);
    int axis = (int)pick(trial, 0, rank - 1), other = (int)pick(trial, 0, rank - 1);
    if (axis != other && one_in(trial, 2)) {
        outer[axis] = shape[other];
        outer[other] = shape[axis];
        return build_swap_axes(trial->b, stored(trial, type, rank, outer, constant), axis, other);
    }
    int64_t step = one_in(trial, 3) ? 2 : 1, start = pick(trial, 0, 3);
    outer[axis] = start + shape[axis] * step + 1;
    Value *part =
        build_slice(trial->b, stored(trial, type, rank, outer, constant), axis, DIM(start), DIM(shape[axis]), step);
    return one_in(trial, 4) ? build_reverse(trial->b, part, axis) : part;
}

static Value *per_column(Trial *trial, fr_type type, int64_t columns, double low, double high) {
    Tensor tensor = random_tensor_between(trial->random, type, 1, &columns, low, high);
    Value *value = builder_tensor(trial->b, &tensor);
    tensor_release(&tensor);
    return value;
}

static Value *rescaled_to(Trial *trial, Value *y, int64_t columns, fr_type type) {
    Builder *b = trial->b;
    Value *multiplier = per_column(trial, FR_I32, one_in(trial, 4) ? 1 : columns, 0x1p30, 0x1p31 - 1);
    bool wide = one_in(trial, 4);
    Value *shift = per_column(trial, FR_I32, one_in(trial, 4) ? 1 : columns, wide ? -31 : -9, wide ? 1 : -1);
    double zero = type_lowest(type) + (double)pick(trial, 0, 200), low = one_in(trial, 2) ? zero : type_lowest(type);
    y = build_with(b, MAP_ADD, BUILD(b, &op_map, &(MapAttrs){MAP_RESCALE}, y, multiplier, shift), zero);
    return build_cast(b, build_clamp(b, y, build_like(b, y, low), build_like(b, y, type_highest(type) - 1)), type);
}

/* The first scale is a power of two, so that every device rounds alike. */
static Value *integer_epilogue(Trial *trial, Value *y, int64_t columns) {
    Builder *b = trial->b;
    fr_type type = one_in(trial, 2) ? FR_I8 : FR_U8;
    if (one_in(trial, 2))
        y = build_add(b, y, per_column(trial, FR_I32, columns, -5000, 5000));
    if (one_in(trial, 2))
        return rescaled_to(trial, y, columns, type);
    y = build_cast(b, y, FR_F32);
    if (one_in(trial, 3))
        y = build_add(b, y, build_cast(b, per_column(trial, FR_I32, columns, -5000, 5000), FR_F32));
    y = build_with(b, MAP_MUL, y, 0x1p-9);
    if (one_in(trial, 2))
        y = build_add(b, y, build_cast(b, per_column(trial, FR_I32, columns, -9, 9), FR_F32));
    if (one_in(trial, 2))
        y = build_clamp(b, y, build_like(b, y, -3), build_like(b, y, 61));
    if (one_in(trial, 3))
        return y;
    return BUILD(b, &op_quantize, &((QuantizeAttrs){type, one_in(trial, 4)}), y,
                 build_like(b, y, (double)pick(trial, 2, 7)), build_real(b, type, 5));
}

Value *trial_epilogue(Trial *trial, Value *y) {
    Builder *b = trial->b;
    int64_t shape[FR_MAX_RANK];
    if (builder_failed(b) || !shape_extents(&y->fact.shape, shape) || one_in(trial, 5))
        return y;
    int rank = value_rank(y);
    if (value_type(y) == FR_I32)
        return integer_epilogue(trial, y, shape[rank - 1]);
    if (one_in(trial, 2))
        y = build_add(b, y, trial_operand(trial, FR_F32, 1, &shape[rank - 1], one_in(trial, 2)));
    if (one_in(trial, 2))
        y = build_add(b, trial_operand(trial, FR_F32, rank, shape, false), y);
    if (one_in(trial, 2))
        y = one_in(trial, 2) ? build_unary(b, MAP_RELU, y)
                             : build_clamp(b, y, build_like(b, y, -1), build_like(b, y, 2));
    if (one_in(trial, 3))
        y = build_unary(b, one_in(trial, 2) ? MAP_GELU : MAP_SILU, y);
    if (one_in(trial, 3)) {
        shape[pick(trial, 0, rank - 1)] = 1;
        y = build_mul(b, y, trial_operand(trial, FR_F32, rank, shape, false));
    }
    if (!one_in(trial, 6))
        return y;
    trial->tolerance = fmax(trial->tolerance, type_tolerance(FR_F16));
    return build_cast(b, y, FR_F16);
}

static fr_status note_variant(void *seen, Stream *stream, const Call *call, double milliseconds, fr_error *error) {
    (void)stream, (void)milliseconds, (void)error;
    char word[64];
    size_t used = strlen(seen);
    snprintf(word, sizeof word, " %s ", call->algorithm);
    if (!strstr(seen, word))
        snprintf((char *)seen + used, SEEN_LENGTH - used, "%s", word);
    return FR_OK;
}

static bool is_within(const Tensor *found, const Tensor *expected, double tolerance) {
    for (int64_t i = 0; i < tensor_count(expected); i++) {
        double x = tensor_real(found, i), y = tensor_real(expected, i);
        double allowed = type_is_float(expected->type) && isfinite(y) ? tolerance * (1 + fabs(y)) : 0;
        if (!(x == y || fabs(x - y) <= allowed || (isnan(x) && isnan(y)))) {
            print_error("element %lld is %.9g, not %.9g\n", (long long)i, x, y);
            return false;
        }
    }
    return true;
}

static void check_on(const Trial *trial, Graph *graph, const DeviceOptions *options, const Tensor *expected,
                     char *seen) {
    fr_error error;
    Device *device;
    Tensor found[MAX_TRIAL_OUTPUTS];
    ASSERT_OK(device_open(&cpu_backend, options, &device, &error));
    Runner runner = runner_open(graph, &(PlanOptions){.device = device});
    state_observe(runner.state, &(Observer){note_variant, seen});
    runner_run(&runner, trial->inputs, found);
    for (int i = 0; i < graph->outputs.count; i++) {
        if (tensor_same_shape(&found[i], &expected[i]) && is_within(&found[i], &expected[i], trial->tolerance))
            continue;
        Text text = {0};
        graph_print(graph, &text);
        FAIL("output %d differs on %s:\n%s", i, device->description, text.chars);
    }
    release_tensors(found, graph->outputs.count);
    runner_close(&runner);
    device_release(device);
}

static void run_trial(TrialMaker *make, Random *random, char *seen) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Trial trial = {.b = &b, .random = random, .tolerance = 1e-5};
    Graph *graph = finish_graph(&b, make(&trial));
    Tensor expected[MAX_TRIAL_OUTPUTS];
    run_graph(graph, NULL, trial.inputs, expected);
    const char *only = getenv("FERRULE_TEST_KERNELS");
    for (int set = 0; only ? set == 0 : cpu_kernel_set_name(set) != NULL; set++) {
        DeviceOptions options = {.threads = (int)pick(&trial, 1, 3),
                                 .kernels = only ? only : cpu_kernel_set_name(set),
                                 .bf16_products = trial.bf16_products};
        check_on(&trial, graph, &options, expected, seen);
    }
    release_tensors(expected, graph->outputs.count);
    release_tensors(trial.inputs, trial.input_count);
    graph_release(graph);
}

void run_trials(TrialMaker *make, int cases, const char *variants) {
    char seen[SEEN_LENGTH] = "", word[64];
    Random random = random_seeded((uint64_t)cases + strlen(variants));
    for (int i = test_cases(cases, 30 * cases); i > 0; i--)
        run_trial(make, &random, seen);
    for (const char *end; (end = strchr(variants, ' ')); variants = end + 1) {
        snprintf(word, sizeof word, " %.*s ", (int)(end - variants), variants);
        if (!strstr(seen, word))
            FAIL("no case ran on%s; they ran on%s", word, seen);
    }
}
