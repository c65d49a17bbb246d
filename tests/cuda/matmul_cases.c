#include "cuda/cases.h"
#include "cuda/operands.h"

#include <math.h>

static Value *add_matrices(Case *c, fr_type type, bool is_constant, double bound, int64_t batches, int64_t rows,
                           int64_t columns, bool is_transposed) {
    if (!is_transposed)
        return add_operand(c, type, is_constant, bound, EXTENTS(batches, rows, columns));
    return build_swap_axes(c->b, add_operand(c, type, is_constant, bound, EXTENTS(batches, columns, rows)), 1, 2);
}

static Value *any_matmul(Case *c, fr_type type, int64_t size, bool is_plain) {
    int64_t batches = pick(c, 1, 3), rows = pick(c, 1, 200 * size), columns = pick_width(c, 200 + 100 * size, is_plain);
    int64_t depth = pick_width(c, one_in(c, 2) ? 700 : 200, is_plain), b_batches = one_in(c, 3) ? batches : 1;
    print_message("%s matmul %ld x %ld x %ld by %ld x %ld\n", type_name(type), batches, rows, depth, b_batches,
                  columns);
    Value *x = add_matrices(c, type, false, 1, batches, rows, depth, !is_plain && one_in(c, 6));
    Value *w = add_matrices(c, type, !one_in(c, 4), 1 / sqrt((double)depth), b_batches, depth, columns, one_in(c, 2));
    return add_epilogue(c, add_product(c, &op_matmul, NULL, x, w));
}

Value *matmul_case(Case *c, fr_type type, int64_t size) {
    return any_matmul(c, type, size, false);
}

Value *plain_matmul_case(Case *c, fr_type type, int64_t size) {
    return any_matmul(c, type, size, true);
}

Value *gated_case(Case *c, fr_type type, int64_t size) {
    int64_t rows = pick(c, 1, one_in(c, 4) ? 8 : 200 * size), half = pick_width(c, 100 + 50 * size, false);
    int64_t depth = pick_width(c, 400, true);
    print_message("%s gated matmul %ld x %ld by 2 x %ld\n", type_name(type), rows, depth, half);
    Value *w = add_matrices(c, type, true, 1 / sqrt((double)depth), 1, depth, 2 * half, one_in(c, 2));
    Value *both = build_matmul(c->b, add_operand(c, type, false, 1, EXTENTS(rows, depth)), build_squeeze(c->b, w, 0));
    if (toss(c))
        both = build_add(c->b, both, add_operand(c, type, true, 0.5, EXTENTS(2 * half)));
    Value *gate = build_unary(c->b, toss(c) ? MAP_SILU : MAP_GELU, build_slice(c->b, both, 1, DIM(0), DIM(half), 1));
    return add_epilogue(c, build_mul(c->b, gate, build_slice(c->b, both, 1, DIM(half), DIM(half), 1)));
}

static Value *add_layer(Case *c, Value *x, int64_t columns) {
    fr_type type = value_type(x);
    int64_t depth = value_extent(x, -1).value;
    Value *w = add_matrices(c, type, true, 1 / sqrt((double)depth), 1, depth, columns, toss(c));
    Value *y = build_matmul(c->b, x, build_squeeze(c->b, w, 0));
    return toss(c) ? build_add(c->b, y, add_operand(c, type, true, 0.5, EXTENTS(columns))) : y;
}

/* Whole numbers, which no device rounds. Some rows lie far from zero, and some of those are level. */
static Value *add_hard_rows(Case *c, fr_type type, int64_t batches, int64_t rows, int64_t width) {
    Tensor tensor = random_tensor(c->random, type, EXTENTS(batches, rows, width));
    int64_t mean = 0, spread = 0;
    for (int64_t i = 0; i < batches * rows * width; i++) {
        mean = i % width ? mean : one_in(c, 40) ? pick(c, -250, 250) : pick(c, -8, 8);
        spread = i % width ? spread : one_in(c, 60) ? 0 : pick(c, 1, 4);
        element_set_real(type, (char *)tensor.data + (size_t)i * type_size(type),
                         (double)(mean + pick(c, -spread, spread)));
    }
    Tensor identity = random_tensor(c->random, type, EXTENTS(width, width));
    for (int64_t i = 0; i < width * width; i++)
        element_set_real(type, (char *)identity.data + (size_t)i * type_size(type), i % (width + 1) == 0);
    return build_matmul(c->b, case_given(c, tensor), case_constant(c, identity));
}

Value *normed_case(Case *c, fr_type type, int64_t size) {
    Builder *b = c->b;
    int64_t batches = pick(c, 1, 2), rows = pick(c, 1, 100 * size), width = 32 * pick(c, 1, 6 * size);
    int64_t columns = pick_width(c, 100 + 100 * size, false);
    bool is_hard = toss(c), is_rms = one_in(c, 3), gates = one_in(c, 4), is_residual = toss(c);
    print_message("%s norm of %ld x %ld x %ld before %ld columns; hard %d, rms %d, gated %d, residual %d\n",
                  type_name(type), batches, rows, width, columns, is_hard, is_rms, gates, is_residual);
    Value *x = is_hard ? add_hard_rows(c, type, batches, rows, width)
                       : build_add(b, add_layer(c, add_operand(c, type, false, 1, EXTENTS(batches, rows, 72)), width),
                                   add_operand(c, type, false, 1, EXTENTS(batches, rows, width)));
    Value *normed = build_norm(b, x, -1, 1e-5, is_rms);
    if (!one_in(c, 4)) {
        normed = build_mul(b, normed, add_operand(c, type, true, 1.5, EXTENTS(width)));
        normed = toss(c) ? build_add(b, normed, add_operand(c, type, true, 0.5, EXTENTS(width))) : normed;
    }
    Value *y = add_layer(c, normed, gates ? 2 * columns : columns);
    if (gates)
        y = build_mul(b, build_unary(b, MAP_SILU, build_slice(b, y, 2, DIM(0), DIM(columns), 1)),
                      build_slice(b, y, 2, DIM(columns), DIM(columns), 1));
    else if (toss(c))
        y = build_unary(b, MAP_GELU, y);
    return is_residual ? build_add(b, add_layer(c, y, width), normed) : y;
}

/* Each row's first is the largest code, so that with a scale of a power of two, rounding the row changes nothing. */
static Tensor draw_fp8(Case *c, fr_type type, int64_t rows, int64_t depth) {
    Tensor tensor = random_tensor(c->random, type, EXTENTS(rows, depth));
    for (int64_t i = 0, exponent = 0; i < rows * depth; i++) {
        uint8_t code = i % depth ? (uint8_t)(pick(c, 0, 0x7e) | pick(c, 0, 1) << 7) : 0x7e;
        exponent = i % depth ? exponent : pick(c, -10, -8);
        double number = type == FR_U8 ? code : ldexp(element_real(FR_F8E4M3FN, &code), (int)exponent);
        element_set_real(type, (char *)tensor.data + (size_t)i * type_size(type), number);
    }
    return tensor;
}

Value *fp8_case(Case *c, fr_type type, int64_t size) {
    int64_t rows = pick(c, 1, one_in(c, 4) ? 8 : 200 * size), columns = pick_width(c, 200 + 100 * size, false);
    int64_t depth = 16 * pick(c, 1, 60);
    print_message("%s matmul in FP8, %ld x %ld by %ld\n", type_name(type), rows, depth, columns);
    BlockAttrs attrs = {.bits = 8,
                        .block_size = depth,
                        .float_codes = FLOAT_CODES_E4M3,
                        .columns = depth,
                        .half_activations = true,
                        .fp8_activations = true,
                        .type = type};
    Value *codes = build_unsqueeze(c->b, case_constant(c, draw_fp8(c, FR_U8, columns, depth)), 1);
    Value *scales = add_operand(c, FR_F32, true, 0.01 / sqrt((double)depth), EXTENTS(columns, 1));
    return add_epilogue(
        c, BUILD(c->b, &op_block_matmul, &attrs, case_given(c, draw_fp8(c, type, rows, depth)), codes, scales));
}
