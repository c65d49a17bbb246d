/* A phase at concrete shapes: its calls with their addresses, ready to launch or replay. */
#pragma once

#include "runtime/run/state.h"

/* Calls in a row that one executor runs, or a single transfer. */
typedef struct Segment {
    InstructionKind kind;
    Executor executor;
    int first, count;
    Recording *recording;
} Segment;

/* An operand in memory that may move between runs. */
typedef struct Fixup {
    Tensor *operand;
    int storage, call;
    int64_t offset;     /* inside the storage */
    const void *handle; /* of the buffer that it was last in */
} Fixup;

/* A storage in this phase's arena that a later phase reads. */
typedef struct Export {
    int storage;
    Location location;
} Export;

struct Binding {
    Pool pool;
    int64_t *key; /* the values of the phase's symbols */
    int call_count;
    Call *calls;
    int *moved; /* room for a list of calls */
    VECTOR(Segment) segments;
    VECTOR(Fixup) fixups; /* in call order */
    VECTOR(Export) exports;
    bool launched;
    int kernels, host_nodes;
    size_t arena_bytes;
};

/* Finds or makes the binding for the frame's symbols. */
fr_status phase_bind(Frame *frame, int phase, Binding **binding, fr_error *error);
void phase_forget(Frame *frame, int phase); /* drops its bindings */

/* Runs every segment, the one that ends the phase included. */
fr_status binding_run(Frame *frame, int phase, Binding *binding, fr_error *error);

static inline void operand_locate(Tensor *operand, Location location, int64_t offset) {
    operand->buffer = location.buffer;
    operand->offset = location.offset + offset;
    operand->data = location.data ? location.data + offset : NULL;
}
