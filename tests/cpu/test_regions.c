/* Element-wise functions, casts, reductions and copies. */
#include "cpu/cases.h"

#include <math.h>

enum { SAMPLES = 403 };

static const fr_type types[] = {FR_F32, FR_I32, FR_I8, FR_U8, FR_BOOL, FR_I16, FR_I64, FR_F64, FR_F16, FR_BF16};

static double hard_real(Case *t) {
    static const double special[] = {0, -0.0, 1, -1, 0.5, -2.5, 1.5, 88.5, -100, 1e30, -3e9, INFINITY, -INFINITY, NAN};
    if (one_in(t, 4))
        return special[pick(t, 0, COUNT_OF(special) - 1)];
    return random_real(t->random, -1, 1) * (one_in(t, 2) ? 6 : exp2(random_real(t->random, -20, 14)));
}

static Value *hard_values(Case *t, fr_type type) {
    Tensor x = random_tensor(t->random, type, EXTENTS(SAMPLES));
    for (int64_t i = 0; i < SAMPLES && type != FR_BOOL; i++)
        if (type_is_float(type))
            element_set_real(type, tensor_element(&x, i), hard_real(t));
        else if (one_in(t, 2))
            element_set_integer(type, tensor_element(&x, i), (int64_t)random_bits(t->random));
    return case_given(t, x);
}

static bool takes(MapFunction function, fr_type type) {
    unsigned kind = type_is_float(type) ? MAP_ON_FLOATS : type == FR_BOOL ? MAP_ON_BOOLS : MAP_ON_INTEGERS;
    return map_info(function)->types & kind && (function != MAP_RESCALE || type == FR_I32);
}

/* Goes through each function on each type that has kernels or loops of its own. */
static Value *next_function(Case *t) {
    static int turn;
    MapFunction function;
    fr_type type;
    do {
        function = (MapFunction)(turn % MAP_FUNCTION_COUNT);
        type = types[turn++ / MAP_FUNCTION_COUNT % 8];
    } while (!takes(function, type));
    Value *operands[3];
    for (int i = 0; i < map_info(function)->arity; i++)
        operands[i] = hard_values(t, function == MAP_SELECT && i == 0 ? FR_BOOL : type);
    if (function == MAP_RESCALE)
        operands[2] = case_given(t, random_tensor_between(t->random, FR_I32, EXTENTS(SAMPLES), -31, 31));
    t->tolerance = 2e-6;
    return builder_op(t->b, &op_map, &(MapAttrs){function}, map_info(function)->arity, operands);
}

static Value *next_cast(Case *t) {
    static int turn;
    fr_type from = types[turn % COUNT_OF(types)], to = types[turn / COUNT_OF(types) % COUNT_OF(types)];
    turn++;
    t->tolerance = to == FR_F16 || to == FR_BF16 ? type_tolerance(to) : 0; /* through f32, some values round twice */
    return build_cast(t->b, hard_values(t, from), to);
}

static int pick_shape(Case *t, int64_t *shape) {
    int rank = (int)pick(t, 1, 4);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = one_in(t, 40) ? 0 : pick_extent(t, 12);
    shape[pick(t, 0, rank - 1)] = pick_extent(t, rank < 3 ? 5000 : 150);
    return rank;
}

static Value *broadcast_operand(Case *t, fr_type type, int rank, const int64_t *shape) {
    int64_t own[FR_MAX_RANK];
    for (int axis = 0; axis < rank; axis++)
        own[axis] = one_in(t, 3) ? 1 : shape[axis];
    return viewed_operand(t, type, rank, own, one_in(t, 4));
}

static Value *extend_region(Case *t, Value *x, int rank, const int64_t *shape) {
    Builder *b = t->b;
    Shape full = shape_of_extents(rank, shape);
    switch (pick(t, 0, 5)) {
    case 0:
        return build_mul(b, x, broadcast_operand(t, FR_F32, rank, shape));
    case 1:
        return build_select(b, broadcast_operand(t, FR_BOOL, rank, shape), x, build_like(b, x, 0.25));
    case 2: {
        Value *position = build_iota(b, one_in(t, 2) ? FR_I64 : FR_I32, &full, (int)pick(t, 0, rank - 1));
        if (one_in(t, 4))
            return build_add(b, x, build_with(b, MAP_REM, build_iota(b, FR_F32, &full, rank - 1), 4));
        return build_add(b, x, build_cast(b, build_with(b, MAP_AND, position, 3), FR_F32));
    }
    case 3:
        return build_softmax(b, x, (int)pick(t, 0, rank - 1), false);
    case 4:
        return build_sub(b, x, build_reduce_axis(b, one_in(t, 2) ? REDUCE_MAX : REDUCE_MEAN, x, -1));
    default:
        return build_add(b, build_cast(b, broadcast_operand(t, FR_F16, rank, shape), FR_F32), x);
    }
}

static Value *any_region(Case *t) {
    int64_t shape[FR_MAX_RANK];
    int rank = pick_shape(t, shape);
    Shape full = shape_of_extents(rank, shape);
    Value *x = build_broadcast(t->b, broadcast_operand(t, FR_F32, rank, shape), &full);
    for (int64_t steps = pick(t, 1, 5); steps > 0; steps--) {
        x = extend_region(t, x, rank, shape);
        if (steps == 2 && one_in(t, 2))
            builder_output(t->b, "halfway", x);
    }
    return one_in(t, 4) ? build_reduce_axis(t->b, REDUCE_MEAN_SQUARE, x, -1) : x;
}

static Value *any_reduction(Case *t) {
    int64_t shape[FR_MAX_RANK];
    int rank = pick_shape(t, shape);
    Value *x = viewed_operand(t, one_in(t, 5) ? FR_I32 : FR_F32, rank, shape, false);
    t->tolerance = 1e-4;
    ReduceFunction last = !dim_is(shape_count(&x->fact.shape), 0) ? REDUCE_ARGMAX : REDUCE_MEAN_SQUARE;
    return build_reduce(t->b, (ReduceFunction)pick(t, REDUCE_SUM, last), x, pick(t, 1, (1 << rank) - 1), true);
}

/* Among ties, infinities and NaN. */
/* Large enough that threads divide its channels. */
static Value *pooled_image(Case *t) {
    Value *x = viewed_operand(t, FR_F32, EXTENTS(pick(t, 1, 2), pick(t, 2, 700), pick(t, 17, 300)), false);
    return build_reduce_axis(t->b, one_in(t, 4) ? REDUCE_MAX : one_in(t, 2) ? REDUCE_MEAN : REDUCE_MEAN_SQUARE, x, 1);
}

static Value *any_extreme(Case *t) {
    static const Shape shapes[] = {{2, {{.value = 13}, {.value = 31}}}, {1, {{.value = SAMPLES}}}};
    const Shape *shape = &shapes[one_in(t, 2)];
    Value *x = build_reshape(t->b, hard_values(t, FR_F32), shape);
    if (one_in(t, 2))
        x = build_select(t->b, build_unary(t->b, MAP_IS_NAN, x), build_like(t->b, x, 0), x);
    return build_reduce_axis(t->b, one_in(t, 2) ? REDUCE_ARGMAX : REDUCE_ARGMIN, x, (int)pick(t, 0, shape->rank - 1));
}

static Value *any_copy(Case *t) {
    int64_t shape[FR_MAX_RANK];
    int rank = pick_shape(t, shape), axis = (int)pick(t, 0, rank - 1);
    fr_type type = one_in(t, 2) ? FR_F32 : types[pick(t, 1, COUNT_OF(types) - 1)];
    Value *parts[2] = {viewed_operand(t, type, rank, shape, false)};
    if (one_in(t, 2))
        return parts[0];
    shape[axis] = pick_extent(t, 20);
    parts[1] = viewed_operand(t, type, rank, shape, false);
    return build_move_axis(t->b, build_concat(t->b, axis, 2, parts), (int)pick(t, 0, rank - 1), -1);
}

static Value *any_gather(Case *t) {
    int64_t shape[FR_MAX_RANK], count = pick_extent(t, 40);
    int rank = pick_shape(t, shape), axis = (int)pick(t, 0, rank - 1);
    shape[axis] = pick_extent(t, 20);
    Value *data = viewed_operand(t, types[pick(t, 0, COUNT_OF(types) - 1)], rank, shape, one_in(t, 2));
    Tensor indices = random_tensor_between(t->random, one_in(t, 2) ? FR_I32 : FR_I64, 1, &count, (double)-shape[axis],
                                           (double)shape[axis] - 1);
    return build_gather(t->b, data, case_given(t, indices), axis);
}

static Value *any_element_gather(Case *t) {
    int64_t shape[FR_MAX_RANK];
    int rank = pick_shape(t, shape), axis = (int)pick(t, 0, rank - 1);
    int64_t extent = shape[axis] = pick_extent(t, 20);
    Value *data = viewed_operand(t, types[pick(t, 0, COUNT_OF(types) - 1)], rank, shape, one_in(t, 2));
    shape[axis] = pick_extent(t, 20);
    Shape full = shape_of_extents(rank, shape);
    shape[pick(t, 0, rank - 1)] = 1;
    Tensor indices = random_tensor_between(t->random, one_in(t, 2) ? FR_I32 : FR_I64, rank, shape, (double)-extent,
                                           (double)extent - 1);
    return BUILD(t->b, &op_gather_elements, &(AxisAttrs){axis}, data,
                 build_broadcast(t->b, case_given(t, indices), &full));
}

static Value *any_element_scatter(Case *t) {
    int64_t shape[FR_MAX_RANK];
    int rank = pick_shape(t, shape), axis = (int)pick(t, 0, rank - 1);
    int64_t extent = shape[axis] = pick_extent(t, 20);
    Value *data = viewed_operand(t, FR_F32, rank, shape, false);
    shape[axis] = pick_extent(t, 20);
    Tensor indices = random_tensor_between(t->random, one_in(t, 2) ? FR_I32 : FR_I64, rank, shape, (double)-extent,
                                           (double)extent - 1);
    ScatterAttrs attrs = {.axis = axis, .mode = one_in(t, 2) ? SCATTER_ADD : SCATTER_REPLACE};
    Value *updates = viewed_operand(t, FR_F32, rank, shape, false);
    return BUILD(t->b, &op_scatter_elements, &attrs, data, case_given(t, indices), updates);
}

static Value *any_slices(Case *t) {
    int64_t shape[FR_MAX_RANK];
    const int rank = (int)pick(t, 1, 3), length = (int)pick(t, 1, rank);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = pick(t, 3, 9);
    const fr_type type = one_in(t, 2) ? FR_F32 : types[pick(t, 1, COUNT_OF(types) - 1)];
    Value *data = viewed_operand(t, type, rank, shape, false);
    const int64_t tuples = shape[length - 1] = one_in(t, 10) ? 0 : pick_extent(t, 700);
    Value *indices =
        case_given(t, random_tensor_between(t->random, one_in(t, 2) ? FR_I32 : FR_I64, EXTENTS(tuples, length), -3, 2));
    if (one_in(t, 2))
        return BUILD(t->b, &op_gather_nd, &(GatherNdAttrs){0}, data, indices);
    ScatterAttrs attrs = {.mode = type == FR_F32 && one_in(t, 2) ? SCATTER_ADD : SCATTER_REPLACE};
    return BUILD(t->b, &op_scatter_nd, &attrs, data, indices,
                 viewed_operand(t, type, rank - length + 1, shape + length - 1, false));
}

static Value *short_row_reduction(Case *t) {
    const int64_t columns = pick(t, 1, 17), rows = pick(t, 1, SAMPLES / columns);
    const ReduceFunction function = (ReduceFunction)pick(t, REDUCE_SUM, REDUCE_MEAN_SQUARE);
    if (function != REDUCE_MIN && function != REDUCE_MAX)
        return build_reduce_axis(t->b, function, viewed_operand(t, FR_F32, EXTENTS(rows, columns), false), -1);
    Value *x = build_slice(t->b, hard_values(t, FR_F32), 0, DIM(0), DIM(rows * columns), 1);
    return build_reduce_axis(t->b, function, build_split_axis(t->b, x, 0, DIM(rows), DIM(columns)), -1);
}

/* A long row takes a quicker way, unless it has a NaN or infinities of both signs. */
static Value *long_row_extreme(Case *t) {
    static const float special[] = {NAN, INFINITY, -INFINITY};
    Tensor x = random_tensor(t->random, FR_F32, EXTENTS(pick(t, 1, 9), pick(t, 17, 300)));
    for (int64_t count = pick(t, 0, 8); count > 0; count--)
        ((float *)x.data)[pick(t, 0, tensor_count(&x) - 1)] = special[pick(t, 0, 2)];
    return build_reduce_axis(t->b, one_in(t, 2) ? REDUCE_MIN : REDUCE_MAX, case_given(t, x), -1);
}

/* With what stands around one in a network. A row that is not finite must spoil no other. */
static Value *any_norm(Case *t) {
    const int64_t columns = one_in(t, 10) ? pick(t, 1000, 5000) : 2 + pick_extent(t, 200);
    const int64_t rows = pick(t, 1, columns > 300 ? 3 : 70);
    Tensor given = random_tensor(t->random, FR_F32, EXTENTS(rows, columns));
    if (one_in(t, 3))
        ((float *)given.data)[pick(t, 0, rows * columns - 1)] = one_in(t, 2) ? NAN : INFINITY;
    Value *x = case_given(t, given);
    if (one_in(t, 2))
        x = build_add(t->b, x, viewed_operand(t, FR_F32, EXTENTS(rows, columns), false));
    x = build_norm(t->b, x, -1, 1e-3, one_in(t, 2));
    if (one_in(t, 2))
        x = build_mul(t->b, x, viewed_operand(t, FR_F32, EXTENTS(columns), true));
    if (one_in(t, 2))
        x = build_add(t->b, viewed_operand(t, FR_F32, EXTENTS(one_in(t, 2) ? rows : 1, columns), false), x);
    return one_in(t, 3) ? build_unary(t->b, MAP_RELU, x) : x;
}

/* Every piece of a table is met many times. */
static Value *dense_activation(Case *t) {
    t->tolerance = 5e-7;
    const Tensor x = random_tensor_between(t->random, FR_F32, EXTENTS(20000), -7, 7);
    return build_unary(t->b, t->number % 2 ? MAP_GELU : MAP_SILU, case_given(t, x));
}

static Value *any_top_k(Case *t) {
    static const Shape shapes[] = {{2, {{.value = 13}, {.value = 31}}}, {1, {{.value = SAMPLES}}}};
    const Shape *shape = &shapes[one_in(t, 2)];
    Value *x = build_reshape(t->b, hard_values(t, FR_F32), shape);
    int axis = (int)pick(t, 0, shape->rank - 1);
    TopKAttrs attrs = {.axis = axis, .k = DIM(pick_extent(t, shape->at[axis].value)), .largest = one_in(t, 2)};
    Value *const *results = builder_node(t->b, &op_top_k, &attrs, 1, &x);
    builder_output(t->b, "values", results[0]);
    builder_output(t->b, "places", results[1]);
    t->tolerance = 0;
    return NULL;
}

static Value *any_running_sum(Case *t) {
    int64_t shape[FR_MAX_RANK];
    const int rank = pick_shape(t, shape);
    const CumulateAttrs attrs = {
        .function = REDUCE_SUM, .axis = pick(t, 0, rank - 1), .exclusive = one_in(t, 2), .reverse = one_in(t, 2)};
    t->tolerance = 0;
    return BUILD(t->b, &op_cumulate, &attrs, viewed_operand(t, FR_F32, rank, shape, false));
}

static Value *any_repeat(Case *t) {
    const int64_t rows = pick_extent(t, 5), columns = pick_extent(t, 70), times = pick(t, 2, 3);
    Value *x = viewed_operand(t, FR_F32, EXTENTS(rows, 1, columns, 1), false);
    t->tolerance = 0;
    const Shape full = shape_of_extents(EXTENTS(rows, 2, columns, times));
    return build_broadcast(t->b, x, &full);
}

/* Whole numbers whose powers a float holds, or which overflow. */
static Value *whole_powers(Case *t) {
    Tensor x = random_tensor(t->random, FR_F32, EXTENTS(SAMPLES)),
           y = random_tensor(t->random, FR_F32, EXTENTS(SAMPLES));
    for (int i = 0; i < SAMPLES; i++) {
        const bool of_two = one_in(t, 3);
        ((float *)x.data)[i] = of_two ? 2 : (float)pick(t, -15, 15);
        ((float *)y.data)[i] = (float)(of_two ? pick(t, -126, 130) : pick(t, 0, 6));
    }
    Value *base = case_given(t, x);
    t->tolerance = 0;
    return build_binary(t->b, MAP_POW, base, case_given(t, y));
}

static Value *long_row_reduction(Case *t) {
    Value *x = viewed_operand(t, FR_F32, EXTENTS(pick(t, 1, 2), pick(t, 66000, 70000)), false);
    t->tolerance = 1e-4;
    return build_reduce_axis(t->b, one_in(t, 2) ? REDUCE_MEAN : REDUCE_MAX, x, -1);
}

TEST(every_function_matches_on_hard_values) {
    run_cases(next_function, 320, "region ");
}

TEST(every_cast_matches_on_hard_values) {
    run_cases(next_cast, COUNT_OF(types) * COUNT_OF(types), "region ");
}

TEST(regions_take_broadcasts_transposes_and_reductions) {
    run_cases(any_region, 150, "region ");
}

TEST(reductions_take_any_axes) {
    run_cases(any_reduction, 100, "reduce region ");
    run_cases(pooled_image, 24, "reduce ");
    run_cases(any_extreme, 24, "arg_reduce ");
    run_cases(short_row_reduction, 60, "region ");
    run_cases(long_row_reduction, 2, "reduce ");
}

TEST(copies_take_any_layout) {
    run_cases(any_copy, 60, "copy concat ");
    run_cases(any_gather, 40, "gather ");
    run_cases(any_element_gather, 40, "gather_elements ");
    run_cases(any_element_scatter, 40, "scatter_elements ");
    run_cases(any_slices, 60, "gather_nd scatter_nd ");
}

TEST(top_k_orders_ties_infinities_and_nan) {
    run_cases(any_top_k, 40, "top_k ");
}

TEST(running_sums_go_either_way_along_any_axis) {
    run_cases(any_running_sum, 40, "cumulate ");
}

TEST(elements_are_repeated) {
    run_cases(any_repeat, 30, "copy ");
}

TEST(whole_powers_are_exact) {
    run_cases(whole_powers, 10, "region ");
}

TEST(long_rows_keep_their_nans_and_norms_their_rows) {
    run_cases(long_row_extreme, 30, "region ");
    run_cases(any_norm, 60, "region ");
}

TEST(activations_are_close_everywhere) {
    run_cases(dense_activation, 2, "region ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(long_rows_keep_their_nans_and_norms_their_rows),
        cmocka_unit_test(activations_are_close_everywhere),
        cmocka_unit_test(every_function_matches_on_hard_values),
        cmocka_unit_test(every_cast_matches_on_hard_values),
        cmocka_unit_test(regions_take_broadcasts_transposes_and_reductions),
        cmocka_unit_test(reductions_take_any_axes),
        cmocka_unit_test(copies_take_any_layout),
        cmocka_unit_test(top_k_orders_ties_infinities_and_nan),
        cmocka_unit_test(running_sums_go_either_way_along_any_axis),
        cmocka_unit_test(elements_are_repeated),
        cmocka_unit_test(whole_powers_are_exact),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
