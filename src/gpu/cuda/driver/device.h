/* The CUDA back end's own view of a device, a stream and a launch. */
#pragma once

#include "base/os/mutex.h"
#include "gpu/cuda/driver/compiler.h"
#include "gpu/cuda/driver/library.h"
#include "gpu/driver.h"

#define CUDA_HOPPER 90

struct TileConfigs;

/* All that decides which kernels are written. */
typedef struct Chip {
    int architecture;      /* 86 for sm_86 */
    bool has_wgmma;        /* Hopper, unless the sm_80 kernels were asked for */
    bool has_fp8;          /* from Ada on, with the same exception */
    int units;             /* multiprocessors */
    int shared_bytes;      /* the most for one group */
    int unit_shared_bytes; /* in one multiprocessor */
    int cache_bytes;       /* L2 */
} Chip;

/* On its tensor cores. */
static inline bool chip_multiplies(const Chip *chip, fr_type type) {
    if (type == FR_F8E4M3FN)
        return chip->has_fp8;
    bool is_known = type == FR_F16 || type == FR_BF16 || type == FR_F32 || type == FR_I8 || type == FR_U8;
    return is_known && chip->architecture >= (type == FR_F16 ? 75 : 80);
}

/* The data centre's cards. On the others, tf32 is little faster than plain float32 arithmetic. */
static inline bool chip_has_fast_tf32(const Chip *chip) {
    return chip->architecture == 80 || chip->architecture / 10 == 9 || chip->architecture / 10 == 10;
}

/* For each of so many groups in one multiprocessor, which keeps 1 KB more for each. */
static inline int chip_shared_bytes(const Chip *chip, int resident) {
    return resident == 1 ? chip->shared_bytes : chip->unit_shared_bytes / resident - 1024;
}

/* Programmatic dependent launch: see WAIT_FOR_INPUTS. */
static inline bool chip_overlaps_launches(const Chip *chip) {
    return chip->architecture >= CUDA_HOPPER;
}

#define MOST_SPARES 64

typedef struct Spare {
    CUdeviceptr address;
    size_t size;
} Spare;

typedef struct Spares {
    Mutex lock;
    int count;
    size_t bytes;
    Spare at[MOST_SPARES]; /* the oldest first */
} Spares;

typedef struct CudaDevice {
    GpuDevice gpu;
    Chip chip;
    const CudaApi *api;
    const Compiler *compiler;
    CUdevice handle;
    CUcontext context; /* the primary one, which other libraries in the process share */
    Spares spares;
    /* For tests: if set, it picks each layer's tile config, in place of the tuner. */
    int (*force_config)(const struct TileConfigs *configs);
} CudaDevice;

typedef struct CudaModule {
    CUmodule handle;
    CUfunction function;
} CudaModule;

#define STAGING_PIECES 16

/* Pinned memory that host bytes pass through, in two halves: one fills while the other drains. */
typedef struct Staging {
    unsigned char *bytes;
    CUevent events[2 + STAGING_PIECES]; /* each half has drained; each piece of a download has landed */
    int half;
    size_t used; /* of the current half */
} Staging;

typedef struct CudaStream {
    GpuStream gpu;
    CUstream handle;
    bool is_borrowed;
    CUstream capture; /* where other libraries queue the work that a recording takes; made on first use */
    CUevent timer[2], marks[2];
    CUevent handover; /* from a stream that this one follows; made on first use */
    Staging staging;
    Recording *recording; /* while set, launches go into it instead */
    void *cublas, *cudnn; /* their handles, made on first use */
} CudaStream;

static inline CudaDevice *stream_device(const Stream *stream) {
    return (CudaDevice *)stream->device;
}

/* The driver's calls go between these two, which leave the thread's own context as it was. */
fr_status context_enter(const CudaDevice *device, fr_error *error);
void context_leave(const CudaDevice *device);

/* `IN_CONTEXT(device, work(...))` gives the work's status, and expects `error` in scope. */
#define IN_CONTEXT(device, work) (context_enter(device, error) == FR_OK ? context_left(device, work) : error->status)

static inline fr_status context_left(const CudaDevice *device, fr_status status) {
    context_leave(device);
    return status;
}

static inline CUdeviceptr buffer_address(const Buffer *buffer, int64_t offset) {
    return buffer ? (CUdeviceptr)(uintptr_t)buffer->handle + (CUdeviceptr)offset : 0;
}

/* The driver's own structures take device addresses as pointers. */
static inline void *buffer_pointer(const Buffer *buffer, int64_t offset) {
    return buffer ? (char *)buffer->handle + offset : NULL;
}

extern const char cuda_prelude_cu[];

/* memory.c */
int64_t cuda_free_bytes(const Device *device);
fr_status cuda_allocate(Device *device, size_t size, MemoryKind kind, Buffer **buffer, fr_error *error);
fr_status cuda_part_of(Buffer *whole, size_t offset, size_t size, Buffer **part, fr_error *error); /* holds `whole` */
fr_status cuda_borrow(Device *device, void *handle, size_t size, Buffer **buffer, fr_error *error);
fr_status cuda_upload(Stream *stream, Buffer *to, size_t offset, const void *from, size_t size, fr_error *error);
fr_status cuda_download(Stream *stream, void *to, Buffer *from, size_t offset, size_t size, fr_error *error);
void staging_free(const CudaApi *api, Staging *staging);

/* spares.c. `keep` and `free` need the context. */
bool spares_keep(CudaDevice *device, CUdeviceptr address, size_t size); /* false if it is still the caller's to free */
CUdeviceptr spares_take(CudaDevice *device, size_t size);               /* or 0 */
bool spares_free(CudaDevice *device);                                   /* false if there were none */
void capture_begin(void);                                               /* these two go around a stream's capture */
void capture_end(void);

/* stream.c */
fr_status cuda_open_stream(Device *device, void *native, Stream **stream, fr_error *error);
void cuda_close_stream(Stream *stream);
fr_status cuda_finish(Stream *stream, fr_error *error);
fr_status cuda_follow(Stream *stream, void *native, fr_error *error);
fr_status cuda_mark(Stream *stream, int number, fr_error *error);
fr_status cuda_await_mark(Stream *stream, int number, fr_error *error);
fr_status cuda_start_timer(Stream *stream, fr_error *error);
fr_status cuda_stop_timer(Stream *stream, double *milliseconds, fr_error *error);
fr_status cuda_launch(Stream *stream, const Launch *launch, fr_error *error);

/* For a kernel that takes up to CUDA_MAX_EXTRAS more parameters after the generator's. */
#define CUDA_MAX_EXTRAS 4
fr_status cuda_launch_with(Stream *stream, const Launch *launch, int count, void *const *extras, fr_error *error);

/* Work that another library queues on `target`, with the context current. A recording captures it. */
typedef fr_status (*ForeignWork)(CudaStream *stream, CUstream target, const void *context, fr_error *error);
fr_status cuda_launch_foreign(Stream *stream, ForeignWork work, const void *context, fr_error *error);

/* recording.c */
fr_status cuda_record(Stream *stream, int count, const Call *calls, Recording **recording, fr_error *error);
bool cuda_patch(Stream *stream, Recording *recording, const Call *calls, int moved_count, const int *moved);
fr_status cuda_replay(Stream *stream, Recording *recording, fr_error *error);
void cuda_forget(Stream *stream, Recording *recording);
fr_status recording_take_kernel(CudaStream *stream, const CUDA_KERNEL_NODE_PARAMS *kernel, fr_error *error);
fr_status recording_take_foreign(CudaStream *stream, ForeignWork work, const void *context, fr_error *error);

/* offer.c */
fr_status cuda_offer(GpuDevice *device, int count, const Node *const *nodes, const int64_t *hints, Kernel **kernels,
                     fr_error *error);
bool cuda_runs(const GpuDevice *device, const Node *node);
