#include "formats/layers/blocks.h"

static Value *build_bytes(Builder *b, Value *blocks, int64_t offset, int64_t count) {
    return build_slice(b, blocks, 2, DIM(offset), DIM(count), 1);
}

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

static Value *build_plane(Builder *b, const BlockFormat *format, BitPlane plane, Value *blocks) {
    return build_codes(b, plane, build_bytes(b, blocks, plane.offset, format->values * plane.bits / 8));
}

static Value *build_numbers(Builder *b, const BlockFormat *format, Value *blocks) {
    Value *codes = build_plane(b, format, format->low, blocks);
    if (format->high.bits)
        codes =
            build_add(b, codes, build_scaled(b, build_plane(b, format, format->high, blocks), 1 << format->low.bits));
    if (format->levels) {
        Tensor levels = tensor_over(FR_I8, 1, (int64_t[]){BLOCK_LEVELS}, (void *)format->levels);
        codes = build_gather(b, builder_tensor(b, &levels), build_cast(b, codes, FR_I32), 0);
    }
    codes = build_cast(b, codes, FR_F32);
    return format->zero ? build_with(b, MAP_SUB, codes, format->zero) : codes;
}

static Value *build_scales(Builder *b, const BlockFormat *format, Value *blocks) {
    if (!format->is_power)
        return build_half(b, blocks, format->scale_offset);
    Value *exponents = build_cast(b, build_index(b, blocks, 2, DIM(format->scale_offset)), FR_F64);
    return build_binary(b, MAP_POW, build_like(b, exponents, 2), build_with(b, MAP_SUB, exponents, 128));
}

static Value *for_each_value(Builder *b, Value *of_blocks) {
    return build_unsqueeze(b, build_cast(b, of_blocks, FR_F32), 2);
}

/* Whether the kernels of op_block_matmul read it as it is. */
static bool has_kernels(const BlockFormat *format) {
    BitPlane low = format->low;
    return !format->high.bits && !format->levels && !format->minimum_offset && !format->is_power && low.bits > 1 &&
           format->zero == 1 << (low.bits - 1) &&
           (low.period == 1 || (low.bits == 4 && 2 * low.period == format->values));
}

Value *build_from_blocks(Builder *b, const BlockFormat *format, Value *blocks) {
    Value *scales = build_scales(b, format, blocks), *y;
    if (has_kernels(format) && dim_is_constant(extent_of(blocks, 1))) {
        BlockAttrs attrs = {.bits = format->low.bits,
                            .block_size = format->values,
                            .columns = extent_of(blocks, 1).value * format->values,
                            .split_nibbles = format->low.period > 1,
                            .type = FR_F32};
        return BUILD(b, &op_block_dequantize, &attrs,
                     build_bytes(b, blocks, format->low.offset, format->values * attrs.bits / 8), scales);
    }
    if (format->is_signed)
        y = BUILD(b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32},
                  build_cast(b, build_bytes(b, blocks, format->low.offset, format->values), FR_I8),
                  for_each_value(b, scales));
    else
        y = build_mul(b, build_numbers(b, format, blocks), for_each_value(b, scales));
    if (format->minimum_offset)
        y = build_add(b, y, for_each_value(b, build_half(b, blocks, format->minimum_offset)));
    return build_merge_axes(b, y, 1, 2);
}
