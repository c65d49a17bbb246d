/* Tensors and graph inputs for tests. Each call fails the test on an error; the caller releases what it is given. */
#pragma once

#include "ops/build.h"
#include "support/test.h"

/* A count and a list, as two arguments: `random_tensor(&random, FR_F32, EXTENTS(2, 3))`. */
#define EXTENTS(...) COUNT_OF(((int64_t[]){__VA_ARGS__})), ((int64_t[]){__VA_ARGS__})
#define NUMBERS(...) COUNT_OF(((double[]){__VA_ARGS__})), ((double[]){__VA_ARGS__})

Tensor tensor_of(fr_type type, int rank, const int64_t *shape, int count, const double *numbers);

/* Floats in [-1, 1]; integers in [-100, 100], or from 0 if unsigned, as far as the type reaches; either bool. */
Tensor random_tensor(Random *random, fr_type type, int rank, const int64_t *shape);
Tensor random_tensor_between(Random *random, fr_type type, int rank, const int64_t *shape, double low, double high);
void release_tensors(Tensor *tensors, int count);

/* Inputs of the graph: with a tensor's type and extents, or with a shape written as "B,2*S,64" ("" is a scalar). */
Value *input_like(Builder *b, const char *name, const Tensor *tensor);
Value *input_of(Builder *b, const char *name, fr_type type, const char *shape);
Shape shape_from_text(Builder *b, const char *text);

Value *random_constant(Builder *b, Random *random, fr_type type, int rank, const int64_t *shape);

/* Declares `result` as an output unless it is NULL, and finishes the builder, which must be sound. */
Graph *finish_graph(Builder *b, Value *result);
int count_nodes(const Graph *graph, const Op *op); /* of every op if NULL; not in subgraphs */

/* What a few roundings in the type cost: 1e-5 for f32, 4e-3 for f16, 3e-2 for bf16, 1e-12 for f64, else 0. */
double type_tolerance(fr_type type);

/* One type and shape, and |found - expected| <= tolerance * (1 + |expected|) throughout. NaN matches NaN. */
#define ASSERT_WITHIN(found, expected, tolerance) assert_within(found, expected, tolerance, __FILE__, __LINE__)
#define ASSERT_CLOSE(found, expected) ASSERT_WITHIN(found, expected, type_tolerance((expected)->type))

/* The elements in row-major order, within the type's tolerance. */
#define ASSERT_NUMBERS(found, ...) assert_numbers(found, NUMBERS(__VA_ARGS__), __FILE__, __LINE__)

void assert_within(const Tensor *found, const Tensor *expected, double tolerance, const char *file, int line);
void assert_numbers(const Tensor *found, int count, const double *numbers, const char *file, int line);
