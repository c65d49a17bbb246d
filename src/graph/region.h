/* A fused run of element-wise work and row reductions, as a straight-line program over one shape. */
#pragma once

#include "graph/op.h"

#define REGION_MAX_STEPS 64
#define REGION_MAX_INPUTS 16 /* with outputs and an anchor's operands, within Metal's 31 buffers */
#define REGION_MAX_OUTPUTS 4

typedef enum StepKind {
    STEP_INPUT,    /* the region's input number `index`, which has the region's shape (broadcast by a view) */
    STEP_ANCHOR,   /* in an epilogue: the op's own result, before it is rounded to its type */
    STEP_CONSTANT, /* `constant` */
    STEP_DIM,      /* `dim`, evaluated at bind */
    STEP_IOTA,     /* the position along axis `index` */
    STEP_CAST,     /* args[0] converted to `type`, rounding included */
    STEP_MAP,      /* MapFunction `index` of args */
    STEP_REDUCE    /* ReduceFunction `index` of args[0] along the last axis, the same at each place in the row */
} StepKind;

/* A device may hold f16 and bf16 steps in f32; only casts and stores must round. So a GPU's map may give a half
 * from operands of f32. */
typedef struct Step {
    StepKind kind;
    fr_type type;
    int index;
    int args[3]; /* earlier steps */
    Scalar constant;
    Dim dim;
} Step;

/* An epilogue has the shape of its op's first result, one output and no STEP_REDUCE. */
struct Region {
    Shape shape;
    int input_count, step_count, output_count;
    int outputs[REGION_MAX_OUTPUTS];  /* steps; each is stored densely in its own type */
    bool per_row[REGION_MAX_OUTPUTS]; /* the output is constant along the last axis, and stored with extent 1 there */
    const Step *steps;
};

bool region_has_reduction(const Region *region);
