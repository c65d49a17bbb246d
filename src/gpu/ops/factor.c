#include "gpu/ops/factor.h"

#include "base/arithmetic.h"
#include "gpu/codegen/sources.h"

static int dividing_width(Codegen *gen, Dim extent, int width) {
    while (width > 1 && !codegen_multiple_of(gen, extent, width))
        width /= 2;
    return width;
}

void factor_read_along_depth(Codegen *gen, Factor *factor, int most) {
    const Operand *x = &factor->operand;
    factor->along_depth = true;
    if (factor->kind == FACTOR_BLOCKS) {
        Operand unused;
        const BlockLayout *layout = &codegen_packed_codes(gen, factor->node, &unused)->layout;
        factor->width = (int)min_i64(most, layout->bits > 8 ? 8 : layout->group);
        return;
    }
    int widest = (int)min_i64(most, widest_vector(x->type));
    if (factor->kind == FACTOR_STRIDED) {
        factor->width = codegen_pack_width(gen, x, factor->split, widest);
    } else {
        widest = dividing_width(gen, value_extent(factor->node->inputs[1], -1), widest);
        factor->width = codegen_vector_width(gen, x, x->shape.rank - 1, widest);
    }
}

void factor_read_across_lines(Codegen *gen, Factor *factor, int most) {
    int widest = dividing_width(gen, factor->lines, (int)min_i64(most, widest_vector(factor->operand.type)));
    factor->along_depth = false;
    factor->width = codegen_vector_width(gen, &factor->operand, factor->split - 1, widest);
}

void factor_read_best(Codegen *gen, Factor *factor, int most) {
    if (factor->kind == FACTOR_STRIDED && !dim_is(factor->lines, 1) &&
        dim_is(factor->operand.strides[factor->split - 1], 1))
        factor_read_across_lines(gen, factor, most);
    else
        factor_read_along_depth(gen, factor, most);
}

static Label member(const char *name, const char *part) {
    return label_printf("%s_%s", name, part);
}

static Label numbered(const char *name, int number) {
    return label_printf("%s%d", name, number);
}

void stage_window(Codegen *gen, const Node *node, const Window *window, const Dim *taps, const Operand *image) {
    int axes = window->strides.count;
    for (int i = 0; i < axes; i++) {
        int axis = axes - 1 - i;
        stage_dim(gen, numbered("INPUT", i).chars, image->shape.at[1 + axis]);
        stage_dim(gen, numbered("PITCH", i).chars, image->strides[1 + axis]);
        stage_divisor(gen, numbered("OUTPUT", i).chars, value_extent(node->outputs[0], 1 + axis));
        stage_divisor(gen, numbered("TAPS", i).chars, taps[axis]);
        stage_divisor(gen, numbered("STRIDE", i).chars, DIM(window->strides.at[axis]));
        stage_dim(gen, numbered("DILATION", i).chars, DIM(window->dilations.at[axis]));
        stage_dim(gen, numbered("BEFORE", i).chars, window->before.at[axis]);
        stage_dim(gen, numbered("AFTER", i).chars, window->after.at[axis]);
    }
    stage_list(gen, "SPATIAL", "", axes);
    stage_constant(gen, "SPATIAL_AXES", axes);
    stage_constant(gen, "TRANSPOSED", node->op == &op_deconv);
    stage_dim(gen, "IMAGE_PITCH", image->strides[0]);
    stage_dim(gen, "CHANNEL_PITCH", operand_stride(image, -1));
    stage_source(gen, gpu_window_h);
}

static void declare_blocks(Codegen *gen, const Factor *factor) {
    const Node *node = factor->node;
    if (node->op == &op_routed_matmul) {
        Operand experts = operand_input(node, ROUTED_EXPERTS);
        stage_operand(gen, "EXPERTS", &experts);
        stage_offsets(gen, "EXPERT_OFFSET", &experts, 0, 2);
        stage_constant(gen, "EXPERT_COUNT", ATTRS(node, BlockAttrs)->experts);
        stage_status(gen, node);
    }
    stage_packed_codes(gen, node, factor->width);
    stage_source(gen, gpu_factor_blocks_h);
}

static void declare_zeros(Codegen *gen, const char *name, const Operand *zeros) {
    if (!zeros->type) {
        stage_printf(gen, "#define %s_zero(line) 0\n", name);
        return;
    }
    stage_operand(gen, member(name, "ZEROS").chars, zeros);
    stage_offsets(gen, member(name, "ZERO_OFFSET").chars, zeros, 0, zeros->shape.rank);
    stage_printf(gen, "#define %s_zero(line) %s_ZEROS[%s_ZERO_OFFSET(line)]\n", name, name, name);
}

void stage_factor(Codegen *gen, const char *name, const Factor *factor) {
    const Operand *x = &factor->operand;
    stage_source(gen, gpu_factor_h);
    stage_dim(gen, member(name, "LINES").chars, factor->lines);
    stage_constant(gen, member(name, "ALONG_DEPTH").chars, factor->along_depth);
    if (factor->kind == FACTOR_BLOCKS) {
        declare_blocks(gen, factor);
        return;
    }
    stage_vectors(gen, name, x, factor->width);
    stage_printf(gen, "#undef %s\n", name); /* so that macros can pass the name on */
    declare_zeros(gen, name, &factor->zeros);
    if (factor->kind == FACTOR_PAGED)
        return;
    if (factor->kind == FACTOR_IMAGE) {
        const Value *weights = factor->node->inputs[1];
        stage_window(gen, factor->node, &ATTRS(factor->node, ConvAttrs)->window, weights->fact.shape.at + 1, x);
        stage_divisor(gen, "GROUP_CHANNELS", value_extent(weights, -1));
        stage_source(gen, gpu_factor_image_h);
        return;
    }
    stage_offsets(gen, member(name, "LINE_OFFSET").chars, x, 0, factor->split);
    stage_offsets(gen, member(name, "DEPTH_OFFSET").chars, x, factor->split, x->shape.rank);
    stage_printf(gen, "DEFINE_STRIDED_FACTOR(%s)\n", name);
}
