/* Draws a token from each row of logits. */
#pragma once

#include "graph/op.h"

enum {
    SAMPLE_LOGITS,   /* float [R, V] */
    SAMPLE_SETTINGS, /* f32 [R, SAMPLE_SETTING_COUNT] */
    SAMPLE_KEYS,     /* u32 [R, 2], which decide the draw */
    SAMPLE_INPUTS
};

/* They apply in this order. Tokens with equal logits are kept or dropped together. */
enum {
    SAMPLE_TEMPERATURE, /* 0 takes the likeliest token, the first of equals */
    SAMPLE_TOP_K,       /* 0 for all */
    SAMPLE_TOP_P,       /* a token stays if those likelier than it have less than this share of what top-k left */
    SAMPLE_MIN_P,       /* of the likeliest token's probability */
    SAMPLE_SETTING_COUNT
};

enum { SAMPLE_NO_TOKEN = -1 }; /* a logit is NaN, or all are minus infinity */

/* Gives i32 [R]. It is the Gumbel-max method: each token gets noise from the key and its own number, and the best of
 * those that stay wins. So nothing is sorted, and a draw depends on no order of work and on no device. */
extern const Op op_sample;
