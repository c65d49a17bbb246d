/* Weights that are quantised in blocks. The codes stay as the file has them. */
#include "base/arithmetic.h"
#include "formats/onnx/operators/quantized.h"

enum { CODES, SCALES, ZEROS };
enum { ACCURACY_INT8 = 4 };

static BlockAttrs block_attrs(const OnnxCall *c, int64_t columns, int64_t usual_block, fr_type type) {
    BlockAttrs attrs = {.bits = attr_int(c, "bits", 4),
                        .block_size = attr_count(c, "block_size", usual_block),
                        .columns = columns,
                        .type = type};
    if (attrs.bits != 2 && attrs.bits != 4 && attrs.bits != 8) {
        builder_fail(c->b, FR_UNSUPPORTED, "codes of %lld bits are not supported", (long long)attrs.bits);
        attrs.bits = 8;
    }
    return attrs;
}

/* The first `count` codes that each row of `bytes` holds, low bits first. */
static Value *unpacked(Builder *b, Value *bytes, int64_t bits, Dim count) {
    Value *shifts = build_scaled(b, build_positions(b, FR_U8, DIM(8 / bits)), (double)bits);
    Value *shifted = build_binary(b, MAP_SHIFT_RIGHT, build_unsqueeze(b, bytes, -1), shifts);
    Value *codes = build_merge_axes(b, build_with(b, MAP_AND, shifted, (1 << bits) - 1), -2, 2);
    return build_slice(b, codes, -1, DIM(0), count, 1);
}

static void block_operands(Builder *b, const BlockAttrs *attrs, Dim rows, Quantized given, Value **operands) {
    Dim blocks = DIM(ceil_div(attrs->columns, attrs->block_size));
    operands[CODES] = build_reshape(b, given.codes, SHAPE(rows, blocks, DIM(attrs->block_size * attrs->bits / 8)));
    operands[SCALES] = build_reshape(b, given.scale, SHAPE(rows, blocks));
    operands[ZEROS] =
        given.zero ? build_reshape(b, given.zero, SHAPE(rows, dim_div(count_of(given.zero), rows))) : NULL;
    if (given.zero && type_of(given.zero) == FR_U8)
        operands[ZEROS] = unpacked(b, operands[ZEROS], attrs->bits, blocks);
}

/* Each column names the block whose scale and zero point it takes. */
static Value *regrouped_weights(Builder *b, const BlockAttrs *attrs, Value *const *operands, Value *groups) {
    Dim columns = DIM(attrs->columns);
    groups = build_slice(b, groups, 0, DIM(0), columns, 1);
    Value *codes = build_cast(b, unpacked(b, build_merge_axes(b, operands[CODES], 1, 2), attrs->bits, columns), FR_F32);
    Value *zeros = operands[ZEROS] ? build_cast(b, build_gather(b, operands[ZEROS], groups, 1), FR_F32)
                                   : build_real(b, FR_F32, 1 << (attrs->bits - 1));
    Value *scales = build_cast(b, build_gather(b, operands[SCALES], groups, 1), FR_F32);
    return build_cast(b, build_mul(b, build_sub(b, codes, zeros), scales), attrs->type);
}

static void matmul_n_bits(OnnxCall *c) {
    Builder *b = c->b;
    if (attr_int(c, "weight_prepacked", 0))
        builder_fail(b, FR_UNSUPPORTED, "weights that were packed for another engine's kernels are not supported");
    BlockAttrs attrs = block_attrs(c, attr_count(c, "K", 0), 0, type_of(c->in[0]));
    attrs.int8_activations = attr_int(c, "accuracy_level", 0) == ACCURACY_INT8;
    Value *inputs[4] = {c->in[0]}, *groups = c->in[4];
    block_operands(b, &attrs, DIM(attr_count(c, "N", 0)), (Quantized){c->in[1], c->in[2], c->in[3]}, inputs + 1);
    Value *y =
        groups ? build_matmul(b, c->in[0], build_swap_axes(b, regrouped_weights(b, &attrs, inputs + 1, groups), 0, 1))
               : builder_op(b, &op_block_matmul, &attrs, c->in[3] ? 4 : 3, inputs);
    c->out[0] = build_biased(b, y, c->in[5]);
}

static Value *gathered_bytes(const OnnxCall *c, Quantized table, Value *indices) {
    Builder *b = c->b;
    BlockAttrs attrs = block_attrs(c, 0, 128, type_of(table.scale));
    attrs.columns = lowering_demand_dim(b, extent_of(table.codes, 1), "the length of a row") * (8 / attrs.bits);
    Dim padding = DIM((round_up(attrs.columns, attrs.block_size) - attrs.columns) * attrs.bits / 8);
    table.codes = build_pad_axis(b, table.codes, 1, DIM(0), padding, NULL);
    Value *inputs[4] = {indices};
    block_operands(b, &attrs, extent_of(table.codes, 0), table, inputs + 1);
    return builder_op(b, &op_block_gather, &attrs, table.zero ? 4 : 3, inputs);
}

static Value *gathered_elements(const OnnxCall *c, Quantized table, Value *indices) {
    Builder *b = c->b;
    Value *block = build_with(b, MAP_DIV, build_positions(b, FR_I64, extent_of(table.codes, 1)),
                              (double)attr_count(c, "block_size", 128));
    Value *codes = build_gather(b, build_cast(b, table.codes, FR_I8), indices, 0);
    Value *scales = build_gather(b, build_gather(b, table.scale, indices, 0), block, -1);
    Value *zeros =
        table.zero ? build_gather(b, build_gather(b, build_cast(b, table.zero, FR_I8), indices, 0), block, -1) : NULL;
    return build_dequantized(b, (Quantized){codes, scales, zeros}, -1, type_of(scales));
}

static void gather_block_quantized(OnnxCall *c) {
    Quantized table = {c->in[0], c->in[2], c->in[3]};
    fr_type type = type_of(table.codes);
    if (rank_of(table.codes) != 2 || attr_axis(c, "gather_axis", 0, 2) != 0 ||
        attr_axis(c, "quantize_axis", 1, 2) != 1 || (type != FR_U8 && type != FR_U4 && type != FR_I4))
        builder_fail(c->b, FR_UNSUPPORTED,
                     "only whole rows of an integer matrix, with blocks along them, can be gathered");
    c->out[0] = (type == FR_U8 ? gathered_bytes : gathered_elements)(c, table, c->in[1]);
}

static const OnnxOperator operators[] = {
    {"GatherBlockQuantized", gather_block_quantized, 3, 0, ANY_DEVICE, "bits block_size gather_axis quantize_axis"},
    {"MatMulNBits", matmul_n_bits, 3, 0, ANY_DEVICE, "K N accuracy_level bits block_size weight_prepacked"},
};

const OnnxOperatorSet onnx_blocks = OPERATOR_SET(CONTRIBUTED, operators);
