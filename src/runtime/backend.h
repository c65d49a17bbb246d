/* What a back end gives the runtime. */
#pragma once

#include "graph/op.h"
#include "graph/region.h"
#include "passes/capabilities.h"
#include "runtime/weights.h"

typedef struct Backend Backend;
typedef struct Kernel Kernel;
typedef struct Recording Recording; /* the back end's own */

typedef struct DeviceOptions {
    int index;
    int threads;              /* 0 for as many as the process may use */
    bool tf32;                /* f32 products may round their operands to tf32 */
    bool bf16_products;       /* or to bf16, on a device that widens halves */
    bool flush_denormals;     /* the CPU may take denormal floats for zero */
    bool tune;                /* time candidate kernels at prepare */
    bool vendor_libraries;    /* cuBLASLt and cuDNN may be used */
    const char *kernels;      /* forces a kernel set ("avx2", "sm_80", "portable"); NULL for the best */
    const char *cache_folder; /* NULL for the user's default, "" for none */
    bool cache_read_only;
} DeviceOptions;

/* A back end extends this struct. Each plan opens its own Device; those with one back end and index share memory.
 * It is used from many threads at once. */
struct Device {
    const Backend *backend; /* these three are set by device_open, `options` without its strings */
    atomic_int references;
    DeviceOptions options;
    char description[128]; /* "NVIDIA H100 80GB HBM3" */
    bool is_real_gpu;      /* what "auto" looks for: false for OpenCL on a CPU */
    DeviceTraits traits;   /* for the passes */
    WeightStore *weights;  /* its plan's, while `compile` runs; otherwise NULL */
    atomic_int compiles;   /* kernels built or loaded from the disk cache so far */
};

/* One state's queue of work, used by one thread at a time. A back end extends this struct. */
typedef struct Stream {
    Device *device;
    void *native; /* its CUstream or MTLCommandQueue, for callers to order their own work by; else NULL */
} Stream;

/* One node at concrete shapes. Inputs have layouts that the back end accepted, and outputs are dense (an in-place one
 * has its input's layout). On a GPU the storage under each operand starts on a multiple of 16 bytes, so an operand's
 * alignment follows from its Layout. A call whose outputs are all empty is neither bound nor launched. */
typedef struct Call {
    const Kernel *kernel;
    const Node *node;
    Tensor *in, *out; /* an absent input has FR_NO_TYPE; an absorbed one has no memory */
    const int64_t *symbols;
    void *params;          /* kernel->params_size zeroed bytes, for `bind` to fill */
    size_t scratch_bytes;  /* set by `bind` */
    Tensor scratch;        /* u8, aligned, in the arena, with arbitrary contents */
    int launches;          /* device kernels that it takes: 1 unless `bind` says otherwise */
    int followers;         /* the calls after it that run with it: see Backend.join */
    const char *algorithm; /* for profiles: the kernel's name unless `bind` says otherwise */
} Call;

/* One node, compiled: immutable but for its own locked caches. A back end extends this struct. It may keep the Node,
 * but no pointer into a constant of more than MAX_SYMBOLIC_ELEMENTS, which is freed or lies in a file. It finds those
 * among its call's inputs, or absorbs them: see weights.h. */
struct Kernel {
    const char *name;
    size_t params_size;
    uint32_t absorbed;   /* a bit for each constant input that it has packed or copied: see kernel_absorbs */
    uint32_t overwrites; /* a bit for each input whose storage result 0 may take, if nothing else reads it any more */
    /* Once for each new shape, before operands have addresses: picks an algorithm without timing. May be NULL. */
    fr_status (*bind)(const Kernel *kernel, Call *call, fr_error *error);
    /* Does the work, or queues it. Reads addresses from the call each time, and allocates nothing. */
    fr_status (*launch)(Stream *stream, const Call *call, fr_error *error);
    void (*destroy)(Kernel *kernel);
};

/* The last bit stands for all of the op's own inputs from there on. */
static inline bool kernel_absorbs(const Kernel *kernel, const Node *node, int input) {
    return node_input(node, input) ? kernel->absorbed >> (input < 31 ? input : 31) & 1
                                   : input < 31 && kernel->absorbed >> input & 1;
}

/* MEMORY_RESULT is device memory of a size that is likely to be asked for again, soon after it is freed. */
typedef enum MemoryKind { MEMORY_DEVICE, MEMORY_HOST_VISIBLE, MEMORY_RESULT } MemoryKind;

struct Backend {
    const char *name;
    bool on_host;       /* it works on host memory, synchronously, and leaves every entry from `allocate` on NULL */
    size_t device_size; /* of the struct that extends Device, which `open` gets zeroed */

    bool (*sees_gpu)(void); /* optional: whether the machine has a GPU of its kind, even one that `open` refuses */

    /* FR_DEVICE_UNAVAILABLE says what is missing and how to get it. `close` may be NULL, and follows a failure too. */
    fr_status (*open)(Device *device, const DeviceOptions *options, fr_error *error);
    void (*close)(Device *device);

    /* What it lacks runs on the host. Never asked about views, control flow or OP_DYNAMIC ops. */
    bool (*supports)(const Device *device, const Node *node);
    /* Asked when an input is not dense: on false it gets a dense copy. copy and assign take every layout. */
    bool (*takes_layout)(const Device *device, const Node *node, int input);
    /* All of a graph's kernels at once, so that it can share, overlap and time compiles. `hints` has a likely value for
     * every symbol. On failure the runtime destroys the kernels that are not NULL. */
    fr_status (*compile)(Device *device, int count, const Node *const *nodes, const int64_t *hints, Kernel **kernels,
                         fr_error *error);

    /* Optional, once calls in a row are bound: sets `followers` where some are quicker run together. All their operands
     * and scratch then lie apart. `launch_joined` need not leave the results that only those calls read, so a state
     * that is observed launches them one by one. */
    void (*join)(const Device *device, int count, Call *calls);
    fr_status (*launch_joined)(Stream *stream, const Call *calls, fr_error *error);

    /* `native` is the caller's own stream to queue on, or NULL for a new one. */
    fr_status (*open_stream)(Device *device, void *native, Stream **stream, fr_error *error);
    void (*close_stream)(Stream *stream);
    /* Optional, around each run: wake and park threads, set the floating-point mode, make the context current. */
    fr_status (*begin_run)(Stream *stream, fr_error *error);
    void (*end_run)(Stream *stream);

    int64_t (*free_bytes)(const Device *device); /* optional: of its memory, now; or -1 */
    fr_status (*allocate)(Device *device, size_t size, MemoryKind kind, Buffer **buffer, fr_error *error);
    fr_status (*borrow)(Device *device, void *handle, size_t size, Buffer **buffer, fr_error *error);

    /* All are ordered on the stream. The host's bytes may be reused once `upload` returns, and are there once
     * `download` returns. Freeing a buffer that queued work uses is safe. What waits (`download`, `finish` and
     * `stop_timer`) also fails, once, if a kernel before it has refused its input. */
    fr_status (*upload)(Stream *stream, Buffer *to, size_t offset, const void *from, size_t size, fr_error *error);
    fr_status (*download)(Stream *stream, void *to, Buffer *from, size_t offset, size_t size, fr_error *error);
    fr_status (*copy)(Stream *stream, const Tensor *to, const Tensor *from, fr_error *error); /* any strides, offsets */
    fr_status (*finish)(Stream *stream, fr_error *error);

    /* Optional: what is queued from now on comes after what another library's stream holds now. */
    fr_status (*follow)(Stream *stream, void *native, fr_error *error);

    /* Optional, where MEMORY_HOST_VISIBLE can be had: waits for the work that was queued before a mark, 0 or 1, and not
     * for what came after it. */
    fr_status (*mark)(Stream *stream, int number, fr_error *error);
    fr_status (*await_mark)(Stream *stream, int number, fr_error *error);

    /* Device time of the work queued between the two. `stop_timer` waits for it. */
    fr_status (*start_timer)(Stream *stream, fr_error *error);
    fr_status (*stop_timer)(Stream *stream, double *milliseconds, fr_error *error);

    /* Optional: calls that were each launched before, captured without running, to be launched as one. `patch` tells a
     * recording that some calls' operands have moved, and returns false if it must be made again instead. */
    fr_status (*record)(Stream *stream, int count, const Call *calls, Recording **recording, fr_error *error);
    bool (*patch)(Stream *stream, Recording *recording, const Call *calls, int moved_count, const int *moved);
    fr_status (*replay)(Stream *stream, Recording *recording, fr_error *error);
    void (*forget)(Stream *stream, Recording *recording);
};

fr_status device_open(const Backend *backend, const DeviceOptions *options, Device **device, fr_error *error);
Device *device_retain(Device *device);
void device_release(Device *device);                         /* takes NULL */
bool device_shares_memory(const Device *a, const Device *b); /* NULL stands for the host */

/* A tensor of the value's type, shape and strides at these symbols, with no memory: for timing kernels at compile. */
fr_status value_bind(const Value *value, const int64_t *symbols, Tensor *tensor, fr_error *error);

/* The oracle: the graph as loaded, run by each op's plain loops. It also runs what no other back end takes. */
extern const Backend reference_backend;
