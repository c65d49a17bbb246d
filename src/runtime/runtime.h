/* Plans and states: prepare once, bind for each new shape, run. */
#pragma once

#include "graph/source.h"
#include "passes/passes.h"
#include "runtime/backend.h"

typedef struct Plan Plan;   /* shared between threads */
typedef struct State State; /* one caller's */

typedef struct ShapeHint {
    const char *input;
    int rank;
    int64_t shape[FR_MAX_RANK];
} ShapeHint;

/* The plan copies what it needs of this. */
typedef struct PlanOptions {
    Device *device;
    Device *host; /* for the nodes that a GPU lacks; NULL leaves them to the reference loops */
    PortableOptions portable;
    Padding padding;
    bool fp8_caches;
    bool strict_device;       /* refuse to leave any node but shape arithmetic on the host */
    size_t memory_limit;      /* on the bytes of one state; 0 for none */
    size_t plan_memory_limit; /* on those of the weights and all states together; likewise */
    int64_t device_memory;    /* of a GPU that the weights and a KV cache may take; 0 for what is free */
    const SymbolValue *fixed;
    int fixed_count;
    const ShapeHint *hints;
    int hint_count;
} PlanOptions;

fr_status plan_prepare(Source *source, const PlanOptions *options, Plan **plan, fr_error *error);
Plan *plan_retain(Plan *plan);
void plan_release(Plan *plan); /* takes NULL */
const Source *plan_source(const Plan *plan);
Device *plan_device(const Plan *plan);
Graph *plan_graph(Plan *plan); /* as it last ran, for the caller to release; NULL if it waits for its inputs */

/* `native_stream` is the caller's stream to run on, or NULL. The state retains the plan. */
fr_status state_open(Plan *plan, void *native_stream, State **state, fr_error *error);
/* A state of a new plan for `source`, which runs on the devices and the streams of `other`, and must be closed first.
 */
fr_status state_open_beside(State *other, Source *source, State **state, fr_error *error);
void state_close(State *state); /* takes NULL */
Stream *state_stream(State *state);

enum {
    RUN_RESULTS_ON_DEVICE = 1 << 0, /* results that the run allocates stay on the plan's device */
    RUN_ASYNC = 1 << 1,             /* if no result goes to the host, return once the work is queued */
    RUN_CONTINUES = 1 << 2          /* it is part of a longer call: any cancel since state_begin_call ends it */
};

/* `inputs` and `outputs` follow the source's ports. An input is on the host or on the plan's device, with any strides,
 * and has exactly its port's type; it is NULL only if optional. An output with FR_NO_TYPE is allocated, and the caller
 * releases it; any other is filled, and must have the result's type and shape. A failed run allocates none, and leaves
 * the slots as they were, unless it is a GPU's kernel that refused an index or a length. */
fr_status state_run(State *state, const Tensor *const *inputs, Tensor *outputs, unsigned flags, fr_error *error);

void state_cancel(State *state); /* from any thread or a signal handler: the run in progress ends with FR_CANCELLED */
void state_begin_call(State *state); /* forgets earlier cancels */
bool state_is_cancelled(const State *state);
void state_reset(State *state); /* slots go back to their initial values */
void state_trim(State *state);  /* frees arenas and bindings; slots stay */

/* The slots' memory, valid until the next run or reset. A slot that no run has made yet has FR_NO_TYPE. */
int state_slot_count(const State *state);
const char *state_slot_name(const State *state, int slot);
const Tensor *state_slot(const State *state, int slot);
fr_status state_set_slot(State *state, const char *name, const Tensor *value, fr_error *error); /* copies it */
fr_status state_make_slot(State *state, const char *name, fr_type type, int rank, const int64_t *shape,
                          fr_error *error);                          /* on the plan's device, with arbitrary contents */
fr_status state_copy_slots(State *to, State *from, fr_error *error); /* of one plan; complete on return */

typedef struct RunFigures {
    int kernels;    /* launched in the last run */
    int host_nodes; /* that a GPU plan ran on the host, shape arithmetic aside */
    int replays;    /* recordings that it replayed */
    size_t arena_bytes;
} RunFigures;

RunFigures state_figures(const State *state);

/* While set, a run launches its calls one at a time, waits for each, and then reports it with its operands still in
 * place. `stream` is the one that it ran on. */
typedef struct Observer {
    fr_status (*after_call)(void *context, Stream *stream, const Call *call, double milliseconds, fr_error *error);
    void *context;
} Observer;

void state_observe(State *state, const Observer *observer); /* NULL ends it */
const Graph *state_graph(const State *state);               /* of the run in progress, for an observer */

/* What prepare would make of a model, without compiling or allocating on the device. */
typedef struct Outline {
    Graph *graph;       /* after every pass; NULL if the model waits for its inputs */
    bool *on_host;      /* by node id: a GPU plan leaves it to the host */
    int64_t *symbols;   /* the hinted values */
    size_t arena_bytes; /* at those values, without kernels' scratch */
    size_t weight_bytes;
} Outline;

fr_status plan_outline(Source *source, const PlanOptions *options, Outline *outline, fr_error *error);
void outline_free(Outline *outline);

/* Tensors wherever they are. */

#define DEVICE_ALIGNMENT 16 /* of the storage under a GPU kernel's operands */

/* In these three, `device` may be NULL for the host. */
bool device_holds(const Device *device, const Tensor *tensor); /* whether it can address the tensor's memory */
fr_status device_buffer(Device *device, MemoryKind kind, size_t size, Buffer **buffer, fr_error *error);
fr_status device_tensor(Device *device, MemoryKind kind, fr_type type, int rank, const int64_t *shape, Tensor *tensor,
                        fr_error *error);

/* One type and shape, any strides, host or device on either side. `stream` is that device's, or NULL if both are on
 * the host. A copy to the host is complete on return. Refuses a target whose elements overlap. */
fr_status device_copy(Stream *stream, const Tensor *to, const Tensor *from, fr_error *error);

/* Where the bytes that a tensor spans, from `first` on, begin in their buffer once they are uploaded. */
static inline int64_t device_span_lead(int64_t first) {
    return first & (DEVICE_ALIGNMENT - 1);
}

/* A new tensor on the stream's GPU with the host tensor's strides: only the bytes that it spans are sent. */
fr_status device_upload_span(Stream *stream, const Tensor *from, Tensor *to, fr_error *error);
