#include "formats/layers/blocks.h"

#include "graph/source.h"

/* f16 [rows, blocks]. Of a constant it is a view where that is aligned, so the file's bytes are not copied. */
static Value *build_half(Builder *b, Value *blocks, int offset) {
    const Tensor *stored = blocks ? blocks->constant : NULL;
    if (stored && stored->buffer && tensor_count(stored) && stored->strides[2] == 1 &&
        ((int64_t)(uintptr_t)stored->data | offset | stored->strides[0] | stored->strides[1]) % 2 == 0) {
        Tensor field = {.type = FR_F16,
                        .rank = 2,
                        .shape = {stored->shape[0], stored->shape[1]},
                        .strides = {stored->strides[0] / 2, stored->strides[1] / 2}};
        tensor_place(&field, stored->buffer, stored->offset + offset);
        return builder_tensor(b, &field);
    }
    Value *low = build_cast(b, build_index(b, blocks, 2, DIM(offset)), FR_U16);
    Value *high = build_cast(b, build_index(b, blocks, 2, DIM(offset + 1)), FR_U16);
    return BUILD(b, &op_bit_cast, &(CastAttrs){.type = FR_F16}, build_add(b, low, build_scaled(b, high, 256)));
}

Value *build_from_blocks(Builder *b, const BlockFormat *format, Value *blocks) {
    BlockFormatId id = block_format_id(format);
    BlockAttrs attrs = {.type = FR_F32};
    attrs.columns = lowering_demand_dim(b, extent_of(blocks, 1), "the blocks in a row") * format->values;
    if (id != BLOCKS_Q4_0 && id != BLOCKS_Q4_0_SEQUENTIAL) {
        attrs.format = id;
        return BUILD(b, &op_block_dequantize, &attrs, blocks);
    }
    /* As codes and scales, which is the form that is saved as tract reads it. */
    attrs.bits = format->low.bits;
    attrs.block_size = format->values;
    attrs.split_nibbles = format->low.period > 1;
    Value *codes = build_slice(b, blocks, 2, DIM(format->low.offset), DIM(format->values / 2), 1);
    return BUILD(b, &op_block_dequantize, &attrs, codes, build_half(b, blocks, format->scale_offset));
}
