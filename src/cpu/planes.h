/* Planes of any type and steps: what the SIMD kernels leave to plainer loops. */
#pragma once

#include "cpu/kernel_set.h"
#include "graph/region.h"

typedef struct TypedPlane {
    Plane plane;
    fr_type type;
} TypedPlane;

/* Both hold floats, or both integers, and `to` has dense rows. `dense` converts dense rows, or is NULL. */
void plane_convert(const Kernels *simd, PlaneKernel *dense, const TypedPlane *to, const TypedPlane *from, int64_t rows,
                   int64_t columns);

/* first + row * row_step + column * step, cast to `type`. */
void plane_count(const TypedPlane *to, fr_type type, int64_t first, int64_t row_step, int64_t step, int64_t rows,
                 int64_t columns);

/* A map, cast or reduction as the reference computes it. `from` is the type of its last argument. */
void plane_evaluate(const Step *step, fr_type from, const TypedPlane *to, const TypedPlane *in, int64_t rows,
                    int64_t columns);

/* Dense rows of any type, `bytes` long. */
void plane_copy(const Kernels *simd, const Plane *to, const Plane *from, int64_t rows, int64_t bytes);
