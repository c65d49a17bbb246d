/* What ONNX Runtime's quantisers write beside affine products and MatMulNBits. */
#include "base/arithmetic.h"
#include "formats/layers/indexing.h"
#include "formats/onnx/operators/quantized.h"

/* bitsandbytes' FP4 and NF4. */
static const float levels[2][16] = {
    {0, 1.0F / 192, 2.0F / 3, 1, 1.0F / 3, 0.5F, 1.0F / 6, 0.25F, -0.0F, -1.0F / 192, -2.0F / 3, -1, -1.0F / 3, -0.5F,
     -1.0F / 6, -0.25F},
    {-1, -0.6961928F, -0.52507305F, -0.39491749F, -0.28444138F, -0.18477343F, -0.091050036F, 0, 0.0795803F, 0.1609302F,
     0.2461123F, 0.33791524F, 0.44070983F, 0.562617F, 0.72295684F, 1},
};

/* Blocks run on through the rows of [N, K], and a byte's high half comes first. */
static void matmul_bnb4(OnnxCall *c) {
    Builder *b = c->b;
    int64_t rows = attr_count(c, "N", 0), columns = attr_count(c, "K", 0), block = attr_count(c, "block_size", 0);
    int64_t kind = attr_needed_int(c, "quant_type"), blocks = ceil_div(rows * columns, block);
    if (!BUILDER_CHECK(b, (kind == 0 || kind == 1) && block % 2 == 0, "quant_type must be 0 or 1, and block_size even"))
        return;
    Tensor table = tensor_over(FR_F32, 1, (int64_t[]){16}, (void *)levels[kind]);
    Value *bytes = build_slice(b, build_flat(b, c->in[1]), 0, DIM(0), DIM(ceil_div(rows * columns, 2)), 1);
    bytes = build_pad_axis(b, bytes, 0, DIM(0), dim_sub(DIM(blocks * block / 2), count_of(bytes)), NULL);
    Value *codes =
        build_stack(b, 1, VALUE_LIST(build_with(b, MAP_SHIFT_RIGHT, bytes, 4), build_with(b, MAP_AND, bytes, 15)));
    codes = build_cast(b, build_reshape(b, codes, SHAPE(DIM(blocks), DIM(block))), FR_I32);
    Value *weights = build_mul(b, build_gather(b, builder_tensor(b, &table), codes, 0),
                               build_cast(b, build_reshape(b, c->in[2], SHAPE(DIM(blocks), DIM(1))), FR_F32));
    weights = build_slice(b, build_flat(b, weights), 0, DIM(0), DIM(rows * columns), 1);
    weights = build_cast(b, build_reshape(b, weights, SHAPE(DIM(rows), DIM(columns))), type_of(c->in[0]));
    c->out[0] = build_matmul(b, c->in[0], attr_int(c, "transB", 1) ? build_swap_axes(b, weights, 0, 1) : weights);
}

enum { IDS, SEGMENTS, WORD_TABLE, POSITION_TABLE, SEGMENT_TABLE, GAIN, BIAS, MASK, SCALES, ZEROS = SCALES + 5 };

/* Only the rows that `indices` picks are dequantised; all if it is NULL. */
static Value *parameter(const OnnxCall *c, int input, Value *indices) {
    Quantized x = {c->in[input], c->in[SCALES + input - WORD_TABLE], c->in[ZEROS + input - WORD_TABLE]};
    x.codes = indices ? build_gather(c->b, x.codes, indices, 0) : x.codes;
    return build_dequantized(c->b, x, 0, FR_F32);
}

static void embed_and_norm(OnnxCall *c) {
    Builder *b = c->b;
    Value *ids = c->in[IDS];
    Value *sum = build_add(b, parameter(c, WORD_TABLE, ids),
                           parameter(c, POSITION_TABLE, build_positions(b, FR_I32, extent_of(ids, 1))));
    sum = c->in[SEGMENTS] ? build_add(b, sum, parameter(c, SEGMENT_TABLE, c->in[SEGMENTS])) : sum;
    Value *y = build_norm(b, sum, -1, attr_real(c, "epsilon", 1e-12F), false);
    c->out[0] = build_add(b, build_mul(b, y, parameter(c, GAIN, NULL)), parameter(c, BIAS, NULL));
    c->out[1] = c->in[MASK] ? build_reduce(b, REDUCE_SUM, c->in[MASK], axis_range(1, 2), false)
                            : build_full(b, FR_I32, SHAPE(extent_of(ids, 0)), 0);
}

static const OnnxOperator operators[] = {
    {"MatMulBnb4", matmul_bnb4, 3, 0, ANY_DEVICE, "K N block_size quant_type training_mode transB"},
    {"QEmbedLayerNormalization", embed_and_norm, 1, 0, ANY_DEVICE, "epsilon mask_index_type"},
};

const OnnxOperatorSet onnx_quantizers = OPERATOR_SET(CONTRIBUTED, operators);
