/* Operators that TensorFlow lacks, or has in a slightly different form. */
#include "formats/tf_ops/indexing.h"
#include "formats/tflite/operators.h"

static void clamp(TfCall *c) {
    c->out[0] = lite_activated(c->b, c->in[0], c->mode);
}

static void hard_swish(TfCall *c) {
    c->out[0] = build_unary(c->b, MAP_HARD_SWISH, c->in[0]);
}

static void gelu(TfCall *c) {
    c->out[0] = build_unary(c->b, tf_int(c, "approximate", 0) ? MAP_GELU_TANH : MAP_GELU, c->in[0]);
}

static void prelu(TfCall *c) {
    c->out[0] = build_binary(c->b, MAP_PRELU, c->in[0], c->in[1]);
}

static void l2_normalize(TfCall *c) {
    Builder *b = c->b;
    Value *length =
        build_unary(b, MAP_SQRT, build_reduce_axis(b, REDUCE_SUM, build_unary(b, MAP_SQUARE, c->in[0]), -1));
    c->out[0] = build_div(b, c->in[0], build_with(b, MAP_MAX, length, 1e-6));
}

static void bit_cast(TfCall *c) {
    c->out[0] = BUILD(c->b, &op_bit_cast, &(CastAttrs){.type = lite_output(c, 0)->port.type}, c->in[0]);
}

static void as_tensorflow(TfCall *c, const char *name) {
    const TfOperator *op = tf_find_operator(name);
    c->mode = op->mode;
    op->lower(c);
}

/* The shape is an operand, or else an option, where old files write a scalar's as [0]. */
static void reshape(TfCall *c) {
    TfIntegers shape = tf_attr(c->attrs, "new_shape")->integers;
    if (rank_of(c->in[1]) != 1)
        c->in[1] = build_integers(c->b, shape.count == 1 && shape.at[0] == 0 ? 0 : shape.count, shape.at);
    as_tensorflow(c, "Reshape");
}

/* Codes are padded with their zero point. */
static Value *padding_value(const TfCall *c) {
    return type_is_float(type_of(c->in[0])) ? NULL : lite_zeros(c, lite_input(c, 0));
}

static void pad(TfCall *c) {
    c->in[2] = c->in[2] ? c->in[2] : padding_value(c);
    as_tensorflow(c, "Pad");
}

static void space_to_batch(TfCall *c) {
    c->in[3] = padding_value(c);
    as_tensorflow(c, "SpaceToBatchND");
}

static void suppress(TfCall *c) {
    c->attrs = (TfAttrs){1, &(TfAttr){.name = "pad_to_max_output_size", .integer = true}};
    as_tensorflow(c, c->mode == 4 ? "NonMaxSuppressionV4" : "NonMaxSuppressionV5");
    c->attrs = (TfAttrs){0};
}

/* Only the rows that are asked for are dequantised. */
static void embedding_lookup(TfCall *c) {
    Builder *b = c->b;
    const LiteTensor *table = lite_input(c, 1);
    Value *rows = tf_build_gather(b, c->in[1], c->in[0], 0, 0), *zeros = lite_zeros(c, table);
    if (!type_is_float(lite_output(c, 0)->port.type)) {
        c->out[0] = rows;
    } else if (table->quantization.count <= 1 || table->quantization.axis > 0) {
        c->out[0] = lite_dequantized(c, table, rows);
    } else {
        Value *scales = build_along(b, tf_build_gather(b, lite_scales(c, table), c->in[0], 0, 0), 0, rank_of(rows));
        zeros = rank_of(zeros) ? build_along(b, tf_build_gather(b, zeros, c->in[0], 0, 0), 0, rank_of(rows)) : zeros;
        c->out[0] = BUILD(b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32}, rows, scales, zeros);
    }
}

const TfOperator lite_simple_ops[] = {
    TF_OP("BITCAST", bit_cast, 1),
    TF_OP("EMBEDDING_LOOKUP", embedding_lookup, 2),
    TF_OP("GELU", gelu, 1),
    TF_OP("HARD_SWISH", hard_swish, 1),
    TF_OP("L2_NORMALIZATION", l2_normalize, 1),
    TF_OP("NON_MAX_SUPPRESSION_V4", suppress, 5, 4),
    TF_OP("NON_MAX_SUPPRESSION_V5", suppress, 6, 5),
    TF_OP("PAD", pad, 2),
    TF_OP("PRELU", prelu, 2),
    TF_OP("RELU", clamp, 1, LITE_RELU),
    TF_OP("RELU6", clamp, 1, LITE_RELU6),
    TF_OP("RELU_0_TO_1", clamp, 1, LITE_RELU_0_TO_1),
    TF_OP("RELU_N1_TO_1", clamp, 1, LITE_RELU_N1_TO_1),
    TF_OP("RESHAPE", reshape, 1, .flags = TF_LINEAR),
    TF_OP("SPACE_TO_BATCH_ND", space_to_batch, 3),
    {0},
};
