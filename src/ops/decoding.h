/* The ops of a language model's step. See decoder.h. */
#pragma once

#include "ops/blocks.h"
#include "ops/map.h"
#include "ops/sequential.h"

enum { PAGE_TOKENS = 32 };

/* T tokens of B sequences, over caches of N pages. */
enum {
    PAGED_QUERIES,   /* [T, H, D] */
    PAGED_KEYS,      /* [N, Hk, PAGE_TOKENS, D], of any float type */
    PAGED_VALUES,    /* [N, Hk, PAGE_TOKENS, Dv], of that type */
    PAGED_POSITIONS, /* these four are the step's inputs of those names */
    PAGED_OWNERS,
    PAGED_STARTS,
    PAGED_PAGES,
    /* The rest are optional, and have the queries' type. */
    PAGED_NEW_KEYS, /* [T, Hk, D] */
    PAGED_NEW_VALUES,
    PAGED_COSINES, /* [T, R]: the first R features of queries and new keys turn as in op_rotary */
    PAGED_SINES,
    PAGED_QUERY_GAINS, /* [D]: before that, each head goes through an RMS norm with these gains */
    PAGED_KEY_GAINS,
    PAGED_SINKS, /* [H]: a score that each head's softmax counts besides, with no value */
    PAGED_INPUTS
};

typedef struct PagedAttrs {
    double scale, softcap; /* as in AttentionAttrs */
    int64_t window;        /* likewise */
    bool interleaved;      /* as in RotaryAttrs */
    double epsilon;        /* of the norms */
    fr_type storage;       /* a narrower type in which a GPU may keep the caches; or FR_NO_TYPE */
} PagedAttrs;

/* Writes any new keys and values at their positions, and gives causal attention over each token's sequence,
 * [T, H, Dv]. If it writes, both caches are further results: they are slots, and are overwritten in place. */
extern const Op op_paged_attention;

/* Refuses what would lead outside an operand, or what the contract rules out. */
fr_status check_paged_step(const Tensor *in, fr_error *error);

enum {
    DELTA_X,         /* [T, C]: each token's queries, keys and values, C = 2 Hk Dk + Hv Dv */
    DELTA_HISTORY,   /* f32 [M, taps - 1, C]: the rows of x before this step's, in M cells */
    DELTA_STATE,     /* f32 [M, Hv, Dk, Dv] */
    DELTA_FILTER,    /* [C, taps] */
    DELTA_DECAYS,    /* [T, Hv]: their logarithms */
    DELTA_RATES,     /* [T, Hv] */
    DELTA_POSITIONS, /* these three are the step's inputs of those names */
    DELTA_STARTS,
    DELTA_CELLS,
    DELTA_INPUTS
};

typedef struct DeltaAttrs {
    bool tiled; /* value head h reads key head h % Hk, and not h / (Hv / Hk) */
} DeltaAttrs;

/* The gated delta rule, in f32. x goes through a causal depthwise convolution and SiLU, and each query and key is
 * scaled to length 1. Then for each token, S *= decay, S += rate k (v - S^T k)^T, and y = S^T q / sqrt(Dk).
 * Results: y [T, Hv, Dv], and the history and the state, which are slots and are overwritten in place. A sequence that
 * begins at position 0 finds both zero. */
extern const Op op_gated_delta;

typedef struct DeltaSizes {
    int64_t channels, taps, heads, key_heads, key_size, value_size;
} DeltaSizes;

DeltaSizes delta_sizes(const Node *node);
fr_status check_delta_step(const Tensor *in, fr_error *error);

static inline int64_t delta_key_head(const Node *node, const DeltaSizes *z, int64_t head) {
    return ATTRS(node, DeltaAttrs)->tiled ? head % z->key_heads : head / (z->heads / z->key_heads);
}

#define DELTA_EPSILON 1e-6 /* under the root of a length */

/* From a router's scores [T, E], each token's best experts, the best first. Results: their shares of the softmax over
 * all, or over them alone if it `renormalises`; and their numbers, i64. Both are [T, chosen]. */
typedef struct RouteAttrs {
    int64_t chosen;
    bool renormalises;
} RouteAttrs;
extern const Op op_route;

/* The recogniser's form of attention, and that of saved decoders of version 1. It runs nowhere: see
 * generate/recognize/packing.c. The inputs are op_attention's, with caches [B, context, Hk, D] as k and v, and then the
 * new keys and values [B, S, Hk, D], and optional cosines and sines [B, S, 1, D]. The caches are further results. */
enum { CACHE_NEW_KEYS = ATTENTION_INPUTS, CACHE_NEW_VALUES, CACHE_COSINES, CACHE_SINES, CACHE_INPUTS };

typedef struct CacheAttrs {
    AttentionAttrs attention;
    bool interleaved;
} CacheAttrs;
extern const Op op_cached_attention;

/* op_attention with a float bias that need not be stored whole. It is the sum of ATTENTION_BIAS and any second one.
 * Either may have fewer batch items, which then repeat, as masks for an image's windows do. The passes make it. */
enum { ATTENTION_SECOND_BIAS = ATTENTION_INPUTS, BIASED_ATTENTION_INPUTS };
extern const Op op_biased_attention;

bool check_attention(Builder *b, const Node *node); /* op_attention's shape rule, without its result */

typedef enum Prologue {
    PROLOGUE_NONE,
    PROLOGUE_RMS_NORM,   /* norm(x) * factor + shift, where both are vectors and the shift is optional */
    PROLOGUE_LAYER_NORM, /* likewise */
    PROLOGUE_GATE        /* activation(x) * factor, which has x's shape */
} Prologue;

enum {
    PROJECTION_X,
    PROJECTION_FACTOR,
    PROJECTION_SHIFT,
    PROJECTION_BIAS,    /* [N], added before any gate */
    PROJECTION_MOMENTS, /* of x, for a norm: as another projection gives them */
    PROJECTION_EXPERTS, /* as op_routed_matmul's, if it is one */
    PROJECTION_WEIGHTS  /* [K, N], or with `blocks.columns` the first part */
};

/* A matmul, block_matmul or routed_matmul of rows [..., K] that first go through a prologue. If it `gates`, the result
 * is activation(the first half of the columns) * the second half. It may have an epilogue. The passes make it.
 *
 * With a plain matrix it can also give these, in f32 and with the rows along one axis, so that a norm between two
 * projections needs no launch of its own:
 *   moments     [rows, N / MOMENT_COLUMNS * 2]: for each run of columns in the finished result, its sum and that of
 *               its squares. Only a projection reads them, so a device may join runs and reorder them
 *   statistics  [rows, 2]: what its own norm subtracts, and what that then multiplies by */
#define MOMENT_COLUMNS 32
typedef struct ProjectionAttrs {
    BlockAttrs blocks;
    Prologue prologue;
    double epsilon;
    bool gates;
    int64_t activation; /* a MapFunction, for either gate */
    bool gives_moments, gives_statistics;
    /* Unless 0, the result, or x, passes from one FP8 projection to the next as E4M3 codes of this size, at the start
     * of its storage. */
    double result_step, x_step;
} ProjectionAttrs;
extern const Op op_projection;
