/* Activations, normalisations and other layers that several formats have, composed from core ops. */
#pragma once

#include "formats/layers/values.h"

Value *build_leaky_relu(Builder *b, Value *x, double slope);
Value *build_elu(Builder *b, Value *x, double alpha);
Value *build_selu(Builder *b, Value *x, double alpha, double gamma);
Value *build_hard_sigmoid(Builder *b, Value *x, double alpha, double beta); /* alpha * x + beta, held in [0, 1] */
Value *build_softsign(Builder *b, Value *x);

/* Statistics and parameters are vectors along `axis`; gain and bias may be NULL. It is one product and one sum. */
Value *build_batch_norm(Builder *b, Value *x, int axis, Value *mean, Value *variance, Value *gain, Value *bias,
                        double epsilon);

/* x / (bias + alpha * the sum of squares from `before` places back to `after` places on) ^ beta, along `axis`. */
Value *build_lrn(Builder *b, Value *x, int axis, int64_t before, int64_t after, double bias, double alpha, double beta);

/* Of channels-first `x`, without gain or bias. */
Value *build_group_norm(Builder *b, Value *x, Dim groups, double epsilon);

Value *build_variance(Builder *b, Value *x, Value *mean, int64_t axis_bits); /* keeps the axes */
Value *build_log_sum_exp(Builder *b, Value *x, int64_t axis_bits);           /* keeps the axes */

/* Resamples the axes from `first_axis` on to `extents`. `how` gives all but the axis and extent. */
Value *build_resize(Builder *b, Value *x, int first_axis, const Shape *extents, ResizeAttrs how);
