/* Ops that search, sort or branch on the data. They run on the host. */
#pragma once

#include "graph/op.h"

/* Input: [n, m] numbers or strings. Results, all i64, about its distinct rows: where each first occurs, which of them
 * each row is [n], and how often each occurs. They are in ascending order, or else in order of first occurrence. */
typedef struct UniqueAttrs {
    bool sorted;
} UniqueAttrs;
extern const Op op_unique;

/* Inputs: a vector of keys in op_unique's ascending order, and x of their type. Gives the i64 position of each element
 * of x among the keys, or the number of keys where it is not one. NaN equals NaN. */
extern const Op op_lookup;

enum {
    NMS_BOXES,           /* f32 [batch, boxes, 4]: two opposite corners */
    NMS_SCORES,          /* f32 [batch, classes, boxes] */
    NMS_MOST,            /* i64 scalar: for each batch item and class */
    NMS_OVERLAP,         /* f32 scalar: a box goes if its intersection over union with a kept one is greater */
    NMS_SCORE_THRESHOLD, /* optional f32 scalar: only greater scores count */
    NMS_INPUTS
};

/* Greedy non-maximum suppression. Gives i64 [kept, 3]: batch item, class and box, each class by falling score. */
extern const Op op_nms;

/* Takes op_nms's inputs, for one batch item and one class, and then sigma, an f32 scalar. Each box that is kept
 * multiplies the others' scores by exp(-overlap^2 / (2 sigma)), and drops those that it overlaps by NMS_OVERLAP or
 * more. Gives the i64 boxes that are kept, and their scores by then. */
extern const Op op_soft_nms;

/* Input: a string that holds a WAV file of 16-bit PCM. Gives i16 [frames, channels], and the i32 rate. */
extern const Op op_decode_wav;

typedef enum TreeTest { TREE_AT_MOST, TREE_LESS, TREE_AT_LEAST, TREE_GREATER, TREE_EQUAL, TREE_NOT_EQUAL } TreeTest;

/* A link is a branch's number, or the complement (~) of a leaf's. */
typedef struct TreeBranch {
    int32_t feature;
    int16_t test, missing_is_true; /* a TreeTest of the feature against the threshold; NaN counts as missing */
    int32_t if_true, if_false;     /* links */
} TreeBranch;

enum {
    TREES_X,           /* f64 [rows, features] */
    TREES_ROOTS,       /* i32 [trees]: links */
    TREES_BRANCHES,    /* i32 [branches, 4]: TreeBranch */
    TREES_THRESHOLDS,  /* f64 [branches] */
    TREES_LEAF_STARTS, /* i32 [leaves + 1]: each leaf's range of votes */
    TREES_TARGETS,     /* i32 [votes] */
    TREES_WEIGHTS,     /* f64 [votes] */
    TREES_INPUTS
};

typedef enum TreeAggregate { TREES_SUM, TREES_MIN, TREES_MAX } TreeAggregate;

/* Decision trees. Gives f64 [rows, targets], with zero for a target that gets no vote. */
typedef struct TreesAttrs {
    int64_t targets;
    TreeAggregate aggregate;
} TreesAttrs;
extern const Op op_trees;
