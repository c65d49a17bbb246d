/* What the CPU back end's ops share: how one is described, compiled and spread over threads. */
#pragma once

#include "base/arithmetic.h"
#include "base/os/threads.h"
#include "cpu/kernel_set.h"
#include "runtime/backend.h"

/* A build that is made small does without what is only quicker, or serves only tile units and many cores. */
#ifdef FEW_LOOPS
#define HAS_ROOM false
#else
#define HAS_ROOM true
#endif

typedef struct CpuOp CpuOp;
typedef struct Script Script;

typedef struct CpuDevice {
    Device device;
    const KernelSet *set;
    int threads;
    int64_t most_transformed_weights; /* that one Winograd convolution keeps */
    int64_t fewest_banded_bytes;      /* see bands.h */
} CpuDevice;

typedef struct CpuStream {
    Stream stream;
    Threads *threads;
    uint64_t callers_float_mode;
} CpuStream;

/* The beginning of an epilogue that a kernel applies in registers: clamp(sum + bias + addend). A script does the rest.
 */
typedef struct Head {
    int bias, addend; /* the node's inputs, or -1 */
    bool clamps;
    float low, high;
    bool requantizes; /* which then is all the rest */
    Requantizer requantizer;
} Head;

/* An op extends this struct. */
typedef struct CpuKernel {
    Kernel kernel;
    const CpuOp *op;
    const Node *node;
    const Kernels *simd;
    const KernelSet *set;
    int threads;
    Head head;
    Script *script; /* of a region, or of what the head leaves of an epilogue; owned */
    Pool constants; /* its own copies of those that the head points to */
    size_t weight_bytes;
    void *weights;
    Buffer *weight_buffer; /* which other kernels may share: see weights.c */
} CpuKernel;

/* One way to run an op. */
struct CpuOp {
    const char *name;
    const Op *op;
    size_t kernel_size, params_size;
    bool (*supports)(const CpuDevice *device, const Node *node);
    /* Optional: whether it is likely to beat the next way that supports the node, and takes the same layouts. */
    bool (*pays)(const CpuDevice *device, const Node *node, const int64_t *hints);
    bool (*takes_layout)(const Node *node, int input); /* NULL takes every one */
    /* Optional: fills its part of the kernel, and sets `weight_bytes`. False if out of memory. */
    bool (*compile)(CpuKernel *kernel, const CpuDevice *device, const int64_t *hints);
    /* Fills `weights`, on any thread. The bytes may depend on the absorbed inputs, the number of a convolution's
     * groups, and the op's own part of the kernel. A kernel that agrees in those with an earlier one shares its weights
     * and is never packed, so this must change nothing else. */
    void (*pack)(const CpuKernel *kernel);
    void (*bind)(Call *call);
    fr_status (*launch)(Stream *stream, const Call *call, fr_error *error);
};

const CpuOp *cpu_op_for(const CpuDevice *device, const Node *node, const int64_t *hints); /* `hints` may be NULL */

fr_status cpu_compile(Device *device, int count, const Node *const *nodes, const int64_t *hints, Kernel **kernels,
                      fr_error *error);

fr_status cpu_pack_weights(const CpuDevice *device, int count, CpuKernel **kernels, fr_error *error);

#define KERNEL_OF(call, type) ((const type *)(call)->kernel)

static inline const CpuKernel *cpu_kernel(const Call *call) {
    return KERNEL_OF(call, CpuKernel);
}

static inline int64_t last_extent(const Tensor *tensor) {
    return tensor->rank ? tensor->shape[tensor->rank - 1] : 1;
}

/* Whether elements are next to each other along an axis; a negative one counts from the end. */
bool value_is_unit_stride(const Value *value, int axis);

/* For CpuOp.takes_layout. The second needs only input 0 dense. */
bool takes_only_dense(const Node *node, int input);
bool takes_any_weights(const Node *node, int input);

/* For CpuOp.launch: the op's reference loops. */
fr_status launch_plainly(Stream *stream, const Call *call, fr_error *error);

/* The node's own input, or NULL if it is absent. */
static inline const Tensor *call_input(const Call *call, int index) {
    return node_input(call->node, index) ? &call->in[index] : NULL;
}

/* Into how many tasks, at most `most`, work of about this many processor cycles is best cut. */
int64_t task_count(const Call *call, double cycles, int64_t most);

/* The part [*first, *end) of `count` things that falls to one of `tasks`. The longer parts are spread evenly, so that
 * a thread's stretch of tasks covers the same share of the rows in one node after another. */
void task_range(int64_t task, int64_t tasks, int64_t count, int64_t *first, int64_t *end);

/* Without a stream, on this thread alone. */
static inline fr_status run_tasks(Stream *stream, int64_t count, Task *task, const void *context) {
    threads_run(stream ? ((CpuStream *)stream)->threads : NULL, count, task, context);
    return FR_OK;
}

/* A call's scratch memory is a shared part followed by a room for each thread. Each is laid out by `room_take`, which
 * adds an aligned piece to the size and returns its offset. Sizes saturate, so that the arena refuses a huge one. */
typedef struct Rooms {
    size_t shared, each;
} Rooms;

size_t room_take(size_t *size, int64_t count, size_t element_size);
void rooms_reserve(Call *call, const Rooms *rooms, int64_t tasks);

static inline char *room_of(const Call *call, const Rooms *rooms, int thread) {
    return (char *)call->scratch.data + rooms->shared + rooms->each * (size_t)thread;
}
