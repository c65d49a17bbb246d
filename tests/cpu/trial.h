/* Property tests of the CPU's kernels: a random graph runs on every kernel set, and must agree with the reference.
 * FERRULE_TEST_KERNELS names the one set to run on instead. */
#pragma once

#include "support/graphs.h"
#include "support/run.h"

enum { MAX_TRIAL_INPUTS = 16 };

typedef struct Trial {
    Builder *b;
    Random *random;
    double tolerance; /* as for ASSERT_WITHIN; 1e-5 unless the maker changes it */
    bool bf16_products;
    Tensor inputs[MAX_TRIAL_INPUTS];
    int input_count;
} Trial;

/* Returns the graph's output, or NULL if it declared its own. */
typedef Value *TrialMaker(Trial *trial);

/* `variants` names, with a space after each, the kernels that some of the cases must have run on. */
void run_trials(TrialMaker *make, int cases, const char *variants);

bool one_in(Trial *trial, int odds);
int64_t pick(Trial *trial, int64_t low, int64_t high);

/* Mostly small, and now and then up to `most`. */
int64_t pick_extent(Trial *trial, int64_t most);

Value *trial_input(Trial *trial, Tensor tensor); /* takes it over */

/* Random values behind a random view: dense, with axes in another order, or cut out of something larger. */
Value *trial_operand(Trial *trial, fr_type type, int rank, const int64_t *shape, bool constant);

/* Appends what may follow a product, or nothing. Sums of integers are requantised, or scaled to floats. */
Value *trial_epilogue(Trial *trial, Value *sums);
