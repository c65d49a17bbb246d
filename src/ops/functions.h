/* The element-wise and reducing functions on widened values, for the reference loops. */
#pragma once

#include "ops/map.h"
#include "ops/reduce.h"

extern const char *const map_function_names[];

/* map_apply over `count` elements. Operands past the function's arity are not read. */
void map_apply_run(MapFunction function, fr_type type, const Scalar *const operands[3], Scalar *results, int64_t count);

/* Checks operands of these types, and gives the result's; FR_NO_TYPE after failing the builder. */
fr_type map_result_type(Builder *b, MapFunction function, const fr_type *operands);

/* A reduction in progress. */
typedef struct Reducer {
    ReduceFunction function;
    fr_type type;
    bool real, last_index;
    Scalar value;
    int64_t count, best; /* elements so far, and where the extreme is */
} Reducer;

Reducer reducer_begin(ReduceFunction function, fr_type type);
void reducer_add(Reducer *reducer, const Scalar *values, int64_t count);
Scalar reducer_result(const Reducer *reducer);
