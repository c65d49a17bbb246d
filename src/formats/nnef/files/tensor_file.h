/* Tensors in files: NNEF's .dat with tract's and Ferrule's item types, and safetensors. */
#pragma once

#include "formats/bundle.h"
#include "tensor/blocks.h"
#include "tensor/tensor.h"

enum { DAT_HEADER_BYTES = 128 };

#define SAVED_BLOCKS "q4_0" /* the one block format that is written */

typedef struct StoredTensor {
    Tensor data;               /* dense, and a view of the file where it can be; the caller releases it */
    const BlockFormat *format; /* if so, the data is u8 [rows, blocks, bytes of a block] */
    bool is_complex;           /* the data has a last axis of 2 that the shape lacks */
    int rank;                  /* as the file declares them */
    int64_t shape[FR_MAX_RANK];
} StoredTensor;

fr_status dat_read(Blob file, StoredTensor *stored, fr_error *error);

/* The header for a tensor whose elements take `bytes` in the file. */
fr_status dat_header(const StoredTensor *stored, size_t bytes, unsigned char *header, fr_error *error);
void dat_add_strings(const Tensor *strings, Text *contents);
bool dat_type_is_portable(fr_type type); /* whether tract reads it too */

/* Adds each tensor of the file to `index`, by name, for safetensors_read. The entries belong to `pool`. */
fr_status safetensors_index(const char *name, Blob file, Pool *pool, Map *index, fr_error *error);
fr_status safetensors_read(const void *entry, StoredTensor *stored, fr_error *error);

/* A dense tensor over exactly these bytes, copied only if they are not aligned. */
fr_status tensor_from_blob(Blob blob, fr_type type, int rank, const int64_t *shape, Tensor *tensor, fr_error *error);
