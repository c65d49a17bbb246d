/* Matrix products of floats, bytes and block-quantised weights. */
#include "base/arithmetic.h"
#include "cpu/cases.h"

#include <math.h>

static Value *float_product(Case *t, fr_type type, int64_t rows, int64_t depth, int64_t columns, bool constant) {
    int64_t left[4] = {pick(t, 1, 2), pick(t, 1, 3), rows, depth}, right[4] = {left[0], left[1], depth, columns};
    int left_rank = rows * depth * columns > 20000 ? 2 : (int)pick(t, 2, 4);
    int right_rank = left_rank == 2 || one_in(t, 2) ? 2 : (int)pick(t, 2, 4);
    (one_in(t, 2) ? left : right)[pick(t, 0, 1)] = 1;
    Value *x = viewed_operand(t, type, left_rank, left + 4 - left_rank, false);
    Value *y = viewed_operand(t, type, right_rank, right + 4 - right_rank, constant);
    if (type == FR_F64) {
        t->tolerance = 1e-12;
        return build_matmul(t->b, x, y);
    }
    t->tolerance = 1e-5 * sqrt(1 + (double)depth / 16);
    return with_epilogue(t, build_matmul(t->b, x, y));
}

static Value *any_product(Case *t) {
    int64_t rows = pick_extent(t, 40), depth = one_in(t, 30) ? 0 : pick_extent(t, 70);
    return float_product(t, FR_F32, rows, depth, pick_extent(t, 200), one_in(t, 2));
}

static Value *double_product(Case *t) {
    int64_t rows = pick_extent(t, 250), depth = one_in(t, 30) ? 0 : pick_extent(t, 70);
    return float_product(t, FR_F64, rows, depth, pick_extent(t, 70), one_in(t, 2));
}

/* One extent is past its block, and the work is enough for threads. */
static Value *blocked_product(Case *t) {
    int64_t extents[3] = {pick(t, 1, 14), pick(t, 20, 40), pick(t, 30, 140)};
    int axis = (int)pick(t, 0, 2);
    extents[axis] = pick(t, 400, axis ? 1300 : 600);
    return float_product(t, FR_F32, extents[0], extents[1], extents[2], !one_in(t, 3));
}

static Value *bf16_product(Case *t) {
    int64_t depth = pick_extent(t, one_in(t, 3) ? 1800 : 200), most = depth > 200 ? 40 : 150;
    Value *x = rounded_to_bf16(t, EXTENTS(pick_extent(t, most), depth), false);
    t->tolerance = 1e-5 * sqrt(1 + (double)depth / 16);
    return with_epilogue(t, build_matmul(t->b, x, rounded_to_bf16(t, EXTENTS(depth, pick(t, 1, most)), true)));
}

/* Extents at and beside whole tiles of a tile unit, which takes those two kinds in different ways. */
static int64_t near_multiple(Case *t, int64_t unit, int64_t most) {
    return unit * pick(t, 1, most) + (one_in(t, 3) ? pick(t, -3, 3) : 0);
}

static Value *tiled_byte_product(Case *t) {
    const bool deep = one_in(t, 5);
    int64_t rows = near_multiple(t, 16, deep ? 3 : 8), depth = near_multiple(t, 64, 3) + (deep ? 1536 : 0);
    fr_type left = one_in(t, 3) ? FR_I8 : FR_U8;
    Value *x = viewed_operand(t, left, EXTENTS(rows, depth), false);
    Value *y = viewed_operand(t, FR_I8, EXTENTS(depth, near_multiple(t, 16, deep ? 3 : 6)), true);
    return with_epilogue(t, BUILD(t->b, &op_matmul, NULL, x, y, viewed_operand(t, left, 0, NULL, true), NULL));
}

static Value *byte_product(Case *t) {
    int64_t rows = pick_extent(t, 30), depth = pick_extent(t, one_in(t, 4) ? 1700 : 80), columns = pick_extent(t, 140);
    fr_type left = one_in(t, 2) ? FR_I8 : FR_U8, right = one_in(t, 3) ? FR_U8 : FR_I8;
    Value *x = viewed_operand(t, left, EXTENTS(rows, depth), false);
    Value *y = viewed_operand(t, right, EXTENTS(depth, columns), true);
    Value *zero = one_in(t, 4) ? NULL : viewed_operand(t, left, 0, NULL, one_in(t, 2));
    Value *zeros = one_in(t, 3) ? viewed_operand(t, right, (int)pick(t, 0, 1), &columns, true)
                                : build_real(t->b, right, right == FR_U8 ? 128 : 0);
    return with_epilogue(t, BUILD(t->b, &op_matmul, NULL, x, y, zero, zeros));
}

static Value *product_of_given_bytes(Case *t) {
    int64_t rows = pick_extent(t, 30), depth = pick_extent(t, one_in(t, 4) ? 1700 : 80), columns = pick_extent(t, 140);
    fr_type left = one_in(t, 2) ? FR_I8 : FR_U8, right = one_in(t, 2) ? FR_U8 : FR_I8;
    Value *x = viewed_operand(t, left, EXTENTS(pick(t, 1, 2), rows, depth), false);
    Value *y = viewed_operand(t, right, EXTENTS(pick(t, 1, 2), depth, columns), one_in(t, 4));
    Value *zero = one_in(t, 4) ? NULL : viewed_operand(t, left, 0, NULL, one_in(t, 2));
    Value *zeros = one_in(t, 4) ? NULL : viewed_operand(t, right, (int)pick(t, 0, 1), &columns, one_in(t, 2));
    return with_epilogue(t, BUILD(t->b, &op_matmul, NULL, x, y, zero, zeros));
}

/* Multiples of 1/128 of which every eight include the largest, so that quantising them to bytes loses nothing. */
static Value *exact_activations(Case *t, int64_t rows, int64_t depth) {
    Tensor x = random_tensor(t->random, FR_F32, EXTENTS(rows, depth));
    for (int64_t i = 0; i < rows * depth; i++)
        ((float *)x.data)[i] = (float)(i % depth % 8 ? pick(t, -127, 127) : one_in(t, 2) ? 127 : -127) / 128;
    return case_given(t, x);
}

static Value *block_product(Case *t) {
    BlockAttrs attrs = {.bits = one_in(t, 2) ? 4 : 2 << pick(t, 0, 2),
                        .block_size = one_in(t, 2) ? 32 : 8 << pick(t, 0, 4),
                        .columns = pick_extent(t, 500),
                        .int8_activations = one_in(t, 2),
                        .type = FR_F32};
    attrs.split_nibbles = attrs.bits == 4 && one_in(t, 2);
    int64_t columns = pick_extent(t, 150), blocks = ceil_div(attrs.columns, attrs.block_size);
    Value *x = exact_activations(t, pick_extent(t, columns * blocks < 100 ? 80 : 10), attrs.columns);
    Value *codes = viewed_operand(t, FR_U8, EXTENTS(columns, blocks, attrs.block_size * attrs.bits / 8), true);
    Value *scales = viewed_operand(t, one_in(t, 2) ? FR_F32 : FR_F16, EXTENTS(columns, blocks), true), *zeros = NULL;
    if (one_in(t, 2)) {
        Tensor given = random_tensor_between(t->random, one_in(t, 2) ? FR_U8 : value_type(scales),
                                             EXTENTS(columns, blocks), 0, (1 << attrs.bits) - 1);
        zeros = builder_tensor(t->b, &given);
        tensor_release(&given);
    }
    t->tolerance = 1e-6 * (1 << attrs.bits) * sqrt(1 + (double)attrs.columns / 16);
    return with_epilogue(t, BUILD(t->b, &op_block_matmul, &attrs, x, codes, scales, zeros));
}

static Value *any_blocks(Case *t) {
    return with_epilogue(t, case_blocks(t, (BlockUse)pick(t, BLOCKS_GATHERED, BLOCKS_ROUTED), FR_F32, 40));
}

TEST(every_block_format_is_gathered_multiplied_and_routed) {
    run_cases(any_blocks, 90, "");
}

TEST(products_take_any_layout_and_epilogue) {
    run_cases(any_product, 150, "matmul ");
    run_cases(double_product, 60, "matmul_f64 ");
}

TEST(large_products_are_cut_into_blocks) {
    run_cases(blocked_product, 24, "matmul ");
}

TEST(bf16_products_sum_in_f32) {
    run_cases(bf16_product, 60, "matmul ");
}

TEST(products_of_bytes_are_exact) {
    run_cases(byte_product, 100, "matmul ");
    run_cases(tiled_byte_product, 40, "matmul ");
    run_cases(product_of_given_bytes, 60, "matmul ");
}

TEST(block_quantised_products_match_their_decoded_weights) {
    run_cases(block_product, 120, "block_matmul block_matmul_int8 block_matmul_decoded ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_block_format_is_gathered_multiplied_and_routed),
        cmocka_unit_test(products_take_any_layout_and_epilogue),
        cmocka_unit_test(large_products_are_cut_into_blocks),
        cmocka_unit_test(bf16_products_sum_in_f32),
        cmocka_unit_test(products_of_bytes_are_exact),
        cmocka_unit_test(block_quantised_products_match_their_decoded_weights),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
