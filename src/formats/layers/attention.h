/* The parts of attention layers. Heads are [B, S, H, D], as op_attention takes them. */
#pragma once

#include "formats/layers/values.h"

Value *build_split_heads(Builder *b, Value *x, int64_t heads); /* from [B, S, H * D] */

/* Rotates the first features of each head. `cosines` and `sines` are [B or 1, S, pairs]. */
Value *build_rotate_heads(Builder *b, Value *x, Value *cosines, Value *sines, bool interleaved);

/* A cache [B, H, past, D], grown to `room` positions, with heads `fresh` written at the i32 `positions` [B, S]. */
Value *build_cache_write(Builder *b, Value *cache, Value *fresh, Value *positions, Dim room);

typedef struct Attending {
    Value *q, *k, *v;
    Value *bias;    /* optional; it broadcasts to [B, H, S, T]. Set it through attending_mask */
    Value *lengths; /* optional i32 [B] */
    Value *sinks;   /* optional [H]: a score that joins each softmax, and has no value */
    AttentionAttrs attrs;
} Attending;

/* Adds a mask to those that it has: a bool, where false hides a key, or numbers to add to the scores. Takes NULL. */
void attending_mask(Builder *b, Attending *a, Value *mask);

typedef enum ScoreStage { SCORES_SCALED, SCORES_CAPPED, SCORES_CAPPED_AND_MASKED, SCORES_NORMALISED } ScoreStage;

Value *build_attention(Builder *b, const Attending *a);
Value *build_attention_scores(Builder *b, const Attending *a, ScoreStage stage); /* [B, H, S, T] */

/* The two halves of an attention whose weights something else reads or changes. The scores are at least f32. */
Value *build_wide_scores(Builder *b, const Attending *a, ScoreStage stage);
Value *build_weighted_values(Builder *b, const Attending *a, Value *weights);

/* Hides the keys that lie more than `before` places before a query or `after` places after it; -1 for no bound. The
 * first query sits at the key `first`, an i32 that broadcasts to [B, 1, 1, 1]. */
void attending_band(Builder *b, Attending *a, Value *first, int64_t before, int64_t after);
