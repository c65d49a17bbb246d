/* What the tests of passes share: a graph is built, optimised for an imagined device, and run before and after. */
#pragma once

#include "formats/layers/values.h"
#include "passes/stages.h"
#include "support/cases.h"

/* Runs the body for each of a seeded run of cases. It builds in `c.b`, and ends with one of the check_ calls. */
#define FOR_CASES(c, quick, full)                                                                                      \
    for (Case c = {.random = (Random[]){random_seeded(__LINE__)}}, *once_ = &(c); once_; once_ = NULL)                 \
        for (int left_ = test_cases(quick, full); left_ > 0 && (case_begin_for_passes(&(c)), true);                    \
             case_end(&(c)), left_--)

/* Its device has every op and epilogue, but wants softmax, norm and rotary as regions. */
void case_begin_for_passes(Case *c);

/* Each declares `result` as an output unless it is NULL, runs passes, and compares the graphs at several sizes. */
void check_portable(Case *c, Value *result);
void check_all_passes(Case *c, Value *result);

/* With special values, there is one more run, with NaNs, infinities or denormals among the inputs. */
void compare_with_reference(Case *c, Runner *runner);

Value *weights_of(Case *c, const Shape *shape); /* f32, small enough that products stay near 1 */
Value *vector_of(Case *c, int64_t count);       /* f32, away from zero */
#define WEIGHTS(c, ...) weights_of(c, (Shape[]){shape_of_extents(EXTENTS(__VA_ARGS__))})

Value *either_way(Case *c, MapFunction function, Value *x, Value *y); /* with the operands in a random order */
Value *linear_layer(Case *c, Value *x, int64_t columns);              /* in one of the exporters' spellings */
Value *planar_conv(Case *c, Value *x, int64_t channels, int64_t kernel, int64_t groups); /* NCHW, padded to keep size */
Value *skewed(Case *c, Value *x); /* [..., T, 2T - 1] to [..., T, T], by padding, reshaping and slicing */

/* Random tensors for a graph's inputs, with each symbol between 1 and `largest`. Integers are 0 or 1. */
void random_inputs(Random *random, const Graph *graph, int64_t largest, Tensor *inputs);

/* A new graph with each epilogue as a region after its op, which the reference device can run. */
Graph *without_epilogues(Graph *graph);

int count_maps(const Graph *graph, MapFunction function);
int count_copies(const Graph *graph);  /* those that the runtime will add included */
int count_kernels(const Graph *graph); /* likewise */
const Node *first_node(const Graph *graph, const Op *op);
void print_graph(const Graph *graph);

/* Prints the optimised graph if the count is another. */
#define ASSERT_COUNT(c, found, expected) assert_count(c, found, expected, __FILE__, __LINE__)
#define ASSERT_NODES(c, op, expected) ASSERT_COUNT(c, count_nodes((c)->after, op), expected)
#define ASSERT_KERNELS(c, expected) ASSERT_COUNT(c, count_kernels((c)->after), expected)
void assert_count(const Case *c, int found, int expected, const char *file, int line);
