/* A depthwise convolution that runs together with its neighbours. */
#include "cpu/cases.h"

#include <math.h>

static Window square_window(int64_t stride, int64_t padding) {
    const Shape both = {2, {DIM(padding), DIM(padding)}};
    return (Window){{2, {stride, stride}}, {2, {1, 1}}, both, both};
}

static Value *layer(Case *c, Value *x, const Window *window, int64_t side, int64_t columns, int64_t group) {
    const int64_t channels = value_extent(x, -1).value, shape[] = {columns, side, side, group ? group : channels};
    const double bound = 2.0 / (double)(side * (group ? 1 : 4)); /* keeps the values near 1 from layer to layer */
    Value *weights = case_constant(c, random_tensor_between(c->random, FR_F32, 4, shape, -bound, bound));
    Value *y = BUILD(c->b, &op_conv, &((ConvAttrs){*window, group ? channels / group : 1}), x, weights, NULL, NULL);
    y = with_epilogue(c, y);
    if (value_type(y) == FR_F32)
        return y;
    /* A half that rounds the other way passes through the later layers. */
    c->tolerance = fmax(c->tolerance, 4 * type_tolerance(value_type(y)));
    return build_cast(c->b, y, FR_F32);
}

/* Its padding may be deeper than it is, so that some lines read nothing. */
static Value *sliding_layer(Case *c, Value *x) {
    const int64_t channels = value_extent(x, -1).value, side = channels < 16 || toss(c) ? 3 : PICK(c, 5, 7);
    Window window = square_window(pick(c, 1, 2), side / 2);
    if (one_in(c, 3)) {
        window.strides.at[0] = pick(c, 1, 4);
        window.dilations.at[0] = pick(c, 1, 2);
        window.before.at[0] = DIM(pick(c, 0, side + 2));
        window.after.at[0] = DIM(pick(c, 0, side + 2));
    }
    return layer(c, x, &window, side, channels, side == 3 && channels % 16 == 0 && one_in(c, 4) ? 4 : 1);
}

static Value *chain(Case *c) {
    const Window one = square_window(1, 0), strided = square_window(2, 0);
    const int64_t height = pick(c, 28, 44), width = one_in(c, 8) ? pick(c, 113, 130) : pick(c, 14, 24);
    Value *x = viewed_operand(c, FR_F32, 4, (int64_t[]){pick(c, 1, 2), height, width, pick(c, 3, 18)}, false);
    c->bf16_products = one_in(c, 6);
    c->tolerance = c->bf16_products ? 4 * type_tolerance(FR_BF16) : 1e-4;
    for (int blocks = one_in(c, 6) ? 2 : 1; blocks > 0 && !builder_failed(c->b) && value_extent(x, 1).value >= 28;
         blocks--) {
        if (!one_in(c, 4))
            x = layer(c, x, one_in(c, 5) ? &strided : &one, 1, toss(c) ? 16 * pick(c, 1, 2) : pick(c, 3, 40), 0);
        if (one_in(c, 8)) /* then it must be whole */
            case_output(c, x);
        x = sliding_layer(c, x);
        if (builder_failed(c->b) || one_in(c, 4))
            break;
        if (one_in(c, 8))
            case_output(c, x);
        x = layer(c, x, one_in(c, 8) ? &strided : &one, 1, pick(c, 3, 24), 0);
    }
    return x;
}

TEST(bands_give_the_bits_of_whole_images) {
    run_cases(chain, 80, "pointwise+1 pointwise+2 conv+1 depthwise_3x3+1 ");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(bands_give_the_bits_of_whole_images)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
