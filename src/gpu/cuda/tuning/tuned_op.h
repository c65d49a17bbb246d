/* The ops for which CUDA has kernels of its own, and the tile configs to run each, among which timing picks. */
#pragma once

#include "gpu/codegen/codegen.h"
#include "gpu/cuda/driver/device.h"

typedef enum Engine {
    ENGINE_WGMMA,
    ENGINE_MMA,
    ENGINE_FMA, /* the mma kernel's structure on plain float32 arithmetic */
    ENGINE_CUBLAS,
    ENGINE_CUDNN
} Engine;

typedef struct TileConfig {
    Engine engine;
    int rows, columns;           /* of a tile; in attention, queries and a warp's keys */
    int row_parts, column_parts; /* warps (wgmma: warp groups) that divide a tile */
    int teams;                   /* wgmma: sets of warp groups that take tiles in turn */
    int pair;                    /* wgmma: 2 if two tiles share their columns' copies, else 1 */
    int feeders;                 /* attention: threads that do nothing but copy */
    int split;                   /* parts of the depth, or of the keys, whose results are added in a fixed order */
    int resident;                /* groups that are meant to share a multiprocessor */
    int stages;                  /* buffers in shared memory */
    double cost;                 /* a guess, in cycles */
    char name[64];               /* set by ways_add */
} TileConfig;

#define MAX_TILE_CONFIGS 128

typedef struct TileConfigs {
    int count;
    TileConfig at[MAX_TILE_CONFIGS];
} TileConfigs;

void configs_add(TileConfigs *configs,
                 const TileConfig *config); /* keeps them in order of cost, and drops the dearest when full */

bool config_is_available(const CudaDevice *device,
                         const TileConfig *config); /* loads the library that it needs, if any */

static inline bool config_is_vendor(const TileConfig *config) {
    return config->engine == ENGINE_CUBLAS || config->engine == ENGINE_CUDNN;
}

/* As cuda_launch_with, for a kernel that was written for that tile config. */
fr_status launch_with_config(Stream *stream, const TileConfig *config, const Launch *launch, int count,
                             void *const *extras, fr_error *error);

/* A node with symbolic extents has a tile config for each class of its size, so that no later shape needs timing. */
#define SIZE_CLASSES 5
int size_class(int64_t size);
int64_t size_class_typical(int number);
int codegen_size_class(Codegen *gen, Dim size);

typedef struct TunedOp TunedOp;

/* One node on its way to a kernel. */
typedef struct Job {
    const TunedOp *op;
    const Node *node;
    int index; /* among the nodes that were offered */
    TileConfig config;
    Buffer *weights;          /* packed, if the node has a constant operand that its kernels want so */
    const Buffer *upcoming;   /* the next job's weights, to prefetch */
    const struct Job *source; /* that gives it moments, or NULL */
    bool runs_backward;       /* from its last tile to its first */
} Job;

struct TunedOp {
    bool (*takes)(const CudaDevice *device, const Node *node);
    /* Adds at least one tile config. */
    void (*list)(const CudaDevice *device, const Node *node, const int64_t *hints, TileConfigs *configs);
    /* With `every_size`, the kernel is also compiled for the size classes that the hints are not in. */
    fr_status (*make)(CudaDevice *device, const Job *job, const int64_t *hints, bool every_size, Kernel **kernel,
                      fr_error *error);
};

extern const TunedOp tuned_gemm, tuned_attention;

/* What a kernel multiplies. Integer bytes are summed in i32, and all else in f32. */
typedef struct Arithmetic {
    fr_type a, b; /* which differ in a byte's sign at most */
    bool exact;   /* float32 that may not be rounded to tf32: on the tensor cores, it takes tf32x3.cu */
} Arithmetic;

static inline Arithmetic arithmetic_in(fr_type type) {
    return (Arithmetic){type, type, type == FR_F32};
}

/* Adds warp.cu, and whichever of hopper.cu and tf32x3.cu the engine needs. */
void stage_warp_functions(Codegen *gen, Arithmetic arithmetic, Engine engine);

void stage_fp8_functions(Codegen *gen); /* fp8.cu, after those */

typedef enum WgmmaForm {
    WGMMA_SHARED,    /* both operands are in shared memory */
    WGMMA_REGISTERS, /* the first is in registers */
    WGMMA_TRANSPOSED /* and the second has its columns adjacent, not its depth */
} WgmmaForm;

/* Hopper's warp-group product of 64 rows, 32 bytes deep: NAME(sums, a, b, accumulates). */
void stage_wgmma(Codegen *gen, const char *name, Arithmetic arithmetic, int columns, WgmmaForm form);

/* A Dim's value at the hints, at least 1 and small enough to multiply. */
int64_t likely_size(Dim dim, const int64_t *hints);

uint32_t packed_inputs(const Node *node); /* a bit for each of a product's inputs that its packed weights stand for */

/* weights.c: packs the constant operands of the jobs that are products, and sets their `weights`. */
fr_status pack_weights(CudaDevice *device, Stream *stream, int count, Job *jobs, const int64_t *hints, fr_error *error);

/* tune.c: sets each job's tile config, from the disk cache, by timing, or else by the guessed costs. */
fr_status choose_configs(CudaDevice *device, Stream *stream, int count, Job *jobs, const int64_t *hints,
                         fr_error *error);

/* timing.c */

/* A call for launching a kernel outside a run, bound at `symbols`. Its operands have no addresses yet. */
fr_status trial_begin(Call *call, const Kernel *kernel, const Node *node, const int64_t *symbols, fr_error *error);
void trial_end(Call *call); /* after a failed begin too */

fr_status reserve_memory(Stream *stream, Buffer **memory, size_t size, fr_error *error); /* replaces a smaller one */

/* What one more launch adds to a replayed chain of the same call. It needs to have been launched before. */
fr_status time_call(Stream *stream, const Call *call, double *microseconds, fr_error *error);
/* The same on made-up operands, which live in `*memory`. That grows as needed, and the caller releases it. */
fr_status time_kernel(Stream *stream, const Kernel *kernel, const Node *node, const int64_t *symbols, Buffer **memory,
                      double *microseconds, fr_error *error);
