/* Distributions, from op_random's uniform numbers. `seed` gives all of its attributes but the shape. */
#pragma once

#include "formats/layers/values.h"

/* Both f32. */
Value *build_uniform(Builder *b, RandomAttrs seed, const Shape *shape, double low, double high);
Value *build_normal(Builder *b, RandomAttrs seed, const Shape *shape, double mean, double deviation);

/* From logits [batch, classes] to the classes of `draws` draws, [batch, draws]. */
Value *build_multinomial(Builder *b, RandomAttrs seed, Value *logits, Dim draws, fr_type type);
