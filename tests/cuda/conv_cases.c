#include "cuda/cases.h"
#include "cuda/operands.h"

#include <math.h>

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

/* Whole, every second pixel of a larger one, some of another's channels, or channels first. */
static Value *add_image_part(Case *c, fr_type type, const int64_t *size, int64_t channels) {
    switch (pick(c, 0, 4)) {
    case 0:
        return build_slice(c->b, add_operand(c, type, false, 1, EXTENTS(size[0], size[1], 2 * size[2], channels)), 2,
                           DIM(1), DIM(size[2]), 2);
    case 1:
        return build_slice(c->b, add_operand(c, type, false, 1, EXTENTS(size[0], size[1], size[2], channels + 16)), 3,
                           DIM(4 * pick(c, 0, 4)), DIM(channels), 1);
    case 2:
        return build_move_axis(c->b, add_operand(c, type, false, 1, EXTENTS(size[0], channels, size[1], size[2])), 1,
                               3);
    default:
        return add_operand(c, type, false, 1, EXTENTS(size[0], size[1], size[2], channels));
    }
}

static Value *add_square_conv(Case *c, Value *x, int64_t columns, int64_t taps, int64_t step) {
    int64_t channels = value_extent(x, -1).value;
    Shape padding = {2, {DIM(taps / 2), DIM(taps / 2)}};
    Value *w = add_operand(c, value_type(x), true, 1 / sqrt((double)(channels * taps * taps)),
                           EXTENTS(columns, taps, taps, channels));
    Value *y = BUILD(c->b, &op_conv, (&(ConvAttrs){{{2, {step, step}}, {2, {1, 1}}, padding, padding}, 1}), x, w);
    return toss(c) ? build_add(c->b, y, add_operand(c, value_type(x), true, 0.5, EXTENTS(columns))) : y;
}

Value *joined_conv_case(Case *c, fr_type type, int64_t size) {
    int64_t image[] = {pick(c, 1, 1 + size), pick(c, 1, 8 * size), pick(c, 2, 8 * size)}, step = pick(c, 1, 2);
    int64_t columns = pick_width(c, 150, false), count = pick(c, 2, MOST_IMAGE_PARTS);
    bool is_sum = one_in(c, 3);
    print_message("%s conv of %ld parts of %ld x %ld x %ld, to %ld channels; step %ld, sum %d\n", type_name(type),
                  count, image[0], image[1], image[2], columns, step, is_sum);
    Value *parts[MOST_IMAGE_PARTS];
    for (int i = 0; i < count; i++)
        parts[i] = add_image_part(c, type, image, i + 1 < count ? 64 * pick(c, 1, 2) : pick_width(c, 100, false));
    if (!is_sum)
        return add_epilogue(
            c, add_square_conv(c, build_concat(c->b, 3, (int)count, parts), columns, toss(c) ? 3 : 1, step));
    int64_t larger[] = {image[0], (image[1] - 1) * step + pick(c, 1, step), (image[2] - 1) * step + pick(c, 1, step)};
    Value *shortcut = add_square_conv(c, add_image_part(c, type, larger, pick_width(c, 100, false)), columns, 1, step);
    return build_unary(c->b, MAP_RELU, build_add(c->b, add_square_conv(c, parts[0], columns, 1, 1), shortcut));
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
