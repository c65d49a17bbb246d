#include "cpu/cases.h"

#include "cpu/cpu.h"
#include "cpu/kernel.h"
#include "cpu/tile_double.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SEEN_LENGTH = 1024, MOST_THREADS = 16 };

int64_t pick_extent(Case *c, int64_t most) {
    int64_t limit = one_in(c, 3) ? most : one_in(c, 2) ? 20 : 4;
    return pick(c, 1, limit < most ? limit : most);
}

static Value *stored(Case *c, fr_type type, int rank, const int64_t *shape, bool constant) {
    Tensor tensor = type == FR_I8 || type == FR_U8
                        ? random_tensor_between(c->random, type, rank, shape, type_lowest(type), type_highest(type))
                        : random_tensor(c->random, type, rank, shape);
    return (constant ? case_constant : case_given)(c, tensor);
}

Value *viewed_operand(Case *c, fr_type type, int rank, const int64_t *shape, bool constant) {
    if (rank == 0 || one_in(c, 2))
        return stored(c, type, rank, shape, constant);
    int64_t outer[FR_MAX_RANK];
    memcpy(outer, shape, (size_t)rank * sizeof *outer);
    int axis = (int)pick(c, 0, rank - 1), other = (int)pick(c, 0, rank - 1);
    if (axis != other && one_in(c, 2)) {
        outer[axis] = shape[other];
        outer[other] = shape[axis];
        return build_swap_axes(c->b, stored(c, type, rank, outer, constant), axis, other);
    }
    int64_t step = one_in(c, 3) ? 2 : 1, start = pick(c, 0, 3);
    outer[axis] = start + shape[axis] * step + 1;
    Value *part = build_slice(c->b, stored(c, type, rank, outer, constant), axis, DIM(start), DIM(shape[axis]), step);
    return one_in(c, 4) ? build_reverse(c->b, part, axis) : part;
}

Value *rounded_to_bf16(Case *c, int rank, const int64_t *shape, bool constant) {
    fr_error error;
    Tensor halves = random_tensor(c->random, FR_BF16, rank, shape), floats;
    ASSERT_OK(tensor_cast(&halves, FR_F32, &floats, &error));
    tensor_release(&halves);
    c->bf16_products = true;
    return (constant ? case_constant : case_given)(c, floats);
}

static Value *per_column(Case *c, fr_type type, int64_t columns, double low, double high) {
    return case_constant(c, random_tensor_between(c->random, type, 1, &columns, low, high));
}

static Value *rescaled_to(Case *c, Value *y, int64_t columns, fr_type type) {
    Builder *b = c->b;
    Value *multiplier = per_column(c, FR_I32, one_in(c, 4) ? 1 : columns, 0x1p30, 0x1p31 - 1);
    bool wide = one_in(c, 4);
    Value *shift = per_column(c, FR_I32, one_in(c, 4) ? 1 : columns, wide ? -31 : -9, wide ? 1 : -1);
    double zero = type_lowest(type) + (double)pick(c, 0, 200), low = one_in(c, 2) ? zero : type_lowest(type);
    y = build_with(b, MAP_ADD, BUILD(b, &op_map, &(MapAttrs){MAP_RESCALE}, y, multiplier, shift), zero);
    return build_cast(b, build_clamp(b, y, build_like(b, y, low), build_like(b, y, type_highest(type) - 1)), type);
}

/* The first scale is a power of two, so that every device rounds alike. */
static Value *integer_epilogue(Case *c, Value *y, int64_t columns) {
    Builder *b = c->b;
    fr_type type = one_in(c, 2) ? FR_I8 : FR_U8;
    if (one_in(c, 2))
        y = build_add(b, y, per_column(c, FR_I32, columns, -5000, 5000));
    if (one_in(c, 2))
        return rescaled_to(c, y, columns, type);
    y = build_cast(b, y, FR_F32);
    if (one_in(c, 3))
        y = build_add(b, y, build_cast(b, per_column(c, FR_I32, columns, -5000, 5000), FR_F32));
    y = build_with(b, MAP_MUL, y, 0x1p-9);
    if (one_in(c, 2))
        y = build_add(b, y, build_cast(b, per_column(c, FR_I32, columns, -9, 9), FR_F32));
    if (one_in(c, 2))
        y = build_clamp(b, y, build_like(b, y, -3), build_like(b, y, 61));
    if (one_in(c, 3))
        return y;
    return BUILD(b, &op_quantize, &((QuantizeAttrs){type, one_in(c, 4)}), y, build_like(b, y, (double)pick(c, 2, 7)),
                 build_real(b, type, 5));
}

Value *with_epilogue(Case *c, Value *y) {
    Builder *b = c->b;
    int64_t shape[FR_MAX_RANK];
    if (builder_failed(b) || !shape_extents(&y->fact.shape, shape) || one_in(c, 5))
        return y;
    int rank = value_rank(y);
    if (value_type(y) == FR_I32)
        return integer_epilogue(c, y, shape[rank - 1]);
    if (one_in(c, 2))
        y = build_add(b, y, viewed_operand(c, FR_F32, 1, &shape[rank - 1], one_in(c, 2)));
    if (one_in(c, 2))
        y = build_add(b, viewed_operand(c, FR_F32, rank, shape, false), y);
    if (one_in(c, 2))
        y = one_in(c, 2) ? build_unary(b, MAP_RELU, y) : build_clamp(b, y, build_like(b, y, -1), build_like(b, y, 2));
    if (one_in(c, 3))
        y = build_unary(b, one_in(c, 2) ? MAP_GELU : MAP_SILU, y);
    if (one_in(c, 3)) {
        shape[pick(c, 0, rank - 1)] = 1;
        y = build_mul(b, y, viewed_operand(c, FR_F32, rank, shape, false));
    }
    if (!one_in(c, 6))
        return y;
    c->tolerance = fmax(c->tolerance, type_tolerance(FR_F16));
    return build_cast(b, y, FR_F16);
}

typedef struct Seen {
    char names[SEEN_LENGTH];
    bool joins; /* in the last run */
} Seen;

static bool has_seen(const Seen *seen, const char *name, size_t length) {
    return strstr(seen->names, label_printf(" %.*s ", (int)length, name).chars);
}

static void note_name(Seen *seen, const char *name) {
    size_t used = strlen(seen->names);
    if (!has_seen(seen, name, strlen(name)))
        snprintf(seen->names + used, SEEN_LENGTH - used, " %s ", name);
}

/* Calls that are joined also count as the first one's name and the number of the others: "pointwise+2". */
static fr_status note_variant(void *context, Stream *stream, const Call *call, double milliseconds, fr_error *error) {
    (void)stream, (void)milliseconds, (void)error;
    Seen *seen = context;
    note_name(seen, call->algorithm);
    if (call->followers)
        note_name(seen, label_printf("%s+%d", call->algorithm, call->followers).chars);
    seen->joins |= call->followers > 0;
    return FR_OK;
}

/* An observed state launches its calls one by one. */
static bool joining_changes_no_bit(const Case *c, Runner *observed, Device *device) {
    Tensor apart[CASE_MOST_PORTS], joined[CASE_MOST_PORTS];
    runner_run(observed, c->inputs, apart);
    run_graph(c->graph, device, c->inputs, joined);
    bool is_same = true;
    for (int i = 0; i < c->graph->outputs.count; i++)
        is_same &= memcmp(apart[i].data, joined[i].data, tensor_bytes(&apart[i])) == 0;
    release_tensors(apart, c->graph->outputs.count);
    release_tensors(joined, c->graph->outputs.count);
    if (!is_same)
        case_report(c);
    return is_same;
}

static void check_on(Case *c, const DeviceOptions *options, bool on_tile_double, Seen *seen) {
    fr_error error;
    Device *device;
    ASSERT_OK(device_open(&cpu_backend, options, &device, &error));
    ((CpuDevice *)device)->fewest_banded_bytes = 0; /* so that small cases meet the ways of large ones */
    if (c->number % 3 == 0)
        ((CpuDevice *)device)->most_transformed_weights = 0;
    if (on_tile_double)
        use_tile_double(device);
    Runner runner = runner_open(c->graph, &(PlanOptions){.device = device});
    seen->joins = false;
    state_observe(runner.state, &(Observer){note_variant, seen});
    if (!case_agrees(c, &runner, NULL) || (seen->joins && !joining_changes_no_bit(c, &runner, device)))
        FAIL("on %s%s", device->description, on_tile_double ? ", with the tile double" : "");
    runner_close(&runner);
    device_release(device);
}

static bool suits_tile_unit(const Case *c) {
    for (int i = 0; i < c->graph->nodes.count; i++) {
        const Node *node = c->graph->nodes.at[i];
        if ((node->op == &op_matmul || node->op == &op_conv) && type_size(value_type(node->inputs[0])) == 1)
            return true;
    }
    return c->bf16_products;
}

static void run_case(CaseMaker *make, Random *random, int number, Seen *seen) {
    Case c;
    case_begin(&c, random);
    c.number = number;
    c.tolerance = 1e-5;
    case_finish(&c, make(&c));
    const char *only = getenv("FERRULE_TEST_KERNELS");
    for (int set = 0; only ? set == 0 : cpu_kernel_set_name(set) != NULL; set++) {
        DeviceOptions options = {.threads = (int)pick(&c, 1, one_in(&c, 3) ? MOST_THREADS : 3),
                                 .kernels = only ? only : cpu_kernel_set_name(set),
                                 .bf16_products = c.bf16_products};
        check_on(&c, &options, false, seen);
        if (set == 0 && suits_tile_unit(&c))
            check_on(&c, &options, true, seen);
    }
    case_end(&c);
}

/* The cases differ by compiler, which orders a call's picks as it likes, so a rare variant may take some more. */
void run_cases(CaseMaker *make, int cases, const char *variants) {
    Seen seen = {0};
    Random random = random_seeded((uint64_t)cases + strlen(variants));
    for (int i = test_cases(cases, 30 * cases); i > 0; i--)
        run_case(make, &random, i, &seen);
    for (const char *end; (end = strchr(variants, ' ')); variants = end + 1) {
        const size_t length = (size_t)(end - variants);
        for (int i = 2 * cases; i > 0 && !has_seen(&seen, variants, length); i--)
            run_case(make, &random, i, &seen);
        if (!has_seen(&seen, variants, length))
            FAIL("no case ran on %.*s; they ran on%s", (int)length, variants, seen.names);
    }
}
