#include "cuda/cases.h"

#include <math.h>

/* Mostly a multiple of 8, as in real models. */
static int64_t pick_width(Case *c, int64_t most, bool is_plain) {
    return !is_plain && one_in(c, 5) ? pick(c, 1, most) : 8 * pick(c, 1, most / 8);
}

static Value *add_operand(Case *c, fr_type type, bool is_constant, double bound, int rank, const int64_t *shape) {
    type = type == FR_I8 && toss(c) ? FR_U8 : type;
    Tensor tensor = type_is_float(type)
                        ? random_tensor_between(c->random, type, rank, shape, -bound, bound)
                        : random_tensor_between(c->random, type, rank, shape, type_lowest(type), type_highest(type));
    return (is_constant ? case_constant : case_given)(c, tensor);
}

static Value *add_zero_point(Case *c, fr_type type) {
    return build_integer(c->b, type, toss(c) ? (int64_t)type_lowest(type) : pick(c, 0, 127));
}

static Value *add_dequantized(Case *c, Value *codes, double scale, Value *zero) {
    return BUILD(c->b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32}, codes, build_real(c->b, FR_F32, scale), zero);
}

static Value *add_rounded(Case *c, Value *x, double scale) {
    fr_type type = toss(c) ? FR_I8 : FR_U8;
    Value *zero = add_zero_point(c, type);
    Value *codes = BUILD(c->b, &op_quantize, &(QuantizeAttrs){.type = type}, x, build_real(c->b, FR_F32, scale), zero);
    return add_dequantized(c, codes, scale, zero);
}

/* The scales are powers of two, so that ties are many, and every device must give the same codes. */
static Value *add_requantization(Case *c, Value *sums, int rank, const int64_t *shape) {
    Value *y = build_with(c->b, MAP_MUL, build_cast(c->b, sums, FR_F32), 0x1p-12);
    y = add_rounded(
        c, build_add(c->b, y, add_dequantized(c, add_operand(c, FR_I8, true, 0, 1, &shape[rank - 1]), 1, NULL)), 2);
    if (toss(c))
        return y;
    Value *residual = add_operand(c, FR_I8, false, 0, rank, shape);
    y = build_add(c->b, y, add_dequantized(c, residual, 1, add_zero_point(c, value_type(residual))));
    y = build_unary(c->b, MAP_RELU, y);
    return BUILD(c->b, &op_quantize, &(QuantizeAttrs){.type = FR_I8}, y, build_real(c->b, FR_F32, 4));
}

/* Bytes may have zero points. */
static Value *add_product(Case *c, const Op *op, const void *attrs, Value *x, Value *w) {
    if (type_is_float(value_type(x)))
        return BUILD(c->b, op, attrs, x, w);
    Value *x_zero = toss(c) ? add_zero_point(c, value_type(x)) : NULL;
    return BUILD(c->b, op, attrs, x, w, x_zero, one_in(c, 4) ? add_zero_point(c, value_type(w)) : NULL);
}

/* No epilogue, or a bias and then perhaps a residual and an activation. */
static Value *add_epilogue(Case *c, Value *y) {
    static const MapFunction activations[] = {MAP_RELU, MAP_RELU, MAP_GELU, MAP_GELU_TANH, MAP_SILU};
    assert_non_null(y);
    fr_type type = value_type(y);
    int64_t shape[FR_MAX_RANK];
    int rank = value_rank(y);
    for (int axis = 0; axis < rank; axis++)
        shape[axis] = value_extent(y, axis).value;
    if (one_in(c, 4))
        return y;
    if (type == FR_I32)
        return add_requantization(c, y, rank, shape);
    y = build_add(c->b, y, add_operand(c, type, true, 0.5, 1, &shape[rank - 1]));
    if (one_in(c, 2))
        y = build_add(c->b, y, add_operand(c, type, false, 0.5, rank, shape));
    return one_in(c, 4) ? y : build_unary(c->b, activations[pick(c, 0, COUNT_OF(activations) - 1)], y);
}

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
    Value *gate = build_unary(c->b, toss(c) ? MAP_SILU : MAP_GELU, build_slice(c->b, both, 1, DIM(0), DIM(half), 1));
    return add_epilogue(c, build_mul(c->b, gate, build_slice(c->b, both, 1, DIM(half), DIM(half), 1)));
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

typedef struct ConvSetting {
    int spatial;
    int64_t channels, columns, groups; /* the first two for each group */
    int64_t most_taps, size;
    bool is_plain, channels_first, has_infinities;
    bool is_even; /* in the extents of the image and the result */
} ConvSetting;

static Value *add_infinite_image(Case *c, fr_type type, int rank, const int64_t *shape) {
    Tensor image = random_tensor_between(c->random, type, rank, shape, -1, 1);
    for (int i = 0; i < 6; i++)
        element_set_real(type, (char *)image.data + (size_t)pick(c, 0, tensor_count(&image) - 1) * type_size(type),
                         i % 3 ? INFINITY : NAN);
    return case_given(c, image);
}

static Value *add_conv(Case *c, fr_type type, ConvSetting s) {
    ConvAttrs attrs = {{{s.spatial, {0}}, {s.spatial, {0}}, {.rank = s.spatial}, {.rank = s.spatial}}, s.groups};
    int64_t image[FR_MAX_RANK] = {pick(c, 1, 1 + s.size)}, kernel[FR_MAX_RANK] = {s.columns * s.groups};
    int64_t depth = s.channels, longest = s.spatial == 1 ? 100 * s.size : s.spatial == 2 ? 10 + 4 * s.size : 5;
    print_message("%s conv of %ld images, %ld groups of %ld to %ld channels", type_name(type), image[0], s.groups,
                  s.channels, s.columns);
    for (int i = 0; i < s.spatial; i++) {
        int64_t taps = pick(c, 1, s.most_taps), step = pick(c, 1, 2), dilation = one_in(c, 5) ? 2 : 1;
        int64_t before = pick(c, 0, taps - 1), after = s.is_plain ? before : pick(c, 0, taps - 1);
        depth *= kernel[1 + i] = taps;
        image[1 + s.channels_first + i] = (taps - 1) * dilation + pick(c, 1, longest);
        if (s.is_even) {
            int64_t extent = image[1 + i] += image[1 + i] % 2;
            step = s.channels < 8 ? step : 1;
            dilation = 1;
            after += (before + extent + after - taps) / step % 2 ? 0 : step;
        }
        attrs.window.strides.at[i] = step;
        attrs.window.dilations.at[i] = dilation;
        attrs.window.before.at[i] = DIM(before);
        attrs.window.after.at[i] = DIM(after);
        print_message("; %ld+%ld+%ld by %ld taps, step %ld, dilation %ld", before, image[1 + s.channels_first + i],
                      after, taps, step, dilation);
    }
    print_message("\n");
    int last = s.spatial + 1;
    image[s.channels_first ? 1 : last] = s.channels * s.groups;
    kernel[last] = s.channels;
    Value *x = s.has_infinities ? add_infinite_image(c, type, last + 1, image)
                                : add_operand(c, type, false, 1, last + 1, image);
    Value *w = add_operand(c, type, true, 1 / sqrt((double)depth), last + 1, kernel);
    Value *y = add_product(c, &op_conv, &attrs, s.channels_first ? build_move_axis(c->b, x, 1, last) : x, w);
    return s.has_infinities ? y : add_epilogue(c, y);
}

Value *conv_case(Case *c, fr_type type, int64_t size) {
    int64_t groups = one_in(c, 4) ? 2 << pick(c, 0, 3) : 1;
    return add_conv(c, type,
                    (ConvSetting){.spatial = one_in(c, 2) ? 2 : (int)pick(c, 1, 3),
                                  .channels = groups > 1 ? 2 << pick(c, 0, 3) : pick_width(c, 136, false),
                                  .columns = groups > 1 ? 4 << pick(c, 0, 3) : pick_width(c, 200, false),
                                  .groups = groups,
                                  .most_taps = 3,
                                  .size = size,
                                  .channels_first = one_in(c, 8)});
}

Value *plain_conv_case(Case *c, fr_type type, int64_t size) {
    return add_conv(c, type,
                    (ConvSetting){.spatial = (int)pick(c, 1, 2),
                                  .channels = 8 + pick_width(c, 64, true),
                                  .columns = pick_width(c, 64, true),
                                  .groups = 1,
                                  .most_taps = 3,
                                  .size = size,
                                  .is_plain = true});
}

Value *stem_case(Case *c, fr_type type, int64_t size) {
    return add_conv(c, type,
                    (ConvSetting){.spatial = one_in(c, 4) ? 1 : 2,
                                  .channels = pick(c, 1, 4),
                                  .columns = pick_width(c, 96, false),
                                  .groups = 1,
                                  .most_taps = 7,
                                  .size = 2 * size,
                                  .channels_first = one_in(c, 2)});
}

Value *infinite_conv_case(Case *c, fr_type type, int64_t size) {
    bool is_stem = toss(c);
    return add_conv(c, type,
                    (ConvSetting){.spatial = is_stem ? 2 : (int)pick(c, 1, 2),
                                  .channels = is_stem ? pick(c, 1, 4) : 4 * pick(c, 1, 10),
                                  .columns = 8 << pick(c, 0, 2),
                                  .groups = is_stem ? 1 : 4 << pick(c, 0, 1),
                                  .most_taps = is_stem ? 7 : 2,
                                  .size = size,
                                  .has_infinities = true});
}

Value *narrow_conv_case(Case *c, fr_type type, int64_t size) {
    bool is_stem = one_in(c, 3);
    return add_conv(c, type,
                    (ConvSetting){.spatial = (int)pick(c, 1, 2),
                                  .channels = is_stem ? pick(c, 1, 7) : 16 * pick(c, 1, 2) * (type == FR_I8 ? 2 : 1),
                                  .columns = 8 * pick(c, 1, 8),
                                  .groups = 1,
                                  .most_taps = is_stem ? 7 : 4,
                                  .size = size,
                                  .has_infinities = type_is_float(type) && toss(c),
                                  .is_even = true});
}

Value *deconv_case(Case *c, fr_type type, int64_t size) {
    int spatial = (int)pick(c, 1, 3);
    ConvAttrs attrs = {{{spatial, {0}}, {spatial, {0}}, {.rank = spatial}, {.rank = spatial}}, 1};
    int64_t image[FR_MAX_RANK] = {pick(c, 1, 2)}, kernel[FR_MAX_RANK] = {pick_width(c, 24, false)};
    image[spatial + 1] = kernel[spatial + 1] = pick_width(c, 48, false);
    print_message("%s deconv of %ld to %ld channels", type_name(type), image[spatial + 1], kernel[0]);
    for (int i = 0; i < spatial; i++) {
        int64_t step = attrs.window.strides.at[i] = pick(c, 1, 3), taps = kernel[1 + i] = step + pick(c, 0, 2);
        int64_t before = pick(c, 0, taps / 2), after = pick(c, -step, (taps - 1) / 2);
        image[1 + i] = pick(c, 1, 12 * size / spatial);
        attrs.window.dilations.at[i] = 1;
        attrs.window.before.at[i] = DIM(before);
        attrs.window.after.at[i] = DIM(after);
        print_message("; %ld by %ld taps, step %ld, cut by %ld and %ld", image[1 + i], taps, step, before, after);
    }
    print_message("\n");
    Value *x = add_operand(c, type, false, 1, spatial + 2, image),
          *w = add_operand(c, type, true, 0.1, spatial + 2, kernel);
    return add_epilogue(c, BUILD(c->b, &op_deconv, &attrs, x, w));
}

typedef struct Heads {
    int64_t batches, heads, queries, keys;
} Heads;

/* A mask or an addend, for each key or for each score. */
static Value *add_bias(Case *c, fr_type type, Heads h) {
    bool is_full = one_in(c, 2);
    int64_t shape[] = {h.batches, is_full ? h.heads : 1, is_full ? h.queries : 1, h.keys};
    Value *bias = one_in(c, 2) ? add_operand(c, type, false, 2, 4, shape)
                               : case_given(c, random_tensor(c->random, FR_BOOL, 4, shape));
    print_message(", %s %s bias", is_full ? "full" : "key", type_name(value_type(bias)));
    return build_broadcast(c->b, bias, &(Shape){4, {DIM(h.batches), DIM(h.heads), DIM(h.queries), DIM(h.keys)}});
}

Value *attention_case(Case *c, fr_type type, int64_t size) {
    int64_t key_heads = pick(c, 1, 2), head = one_in(c, 2) ? 64 : pick_width(c, 136, false);
    int64_t value_head = one_in(c, 5) ? pick_width(c, 128, false) : head;
    Heads h = {pick(c, 1, 2), key_heads * pick(c, 1, 2), pick(c, 1, 150 * size), pick_width(c, 200 * size, false)};
    AttentionAttrs attrs = {.scale = 4 / sqrt((double)head),
                            .softcap = one_in(c, 8) ? 3 : 0,
                            .causal = one_in(c, 4),
                            .zero_hidden_rows = true};
    attrs.window = one_in(c, attrs.causal ? 2 : 6) ? pick(c, 1, 100) : 0;
    print_message("%s attention of %ld x %ld heads of %ld and %ld, %ld queries, %ld keys, causal %d, window %ld",
                  type_name(type), h.batches, h.heads, head, value_head, h.queries, h.keys, attrs.causal, attrs.window);
    Value *inputs[ATTENTION_INPUTS] = {add_operand(c, type, false, 1, EXTENTS(h.batches, h.queries, h.heads, head))};
    inputs[ATTENTION_K] =
        build_swap_axes(c->b, add_operand(c, type, false, 1, EXTENTS(h.batches, key_heads, h.keys, head)), 1, 2);
    inputs[ATTENTION_V] = add_operand(c, type, false, 1, EXTENTS(h.batches, h.keys, key_heads, value_head));
    if (one_in(c, 2)) {
        inputs[ATTENTION_BIAS] = add_bias(c, type, h);
        attrs.hidden_score = one_in(c, 3) ? -2 : 0;
    }
    if (one_in(c, 4)) {
        print_message(", relative");
        inputs[ATTENTION_RELATIVE] =
            add_operand(c, type, false, 2, EXTENTS(h.batches, h.heads, h.queries, 2 * h.keys - 1));
        attrs.relative_scale = 0.5;
        attrs.relative_offset = DIM(h.keys - 1);
    }
    if (one_in(c, 4)) {
        print_message(", lengths");
        inputs[ATTENTION_LENGTHS] =
            case_given(c, random_tensor_between(c->random, FR_I32, 1, &h.batches, 0, (double)h.keys));
    }
    print_message("\n");
    return builder_op(c->b, &op_attention, &attrs, ATTENTION_INPUTS, inputs);
}
