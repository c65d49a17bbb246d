/* What the kernels of the block ops share: their packed matrix, and how rows are made ready to meet it. */
#pragma once

#include "cpu/kernel.h"

typedef struct CodesKernel {
    CpuKernel base;
    CodeMatrix matrix;
    bool takes_bytes; /* its rows are rounded to 8 bits */
} CodesKernel;

void codes_compile(CodesKernel *kernel);
void codes_pack(const CpuKernel *kernel);

/* Where a call's rows and their groups lie in its scratch memory, and each thread's panel in its room. */
typedef struct GroupedRows {
    ptrdiff_t row_bytes;
    size_t rows_at, groups_at, panel_at;
} GroupedRows;

GroupedRows grouped_rows_reserve(const Call *call, Rooms *rooms, int64_t rows);
void grouped_rows_store(const Call *call, const GroupedRows *grouped, int64_t row, const float *from);
void grouped_rows_pad(const Call *call, const GroupedRows *grouped, int64_t rows); /* for the last tile to read */

/* Fills in the strip's operands, from that row and band, and runs it. */
void codes_multiply(const Call *call, const GroupedRows *grouped, int64_t row, int64_t band, char *room,
                    CodeStrip *strip);

static inline const char *codes_band(const CodesKernel *kernel, int64_t band) {
    return (const char *)kernel->base.weights + band * kernel->matrix.packed.band_bytes;
}
