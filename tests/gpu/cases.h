/* Property tests of kernels. A test is a function that draws a random graph. Each graph runs at several shapes, wholly
 * on the GPU and on guarded tensors, and every value is compared with the reference device's. */
#pragma once

#include "gpu/device.h"
#include "support/cases.h"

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

#define SHAPE(...) ((Shape){COUNT_OF(((Dim[]){__VA_ARGS__})), {__VA_ARGS__}})
