/* Pack and Unpack: small codes as a stream of bits. Both regroup digits twice, through single bits. */
#include "formats/layers/blocks.h"
#include "formats/layers/indexing.h"
#include "formats/onnx/operators.h"

#include <string.h>

enum { MOST_DIGITS = 63 };

/* `count` digits in base `radix` make one number, with the least significant first. */
typedef struct Digits {
    int64_t radix, count;
} Digits;

static Value *place_values(Builder *b, Digits digits) {
    int64_t powers[MOST_DIGITS] = {1};
    for (int i = 1; i < digits.count; i++)
        powers[i] = powers[i - 1] * digits.radix;
    return build_integers(b, (int)digits.count, powers);
}

/* Along the last axis of i64 `x`, which is padded with zeros to whole numbers. */
static Value *joined(Builder *b, Value *x, Digits digits) {
    Dim length = extent_of(x, -1), numbers = dim_ceil_div(length, DIM(digits.count));
    x = build_pad_axis(b, x, -1, DIM(0), dim_sub(dim_mul(numbers, DIM(digits.count)), length), NULL);
    x = build_mul(b, build_split_axis(b, x, -1, numbers, DIM(digits.count)), place_values(b, digits));
    return build_squeeze(b, build_reduce_axis(b, REDUCE_SUM, x, -1), -1);
}

static Value *split(Builder *b, Value *x, Digits digits) {
    x = build_div(b, build_unsqueeze(b, x, -1), place_values(b, digits));
    return build_merge_axes(b, build_with(b, MAP_REM, x, (double)digits.radix), rank_of(x) - 2, 2);
}

/* How codes make a group, and how bits do. */
static bool read_groups(const OnnxCall *c, Digits *codes, Digits *bits) {
    bool by_bits = attr_find(c, "bits");
    int64_t width = by_bits ? attr_count(c, "bits", 0) : 1, groups = 1;
    if (!BUILDER_CHECK(c->b, width <= 8 && !(by_bits && attr_find(c, "radix")), "give up to 8 bits, or else a radix"))
        return false;
    *codes = by_bits ? (Digits){1 << width, 1} : (Digits){attr_count(c, "radix", 0), attr_count(c, "group_size", 0)};
    bool fits = codes->radix >= 2 && codes->radix <= 256;
    for (int64_t i = 0; fits && i < codes->count; i++)
        fits = !__builtin_mul_overflow(groups, codes->radix, &groups);
    if (!BUILDER_CHECK(c->b, fits, "the radix must be from 2 to 256, and a group must fit in 63 bits"))
        return false;
    *bits = (Digits){2, 64 - __builtin_clzll((unsigned long long)groups - 1)};
    return true;
}

static void pack_or_unpack(OnnxCall *c) {
    Builder *b = c->b;
    bool packs = c->mode;
    Digits codes, bits;
    fr_type stored = packs ? attr_type(c, "output_type", FR_U8) : type_of(c->in[0]);
    int axis = attr_axis(c, "axis", -1, rank_of(c->in[0]));
    if (!BUILDER_CHECK(b, stored == FR_U8 || stored == FR_U32, "the words must be u8 or u32") ||
        !read_groups(c, &codes, &bits))
        return;
    Digits word = {2, 8 * (int64_t)type_size(stored)};
    Value *x = build_move_axis(b, build_cast(b, c->in[0], FR_I64), axis, -1);
    if (packs) {
        x = joined(b, split(b, joined(b, x, codes), bits), word);
    } else {
        Dim count = build_read_dim(b, c->in[1]);
        builder_require_at_most(b, DIM(0), count, "the count must not be negative");
        count = dim_max(count, DIM(0));
        x = build_slice(b, split(b, joined(b, split(b, x, word), bits), codes), -1, DIM(0), count, 1);
    }
    c->out[0] = build_cast(b, build_move_axis(b, x, -1, axis), packs ? stored : FR_U8);
}

static void dequantize_packed(OnnxCall *c) {
    static const char prefix[] = "gguf:";
    Builder *b = c->b;
    const char *name = attr_text(c, "format", "");
    const BlockFormat *format = strncmp(name, prefix, strlen(prefix)) == 0 ? block_format(name + strlen(prefix)) : NULL;
    if (!format) {
        builder_fail(b, FR_UNSUPPORTED, "the block format '%.40s' is not supported", name);
        return;
    }
    Shape shape = build_read_shape(b, attr_value(c, "shape"));
    if (!BUILDER_CHECK(b, shape.rank && type_of(c->in[0]) == FR_U8, "it needs a shape, and bytes"))
        return;
    Dim rows = shape_product(&shape, 0, shape.rank - 1),
        blocks = dim_div(shape.at[shape.rank - 1], DIM(format->values));
    Value *y = build_from_blocks(b, format, build_reshape(b, c->in[0], SHAPE(rows, blocks, DIM(format->bytes))));
    c->out[0] = build_cast(b, build_reshape(b, y, &shape), attr_type(c, "output_dtype", FR_F32));
}

static const OnnxOperator operators[] = {
    {"DequantizePacked", dequantize_packed, 1, 0, ANY_DEVICE, "format output_dtype shape"},
    {"Pack", pack_or_unpack, 1, true, ANY_DEVICE, "axis bits group_size output_type radix"},
    {"Unpack", pack_or_unpack, 2, false, ANY_DEVICE, "axis bits group_size radix"},
};

const OnnxOperatorSet onnx_packing = OPERATOR_SET("", operators);
