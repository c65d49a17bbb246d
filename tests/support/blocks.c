#include "support/cases.h"

#include <math.h>

static void set_half(unsigned char *at, double number) {
    uint16_t half = f32_to_f16((float)number);
    at[0] = (unsigned char)half;
    at[1] = (unsigned char)(half >> 8);
}

static float largest_value(const BlockFormat *format, const unsigned char *block) {
    BlockChunk chunk;
    float values[BLOCK_CHUNK], largest = 0;
    blocks_unpack(format, block, format->values, &chunk);
    chunk_decode(&format->layout, &chunk, format->values, values);
    for (int i = 0; i < format->values; i++)
        largest = isnan(values[i]) ? INFINITY : fmaxf(largest, fabsf(values[i]));
    return largest;
}

/* Any bits, until the values are at most `bound`. Most formats keep their scales where the table says. */
static void draw_block(Case *c, const BlockFormat *format, double bound, unsigned char *block) {
    const BlockLayout *layout = &format->layout;
    double scale = bound / (layout->levels ? 128 : ldexp(1, layout->bits)) / (layout->has_subscales ? 64 : 1);
    if (format->values == 1) {
        element_set_real(layout->kind == CODE_F32   ? FR_F32
                         : layout->kind == CODE_F16 ? FR_F16
                                                    : FR_BF16,
                         block, random_real(c->random, -bound, bound));
        return;
    }
    do {
        for (int i = 0; i < format->bytes; i++)
            block[i] = (unsigned char)pick(c, 0, 255);
        if (layout->scales == SCALE_POWER)
            block[format->scale_offset] = power_exponent((float)(bound / random_real(c->random, 12, 40)));
        else if (layout->span < format->values)
            for (int i = 0; i < format->values / layout->span; i++)
                block[i] = (unsigned char)pick(c, 0, 3);
        else
            set_half(block + format->scale_offset, random_real(c->random, -scale, scale));
        if (layout->minima)
            set_half(block + format->minimum_offset, random_real(c->random, -scale, scale));
    } while (largest_value(format, block) > bound);
}

static Value *draw_part(Case *c, const BlockFormat *format, int64_t rows, int64_t depth) {
    Tensor blocks = random_tensor(c->random, FR_U8, EXTENTS(rows, depth / format->values, format->bytes));
    for (int64_t i = 0; i < rows * depth / format->values; i++)
        draw_block(c, format, 2 / sqrt((double)depth), (unsigned char *)blocks.data + i * format->bytes);
    return case_constant(c, blocks);
}

/* Each eighth element is the extreme, so every group has one scale. */
static Value *exact_rows(Case *c, fr_type type, int rank, const int64_t *shape) {
    Tensor x = random_tensor(c->random, type, rank, shape);
    for (int64_t i = 0; i < tensor_count(&x); i++)
        element_set_real(type, tensor_element(&x, i),
                         (double)(i % shape[rank - 1] % 8 ? pick(c, -127, 127)
                                  : toss(c)               ? 127
                                                          : -127) /
                             128);
    return case_given(c, x);
}

Value *case_blocks(Case *c, BlockUse use, fr_type type, int64_t most_rows) {
    BlockFormatId id = (BlockFormatId)(1 + c->number % (BLOCK_FORMAT_COUNT - 1));
    const BlockFormat *format = &block_formats[block_formats[id].values ? id : BLOCKS_Q4_K];
    int64_t unit = format->values == 1 && toss(c) ? 8 : format->values, depth = unit * pick(c, 1, 800 / unit);
    int64_t rows = draw_extent(c->random, 1, most_rows), columns = draw_extent(c->random, 1, 80),
            chosen = pick(c, 1, 3);
    BlockAttrs attrs = {block_format_id(format), .columns = depth,
                        .int8_activations = use != BLOCKS_GATHERED && toss(c), .type = type};
    if (use == BLOCKS_GATHERED)
        return BUILD(c->b, &op_block_gather, &attrs,
                     case_given(c, random_tensor_between(c->random, FR_I32, 1, &rows, 0, (double)columns - 1)),
                     draw_part(c, format, columns, depth));
    if (use == BLOCKS_MULTIPLIED)
        return BUILD(c->b, &op_block_matmul, &attrs, exact_rows(c, type, EXTENTS(rows, depth)),
                     draw_part(c, format, columns, depth), NULL, NULL, draw_part(c, format, pick(c, 1, 40), depth));
    attrs.experts = pick(c, 1, 5);
    attrs.stacks = pick(c, 1, 2);
    Value *x = exact_rows(c, type, 3, (int64_t[]){rows, toss(c) ? 1 : chosen, depth});
    Value *experts =
        case_given(c, random_tensor_between(c->random, FR_I64, EXTENTS(rows, chosen), 0, (double)attrs.experts - 1));
    return BUILD(c->b, &op_routed_matmul, &attrs, x, experts,
                 draw_part(c, format, attrs.stacks * attrs.experts * columns, depth));
}
