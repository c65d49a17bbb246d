/* Matrix products, convolutions and block-quantised weights, with their epilogues. */
#include "base/arithmetic.h"
#include "gpu/cases.h"

/* The reference rounds a half before its epilogue, and a sum's error does not shrink with its result. */
static void end_with_epilogue(Case *c, Value *y) {
    if (!y)
        return;
    fr_type type = value_type(y);
    c->looseness = type_size(type) > 2 ? 10 : 2;
    if (chance(c, 70))
        y = build_add(c->b, y, case_operand(c, type, SHAPE(value_extent(y, -1))));
    if (chance(c, 40))
        y = build_unary(c->b, MAP_RELU, build_add(c->b, y, case_operand(c, type, y->fact.shape)));
    case_output(c, y);
}

static void make_matmul(Case *c, fr_type type, Dim rows, Dim depth, Dim columns) {
    Dim batch = case_extent(c, 1, 3);
    Value *x = case_input(c, type, SHAPE(batch, rows, depth), (Contents){0});
    Shape shape = chance(c, 50) ? SHAPE(depth, columns) : SHAPE(fixed_extent(c, 1, 2), batch, depth, columns);
    Dim swapped = shape.at[shape.rank - 1];
    shape.at[shape.rank - 1] = shape.at[shape.rank - 2];
    shape.at[shape.rank - 2] = swapped;
    Value *y = build_swap_axes(c->b, case_operand(c, type, shape), -1, -2);
    if (chance(c, 40))
        y = BUILD(c->b, &op_copy, NULL, y);
    end_with_epilogue(c, build_matmul(c->b, x, y));
}

PROPERTY(matmul_covers_every_tile, 2, 150) {
    fr_type type = chance(c, 85) ? float_type(c) : (fr_type)PICK(c, FR_I32, FR_I64, FR_U32);
    Dim rows = case_extent(c, 0, 300), depth = case_extent(c, 0, 100), columns = case_extent(c, 1, 300);
    make_matmul(c, type, rows, depth, columns);
}

PROPERTY(matmul_of_few_rows_or_great_depth, 2, 100) {
    fr_type type = float_type(c);
    Dim rows = case_extent(c, 1, c->number % 2 ? 4 : 40), depth = case_extent(c, 500, 2500);
    make_matmul(c, type, rows, depth, case_extent(c, 1, 70));
}

static fr_type small_integer_type(Case *c) {
    return (fr_type)PICK(c, FR_I8, FR_U8, FR_U8, FR_I16);
}

PROPERTY(integer_matmul_subtracts_zero_points, 2, 40) {
    Dim rows = case_extent(c, 1, 70), depth = case_extent(c, 1, 200), columns = case_extent(c, 1, 70);
    fr_type left = small_integer_type(c), right = small_integer_type(c);
    Value *x = case_input(c, left, SHAPE(DIM(2), rows, depth), (Contents){0});
    Value *y = case_operand(c, right, SHAPE(depth, columns));
    Value *x_zeros = case_operand(c, left, chance(c, 50) ? SHAPE(rows, DIM(1)) : (Shape){0});
    Value *y_zeros = chance(c, 70) ? case_operand(c, right, SHAPE(columns)) : NULL;
    end_with_epilogue(c, BUILD(c->b, &op_matmul, NULL, x, y, x_zeros, y_zeros));
}

static void make_conv(Case *c, const Op *op, int64_t groups, int64_t inputs, int64_t results) {
    int axes = PICK(c, 1, 2, 2, 2, 3), reach = axes == 1 ? 150 : axes == 2 ? 20 : 4;
    ConvAttrs attrs = {{{.count = axes}, {.count = axes}, {.rank = axes}, {.rank = axes}}, groups};
    Shape image = {axes + 2, {case_extent(c, 1, 2)}}, kernel = {axes + 2, {DIM(groups * results)}};
    bool pointwise = chance(c, 15);
    for (int axis = 0; axis < axes; axis++) {
        int64_t taps = pointwise ? 1 : pick(c, 1, 9 - 2 * axes), dilation = PICK(c, 1, 1, 1, 2);
        attrs.window.strides.at[axis] = pointwise ? 1 : PICK(c, 1, 1, 2, 3);
        attrs.window.dilations.at[axis] = dilation;
        attrs.window.before.at[axis] = DIM(pick(c, op == &op_deconv ? -1 : 0, taps / 2));
        attrs.window.after.at[axis] = DIM(pick(c, op == &op_deconv ? -1 : 0, (taps - 1) / 2));
        kernel.at[1 + axis] = DIM(taps);
        image.at[1 + axis] = case_extent(c, (taps - 1) * dilation + 1, (taps - 1) * dilation + reach);
    }
    image.at[axes + 1] = DIM(groups * inputs);
    kernel.at[axes + 1] = DIM(inputs);
    fr_type type = chance(c, 80) ? float_type(c) : small_integer_type(c);
    Value *operands[4] = {case_input(c, type, image, (Contents){0})};
    operands[1] = case_operand(c, type, kernel);
    if (!type_is_float(type)) {
        operands[2] = case_operand(c, type, (Shape){0});
        operands[3] = case_operand(c, type, chance(c, 50) ? SHAPE(kernel.at[0]) : (Shape){0});
    }
    end_with_epilogue(c, builder_op(c->b, op, &attrs, COUNT_OF(operands), operands));
}

PROPERTY(conv_takes_any_window, 2, 120) {
    int64_t groups = PICK(c, 1, 1, 2), inputs = draw_extent(c->random, 1, 24);
    make_conv(c, &op_conv, groups, inputs, draw_extent(c->random, 9, 70));
}

PROPERTY(conv_with_small_groups_is_direct, 2, 120) {
    bool depthwise = c->number % 4;
    int64_t groups = draw_extent(c->random, 2, depthwise ? 100 : 8), inputs = depthwise ? 1 : pick(c, 1, 4);
    make_conv(c, &op_conv, groups, inputs, depthwise ? 1 : draw_extent(c->random, 1, 8));
}

PROPERTY(deconv_spreads_its_input, 2, 80) {
    int64_t groups = PICK(c, 1, 1, 4), inputs = PICK(c, 1, 3, 8);
    make_conv(c, &op_deconv, groups, inputs, PICK(c, 1, 4, 12));
}

/* The GPU packs a constant matrix, and expands any other. */
static Value *stored_operand(Case *c, fr_type type, Shape shape, Contents contents) {
    int64_t extents[FR_MAX_RANK];
    assert_true(shape_extents(&shape, extents));
    return c->number % 3 ? case_constant(c, contents_tensor(c, type, shape.rank, extents, &contents, NULL))
                         : case_input(c, type, shape, contents);
}

/* Fills in the three operands of a matrix of `rows`. With split nibbles they are views of Q4_0's 18-byte blocks. */
static BlockAttrs block_matrix(Case *c, Dim rows, fr_type type, Value **operands) {
    BlockAttrs attrs = {
        .bits = 4, .block_size = 32, .columns = 32 * pick(c, 1, 40), .split_nibbles = c->number % 2, .type = type};
    if (!attrs.split_nibbles) {
        attrs.bits = PICK(c, 2, 4, 4, 8);
        attrs.block_size = PICK(c, 4, 16, 32, 128);
        attrs.columns = draw_extent(c->random, 1, 1000);
    }
    Dim blocks = DIM(ceil_div(attrs.columns, attrs.block_size)), bytes = DIM(attrs.block_size * attrs.bits / 8);
    Dim lead = DIM(attrs.split_nibbles ? 2 : 0);
    Value *stored = stored_operand(c, FR_U8, SHAPE(rows, blocks, dim_add(bytes, lead)), (Contents){.high = 255});
    operands[0] = build_slice(c->b, stored, 2, lead, bytes, 1);
    double most = 1.0 / (1 << attrs.bits);
    operands[1] = stored_operand(c, type, SHAPE(rows, blocks), (Contents){.low = -most, .high = most});
    if (!attrs.split_nibbles && chance(c, 60))
        operands[2] =
            stored_operand(c, chance(c, 50) ? FR_U8 : type, SHAPE(rows, blocks), (Contents){.high = 1 / most - 1});
    return attrs;
}

PROPERTY(block_matmul_decodes_every_layout, 2, 100) {
    fr_type type = float_type(c);
    Value *operands[4] = {0};
    BlockAttrs attrs = block_matrix(c, fixed_extent(c, 1, 150), type, operands + 1);
    Shape shape = SHAPE(case_extent(c, 1, c->number % 4 < 2 ? 4 : 150), DIM(attrs.columns));
    operands[0] = case_input(c, type, chance(c, 90) ? shape : SHAPE(shape.at[1]), (Contents){0});
    end_with_epilogue(c, builder_op(c->b, &op_block_matmul, &attrs, COUNT_OF(operands), operands));
}

PROPERTY(block_gather_decodes_rows, 1, 20) {
    Value *operands[4] = {0};
    Dim rows = fixed_extent(c, 1, 50);
    BlockAttrs attrs = block_matrix(c, rows, float_type(c), operands + 1);
    operands[0] = case_input(c, FR_I64, SHAPE(case_extent(c, 1, 9)), (Contents){.bound = rows});
    case_output(c, builder_op(c->b, &op_block_gather, &attrs, COUNT_OF(operands), operands));
}

static fr_type narrow_float(Case *c) {
    return (fr_type)PICK(c, FR_F32, FR_F16, FR_F16);
}

/* A float that may be rounded meets weights that are rounded to halves too. */
static void end_with_blocks(Case *c, BlockUse use) {
    Value *y = case_blocks(c, use, narrow_float(c), c->number % 5 ? 40 : 300);
    c->tolerance = y && ATTRS(y->producer, BlockAttrs)->int8_activations ? type_tolerance(FR_F16) : 0;
    case_output(c, y);
}

PROPERTY(every_block_format_multiplies, 2, 120) {
    end_with_blocks(c, BLOCKS_MULTIPLIED);
}

PROPERTY(every_block_format_is_routed, 1, 60) {
    end_with_blocks(c, BLOCKS_ROUTED);
}

PROPERTY(every_block_format_is_gathered, 1, 30) {
    end_with_blocks(c, BLOCKS_GATHERED);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(matmul_covers_every_tile),
        cmocka_unit_test(matmul_of_few_rows_or_great_depth),
        cmocka_unit_test(integer_matmul_subtracts_zero_points),
        cmocka_unit_test(conv_takes_any_window),
        cmocka_unit_test(conv_with_small_groups_is_direct),
        cmocka_unit_test(deconv_spreads_its_input),
        cmocka_unit_test(block_matmul_decodes_every_layout),
        cmocka_unit_test(block_gather_decodes_rows),
        cmocka_unit_test(every_block_format_multiplies),
        cmocka_unit_test(every_block_format_is_routed),
        cmocka_unit_test(every_block_format_is_gathered),
    };
    return cmocka_run_group_tests(tests, NULL, close_test_gpu);
}
