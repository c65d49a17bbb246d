/* Reductions, norms, running totals, sorting and the FFT. */
#include "gpu/cases.h"

static void make_reduction(Case *c, Shape shape, int64_t axes) {
    ReduceAttrs attrs = {(ReduceFunction)(c->number % REDUCE_FUNCTION_COUNT), axes, chance(c, 50)};
    bool extreme = attrs.function == REDUCE_MIN || attrs.function == REDUCE_MAX || attrs.function >= REDUCE_ARGMIN;
    fr_type type = extreme ? any_type(c) : number_type(c);
    Contents contents = {.awkward = extreme && chance(c, 50)};
    if (type_is_float(type) && attrs.function == REDUCE_PRODUCT)
        contents = (Contents){.low = 0.999, .high = 1.001};
    c->looseness = type_size(type) > 2 ? 30 : 1; /* sums of up to 10^5 terms */
    case_output(c, BUILD(c->b, &op_reduce, &attrs, case_input(c, type, shape, contents)));
}

PROPERTY(reductions_take_any_set_of_axes, 5, 240) {
    int rank = (int)pick(c, 1, 5);
    Shape shape = case_shape(c, rank, c->number % REDUCE_FUNCTION_COUNT >= REDUCE_ARGMIN, 50000);
    make_reduction(c, shape, pick(c, 1, (1 << rank) - 1));
}

PROPERTY(long_reductions_are_cut_into_parts, 2, 80) {
    Dim few = case_extent(c, 1, 6), many = case_extent(c, 1000, 70000);
    bool along_rows = chance(c, 50);
    make_reduction(c, along_rows ? SHAPE(few, many) : SHAPE(many, few), along_rows ? 2 : 1);
}

static Shape rows_of_any_length(Case *c) {
    int longest = PICK(c, 40, 1000, 5000, 40000);
    return SHAPE(case_extent(c, 0, 3), case_extent(c, 1, 60000 / longest), case_extent(c, longest / 40, longest));
}

PROPERTY(softmax_is_scaled_masked_and_stable, 2, 80) {
    fr_type type = float_type(c);
    Shape shape = rows_of_any_length(c);
    Value *x = build_with(c->b, MAP_MUL, case_input(c, type, shape, (Contents){.low = 90, .high = 100}), 2);
    if (chance(c, 50))
        x = build_select(c->b, case_operand(c, FR_BOOL, SHAPE(shape.at[2])), x, build_like(c->b, x, -1e4));
    bool log = chance(c, 50);
    Value *y = build_softmax(c->b, x, PICK(c, 1, 2, 2, 2), log);
    case_output(c, log ? y : build_with(c->b, MAP_MUL, y, 64)); /* or an error would hide below the tolerance */
}

PROPERTY(norms_fuse_with_residual_gain_and_bias, 2, 80) {
    fr_type type = float_type(c);
    Shape shape = rows_of_any_length(c);
    shape.at[2] = dim_add(shape.at[2], DIM(8)); /* a shorter row's variance can be so small that rounding decides it */
    Value *x = case_input(c, type, shape, (Contents){0}), *sum = build_add(c->b, x, case_operand(c, type, shape));
    Value *y = build_norm(c->b, sum, 2, 1e-5, chance(c, 50));
    y = build_mul(c->b, y, case_operand(c, type, SHAPE(shape.at[2])));
    case_output(c, build_add(c->b, y, case_operand(c, type, SHAPE(shape.at[2]))));
    if (chance(c, 50))
        case_output(c, sum);
    if (chance(c, 30))
        case_output(c, build_reduce_axis(c->b, REDUCE_MAX, sum, 2));
}

PROPERTY(an_instance_norm_reads_channels_last, 1, 8) {
    Shape shape = SHAPE(case_extent(c, 1, 2), case_extent(c, 1100, 20000), fixed_extent(c, 2, 9));
    Value *rows = build_swap_axes(c->b, case_input(c, float_type(c), shape, (Contents){0}), 1, 2);
    case_output(c, build_norm(c->b, rows, 2, 1e-5, false));
}

PROPERTY(running_totals_go_either_way, 2, 60) {
    Shape shape = case_shape(c, (int)pick(c, 1, 3), 0, 20000);
    CumulateAttrs attrs = {chance(c, 70) ? REDUCE_SUM : REDUCE_PRODUCT, pick(c, 0, shape.rank - 1), chance(c, 50),
                           chance(c, 50)};
    fr_type type = number_type(c);
    Contents contents = type_is_float(type) ? (Contents){.low = 0.999, .high = 1.001} : (Contents){0};
    c->looseness = type_size(type) > 2 ? 10 : 1;
    case_output(c, BUILD(c->b, &op_cumulate, &attrs, case_input(c, type, shape, contents)));
}

PROPERTY(top_k_is_sorted_and_stable, 2, 60) {
    int longest = c->number % 3 == 0 ? 9000 : PICK(c, 10, 300, 2048);
    Shape shape = SHAPE(case_extent(c, 0, 3), case_extent(c, 1, 4), fixed_extent(c, 1, 3));
    TopKAttrs attrs = {.axis = pick(c, 0, 2), .largest = chance(c, 50)};
    shape.at[attrs.axis] = case_extent(c, longest / 4, longest);
    attrs.k = dim_min(shape.at[attrs.axis], DIM(PICK(c, 1, 5, 100, 3000, 9000)));
    case_outputs(c, &op_top_k, &attrs, VALUE_LIST(case_input(c, number_type(c), shape, (Contents){.awkward = 3})));
}

PROPERTY(fft_takes_any_length, 2, 60) {
    static const int lengths[] = {512, 400, 1, 2, 97, 2048, 6000, 4096, 8192, 30, 2 * 1009};
    Dim length = chance(c, 20) ? case_extent(c, 1, 200) : DIM(lengths[c->number % COUNT_OF(lengths)]);
    fr_type type = float_type(c);
    Value *x = case_input(c, type, SHAPE(case_extent(c, 0, 5), length, DIM(2)), (Contents){0});
    c->looseness = type_size(type) > 2 ? 20 : 1;
    case_output(c, BUILD(c->b, &op_fft, &(FftAttrs){chance(c, 50)}, x));
}

PROPERTY(stft_reads_overlapping_frames, 1, 10) {
    FramesAttrs attrs = {.axis = 0, .size = PICK(c, 64, 400), .step = PICK(c, 16, 33, 160)};
    Value *signal = case_input(c, FR_F32, SHAPE(case_extent(c, 400, 2000), DIM(2)), (Contents){0});
    c->looseness = 10;
    case_output(c, BUILD(c->b, &op_fft, &(FftAttrs){0}, BUILD(c->b, &op_frames, &attrs, signal)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reductions_take_any_set_of_axes),
        cmocka_unit_test(long_reductions_are_cut_into_parts),
        cmocka_unit_test(softmax_is_scaled_masked_and_stable),
        cmocka_unit_test(norms_fuse_with_residual_gain_and_bias),
        cmocka_unit_test(an_instance_norm_reads_channels_last),
        cmocka_unit_test(running_totals_go_either_way),
        cmocka_unit_test(top_k_is_sorted_and_stable),
        cmocka_unit_test(fft_takes_any_length),
        cmocka_unit_test(stft_reads_overlapping_frames),
    };
    return cmocka_run_group_tests(tests, NULL, close_test_gpu);
}
