/* Property tests of kernels. A test is a function that draws a random graph. Each graph runs at several shapes, wholly
 * on the GPU and on guarded tensors, and every value is compared with the reference device's. */
#pragma once

#include "gpu/device.h"

#define CASE_MOST_PORTS 40
#define CASE_MOST_SYMBOLS 32

/* What an input holds. Zeroed, it is what random_tensor gives. */
typedef struct Contents {
    double low, high;
    Dim bound;    /* if set: indices into an axis of this extent, or with `lengths`, from 0 to it */
    bool lengths; /* see `bound` */
    int awkward;  /* the percentage of zeros, halves, extremes, infinities and NaNs */
} Contents;

typedef struct Case {
    Builder *b;
    Random random;
    int number;       /* counts from a seeded start: `number % n` walks through n alternatives */
    double looseness; /* multiplies the tolerance of float types; 1 to begin with */
    bool keep_dense;  /* case_input makes no views */
    Contents contents[CASE_MOST_PORTS];
    int64_t ranges[CASE_MOST_SYMBOLS][2];
} Case;

typedef void (*CaseMaker)(Case *c);

/* The name and the number seed the case. A failure prints the number and the graph. */
bool case_passes(CaseMaker make, const char *name, int number);

/* `quick` cases by default and `full` in a full run. */
void check_cases(CaseMaker make, const char *name, int quick, int full);
#define PROPERTY(name, quick, full)                                                                                    \
    static void make_##name(Case *c);                                                                                  \
    TEST(name) {                                                                                                       \
        check_cases(make_##name, #name, quick, full);                                                                  \
    }                                                                                                                  \
    static void make_##name(Case *c)

int64_t draw(Case *c, int64_t low, int64_t high);
bool chance(Case *c, int percent);
#define PICK(c, ...) ((const int[]){__VA_ARGS__})[draw(c, 0, COUNT_OF(((const int[]){__VA_ARGS__})) - 1)]

fr_type any_type(Case *c); /* each is one that the device computes on */
fr_type number_type(Case *c);
fr_type float_type(Case *c);

int64_t draw_extent(Random *random, int64_t low, int64_t high); /* often small, and often aligned */
Dim fixed_extent(Case *c, int64_t low, int64_t high);
Dim case_symbol(Case *c, int64_t low, int64_t high);
Dim case_extent(Case *c, int64_t low, int64_t high);                /* a constant or a symbol */
Shape case_shape(Case *c, int rank, int64_t low, int64_t elements); /* of at most about so many */

/* A value of this shape that an input feeds: often through a transposed, stepped or unaligned view. */
Value *case_input(Case *c, fr_type type, Shape shape, Contents contents);
Value *case_operand(Case *c, fr_type type, Shape shape); /* with the usual contents; sometimes a constant */
void case_output(Case *c, Value *value);
void case_outputs(Case *c, const Op *op, const void *attrs, int input_count, Value *const *inputs);

#define SHAPE(...) ((Shape){COUNT_OF(((Dim[]){__VA_ARGS__})), {__VA_ARGS__}})

Tensor contents_tensor(Case *c, fr_type type, int rank, const int64_t *shape, const Contents *contents,
                       const int64_t *symbols);
