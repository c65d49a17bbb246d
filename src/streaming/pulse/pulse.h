/* Turns a model of whole sequences into one that takes a few frames a run, and keeps what it needs in slots.
 * docs/streaming.md describes the result: its properties, its slots and what can stream. */
#pragma once

#include "graph/source.h"
#include "ops/pulsed.h"

typedef struct PulseOptions {
    const char *symbol; /* of time; NULL for the inputs' one symbol other than the batch */
    int64_t frames;     /* of the first input that has a time axis, in each run */
    const char *length; /* an input that stands for that input's whole length, and is dropped; or NULL */
    const SymbolValue *fixed;
    int fixed_count;
} PulseOptions;

fr_status pulse_source(Source *source, const PulseOptions *options, Source **pulsed, fr_error *error);
