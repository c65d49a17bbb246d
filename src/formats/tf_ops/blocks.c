/* Moving blocks of space to the batch or the channels, and back. */
#include "formats/tf_ops/blocks.h"

#include "formats/layers/windows.h"

#include <string.h>

enum { LARGEST_BLOCK = 1 << 16 };

bool tf_is_channels_first(const TfCall *c) {
    if (tf_text_is(c, "data_format", "NCHW_VECT_C"))
        builder_fail(c->b, FR_UNSUPPORTED, "the data format NCHW_VECT_C is not supported");
    return tf_text_is(c, "data_format", "NCHW") || tf_text_is(c, "data_format", "NCDHW");
}

Value *tf_image_in(const TfCall *c, Value *x) {
    return tf_is_channels_first(c) ? build_channels_last(c->b, x) : x;
}

Value *tf_image_out(const TfCall *c, Value *y) {
    return tf_is_channels_first(c) ? build_channels_first(c->b, y) : y;
}

/* With no padding, and blocks of one. */
static TfBlocks *blocks_over(const TfCall *c, Value *image) {
    TfBlocks *blocks = image ? TF_ARRAY(c->session, TfBlocks, 1) : NULL;
    if (!blocks)
        return NULL;
    Window plain = window_plain(rank_of(image));
    *blocks = (TfBlocks){image, plain.before, plain.after, plain.strides};
    return blocks;
}

static void copy_axis(TfBlocks *to, int to_axis, const TfBlocks *from, int from_axis) {
    to->before.at[to_axis] = from->before.at[from_axis];
    to->after.at[to_axis] = from->after.at[from_axis];
    to->sizes.at[to_axis] = from->sizes.at[from_axis];
}

static bool is_untouched(const TfBlocks *blocks, int axis) {
    return blocks->sizes.at[axis] == 1 && dim_is(blocks->before.at[axis], 0) && dim_is(blocks->after.at[axis], 0);
}

const TfBlocks *tf_blocks_unsqueezed(const TfCall *c, const TfBlocks *blocks, int axis) {
    TfBlocks *moved = blocks && axis > 0 ? blocks_over(c, build_unsqueeze(c->b, blocks->image, axis)) : NULL;
    for (int i = 0; moved && i < blocks->sizes.count; i++)
        copy_axis(moved, i + (i >= axis), blocks, i);
    return moved;
}

const TfBlocks *tf_blocks_squeezed(const TfCall *c, const TfBlocks *blocks, int axis) {
    bool follows = blocks && axis > 0 && is_untouched(blocks, axis);
    TfBlocks *moved = follows ? blocks_over(c, build_squeeze(c->b, blocks->image, axis)) : NULL;
    for (int i = 0; moved && i < moved->sizes.count; i++)
        copy_axis(moved, i, blocks, i + (i >= axis));
    return moved;
}

const TfBlocks *tf_blocks_convolved(const TfCall *c, const TfBlocks *blocks, ConvAttrs attrs, Value *weights) {
    int first = tf_is_channels_first(c) ? 2 : 1;
    Window *window = &attrs.window;
    if (!blocks || builder_failed(c->b) || !is_untouched(blocks, first == 2 ? 1 : blocks->sizes.count - 1))
        return NULL;
    for (int i = 0; i < window->strides.count; i++) {
        if (window->strides.at[i] != 1 || !dim_is(window->before.at[i], 0) || !dim_is(window->after.at[i], 0))
            return NULL;
        window->dilations.at[i] *= blocks->sizes.at[first + i];
        window->before.at[i] = blocks->before.at[first + i];
        window->after.at[i] = blocks->after.at[first + i];
    }
    Value *y = BUILD(c->b, &op_conv, &attrs, tf_image_in(c, blocks->image), weights);
    TfBlocks *convolved = blocks_over(c, tf_image_out(c, y));
    if (convolved)
        convolved->sizes = blocks->sizes;
    return convolved;
}

/* The block sizes and the pairs of amounts, spread over all axes of input 0. */
static TfBlocks *read_blocks(const TfCall *c) {
    TfIntegers sizes = tf_demand_ints(c, c->in[1], "the block shape");
    Shape before, after;
    tf_read_pairs(c, c->in[2], &before, &after);
    BUILDER_CHECK(c->b, sizes.count < rank_of(c->in[0]) && before.rank == sizes.count,
                  "the block shape does not suit the input and its margins");
    TfBlocks *blocks = blocks_over(c, c->in[0]);
    for (int i = 0; blocks && i < sizes.count; i++) {
        if (!BUILDER_CHECK(c->b, sizes.at[i] > 0 && sizes.at[i] <= LARGEST_BLOCK, "a block size is out of range"))
            return NULL;
        blocks->sizes.at[i + 1] = sizes.at[i];
        blocks->before.at[i + 1] = before.at[i];
        blocks->after.at[i + 1] = after.at[i];
    }
    return blocks;
}

static void space_to_batch(TfCall *c) {
    Builder *b = c->b;
    const TfBlocks *blocks = read_blocks(c);
    if (!blocks)
        return;
    Value *x = build_pad_or_crop(b, c->in[0], &blocks->before, &blocks->after, PAD_CONSTANT, c->in[3]);
    for (int axis = blocks->sizes.count - 1; axis > 0; axis--) {
        Dim size = DIM(blocks->sizes.at[axis]);
        if (dim_is(size, 1))
            continue;
        x = build_split_axis(b, x, axis, dim_div(extent_of(x, axis), size), size);
        x = build_merge_axes(b, build_move_axis(b, x, axis + 1, 0), 0, 2);
    }
    c->results[0] = (TfValue){.tensor = x, .blocks = c->in[3] ? NULL : blocks};
}

static Value *batch_to_image(const TfCall *c, const Ints *sizes) {
    Builder *b = c->b;
    const TfBlocks *note = c->args[0].blocks;
    if (note && memcmp(note->sizes.at, sizes->at, (size_t)sizes->count * sizeof(int64_t)) == 0)
        return build_pad_or_crop(b, note->image, &note->before, &note->after, PAD_CONSTANT, NULL);
    Value *x = c->in[0];
    for (int axis = 1; axis < sizes->count; axis++) {
        Dim size = DIM(sizes->at[axis]);
        if (dim_is(size, 1))
            continue;
        x = build_split_axis(b, x, 0, size, dim_div(extent_of(x, 0), size));
        x = build_merge_axes(b, build_move_axis(b, x, 0, axis + 1), axis, 2);
    }
    return x;
}

/* TensorFlow pads the end up to a multiple of the block and crops that off again. A convolution that never computes
 * the surplus can take the layers after it as its epilogue. */
static Value *without_surplus(Builder *b, Value *image, Shape *crops) {
    const Node *conv = value_made_by(image, &op_conv);
    if (!conv)
        return image;
    ConvAttrs attrs = *ATTRS(conv, ConvAttrs);
    for (int i = 0; i < attrs.window.after.rank; i++) {
        Dim remaining = dim_sub(attrs.window.after.at[i], crops->at[i + 1]);
        if (attrs.window.strides.at[i] == 1 && dim_lowest(remaining) >= 0) {
            attrs.window.after.at[i] = remaining;
            crops->at[i + 1] = DIM(0);
        }
    }
    return builder_op(b, &op_conv, &attrs, conv->input_count, conv->inputs);
}

static void batch_to_space(TfCall *c) {
    TfBlocks *crops = read_blocks(c);
    if (!crops)
        return;
    Value *x = without_surplus(c->b, batch_to_image(c, &crops->sizes), &crops->after);
    for (int axis = 1; axis < crops->sizes.count; axis++) {
        Dim kept = dim_sub(extent_of(x, axis), dim_add(crops->before.at[axis], crops->after.at[axis]));
        x = build_slice(c->b, x, axis, crops->before.at[axis], kept, 1);
    }
    c->out[0] = x;
}

static void space_and_depth(TfCall *c) {
    Value *x = tf_image_in(c, c->in[0]);
    int64_t size = tf_int(c, "block_size", 0);
    c->out[0] = tf_image_out(c, (c->mode ? build_space_to_depth : build_depth_to_space)(c->b, x, size, false));
}

const TfOperator tf_block_ops[] = {
    TF_OP("BatchToSpaceND", batch_to_space, 3),
    TF_OP("DepthToSpace", space_and_depth, 1, false),
    TF_OP("SpaceToBatchND", space_to_batch, 3),
    TF_OP("SpaceToDepth", space_and_depth, 1, true),
    {0},
};
