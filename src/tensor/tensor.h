/* A strided view of memory with concrete extents. */
#pragma once

#include "base/text.h"
#include "tensor/buffer.h"
#include "tensor/type.h"

/* Plain data: copying the struct takes no reference. Whoever owns one calls tensor_release. */
typedef struct Tensor {
    fr_type type;
    int rank;
    int64_t shape[FR_MAX_RANK];
    int64_t strides[FR_MAX_RANK]; /* in elements; may be zero or negative */
    Buffer *buffer;               /* may be NULL for host memory that is kept alive some other way */
    int64_t offset;               /* of element [0, 0, ...] in the buffer, in bytes */
    void *data;                   /* that element's host address, aligned to its type; NULL if the host has none */
} Tensor;

/* Row-major over host memory, with no buffer. The shape must be known to be sound. */
Tensor tensor_over(fr_type type, int rank, const int64_t *shape, void *data);

/* Bytes of a dense tensor. Refuses a bad rank, a negative extent and more than LIMIT_TENSOR_BYTES. */
fr_status tensor_measure(fr_type type, int rank, const int64_t *shape, size_t *bytes, fr_error *error);
fr_status tensor_allocate(fr_type type, int rank, const int64_t *shape, Tensor *tensor, fr_error *error); /* host */
void tensor_place(Tensor *tensor, Buffer *buffer,
                  int64_t offset); /* sets buffer, offset and data; takes no reference */
Tensor tensor_retain(const Tensor *tensor);
void tensor_release(Tensor *tensor); /* and zeroes it; harmless on a zeroed one */

int64_t tensor_count(const Tensor *tensor);
size_t tensor_bytes(const Tensor *tensor);         /* as if dense */
bool tensor_is_dense(const Tensor *tensor);        /* row-major without gaps; strides of extent-1 axes do not matter */
bool tensor_overlaps_itself(const Tensor *tensor); /* axes that interleave count as overlapping */
bool tensor_is_aligned(const Tensor *tensor); /* false only for what a loader finds in a file: see builder_tensor */
bool tensor_same_shape(const Tensor *a, const Tensor *b);

/* The bytes that it touches are [*first, *end), counted from element [0, 0, ...]. False on overflow. */
bool tensor_span(const Tensor *tensor, int64_t *first, int64_t *end);

/* Views: each rewrites `tensor` in place and takes no reference, or refuses with FR_INVALID_ARGUMENT. */
fr_status tensor_reshape(Tensor *tensor, int rank, const int64_t *shape, fr_error *error);
fr_status tensor_permute(Tensor *tensor, const int *order, fr_error *error);
fr_status tensor_slice(Tensor *tensor, int axis, int64_t start, int64_t count, int64_t step, fr_error *error);
fr_status tensor_broadcast(Tensor *tensor, int rank, const int64_t *shape, fr_error *error);
fr_status tensor_restride(Tensor *tensor, int rank, const int64_t *shape, const int64_t *strides,
                          int64_t element_offset, fr_error *error); /* checked against the buffer */

/* Host tensors only from here on. */

/* The strided N-D copy: one shape and type on both sides. It allocates nothing. */
void tensor_copy(const Tensor *to, const Tensor *from);
fr_status tensor_densify(const Tensor *from, Tensor *dense, fr_error *error); /* a new reference if dense already */
fr_status tensor_cast(const Tensor *from, fr_type type, Tensor *dense, fr_error *error); /* quick between floats */
bool tensor_equal(const Tensor *a, const Tensor *b);                                     /* type, shape and bits */

/* By row-major index, through the strides. */
void *tensor_element(const Tensor *tensor, int64_t index);
double tensor_real(const Tensor *tensor, int64_t index);
int64_t tensor_integer(const Tensor *tensor, int64_t index);

Label extents_label(int rank, const int64_t *shape);        /* "[2,3]" */
Label tensor_label(const Tensor *tensor);                   /* "f32[2,3]" */
void tensor_print_values(const Tensor *tensor, Text *text); /* nested brackets, long axes elided */
