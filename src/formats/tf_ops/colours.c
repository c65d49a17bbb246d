/* Colour spaces and adjustments, of images whose last axis is red, green and blue. */
#include "formats/tf_ops/call.h"

typedef struct Hsv {
    Value *hue, *saturation, *value; /* each keeps the last axis */
} Hsv;

static Value *channel(Builder *b, Value *image, int index) {
    return build_slice(b, image, -1, DIM(index), DIM(1), 1);
}

static Value *where_positive(Builder *b, Value *guard, Value *x) {
    return build_select(b, build_with(b, MAP_GREATER, guard, 0), x, build_like(b, x, 0));
}

static Hsv to_hsv(Builder *b, Value *image) {
    Value *red = channel(b, image, 0), *green = channel(b, image, 1), *blue = channel(b, image, 2);
    Value *top = build_binary(b, MAP_MAX, red, build_binary(b, MAP_MAX, green, blue));
    Value *range = build_sub(b, top, build_binary(b, MAP_MIN, red, build_binary(b, MAP_MIN, green, blue)));
    Value *leaders[] = {red, green, blue}, *sixths = NULL;
    for (int i = 2; i >= 0; i--) {
        Value *lean = build_div(b, build_sub(b, leaders[(i + 1) % 3], leaders[(i + 2) % 3]), range);
        lean = build_with(b, MAP_ADD, lean, 2 * i);
        sixths = sixths ? build_select(b, build_binary(b, MAP_EQUAL, leaders[i], top), lean, sixths) : lean;
    }
    Value *hue = where_positive(b, range, build_with(b, MAP_DIV, sixths, 6));
    hue = build_select(b, build_with(b, MAP_LESS, hue, 0), build_with(b, MAP_ADD, hue, 1), hue);
    return (Hsv){hue, where_positive(b, top, build_div(b, range, top)), top};
}

static Value *clamped_to_unit(Builder *b, Value *x) {
    return build_clamp(b, x, build_like(b, x, 0), build_like(b, x, 1));
}

/* Each channel's share is a trapezium over the hue, upside down for red. */
static Value *to_rgb(Builder *b, Hsv colour) {
    static const double centres[] = {3, 2, 4}, signs[] = {1, -1, -1}, offsets[] = {-1, 2, 2};
    Value *channels[3];
    for (int i = 0; i < 3; i++) {
        Value *distance = build_unary(b, MAP_ABS, build_with(b, MAP_SUB, build_scaled(b, colour.hue, 6), centres[i]));
        Value *share = clamped_to_unit(b, build_with(b, MAP_ADD, build_scaled(b, distance, signs[i]), offsets[i]));
        Value *tint = build_with(b, MAP_ADD, build_mul(b, colour.saturation, build_with(b, MAP_SUB, share, 1)), 1);
        channels[i] = build_mul(b, tint, colour.value);
    }
    return build_concat(b, -1, 3, channels);
}

static void rgb_to_hsv(TfCall *c) {
    Hsv colour = to_hsv(c->b, c->in[0]);
    c->out[0] = build_concat(c->b, -1, VALUE_LIST(colour.hue, colour.saturation, colour.value));
}

static void hsv_to_rgb(TfCall *c) {
    Builder *b = c->b;
    c->out[0] = to_rgb(b, (Hsv){channel(b, c->in[0], 0), channel(b, c->in[0], 1), channel(b, c->in[0], 2)});
}

/* The least and the greatest channel keep their values, whatever their sign. */
static void adjust_hue(TfCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *low = build_reduce_axis(b, REDUCE_MIN, x, -1), *one = build_like(b, x, 1);
    Hsv colour = to_hsv(b, x);
    Value *hue = build_with(b, MAP_MOD, build_add(b, colour.hue, build_cast(b, c->in[1], type_of(x))), 1);
    c->out[0] = build_add(b, to_rgb(b, (Hsv){hue, one, build_sub(b, colour.value, low)}), low);
}

static void adjust_saturation(TfCall *c) {
    Builder *b = c->b;
    Hsv colour = to_hsv(b, c->in[0]);
    colour.saturation = clamped_to_unit(b, build_mul(b, colour.saturation, build_cast(b, c->in[1], type_of(c->in[0]))));
    c->out[0] = to_rgb(b, colour);
}

static void adjust_contrast(TfCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0];
    if (!check_rank_between(b, x, 3, FR_MAX_RANK, "the image"))
        return;
    Value *mean = build_reduce(b, REDUCE_MEAN, x, axis_range(rank_of(x) - 3, rank_of(x) - 1), true);
    c->out[0] = build_add(b, build_mul(b, build_sub(b, x, mean), build_cast(b, c->in[1], type_of(x))), mean);
}

const TfOperator tf_colour_ops[] = {
    TF_OP("AdjustContrastv2", adjust_contrast, 2),
    TF_OP("AdjustHue", adjust_hue, 2),
    TF_OP("AdjustSaturation", adjust_saturation, 2),
    TF_OP("HSVToRGB", hsv_to_rgb, 1),
    TF_OP("RGBToHSV", rgb_to_hsv, 1),
    {0},
};
