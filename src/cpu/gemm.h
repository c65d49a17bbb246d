/* The blocked, threaded matrix product under matmul, convolution and recurrent cells. An op says where rows of the
 * first factor come from, and where panels of the second do unless they were packed at compile. */
#pragma once

#include "cpu/epilogue.h"
#include "cpu/packing.h"

/* Part of one product of the batch. */
typedef struct Slab {
    int64_t batch, row, rows, column, columns, first_step, depth;
} Slab;

/* Returns the slab's dense rows of the first factor: where they lie, or gathered in `room`, a plane that fits them. */
typedef Plane LeftSource(const Call *call, const Slab *slab, const Plane *room);

/* Writes the slab's one panel of words to `room`. */
typedef void RightSource(const Call *call, const Slab *slab, const Plane *room);

typedef struct CpuGemm {
    /* The op sets these. */
    const Multiplier *multiplier;
    int64_t batches, rows, columns, depth;
    bool side_by_side; /* the batch's results are groups of columns, with weights of their own, not groups of rows */
    bool bare;         /* the op applies the epilogue later */
    bool gathers;      /* `left` uses its room */
    /* Unless it is 0, `left` gives words, in this many stretches of depth that lie `segment_step` bytes apart. */
    int64_t segments;
    ptrdiff_t segment_step;
    LeftSource *left;
    bool (*is_zero)(const Call *call, const Slab *slab); /* optional: whether `left` would give nothing else */
    RightSource *right;                                  /* NULL for packed weights */
    Rooms rooms;                                         /* may hold what the op needs besides */

    /* product_bind sets these. */
    int64_t row_parts, column_parts, tasks;
    int64_t cell_rows, cell_columns;      /* of parts: a cell's are numbered together, to fall to one thread */
    int64_t row_block, depth_block, span; /* a span is the columns that the epilogue takes at once */
    bool in_result;                       /* where sums gather */
    size_t start_at, gathered_at, converted_at, panel_at, sums_at, registers_at;
} CpuGemm;

/* Parts begin at multiples of this many rows. */
static inline int64_t row_granule(const Multiplier *multiplier) {
    return has_unit(multiplier) ? UNIT_SIDE : TILE_ROWS;
}

void gemm_bind(Call *call, CpuGemm *gemm);

/* One run of a product. */
typedef struct GemmJob {
    const Call *call;
    const CpuGemm *gemm;
    const void *weights;
    void *result;
    const void *start; /* added to the sums: rows `start_step` words apart, or NULL */
    ptrdiff_t start_step;
    int32_t zero;   /* of the first factor */
    bool backwards; /* takes the columns last to first, which are those still in the cache after a run forwards */
} GemmJob;

void gemm_run(Stream *stream, const GemmJob *job);

/* Runs the product that begins the call's parameters, on the kernel's weights and into the call's result. */
fr_status gemm_launch(Stream *stream, const Call *call, fr_error *error);

/* Whether any thread may run any of its rows of floats, as the next does. */
bool gemm_runs_by_rows(const Call *call);
void gemm_run_rows(const Call *call, int64_t row, int64_t end, int thread);

/* Bytes that are multiplied as they are, or moved by 128 to be `taken_as` the other type, keep their zero point: each
 * sum starts short by that times the sum of its weights. `bias` may be NULL. */
void start_less_zero(const Call *call, fr_type taken_as, int32_t *start, const int32_t *bias, const int32_t *sums,
                     int64_t count);

/* The zero point of a matmul's or convolution's first factor. */
static inline int32_t input_zero(const Call *call) {
    bool has_one = call->in[0].type != FR_F32 && call_input(call, 2);
    return has_one ? (int32_t)tensor_integer(&call->in[2], 0) : 0;
}
