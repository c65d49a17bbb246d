/* The inside of a state: a frame for each program that it has run, and its slots. */
#pragma once

#include "runtime/prepare/plan.h"

typedef struct Binding Binding;
typedef struct Frame Frame;

/* Where a storage's first element is in this run. */
typedef struct Location {
    Buffer *buffer;
    int64_t offset;
    unsigned char *data;
} Location;

#define MAX_BINDINGS 64

typedef struct PhaseMemory {
    Buffer *arenas[PLACE_COUNT];
    VECTOR(Binding *) bindings; /* the most recently used first */
    Frame *bodies[2];           /* of its last instruction */
} PhaseMemory;

/* One state's memory for one program. */
struct Frame {
    State *state;
    const Program *program;
    Pool pool;
    int64_t *symbols;    /* shared with the enclosing frame */
    Location *locations; /* by storage */
    Buffer **held;       /* by storage: memory of the frame's own for a STORAGE_HELD */
    PhaseMemory *phases;
    Tensor *results;       /* as of the last run, with no reference */
    const Tensor **inputs; /* of the run in progress */
    Tensor *rows;          /* in a scan's body: this trip's part of each scanned input */
};

typedef struct StoredSlot {
    char *name;
    Buffer *buffer; /* kept over a reset */
    Tensor tensor;  /* FR_NO_TYPE until a run or the caller sets it */
} StoredSlot;

typedef struct Visited {
    Variant *variant;
    Frame *frame;
    int *slots;      /* the state's slot for each of the graph's */
    bool *allocated; /* room for Destinations */
} Visited;

#define MAX_VISITED 8

struct State {
    Plan *plan;
    Stream *streams[EXECUTOR_COUNT];
    bool borrows_streams;
    Visited visited[MAX_VISITED]; /* the most recently used first */
    VECTOR(StoredSlot) slots;
    size_t bytes; /* in every buffer that it reserved */
    atomic_bool cancelled;
    Observer observer;
    bool assumption_failed; /* the run failed on symbolic extents, and might not at the very shapes */
    int wrong_guess;        /* the number of the guess that the run has disproved, or -1 */
    RunFigures figures;
};

static inline Device *state_device_at(const State *state, Place place) {
    return place == ON_GPU ? state->plan->devices.at[BY_DEVICE] : NULL;
}

/* Makes `*buffer` hold at least `size` bytes, within the memory cap. Its contents are lost if it grows. */
fr_status state_reserve(State *state, Place place, size_t size, Buffer **buffer, fr_error *error);
void state_unreserve(State *state, Buffer **buffer);

static inline fr_status state_check_cancelled(const State *state, fr_error *error) {
    if (atomic_load_explicit(&state->cancelled, memory_order_relaxed))
        return fail(error, FR_CANCELLED, "the run was cancelled");
    return FR_OK;
}

/* frame.c */

/* `symbols` is the enclosing frame's, or NULL. */
fr_status frame_open(State *state, const Program *program, int64_t *symbols, Frame **frame, fr_error *error);
void frame_close(Frame *frame); /* takes NULL */

/* Binds the program's symbols from the shapes of `frame->inputs`. */
fr_status frame_solve(Frame *frame, fr_error *error);

/* The caller's side of a top-level run. */
typedef struct Destinations {
    Tensor *outputs;
    unsigned flags;
    bool *allocated; /* by output: made by this run */
} Destinations;

/* Runs every phase over `frame->inputs`, once they are solved and the slots located. `destinations` may be NULL. */
fr_status frame_run(Frame *frame, const Destinations *destinations, fr_error *error);

void frame_locate(Frame *frame, int storage, const Tensor *tensor);

/* Makes `tensor`, whose type and shape are set, dense in the storage's held memory, and locates the storage there. */
fr_status frame_hold(Frame *frame, int storage, Tensor *tensor, fr_error *error);

/* control.c: runs the instruction that ends a phase, holds its results and binds the symbols in their shapes. */
fr_status frame_end_phase(Frame *frame, int phase, const Call *call, fr_error *error);

/* slots.c */

fr_status slots_link(State *state, Visited *visited, fr_error *error);
fr_status slots_locate(State *state, const Visited *visited, fr_error *error); /* after frame_solve */
void slots_commit(State *state, const Visited *visited);
void slots_free(State *state);
