/* TFLite's operators. Most are TensorFlow's under another name, and the rest have lowerings of the same form. */
#pragma once

#include "formats/tf_ops/control.h"
#include "formats/tflite/model.h"

typedef struct LiteCall {
    TfCall call; /* first, so that a lowering can find the rest: see lite_call */
    const LiteModel *model;
    const LiteGraph *graph;
    const LiteNode *node;
    const TfValue *stored; /* the operands as the file has them, before any is dequantised */
} LiteCall;

/* What a lowering is given in place of quantised operands. */
typedef enum LiteOperands {
    LITE_REALS,        /* their values as f32; its results are quantised again */
    LITE_SHARED_CODES, /* their codes if all have the result's scale and zero point, and otherwise their values */
    LITE_CODES
} LiteOperands;

typedef struct LiteBuiltin {
    const char *name;
    const char *lowering; /* the TfOperator's name, unless that is `name` too */
    /* The options table's fields in order, as "KIND:NAME". Kinds: b (byte), i (i32), B and I (which default to 1),
     * q (i64), f (f32), l (list of i32), s (string). "activation" is applied to the first result. */
    const char *options;
    LiteOperands operands;
    /* If the first result is quantised, this is tried first, on codes. It follows the rounding of TFLite's reference
     * kernels, and returns false for what it does not cover. */
    bool (*on_codes)(TfCall *c);
} LiteBuiltin;

#define LITE_CUSTOM 32

const LiteBuiltin *lite_builtin(int64_t code); /* NULL for a code that is not known */
const TfOperator *lite_find_operator(const char *name);

extern const TfOperator lite_detection_ops[], lite_linear_ops[], lite_recurrent_ops[], lite_simple_ops[],
    lite_structure_ops[];

static inline const LiteCall *lite_call(const TfCall *c) {
    return (const LiteCall *)c;
}

/* Each gives a blank tensor if there is none. */
const LiteTensor *lite_input(const TfCall *c, int index);
const LiteTensor *lite_output(const TfCall *c, int index);

TfBody lite_body(const TfCall *c, const char *attribute);         /* the subgraph that it names */
void lite_update_state(const TfCall *c, int input, Value *value); /* of an operand that is a variable */

typedef enum LiteActivation {
    LITE_NONE,
    LITE_RELU,
    LITE_RELU_N1_TO_1,
    LITE_RELU6,
    LITE_TANH,
    LITE_RELU_0_TO_1 = 256 /* only as an operator of its own */
} LiteActivation;

/* quantization.c */

Value *lite_activated(Builder *b, Value *x, int64_t activation);

bool lite_is_quantized(const LiteTensor *tensor); /* with one scale, in 8 or 16 bits */
double lite_scale(const LiteTensor *tensor);      /* of such a tensor */
bool lite_same_quantization(const LiteTensor *x, const LiteTensor *y);

/* A scalar, or a vector with an element for each channel. The zero point is NULL if it is zero. */
Value *lite_scales(const TfCall *c, const LiteTensor *tensor);
Value *lite_zeros(const TfCall *c, const LiteTensor *tensor);

Value *lite_dequantized(const TfCall *c, const LiteTensor *tensor, Value *codes); /* takes plain values and NULL too */
Value *lite_stored_as(const TfCall *c, const LiteTensor *tensor, Value *x);       /* quantised or cast */

/* A factor as multiplier * 2^(shift - 31). */
typedef struct LiteFactor {
    int32_t multiplier, shift;
} LiteFactor;

LiteFactor lite_factor(double real);
Value *lite_rescaled(Builder *b, Value *x, LiteFactor factor);                        /* of i32 */
Value *lite_rescaled_each(const TfCall *c, Value *x, int count, const double *reals); /* along the last axis */
Value *lite_centred(Builder *b, const LiteTensor *tensor, Value *codes);              /* less the zero point, i32 */
Value *lite_codes(Builder *b, const LiteTensor *tensor, Value *steps, int64_t activation); /* and back, saturating */

/* tables.c: an i16 vector with the sigmoid or tanh, to 15 fractional bits, of each 16-bit number from the lowest. */
Value *lite_squashing_table(const TfCall *c, MapFunction function, int integer_bits);

/* The lowerings on codes. */
bool lite_interpolate_codes(TfCall *c);
bool lite_add_codes(TfCall *c);
bool lite_multiply_codes(TfCall *c);
bool lite_requantize_codes(TfCall *c);
bool lite_leak_codes(TfCall *c);
bool lite_reduce_codes(TfCall *c);
bool lite_product_codes(TfCall *c);
bool lite_lstm_codes(TfCall *c);
