/* Sequences and optionals. One whose items are known at load is taken apart there, so that the items stay on their
 * device and keep their shapes. A position is an integer with one element, and counts from the end if negative. */
#pragma once

#include "formats/layers/values.h"

Value *build_container(Builder *b, fr_type type, int count, Value *const *items);

/* NULL, with no failure, if only the run knows them. */
Value *const *known_items(Builder *b, Value *container, int *count);

Value *build_item(Builder *b, Value *container, Value *position);
Value *build_item_count(Builder *b, Value *container); /* an i64 scalar */

/* Inserts `item`, or erases one if it is NULL. A NULL position is the end. */
Value *build_splice(Builder *b, Value *sequence, Value *position, Value *item);

/* `lengths` is an i64 vector. With `squeeze` each is 1, and the parts lack the axis. */
Value *build_split_items(Builder *b, Value *x, Value *lengths, int axis, bool squeeze);
Value *build_join_items(Builder *b, Value *sequence, int64_t axis, bool stack);

/* The i64 position of each element of `x` in the constant vector `keys`, or their number if it is not there. Of equal
 * keys, the first counts. */
Value *build_lookup(Builder *b, Value *keys, Value *x);
/* The entries of `table` at those positions. It has one more than there are keys. */
Value *build_lookup_in(Builder *b, Value *keys, Value *table, Value *x);
