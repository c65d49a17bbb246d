/* A region over operands, and the functions that the generator writes for it. */
#pragma once

#include "gpu/codegen/codegen.h"
#include "graph/region.h"
#include "ops/reduce.h"

#define FUSED_ANCHOR REGION_MAX_INPUTS /* the input that holds STEP_ANCHOR, when that is in memory */

typedef struct Fused {
    const Region *region;
    Operand inputs[REGION_MAX_INPUTS + 1]; /* FR_NO_TYPE where there is none */
    Operand outputs[REGION_MAX_OUTPUTS];
    int split;       /* the axes before this one number rows; a reduction runs over all the rest */
    int width;       /* adjacent columns that a thread takes together */
    uint32_t turned; /* a bit for each input that the kernel fetches by its own means */
    char suffix[8];  /* for names, where one module holds it at several widths */
} Fused;

typedef uint64_t Steps; /* a bit for each step */
#define STEP_BIT(step) ((Steps)1 << (step))

/* The widest vectors that suit the operands, given `split`. */
int fused_width(Codegen *gen, const Fused *fused);

/* The operands INn and OUTn, `Fetched`, and fetch_constants and fetch_variables(env, row, column, wanted, Fetched *),
 * which fill it. */
void stage_fused_operands(Codegen *gen, const Fused *fused);
void stage_fetch(Codegen *gen, const Fused *fused, const char *name, uint32_t inputs); /* like those, for these bits */

/* Statements that compute the `wanted` steps as s0, s1 ... for element `i` of `fetched`, at `row` and `column`.
 * Reductions are read from `totals`, and an anchor that is not in memory from `sums`. */
void stage_steps(Codegen *gen, const Fused *fused, Steps wanted);

/* A function `name(env, fetched, totals, row, column)` that stores the outputs that are, or are not, `per_row`. */
void stage_emit(Codegen *gen, const Fused *fused, const char *name, bool per_row);

/* Macros for a reduction of `type`: NAME_type, in which it is kept, NAME_identity, NAME_term(element),
 * NAME_combine(x, y) and NAME_result(total, count). Needs map.h. */
void stage_fold(Codegen *gen, const char *name, ReduceFunction function, fr_type type);
fr_type fold_type(ReduceFunction function, fr_type type);

/* Whole stages. Each sets `width`, and the first `split` too. */
void write_fused_elements(Codegen *gen, Fused *fused);
void write_fused_rows(Codegen *gen, Fused *fused);
