/* The one harness of the property tests: draw a graph, run it on something, and compare every value with the reference
 * device's. The tests of passes, the CPU, the GPU layer and CUDA each add only what they run a case on. */
#pragma once

#include "support/test.h" /* first: it takes the name `fail` back from cmocka */

#include "passes/passes.h"
#include "support/graphs.h"
#include "support/run.h"

enum { CASE_MOST_PORTS = 40, CASE_MOST_SYMBOLS = 32 };

/* What an input holds. Zeroed, it is what random_tensor gives. */
typedef struct Contents {
    double low, high;
    Dim bound;     /* if set: indices into an axis of this extent, or with `lengths`, from 0 to it */
    bool lengths;  /* see `bound` */
    int awkward;   /* the percentage of zeros, halves, extremes, infinities and NaNs */
    bool is_given; /* by case_given, and never drawn */
} Contents;

typedef struct Case {
    Builder builder, *b;
    fr_error error;
    Random *random;
    int number;   /* counts from a seeded start: `number % n` walks through n alternatives */
    Graph *graph; /* once it is finished */

    /* A maker may change these. */
    double tolerance;         /* as for ASSERT_WITHIN; 0 for the type's own, times the looseness */
    double looseness;         /* 1 to begin with */
    bool with_special_values; /* an infinity and a NaN count as alike, since the order of a sum decides between them */
    bool keep_dense;          /* case_input makes no views */
    bool lacks_f64;
    bool bf16_products; /* as in DeviceOptions */

    /* For the tests of passes. */
    PortableOptions options;
    Capabilities device;
    Graph *after;

    Contents contents[CASE_MOST_PORTS];
    int64_t ranges[CASE_MOST_SYMBOLS][2], symbols[CASE_MOST_SYMBOLS];
    Tensor inputs[CASE_MOST_PORTS], expected[CASE_MOST_PORTS];
    Runner reference;
} Case;

void case_begin(Case *c, Random *random);
void case_finish(Case *c, Value *result); /* declares it as an output, unless it is NULL */
void case_end(Case *c);

/* Draws the symbols, and the inputs that were not given. */
void case_draw_inputs(Case *c);
void case_forget_results(Case *c); /* for a caller that has changed the inputs itself */

/* Gives results on the host, like `expected`. */
typedef fr_status CaseRun(Case *c, Runner *runner, const Tensor *expected, Tensor *found);

/* On the inputs as they stand. `run` may be NULL for a plain one. If not, it prints why, and the graph. */
bool case_agrees(Case *c, Runner *runner, CaseRun *run);
void case_report(const Case *c); /* its error and its graph */

/* ---- Drawing its parts ---- */

int64_t pick(Case *c, int64_t low, int64_t high);
bool one_in(Case *c, int odds);
bool chance(Case *c, int percent);
#define toss(c) one_in(c, 2)
#define PICK(c, ...) ((const int[]){__VA_ARGS__})[pick(c, 0, COUNT_OF(((const int[]){__VA_ARGS__})) - 1)]

fr_type any_type(Case *c); /* each is one that the device computes on */
fr_type number_type(Case *c);
fr_type float_type(Case *c);

int64_t draw_extent(Random *random, int64_t low, int64_t high); /* often small, and often aligned */
Dim fixed_extent(Case *c, int64_t low, int64_t high);
Dim case_symbol(Case *c, int64_t low, int64_t high);
Dim case_extent(Case *c, int64_t low, int64_t high);                /* a constant or a symbol */
Shape case_shape(Case *c, int rank, int64_t low, int64_t elements); /* of at most about so many */

/* Each takes the tensor over. */
Value *case_given(Case *c, Tensor tensor); /* an input that always holds it */
Value *case_constant(Case *c, Tensor tensor);

/* A value of this shape that an input feeds: often through a transposed, stepped or unaligned view. */
Value *case_input(Case *c, fr_type type, Shape shape, Contents contents);
Value *case_operand(Case *c, fr_type type, Shape shape); /* with the usual contents; sometimes a constant */
void case_output(Case *c, Value *value);
void case_outputs(Case *c, const Op *op, const void *attrs, int input_count, Value *const *inputs);

Tensor contents_tensor(Case *c, fr_type type, int rank, const int64_t *shape, const Contents *contents,
                       const int64_t *symbols);

/* blocks.c: a gather or a product, routed or not, of a constant matrix in a format that `number` chooses. A product's x
 * is exact in 8 bits, so that rounding it changes nothing. */
typedef enum BlockUse { BLOCKS_GATHERED, BLOCKS_MULTIPLIED, BLOCKS_ROUTED } BlockUse;
Value *case_blocks(Case *c, BlockUse use, fr_type type, int64_t most_rows);
