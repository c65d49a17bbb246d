/* Property tests of the CPU's kernels: a random graph runs on every kernel set, and must agree with the reference.
 * FERRULE_TEST_KERNELS names the one set to run on instead. Products that suit a tile unit also run on its double. */
#pragma once

#include "support/cases.h"

/* Returns the graph's output, or NULL if it declared its own. The tolerance is 1e-5 unless it changes that. */
typedef Value *CaseMaker(Case *c);

/* `variants` names, with a space after each, the kernels that some of the cases must have run on. */
void run_cases(CaseMaker *make, int cases, const char *variants);

/* Mostly small, and now and then up to `most`. */
int64_t pick_extent(Case *c, int64_t most);

/* Random values behind a random view: dense, with axes in another order, or cut out of something larger. */
Value *viewed_operand(Case *c, fr_type type, int rank, const int64_t *shape, bool constant);

/* Floats that rounding leaves alone, so that the usual tolerance holds. The case then asks for bf16 products. */
Value *rounded_to_bf16(Case *c, int rank, const int64_t *shape, bool constant);

/* Appends what may follow a product, or nothing. Sums of integers are requantised, or scaled to floats. */
Value *with_epilogue(Case *c, Value *sums);
