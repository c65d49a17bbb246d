#include "gpu/factor.h"

#include "base/arithmetic.h"
#include "gpu/sources.h"

enum { CODES = 1, SCALES, ZEROS }; /* the inputs of a block product */

static int dividing_width(Recipe *r, Dim extent, int width) {
    while (width > 1 && !recipe_multiple_of(r, extent, width))
        width /= 2;
    return width;
}

void factor_read_along_depth(Recipe *r, Factor *factor, int most) {
    const Operand *x = &factor->operand;
    int widest = (int)min_i64(most, widest_vector(x->type));
    factor->along_depth = true;
    if (factor->kind == FACTOR_STRIDED) {
        factor->width = recipe_pack_width(r, x, factor->split, widest);
    } else if (factor->kind == FACTOR_IMAGE) {
        widest = dividing_width(r, value_extent(factor->node->inputs[1], -1), widest);
        factor->width = recipe_vector_width(r, x, x->shape.rank - 1, widest);
    } else {
        const BlockAttrs *attrs = factor->node->attrs;
        factor->width = dividing_width(r, DIM(attrs->block_size), most);
        if (attrs->split_nibbles && factor->width < attrs->block_size) /* a read takes both halves or lies in one */
            factor->width = dividing_width(r, DIM(attrs->block_size / 2), most);
    }
}

void factor_read_across_lines(Recipe *r, Factor *factor, int most) {
    int widest = dividing_width(r, factor->lines, (int)min_i64(most, widest_vector(factor->operand.type)));
    factor->along_depth = false;
    factor->width = recipe_vector_width(r, &factor->operand, factor->split - 1, widest);
}

void factor_read_best(Recipe *r, Factor *factor, int most) {
    if (factor->kind == FACTOR_STRIDED && !dim_is(factor->lines, 1) &&
        dim_is(factor->operand.strides[factor->split - 1], 1))
        factor_read_across_lines(r, factor, most);
    else
        factor_read_along_depth(r, factor, most);
}

static Label member(const char *name, const char *part) {
    return label_printf("%s_%s", name, part);
}

static Label numbered(const char *name, int number) {
    return label_printf("%s%d", name, number);
}

void stage_window(Recipe *r, const Node *node, const Window *window, const Dim *taps, const Operand *image) {
    int axes = window->strides.count;
    for (int i = 0; i < axes; i++) {
        int axis = axes - 1 - i;
        stage_dim(r, numbered("INPUT", i).chars, image->shape.at[1 + axis]);
        stage_dim(r, numbered("PITCH", i).chars, image->strides[1 + axis]);
        stage_divisor(r, numbered("OUTPUT", i).chars, value_extent(node->outputs[0], 1 + axis));
        stage_divisor(r, numbered("TAPS", i).chars, taps[axis]);
        stage_divisor(r, numbered("STRIDE", i).chars, DIM(window->strides.at[axis]));
        stage_dim(r, numbered("DILATION", i).chars, DIM(window->dilations.at[axis]));
        stage_dim(r, numbered("BEFORE", i).chars, window->before.at[axis]);
        stage_dim(r, numbered("AFTER", i).chars, window->after.at[axis]);
    }
    stage_list(r, "SPATIAL", "", axes);
    stage_constant(r, "SPATIAL_AXES", axes);
    stage_constant(r, "TRANSPOSED", node->op == &op_deconv);
    stage_dim(r, "IMAGE_PITCH", image->strides[0]);
    stage_dim(r, "CHANNEL_PITCH", operand_stride(image, -1));
    stage_source(r, gpu_window_h);
}

static void declare_blocks(Recipe *r, const Factor *factor) {
    const BlockAttrs *attrs = factor->node->attrs;
    Operand scales = operand_input(factor->node, SCALES);
    int64_t bytes =
        attrs->split_nibbles ? min_i64(factor->width, attrs->block_size / 2) : factor->width * attrs->bits / 8;
    stage_packs(r, "CODES", &factor->operand, 2, (int)bytes);
    stage_constant(r, "READ_BYTES", bytes);
    stage_operand(r, "SCALES", &scales);
    stage_offsets(r, "SCALE_OFFSET", &scales, 0, 2);
    if (node_input(factor->node, ZEROS)) {
        Operand zeros = operand_input(factor->node, ZEROS);
        stage_operand(r, "ZEROS", &zeros);
        stage_offsets(r, "ZERO_OFFSET", &zeros, 0, 2);
    }
    stage_constant(r, "B_WIDTH", factor->width);
    stage_constant(r, "BITS", attrs->bits);
    stage_constant(r, "SPLIT_NIBBLES", attrs->split_nibbles);
    stage_divisor(r, "BLOCK", DIM(attrs->block_size));
    stage_dim(r, "BLOCKS", scales.shape.at[1]);
    stage_source(r, gpu_factor_blocks_h);
}

static void declare_zeros(Recipe *r, const char *name, const Operand *zeros) {
    if (!zeros->type) {
        stage_printf(r, "#define %s_zero(line) 0\n", name);
        return;
    }
    stage_operand(r, member(name, "ZEROS").chars, zeros);
    stage_offsets(r, member(name, "ZERO_OFFSET").chars, zeros, 0, zeros->shape.rank);
    stage_printf(r, "#define %s_zero(line) %s_ZEROS[%s_ZERO_OFFSET(line)]\n", name, name, name);
}

void stage_factor(Recipe *r, const char *name, const Factor *factor) {
    const Operand *x = &factor->operand;
    stage_source(r, gpu_factor_h);
    stage_dim(r, member(name, "LINES").chars, factor->lines);
    stage_constant(r, member(name, "ALONG_DEPTH").chars, factor->along_depth);
    if (factor->kind == FACTOR_BLOCKS) {
        declare_blocks(r, factor);
        return;
    }
    stage_vectors(r, name, x, factor->width);
    stage_printf(r, "#undef %s\n", name); /* so that macros can pass the name on */
    declare_zeros(r, name, &factor->zeros);
    if (factor->kind == FACTOR_IMAGE) {
        const Value *weights = factor->node->inputs[1];
        stage_window(r, factor->node, &ATTRS(factor->node, ConvAttrs)->window, weights->fact.shape.at + 1, x);
        stage_divisor(r, "GROUP_CHANNELS", value_extent(weights, -1));
        stage_source(r, gpu_factor_image_h);
        return;
    }
    stage_offsets(r, member(name, "LINE_OFFSET").chars, x, 0, factor->split);
    stage_offsets(r, member(name, "DEPTH_OFFSET").chars, x, factor->split, x->shape.rank);
    stage_printf(r, "DEFINE_STRIDED_FACTOR(%s)\n", name);
}
