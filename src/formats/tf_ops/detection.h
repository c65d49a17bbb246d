#pragma once

#include "formats/tf_ops/call.h"

/* boxes [n, 4] and scores [classes, n] to i64 [kept, 2]: class and box, each class by falling score. Only scores above
 * `threshold` count, unless that is NULL. */
Value *tf_build_suppression(Builder *b, Value *boxes, Value *scores, Value *most, Value *overlap, Value *threshold);

Value *tf_build_padded_rows(Builder *b, Value *x, Dim rows); /* with zeros */
