/* The ops of a language model's step. No loader makes them: the passes do. */
#pragma once

#include "ops/map.h"
#include "ops/quantized.h"
#include "ops/sequential.h"

/* The first inputs are op_attention's, with the caches [B, capacity, Hk, D] as k and v, and `lengths` required. */
enum { CACHE_NEW_KEYS = ATTENTION_INPUTS, CACHE_NEW_VALUES, CACHE_COSINES, CACHE_SINES, CACHE_INPUTS };

bool check_attention(Builder *b, const Node *node); /* op_attention's shape rule, without its result */

typedef struct CacheAttrs {
    AttentionAttrs attention;
    bool interleaved;
} CacheAttrs;

/* Rotates q and the new keys [B, S, Hk, D] as op_rotary does, if there are cosines and sines [B, S, 1, D], and writes
 * the new keys and values to each cache's positions [length - S, length). What falls outside the cache is dropped.
 * Results: the rotated q, and both caches, which are slots and are overwritten in place. */
extern const Op op_cache_append;

/* op_cache_append and then op_attention, whose result takes the place of q. There is no bias or relative term. */
extern const Op op_cached_attention;

typedef enum Prologue {
    PROLOGUE_NONE,
    PROLOGUE_RMS_NORM,   /* norm(x) * factor + shift, where both are vectors and the shift is optional */
    PROLOGUE_LAYER_NORM, /* likewise */
    PROLOGUE_GATE        /* activation(x) * factor, which has x's shape */
} Prologue;

enum {
    PROJECTION_X,
    PROJECTION_WEIGHTS, /* [K, N], or with `blocks.bits` the codes */
    PROJECTION_SCALES,
    PROJECTION_ZEROS,
    PROJECTION_FACTOR,
    PROJECTION_SHIFT,
    PROJECTION_INPUTS
};

/* A matmul or block_matmul of rows [..., K] that first go through a prologue. It may have an epilogue. */
typedef struct ProjectionAttrs {
    BlockAttrs blocks;
    Prologue prologue;
    double epsilon;
    int64_t activation; /* a MapFunction */
} ProjectionAttrs;
extern const Op op_projection;
