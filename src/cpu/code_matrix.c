#include "cpu/code_matrix.h"

#include "ops/loops.h"

#include <string.h>

enum { CODES = 1, SCALES, ZEROS };

/* Codes of two bits are held in four. */
static int held_bits(const BlockAttrs *attrs) {
    return attrs->bits == 8 ? 8 : 4;
}

bool code_matrix_supported(const Node *node) {
    const BlockAttrs *attrs = node->attrs;
    for (int i = CODES; i <= ZEROS; i++)
        if (node_input(node, i) && (!node->inputs[i]->constant || value_type(node->inputs[i]) == FR_F64))
            return false;
    int64_t steps = 32 / held_bits(attrs), words = attrs->block_size / steps;
    return attrs->block_size % steps == 0 && (words < MAX_GROUP_WORDS || words % MAX_GROUP_WORDS == 0);
}

static float parameter_at(const Tensor *tensor, int64_t row, int64_t block) {
    const void *element = element_at(tensor, row * tensor->strides[0] + block * tensor->strides[1]);
    return tensor->type == FR_F32 ? *(const float *)element : (float)element_real(tensor->type, element);
}

/* Halves take a tenth off the bytes that a token reads, where they lose nothing. */
static bool fits_halves(const Tensor *scales) {
    for (int64_t row = 0; scales->type != FR_F16 && row < scales->shape[0]; row++)
        for (int64_t block = 0; block < scales->shape[1]; block++) {
            float scale = parameter_at(scales, row, block);
            if (f16_to_f32(f32_to_f16(scale)) != scale)
                return false;
        }
    return true;
}

size_t code_matrix_describe(const Node *node, int lanes, CodeMatrix *matrix) {
    const BlockAttrs *attrs = node->attrs;
    const Tensor *scales = node->inputs[SCALES]->constant;
    *matrix = (CodeMatrix){.bits = held_bits(attrs),
                           .half_scales = fits_halves(scales),
                           .has_zeros = node_input(node, ZEROS),
                           .zero = (float)(1 << (attrs->bits - 1)),
                           .blocks = scales->shape[1],
                           .block_words = attrs->block_size / (32 / held_bits(attrs))};
    matrix->group_words = min_i64(matrix->block_words, MAX_GROUP_WORDS);
    matrix->groups = matrix->blocks * matrix->block_words / matrix->group_words;
    matrix->group_size = matrix->group_words * (32 / matrix->bits);
    int64_t band = (int64_t)CODE_VECTORS * lanes;
    matrix->block_bytes =
        (ptrdiff_t)(band * ((matrix->half_scales ? 2 : 4) + 4 * (matrix->has_zeros + matrix->block_words)));
    size_t bytes = 0;
    room_take(&bytes, max_i64(1, ceil_div(scales->shape[0], band) * matrix->blocks), (size_t)matrix->block_bytes);
    return bytes;
}

/* The nibbles of a word's two low bytes, each in a byte of its own. */
static uint32_t spread_nibbles(uint32_t x) {
    x = (x & 0xff) | (x & 0xff00) << 8;
    return (x | x << 4) & 0x0f0f0f0f;
}

static uint32_t word_of(const BlockAttrs *attrs, const uint8_t *block, int64_t stride, int64_t index) {
    uint32_t word = 0;
    if (attrs->bits != 2 && !attrs->split_nibbles) {
        for (int i = 0; i < 4; i++)
            word |= (uint32_t)block[(4 * index + i) * stride] << 8 * i;
        return attrs->bits == 8 ? word : spread_nibbles(word) | spread_nibbles(word >> 16) << 4;
    }
    // The usual planes are spelt out, so that their divisions fold.
    for (int64_t k = 0, at = 8 * index; k < 8; k++, at++) {
        unsigned code = attrs->bits == 2          ? plane_code((BitPlane){2, 1, 0}, block, stride, at)
                        : attrs->block_size == 32 ? plane_code((BitPlane){4, 16, 0}, block, stride, at)
                                                  : plane_code(block_plane(attrs), block, stride, at);
        word |= code << (k % 4 * 8 + k / 4 * 4);
    }
    return word;
}

static void pack_block(const Node *node, const CodeMatrix *matrix, int64_t band, int64_t row, int64_t block, char *to) {
    const Tensor *codes = node->inputs[CODES]->constant;
    const uint8_t *from = (const uint8_t *)codes->data + row * codes->strides[0] + block * codes->strides[1];
    int64_t lane = row % band;
    float scale = parameter_at(node->inputs[SCALES]->constant, row, block);
    if (matrix->half_scales)
        ((uint16_t *)to)[lane] = f32_to_f16(scale);
    else
        ((float *)to)[lane] = scale;
    to += band * (matrix->half_scales ? 2 : 4);
    if (matrix->has_zeros)
        ((float *)to)[lane] = parameter_at(node->inputs[ZEROS]->constant, row, block);
    for (int64_t w = 0; w < matrix->block_words; w++)
        ((uint32_t *)to)[(matrix->has_zeros + w) * band + lane] = word_of(node->attrs, from, codes->strides[2], w);
}

void code_matrix_pack(const Node *node, int lanes, const CodeMatrix *matrix, void *to) {
    int64_t rows = node->inputs[CODES]->constant->shape[0], band = (int64_t)CODE_VECTORS * lanes;
    size_t band_bytes = (size_t)(matrix->blocks * matrix->block_bytes);
    if (rows % band)
        memset((char *)to + (size_t)(rows / band) * band_bytes, 0, band_bytes);
    for (int64_t row = 0; row < rows; row++)
        for (int64_t block = 0; block < matrix->blocks; block++)
            pack_block(node, matrix, band, row, block,
                       (char *)to + (size_t)(row / band) * band_bytes + block * matrix->block_bytes);
}
