/* The command line, read through one table of flags that also writes the help. */
#pragma once

#include "support.h"

/* Groups of flags. A command takes those that it names. */
enum {
    FLAGS_LOAD = 1 << 0,
    FLAGS_PREPARE = 1 << 1,
    FLAGS_INPUTS = 1 << 2,
    FLAGS_JSON = 1 << 3,
    FLAGS_RUN = 1 << 4,
    FLAGS_BENCH = 1 << 5,
    FLAGS_DUMP = 1 << 6,
    FLAGS_PROFILE = 1 << 7,
    FLAGS_TOLERANCE = 1 << 8,
    FLAGS_TRANSFORM = 1 << 9 /* plan options that change the model, and so what is saved */
};

typedef struct Arguments {
    Strings operands;                                             /* what follows the command and is no flag */
    Strings load_options, plan_options, report_options, sampling; /* for the library */
    Strings archives, named_inputs, calibrate;
    const char *resize, *crop, *mean, *std;
    const char *pulse, *pulse_length;
    const char *output, *expect, *labels, *trace;
    double context, prompt, generate, batch, requests; /* 0 unless given */
    double top, seconds, tolerance;                    /* 0 unless given */
    bool bgr, json, dot, help;
} Arguments;

/* Call arguments_free afterwards, whether or not this succeeds. */
fr_status arguments_parse(int count, char **words, unsigned groups, Arguments *arguments, fr_error *error);
void arguments_free(Arguments *arguments);
void print_flags(unsigned groups);
