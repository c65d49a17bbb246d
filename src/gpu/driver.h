/* What a GPU driver gives the shared layer, and what it gets back.
 *
 * A driver is a Backend whose Device is a GpuDevice, and a GpuDriver. It fills the Backend's `open` and `close`, and
 * optionally `end_run` and the entries for recordings. The rest are GPU_BACKEND_ENTRIES, which call the GpuDriver. */
#pragma once

#include "gpu/geometry.h"
#include "gpu/status.h"

#define GPU_ENTRY "ferrule_kernel" /* the one kernel of every module */
#define GPU_MAX_BUFFERS 30         /* Metal has 31 slots, and the arguments take one */
#define GPU_MAX_ARGUMENTS 384      /* within the 4 KB of parameters that CUDA and Metal pass */

typedef struct GpuDevice GpuDevice;

typedef struct Binary {
    unsigned char *bytes; /* from base/memory.h */
    size_t size;
} Binary;

/* The kernel's parameters are its buffers in order, and then one struct of `argument_count` (at least one) i64. */
typedef struct Launch {
    void *module; /* from the driver's `build` or `load` */
    Grid grid;
    int threads;      /* in a group, which has one dimension */
    int shared_bytes; /* sized at launch; 0 in portable kernels */
    int buffer_count, argument_count;
    bool spills;                      /* the struct goes by address, since it would pass GpuLimits.parameter_bytes */
    Buffer *buffers[GPU_MAX_BUFFERS]; /* NULL for an operand without elements */
    int64_t offsets[GPU_MAX_BUFFERS]; /* in bytes */
    int64_t arguments[GPU_MAX_ARGUMENTS];
} Launch;

/* A driver extends this struct, in one allocation, and sets only `base`. */
typedef struct GpuStream {
    Stream base;
    Buffer *status;        /* a StatusWord. It never moves, so recordings may hold its address */
    StatusWord fetched;    /* its copy, unless the host can address it */
    bool may_have_refused; /* a kernel that can write it was launched after that copy */
} GpuStream;

typedef struct GpuDriver {
    const char *prelude; /* maps the dialect to the driver's language: see kernels/dialect.h */

    /* Both are called from several threads at once, on which no context is current. `source` includes the prelude.
     * `build` may also fill `binary` (NULL when there is no disk cache) with bytes that `load` takes in a later
     * process. A failed `load` only causes a `build`. `load` may be NULL. */
    fr_status (*build)(GpuDevice *device, const char *source, void **module, Binary *binary, fr_error *error);
    fr_status (*load)(GpuDevice *device, const void *bytes, size_t size, void **module, fr_error *error);
    void (*unload)(GpuDevice *device, void *module);

    /* Queues a grid that is not empty. Several streams may launch one module at once. */
    fr_status (*launch)(Stream *stream, const Launch *launch, fr_error *error);

    /* As a Backend's entries of these names. `download` and `stop_timer` wait for all the stream's work. */
    fr_status (*open_stream)(Device *device, void *native, Stream **stream, fr_error *error);
    void (*close_stream)(Stream *stream);
    fr_status (*allocate)(Device *device, size_t size, MemoryKind kind, Buffer **buffer, fr_error *error);
    fr_status (*borrow)(Device *device, void *handle, size_t size, Buffer **buffer, fr_error *error);
    fr_status (*upload)(Stream *stream, Buffer *to, size_t offset, const void *from, size_t size, fr_error *error);
    fr_status (*download)(Stream *stream, void *to, Buffer *from, size_t offset, size_t size, fr_error *error);
    fr_status (*finish)(Stream *stream, fr_error *error);
    fr_status (*start_timer)(Stream *stream, fr_error *error);
    fr_status (*stop_timer)(Stream *stream, double *milliseconds, fr_error *error);
    /* A download that does not wait, for the status word. NULL if MEMORY_HOST_VISIBLE can always be had, as it must be
     * with recordings. */
    fr_status (*queue_download)(Stream *stream, void *to, Buffer *from, size_t size, fr_error *error);

    /* Optional, and not called when DeviceOptions.kernels is "portable". `offer` sets kernels[i] for the nodes that it
     * has something faster for, and the rest get portable ones. `wants_dense` asks for a dense copy of an input that
     * the portable kernel would have read through its strides. */
    fr_status (*offer)(GpuDevice *device, int count, const Node *const *nodes, const int64_t *hints, Kernel **kernels,
                       fr_error *error);
    bool (*wants_dense)(const GpuDevice *device, const Node *node, int input);
    /* Optional: whether `offer` takes a node of an op that has no portable kernel. */
    bool (*runs)(const GpuDevice *device, const Node *node);
} GpuDriver;

/* A driver extends this struct. It sets `driver` and `limits`, and then calls gpu_device_begin. */
struct GpuDevice {
    Device base;
    const GpuDriver *driver;
    GpuLimits limits;
    bool portable_only;
    int generation; /* of the process that opened it */
    Sites *sites;
    struct DiskCache *disk; /* NULL if there is none */
    struct Modules *modules;
    struct Copier *copier;
};

/* `identity` names all that a binary depends on besides its source: the chip, the compiler's version and options. */
fr_status gpu_device_begin(GpuDevice *device, const DeviceOptions *options, const char *identity, fr_error *error);
void gpu_device_end(Device *device); /* unloads every module; harmless if begin failed or was never called */

/* A vendor's driver does not survive a fork: its threads are gone, and a call may never return. So the child gets
 * errors from every device that it inherited, frees only their host memory, and cannot open others of that driver. */
bool gpu_is_inherited(const Device *device);
fr_status gpu_check_process(const Device *device, fr_error *error);
/* For `open`, once the driver has started. `owner` is the driver's own, and zero at first. */
fr_status gpu_claim_driver(const char *name, atomic_int *owner, fr_error *error);

/* A Buffer for a driver's memory, which holds a reference to the device. `free_handle` (NULL for borrowed memory) is
 * called when the last reference goes, or at once if this fails. */
fr_status gpu_buffer_new(Device *device, void *handle, void *host, size_t size, void (*free_handle)(Buffer *buffer),
                         Buffer **buffer, fr_error *error);

bool gpu_supports(const Device *device, const Node *node);
bool gpu_takes_layout(const Device *device, const Node *node, int input);
fr_status gpu_compile(Device *device, int count, const Node *const *nodes, const int64_t *hints, Kernel **kernels,
                      fr_error *error);
fr_status gpu_copy(Stream *stream, const Tensor *to, const Tensor *from, fr_error *error);
fr_status gpu_allocate(Device *device, size_t size, MemoryKind kind, Buffer **buffer, fr_error *error);
fr_status gpu_borrow(Device *device, void *handle, size_t size, Buffer **buffer, fr_error *error);
fr_status gpu_open_stream(Device *device, void *native, Stream **stream, fr_error *error);
void gpu_close_stream(Stream *stream);
fr_status gpu_begin_run(Stream *stream, fr_error *error);
fr_status gpu_upload(Stream *stream, Buffer *to, size_t offset, const void *from, size_t size, fr_error *error);
fr_status gpu_download(Stream *stream, void *to, Buffer *from, size_t offset, size_t size, fr_error *error);
fr_status gpu_finish(Stream *stream, fr_error *error);
fr_status gpu_check_status(Stream *stream, fr_error *error); /* after a wait of the driver's own */
fr_status gpu_start_timer(Stream *stream, fr_error *error);
fr_status gpu_stop_timer(Stream *stream, double *milliseconds, fr_error *error);

#define GPU_BACKEND_ENTRIES                                                                                            \
    .supports = gpu_supports, .takes_layout = gpu_takes_layout, .compile = gpu_compile, .copy = gpu_copy,              \
    .allocate = gpu_allocate, .borrow = gpu_borrow, .open_stream = gpu_open_stream, .close_stream = gpu_close_stream,  \
    .begin_run = gpu_begin_run, .upload = gpu_upload, .download = gpu_download, .finish = gpu_finish,                  \
    .start_timer = gpu_start_timer, .stop_timer = gpu_stop_timer
