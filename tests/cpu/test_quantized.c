/* What lies between the products of a quantised model. Every result is exact. */
#include "cpu/cases.h"

#include <math.h>

enum { MOST_VALUES = 12 };

typedef struct Coding {
    fr_type type;
    Value *scale, *zero;
} Coding;

static Coding any_coding(Case *t, double scale) {
    fr_type type = one_in(t, 2) ? FR_I8 : FR_U8;
    double zero = type_lowest(type) + (double)pick(t, 0, 255);
    return (Coding){type, build_real(t->b, FR_F32, scale), one_in(t, 4) ? NULL : build_real(t->b, type, zero)};
}

static Value *encoded(Case *t, Value *x, Coding coding) {
    return BUILD(t->b, &op_quantize, &(QuantizeAttrs){.type = coding.type}, x, coding.scale, coding.zero);
}

static Value *decoded(Case *t, Value *codes, Coding coding) {
    return BUILD(t->b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32}, codes, coding.scale, coding.zero);
}

static Coding usual_coding(Case *t) {
    return any_coding(t, random_real(t->random, 0.005, 0.05));
}

static Value *coded_input(Case *t, int64_t rows, int64_t columns) {
    Coding coding = usual_coding(t);
    return decoded(t, viewed_operand(t, coding.type, EXTENTS(rows, columns), false), coding);
}

static Value *any_step(Case *t, Value *x, Value *y) {
    static const MapFunction unary[] = {MAP_RELU, MAP_SQUARE, MAP_ABS}, binary[] = {MAP_ADD, MAP_MUL, MAP_MAX};
    if (one_in(t, 5))
        return build_reverse(t->b, x, (int)pick(t, 0, 1));
    if (one_in(t, 3))
        return build_unary(t->b, unary[pick(t, 0, 2)], x);
    return BUILD(t->b, &op_map, &(MapAttrs){binary[pick(t, 0, 2)]}, x, y);
}

static Value *doubled(Case *t, Value *x) {
    ResizeAttrs attrs = {.extent = dim_mul(DIM(2), value_extent(x, 0)), .filter = RESIZE_NEAREST};
    return BUILD(t->b, &op_resize, &attrs, x);
}

/* Values are read any number of times, and most are quantised on their way. */
static Value *any_network(Case *t) {
    int64_t rows = pick_extent(t, 40), columns = pick_extent(t, 150), count = 0;
    Value *values[MOST_VALUES];
    for (int64_t inputs = pick(t, 1, 2); count < inputs;)
        values[count++] = coded_input(t, rows, columns);
    for (int64_t end = pick(t, 3, MOST_VALUES); count < end; count++) {
        Coding coding = usual_coding(t);
        Value *y = any_step(t, values[count - pick(t, 1, count > 1 ? 2 : 1)], values[pick(t, 0, count - 1)]);
        values[count] = one_in(t, 5) ? y : decoded(t, encoded(t, y, coding), coding);
    }
    t->tolerance = 0;
    if (one_in(t, 2))
        builder_output(t->b, "floats", values[pick(t, 0, count - 1)]);
    Value *parts[] = {values[count - 1], values[pick(t, 0, count - 1)]};
    Value *last = one_in(t, 2)   ? parts[0]
                  : one_in(t, 3) ? doubled(t, parts[0])
                                 : build_concat(t->b, (int)pick(t, 0, 1), 2, parts);
    return encoded(t, last, usual_coding(t));
}

/* A residual connection, whose terms may be broadcast, or come through an activation that becomes a table. */
static Value *residual_sum(Case *t) {
    int64_t rows = pick_extent(t, 30), columns = pick_extent(t, 400);
    Value *x = coded_input(t, rows, columns);
    Value *y = coded_input(t, one_in(t, 5) ? 1 : rows, one_in(t, 5) ? 1 : columns);
    if (one_in(t, 2)) {
        Coding coding = usual_coding(t);
        y = decoded(t, encoded(t, build_unary(t->b, MAP_ABS, y), coding), coding);
    }
    Value *sum = build_add(t->b, x, y);
    return encoded(t, one_in(t, 2) ? sum : build_unary(t->b, MAP_RELU, sum), usual_coding(t));
}

static float near_a_tie(Case *t, float scale) {
    static const float special[] = {0, INFINITY, -INFINITY, NAN, 3e38f, -1e-30f};
    if (one_in(t, 20))
        return special[pick(t, 0, COUNT_OF(special) - 1)];
    float x = ((float)pick(t, -256, 255) + 0.5f) * scale;
    return one_in(t, 2) ? x : nextafterf(x, one_in(t, 2) ? INFINITY : -INFINITY);
}

static Value *ties(Case *t) {
    float scale = (float)exp2(one_in(t, 4) ? random_real(t->random, -100, 100) : random_real(t->random, -12, 4));
    Tensor x = random_tensor(t->random, FR_F32, EXTENTS(2001));
    for (int64_t i = 0; i < tensor_count(&x); i++)
        ((float *)x.data)[i] = near_a_tie(t, scale);
    return encoded(t, case_given(t, x), any_coding(t, scale));
}

/* Scales that are no powers of two, and so many sums that some fall within an estimate's margin. Half of the offsets
 * put every few sums on a tie. */
static Value *requantized_product(Case *t) {
    const bool slides = one_in(t, 3), on_ties = one_in(t, 2);
    const int64_t columns = pick(t, 2, 150), depth = slides ? 1 : pick(t, 1, 8), side = slides ? 3 : 1;
    const Coding coding = any_coding(t, on_ties ? (double)pick(t, 3, 12) : random_real(t->random, 0.3, 3));
    Value *x = viewed_operand(t, one_in(t, 2) ? FR_U8 : FR_I8,
                              EXTENTS(1, pick(t, 3, 9), pick(t, 3, 80), slides ? columns : depth), false);
    Value *weights =
        case_constant(t, random_tensor_between(t->random, FR_I8, EXTENTS(columns, side, side, depth), -3, 3));
    const ConvAttrs attrs = {{{2, {1, 1}}, {2, {1, 1}}, {.rank = 2}, {.rank = 2}}, slides ? columns : 1};
    Value *y = build_cast(t->b, BUILD(t->b, &op_conv, &attrs, x, weights, NULL, NULL), FR_F32);
    y = on_ties
            ? build_with(t->b, MAP_MUL, y, 0.5)
            : build_mul(t->b, y, case_constant(t, random_tensor_between(t->random, FR_F32, 1, &columns, -0.3, 0.3)));
    const double reach = one_in(t, 4) ? 3000 : 50;
    Value *offsets =
        case_constant(t, random_tensor_between(t->random, on_ties ? FR_I32 : FR_F32, 1, &columns, -reach, reach));
    t->tolerance = 0;
    return encoded(t, build_add(t->b, y, build_cast(t->b, offsets, FR_F32)), coding);
}

TEST(codes_pass_through_maps_views_and_joins) {
    run_cases(any_network, 80, "region concat ");
    run_cases(residual_sum, 120, "region ");
}

TEST(quotients_round_as_a_division_would) {
    run_cases(ties, 60, "region ");
    run_cases(requantized_product, 60, "pointwise ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(codes_pass_through_maps_views_and_joins),
        cmocka_unit_test(quotients_round_as_a_division_would),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
