/* ONNX Runtime's small operators. Several were the forerunners of standard ones. */
#include "formats/layers/indexing.h"
#include "formats/layers/windows.h"
#include "formats/onnx/operators.h"

#include <math.h>

static void as_standard(OnnxCall *c) {
    call_as(c, "", c->node->op_type);
}

static void range(OnnxCall *c) {
    c->in[2] = c->in[2] ? c->in[2] : build_like(c->b, c->in[0], 1);
    as_standard(c);
}

static void expand_dims(OnnxCall *c) {
    int64_t axis = demand_int(c, c->in[1], 0, "the axis");
    c->out[0] = build_unsqueeze(c->b, c->in[0], build_axis(c->b, axis, rank_of(c->in[0]) + 1));
}

static void unique(OnnxCall *c) {
    enum { FIRSTS, PLACES, COUNTS };
    Value *x = build_flat(c->b, c->in[0]), *rows = build_unsqueeze(c->b, x, 1);
    call_results(c, builder_node(c->b, &op_unique, &(UniqueAttrs){.sorted = false}, 1, &rows), 3);
    c->out[0] = build_gather(c->b, x, c->out[FIRSTS], 0);
}

static void unfold(OnnxCall *c) {
    int axis = attr_axis(c, "dim", -1, rank_of(c->in[0]));
    FramesAttrs frames = {.axis = axis, .size = attr_count(c, "size", 0), .step = attr_count(c, "step", 1)};
    c->out[0] = build_move_axis(c->b, BUILD(c->b, &op_frames, &frames, c->in[0]), axis + 1, -1);
}

static void inverse(OnnxCall *c) {
    c->out[0] = BUILD(c->b, &op_inverse, NULL, c->in[0]);
}

static void murmur_hash(OnnxCall *c) {
    Value *hashes = BUILD(c->b, &op_murmur_hash, &(HashAttrs){(uint32_t)attr_int(c, "seed", 0)}, c->in[0]);
    c->out[0] = attr_int(c, "positive", 1) ? hashes : BUILD(c->b, &op_bit_cast, &(CastAttrs){.type = FR_I32}, hashes);
}

static void conv_transpose_with_pads(OnnxCall *c) {
    int axes = rank_of(c->in[0]) - 2, count = 2 * axes;
    const Dim *pads = c->in[2] ? build_read_dims(c->b, c->in[2], &count) : NULL;
    BUILDER_CHECK(c->b, count == 2 * axes, "%d pads for %d axes", count, axes);
    c->in[2] = c->in[3];
    call_as(c, "", "ConvTranspose");
    for (int i = 0; pads && i < axes && !builder_failed(c->b); i++) {
        Dim kept = dim_sub(extent_of(c->out[0], i + 2), dim_add(pads[i], pads[axes + i]));
        c->out[0] = build_slice(c->b, c->out[0], i + 2, pads[i], kept, 1);
    }
}

/* Where each box is sampled along one axis, as [boxes, samples] in pixels. The ends are exact. */
static Value *sample_places(Builder *b, Value *boxes, int axis, Dim samples, Dim extent) {
    Value *gaps = build_dim(b, FR_F32, dim_sub(samples, DIM(1))), *last = build_dim(b, FR_F32, dim_sub(extent, DIM(1)));
    Value *from = build_slice(b, boxes, 1, DIM(axis), DIM(1), 1),
          *to = build_slice(b, boxes, 1, DIM(axis + 2), DIM(1), 1);
    Value *index = build_positions(b, FR_F32, samples);
    Value *step = build_div(b, build_mul(b, build_sub(b, to, from), last), build_with(b, MAP_MAX, gaps, 1));
    Value *places = build_add(b, build_mul(b, from, last), build_mul(b, index, step));
    places = build_select(b, build_binary(b, MAP_EQUAL, index, gaps), build_mul(b, to, last), places);
    Value *middle = build_mul(b, build_scaled(b, build_add(b, from, to), 0.5), last);
    return build_select(b, build_with(b, MAP_EQUAL, gaps, 0), middle, places);
}

/* Of channels-last images. `item`, `y` and `x` broadcast to [boxes, rows, columns]. */
static Value *pixels_at(Builder *b, Value *images, Value *item, Value *y, Value *x) {
    Value *row = build_add(b, build_mul(b, item, build_dim(b, FR_I64, extent_of(images, 1))), build_cast(b, y, FR_I64));
    Value *index =
        build_add(b, build_mul(b, row, build_dim(b, FR_I64, extent_of(images, 2))), build_cast(b, x, FR_I64));
    return build_gather(b, build_merge_axes(b, images, 0, 3), index, 0);
}

/* From `low`, at the whole number below `place`, towards `high`. */
static Value *blended(Builder *b, Value *low, Value *high, Value *place) {
    Value *share = build_unsqueeze(b, build_sub(b, place, build_unary(b, MAP_FLOOR, place)), -1);
    return build_add(b, low, build_mul(b, build_sub(b, high, low), share));
}

static Value *bilinear_pixels(Builder *b, Value *images, Value *item, Value *y, Value *x) {
    Value *rows[2];
    for (int i = 0; i < 2; i++) {
        Value *row = build_unary(b, i ? MAP_CEIL : MAP_FLOOR, y);
        rows[i] = blended(b, pixels_at(b, images, item, row, build_unary(b, MAP_FLOOR, x)),
                          pixels_at(b, images, item, row, build_unary(b, MAP_CEIL, x)), x);
    }
    return blended(b, rows[0], rows[1], y);
}

static void crop_and_resize(OnnxCall *c) {
    Builder *b = c->b;
    Shape size = build_read_shape(b, c->in[3]);
    if (!check_rank(b, c->in[0], 4, "the input") || !BUILDER_CHECK(b, size.rank == 2, "the size must have 2 entries"))
        return;
    Value *images = build_channels_last(b, build_cast(b, c->in[0], FR_F32)), *at[2], *inside[2];
    for (int axis = 0; axis < 2; axis++) {
        Dim extent = extent_of(images, axis + 1);
        Value *places = sample_places(b, build_cast(b, c->in[1], FR_F32), axis, size.at[axis], extent);
        places = build_unsqueeze(b, places, 2 - axis);
        inside[axis] =
            build_binary(b, MAP_AND, build_with(b, MAP_GREATER_EQUAL, places, 0),
                         build_binary(b, MAP_LESS_EQUAL, places, build_dim(b, FR_F32, dim_sub(extent, DIM(1)))));
        at[axis] = build_select(b, inside[axis], places, build_like(b, places, 0));
    }
    Value *item = build_along(b, build_cast(b, c->in[2], FR_I64), 0, 3);
    Value *y = attr_choice(c, "mode", 0, CHOICES("bilinear", "nearest"))
                   ? pixels_at(b, images, item, build_unary(b, MAP_ROUND, at[0]), build_unary(b, MAP_ROUND, at[1]))
                   : bilinear_pixels(b, images, item, at[0], at[1]);
    y = build_select(b, build_unsqueeze(b, build_binary(b, MAP_AND, inside[0], inside[1]), -1), y,
                     build_like(b, y, attr_real(c, "extrapolation_value", 0)));
    c->out[0] = build_cast(b, build_channels_first(b, y), type_of(c->in[0]));
}

/* Bars each token that once followed the tokens with which the sequence now ends. */
static void bar_repeated_grams(OnnxCall *c) {
    Builder *b = c->b;
    int64_t size = attr_count(c, "ngram_size", 0);
    Value *scores = c->in[1];
    Dim length = extent_of(c->in[0], 1), vocabulary = extent_of(scores, 1), context = DIM(size - 1);
    /* A sequence that is too short still has a frame. Frames that reach into the padding match nothing. */
    Value *tokens = build_pad_axis(b, c->in[0], 1, DIM(size), DIM(0), build_like(b, c->in[0], -1));
    Value *grams = BUILD(b, &op_frames, (&(FramesAttrs){.axis = 1, .size = size, .step = 1}), tokens);
    Value *ending = build_unsqueeze(b, build_slice(b, tokens, 1, dim_add(length, DIM(1)), context, 1), 1);
    Value *agree = build_binary(b, MAP_EQUAL, build_slice(b, grams, 2, DIM(0), context, 1), ending);
    agree = build_concat(
        b, 2, VALUE_LIST(agree, build_with(b, MAP_GREATER_EQUAL, build_slice(b, grams, 2, DIM(0), DIM(1), 1), 0)));
    Value *barred = build_select(b, build_reduce(b, REDUCE_MIN, agree, axis_range(2, 3), false),
                                 build_index(b, grams, 2, context), build_dim(b, type_of(tokens), vocabulary));
    Value *y =
        BUILD(b, &op_scatter_elements, &(ScatterAttrs){.axis = 1}, build_pad_axis(b, scores, 1, DIM(0), DIM(1), NULL),
              barred, build_broadcast_like(b, build_like(b, scores, -INFINITY), barred));
    c->out[0] = build_slice(b, y, 1, DIM(0), vocabulary, 1);
}

/* A word's characters are the positive numbers of its row. Each filter keeps its highest response along the word. */
static void word_embedding(OnnxCall *c) {
    enum { WORDS, FILTERS, BIAS, CHARACTERS };
    Builder *b = c->b;
    Value *words = c->in[WORDS], *weights = build_squeeze(b, c->in[FILTERS], 1);
    ConvAttrs attrs = {.window = window_plain(1), .groups = 1};
    Value *y = BUILD(b, &op_conv, &attrs, build_gather(b, c->in[CHARACTERS], words, 0), weights);
    y = build_unary(b, MAP_TANH, build_add(b, y, c->in[BIAS]));
    Value *present = build_unsqueeze(b, build_with(b, MAP_GREATER, words, 0), 2);
    Value *lengths = build_reduce_axis(b, REDUCE_SUM, build_cast(b, present, FR_I32), 1);
    Value *last = build_with(b, MAP_MAX, build_sub(b, lengths, build_dim(b, FR_I32, extent_of(weights, 1))), 0);
    Value *within = build_binary(b, MAP_LESS_EQUAL, build_iota(b, FR_I32, SHAPE(extent_of(y, 1), DIM(1)), 0), last);
    y = build_reduce(b, REDUCE_MAX, build_select(b, within, y, build_like(b, y, -INFINITY)), axis_range(1, 2), false);
    c->out[0] = build_select(b, build_index(b, present, 1, DIM(0)), y, build_like(b, y, 0));
}

static const OnnxOperator operators[] = {
    {"ConvTransposeWithDynamicPads", conv_transpose_with_pads, 2, 0, ANY_DEVICE,
     "auto_pad dilations group kernel_shape output_padding strides"},
    {"CropAndResize", crop_and_resize, 4, 0, ANY_DEVICE, "extrapolation_value mode"},
    {"ExpandDims", expand_dims, 2, 0, ANY_DEVICE, ""},
    {"GatherND", as_standard, 2, 0, ANY_DEVICE, ""},
    {"Inverse", inverse, 1, 0, HOST_ONLY, ""},
    {"MurmurHash3", murmur_hash, 1, 0, HOST_ONLY, "positive seed"},
    {"NGramRepeatBlock", bar_repeated_grams, 2, 0, ANY_DEVICE, "ngram_size"},
    {"Pad", as_standard, 2, 0, ANY_DEVICE, "mode"},
    {"Range", range, 2, 0, ANY_DEVICE, ""},
    {"Trilu", as_standard, 1, 0, ANY_DEVICE, "upper"},
    {"UnfoldTensor", unfold, 1, 0, ANY_DEVICE, "dim size step"},
    {"Unique", unique, 1, 0, HOST_ONLY, ""},
    {"WordConvEmbedding", word_embedding, 4, 0, ANY_DEVICE, "char_embedding_size conv_window_size embedding_size"},
};

const OnnxOperatorSet onnx_utilities = OPERATOR_SET(CONTRIBUTED, operators);
