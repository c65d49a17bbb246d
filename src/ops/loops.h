/* What the reference loops share: elements widened a run at a time, and walks over strided tensors. */
#pragma once

#include "base/arithmetic.h"
#include "graph/op.h"

#define RUN_LENGTH 256
#define RUNS_MAX_TENSORS 4

/* The address of the element that lies `offset` elements from the tensor's first. */
static inline void *element_at(const Tensor *tensor, int64_t offset) {
    return (char *)tensor->data + offset * (int64_t)type_size(tensor->type);
}

/* `count` elements from `offset`, `stride` apart. */
void load_run(const Tensor *tensor, int64_t offset, int64_t stride, int64_t count, Scalar *values);
void store_run(const Tensor *tensor, int64_t offset, int64_t stride, int64_t count, const Scalar *values);
void load_real_run(const Tensor *tensor, int64_t offset, int64_t stride, int64_t count, Scalar *values); /* any type */

Scalar *scalars_new(int64_t count);       /* zeroed; NULL if out of memory */
Scalar *scalars_of(const Tensor *tensor); /* every element in row-major order; NULL if out of memory */

static inline double dot_reals(const Scalar *x, const Scalar *y, int64_t count) {
    double sums[8] = {0};
    int64_t i = 0;
    for (; i + 8 <= count; i += 8)
#pragma GCC unroll 8
        for (int lane = 0; lane < 8; lane++)
            sums[lane] += x[i + lane].real * y[i + lane].real;
    for (; i < count; i++)
        sums[0] += x[i].real * y[i].real;
    return ((sums[0] + sums[1]) + (sums[2] + sums[3])) + ((sums[4] + sums[5]) + (sums[6] + sums[7]));
}

/* `sum` plus the dot product, of reals or of integers that wrap. */
static inline Scalar add_dot(bool real, Scalar sum, const Scalar *x, const Scalar *y, int64_t count) {
    if (real)
        return (Scalar){.real = sum.real + dot_reals(x, y, count)};
    uint64_t bits = (uint64_t)sum.integer;
    for (int64_t i = 0; i < count; i++)
        bits += (uint64_t)x[i].integer * (uint64_t)y[i].integer;
    return (Scalar){.integer = (int64_t)bits};
}

/* Steps a position in row-major order. Returns false, with the position back at zero, after the last. */
bool next_position(int rank, const int64_t *shape, int64_t *position);

/* Where a position along the first `rank` axes lies, in elements. */
int64_t offset_of(const Tensor *tensor, int rank, const int64_t *position);

/* Views that shape rules have already found sound. */
Tensor broadcast_view(const Tensor *tensor, int rank, const int64_t *shape);
Tensor slice_view(const Tensor *tensor, int axis, int64_t start, int64_t count);

/* Walks tensors that broadcast to the first one's shape, in row-major order and at most RUN_LENGTH elements at a time:
 * `for (runs_begin(&runs, 2, tensors); runs_next(&runs);) runs_load(&runs, 1, values);` */
typedef struct Runs {
    int64_t length; /* of the current run */
    int count, rank;
    Tensor tensors[RUNS_MAX_TENSORS];
    int64_t position[FR_MAX_RANK];
    int64_t offsets[RUNS_MAX_TENSORS], strides[RUNS_MAX_TENSORS]; /* of the current run */
} Runs;

void runs_begin(Runs *runs, int count, const Tensor *tensors);
bool runs_next(Runs *runs);
void runs_load(const Runs *runs, int tensor, Scalar *values);
void runs_load_reals(const Runs *runs, int tensor, Scalar *values);
void runs_store(const Runs *runs, int tensor, const Scalar *values);
void *runs_element(const Runs *runs, int tensor, int64_t index);

/* A dense tensor as `count` lines along one axis, whose elements lie `stride` apart. An empty tensor has none. */
typedef struct Lines {
    int64_t count, length, stride;
} Lines;

Lines lines_along(const Tensor *tensor, int axis);

static inline int64_t line_start(Lines lines, int64_t line) {
    return line / lines.stride * lines.stride * lines.length + line % lines.stride;
}

/* An input that may be absent or past the last: NULL then. */
const Tensor *optional_input(const Evaluation *e, int index);

/* Reads an index into an axis of `extent`, counting a negative one from the end. */
fr_status read_index(const Tensor *indices, int64_t offset, int64_t extent, int64_t *index, fr_error *error);

/* Refuses a sequence length outside [0, most]. `lengths` may be NULL. */
fr_status check_lengths(const Tensor *lengths, int64_t most, fr_error *error);

/* The errors that those two give. */
fr_status fail_index(int64_t index, int64_t extent, fr_error *error);
fr_status fail_length(int64_t length, int64_t most, fr_error *error);
