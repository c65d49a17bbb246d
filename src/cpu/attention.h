/* Attention without the score matrix. A part takes some queries of one head through the keys, a block at a time,
 * keeping for each query its highest score so far and its sums relative to that. */
#pragma once

#include "cpu/kernel.h"
#include "ops/sequential.h"

enum { SCORE_ROWS = 4 * TILE_ROWS, MOST_QUERIES = 512 };

/* Where a part's working memory lies in a thread's room. */
typedef struct AttentionRoom {
    const Multiplier *rounding; /* of bfloat16, for the products of a part that packs its keys; or NULL */
    int64_t depth_pitch, value_pitch;
    size_t sums_at, tallies_at, scores_at, keys_at, values_at, rounded_at;
} AttentionRoom;

AttentionRoom attention_room(const Multiplier *rounding, int64_t queries, int64_t depth, int64_t value_depth,
                             size_t *bytes);

/* Rows of floats; for keys and values in pages, those of page 0. */
typedef struct HeadRows {
    float *first;
    ptrdiff_t step, page_step;
} HeadRows;

typedef struct AttentionPart {
    const Kernels *simd;
    AttentionAttrs attrs;
    HeadRows queries, keys, values, results; /* the first and the last from `first_query` on */
    const int32_t *pages;                    /* or NULL */
    int64_t depth, value_depth;
    int64_t first_query, query_count;
    int64_t length, shift;         /* the keys that exist; and from a query's number to its position among them */
    const float *sink;             /* or NULL */
    const Tensor *bias, *relative; /* or NULL */
    int64_t batch, head;           /* in those */
    int64_t relative_offset;
} AttentionPart;

void attention_run(const AttentionPart *part, const AttentionRoom *layout, char *room);
