/* Convolution and pooling windows as file formats describe them. The core ops are channels-last, so a channels-first
 * format wraps each in build_channels_last and build_channels_first, which the layout pass cancels. */
#pragma once

#include "formats/layers/values.h"

Value *build_channels_last(Builder *b, Value *x); /* also turns filters [out, in, kernel...] into op_conv's weights */
Value *build_channels_first(Builder *b, Value *x);

/* Transposed-convolution filters [in, out / groups, kernel...] as op_deconv's weights. */
Value *build_deconv_weights(Builder *b, Value *filters, int64_t groups);

Window window_plain(int axes); /* unit strides and dilations, no padding */

/* Fails unless the kernel, strides and dilations have a sound entry for each spatial axis of channels-last `x`. */
bool window_check(Builder *b, const Window *window, const Ints *kernel, const Value *x);

Ints kernel_of_weights(Builder *b, const Value *weights); /* of op_conv's or op_deconv's */

/* The rest take channels-last `x`, and call window_check. */

/* "SAME": pads so that each result extent is ceil(extent / stride). An odd element goes last, or else first. */
void window_pad_same(Builder *b, Window *window, const Ints *kernel, const Value *x, bool odd_first);

/* For op_deconv: pads so that the result has the spatial extents `wanted`; NULL stands for extent * stride. A result
 * longer than the full one is extended at its end. */
void window_pad_to_reach(Builder *b, Window *window, const Ints *kernel, const Value *x, const Shape *wanted,
                         bool odd_first);

/* PoolAttrs.overhang that rounds the count of windows up, leaving out one that would start past the input. */
Shape window_ceil_overhang(Builder *b, const Window *window, const Ints *kernel, const Value *x);

/* The overhang that gives one window on an axis that is shorter than it by less than a stride, as an engine does that
 * rounds the count of windows towards zero. A symbolic extent is assumed to be long enough: see state_run. */
Shape window_small_image_overhang(Builder *b, const Window *window, const Ints *kernel, const Value *x);
