/* What the makers of cases share. */
#pragma once

#include "support/cases.h"

/* Mostly a multiple of 8, as in real models. */
int64_t pick_width(Case *c, int64_t most, bool is_plain);

Value *add_operand(Case *c, fr_type type, bool is_constant, double bound, int rank, const int64_t *shape);

/* Bytes may have zero points. */
Value *add_product(Case *c, const Op *op, const void *attrs, Value *x, Value *w);

/* No epilogue, or a bias and then perhaps a residual and an activation. */
Value *add_epilogue(Case *c, Value *y);
