/* The nodes that choose a run's tokens, and that move values between their padded and packed forms.
 *
 * Each row keeps one span of positions, which covers those that are needed. Attention within the span is then the
 * model's own, since a key outside it is hidden from every query. But a query that has all of its keys hidden attends
 * to the padding too, so a row is kept whole unless every query of its span can see itself. */
#pragma once

#include "graph/builder.h"
#include "ragged/tokens.h"

typedef struct Spans {
    Batch batch;
    Dim tokens;                       /* packed; at least one, unless the batch is empty */
    Value *table, *sources, *targets; /* as op_ragged_attention takes them */
} Spans;

/* Each of these gives a bool [rows, positions]. A bias of at most `hiding` hides its key. */
Value *build_seen_keys(Builder *b, const Batch *batch, Value *bias, double hiding);
Value *build_queries_that_see_themselves(Builder *b, const Batch *batch, Value *bias, double hiding);
Value *build_any_by_token(Builder *b, const Batch *batch, Value *flags, const Shape *shape, const TokenAxes *axes);

/* With `steps`, the packed tokens are rounded up to one of that many lengths, by tokens that nothing reads. */
Spans build_spans(Builder *b, const Batch *batch, Value *needed, Value *sees_itself, int64_t steps);

/* `x` broadcasts to `shape` along the tokens' axes. */
Value *build_packed(Builder *b, const Spans *spans, Value *x, const Shape *shape, const TokenAxes *axes);

/* A token that was left out becomes a copy of a kept one. */
Value *build_padded(Builder *b, const Spans *spans, Value *x, const Shape *shape, const TokenAxes *axes);

/* With zeros for each token of a padded value that is not `shown`. */
Value *build_masked(Builder *b, const Batch *batch, Value *x, const TokenAxes *axes, Value *shown);
