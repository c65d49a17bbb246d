/* Quantising a graph to int8 by what samples of its inputs show, and measuring what that costs. */
#pragma once

#include "calibrate/samples.h"
#include "passes/int8.h"

/* The caller fills the first four, and frees it whatever the calls return. */
typedef struct Calibration {
    Graph *graph; /* in floats, after the portable passes */
    Samples samples;
    PlanOptions options;
    Pool pool;
    Int8Layer *layers; /* by node id */
    Tensor *expected;  /* the graph's outputs, run after run */
} Calibration;

fr_status calibration_choose_ranges(Calibration *c, fr_error *error);
fr_status calibration_quantize(const Calibration *c, const Int8Layer *layers, Graph **quantized, fr_error *error);
void calibration_free(Calibration *c);

/* For each output, its distance from the float one over that one's length; NaN if they cannot be compared. */
fr_status calibration_measure(const Calibration *c, Graph *quantized, double *errors, fr_error *error);

/* The error when only the nodes from `first` to `last` are quantised, on a few of the samples. */
typedef struct Blame {
    int first, last;
    double error;
} Blame;

enum { MOST_BLAMES = 64 };

/* The worst comes first. Each layer is in one of them: a long model's milder layers are measured in stretches. */
fr_status calibration_blame(Calibration *c, Blame blames[MOST_BLAMES], int *count, fr_error *error);
