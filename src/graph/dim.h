/* Symbolic integers: extents, strides and the contents of shape tensors. */
#pragma once

#include "base/text.h"

/* The symbols of one model and its interned expressions. Shared by the graphs that derive from it; thread-safe. */
typedef struct Symbols Symbols;

/* A constant when `expression` is NULL. Expressions are simplified and interned, so that equal forms have equal
 * pointers (and a zero `value`). Overflow, division by zero, too deep a nesting and lack of memory give an invalid
 * Dim, which spreads through arithmetic and which the builder refuses. */
typedef struct Dim {
    int64_t value;
    const struct DimExpression *expression;
} Dim;

typedef struct Shape {
    int rank;
    Dim at[FR_MAX_RANK];
} Shape;

#define DIM(constant) ((Dim){.value = (constant)})

Symbols *symbols_new(void); /* NULL if out of memory */
Symbols *symbols_retain(Symbols *symbols);
void symbols_release(Symbols *symbols);
int symbols_count(Symbols *symbols); /* symbols are numbered from 0 */
const char *symbols_name(Symbols *symbols, int symbol);
int symbols_find(Symbols *symbols, const char *name); /* -1 if absent */
Dim symbols_dim(Symbols *symbols, int symbol);
Dim symbols_named(Symbols *symbols, const char *name);                              /* found or made; at least 0 */
Dim symbols_fresh(Symbols *symbols, int64_t lowest, int64_t highest);               /* with a name that no other has */
void symbols_narrow(Symbols *symbols, int symbol, int64_t lowest, int64_t highest); /* tightens its bounds */

static inline bool dim_is_constant(Dim dim) {
    return !dim.expression;
}

static inline bool dim_is(Dim dim, int64_t constant) {
    return !dim.expression && dim.value == constant;
}

/* True only if they are the same expression; false means unknown. */
static inline bool dim_same(Dim a, Dim b) {
    return a.expression == b.expression && a.value == b.value;
}

bool dim_is_valid(Dim dim);
fr_status dim_status(Dim dim, fr_error *error); /* why it is invalid, or FR_OK */
int dim_symbol(Dim dim);                        /* its number if it is one bare symbol, else -1 */
int dim_weight(Dim dim);                        /* its size when written out; 0 for a constant */
bool dim_is_simpler(Dim a, Dim b);              /* lighter, or as light and older */

Dim dim_add(Dim a, Dim b);
Dim dim_sub(Dim a, Dim b);
Dim dim_mul(Dim a, Dim b);
Dim dim_div(Dim a, Dim b); /* rounds down. A symbolic divisor cancels where it can, and x / 0 evaluates to 0 */
Dim dim_ceil_div(Dim a, Dim b);
Dim dim_mod(Dim a, Dim b); /* a - a / b * b */
Dim dim_min(Dim a, Dim b);
Dim dim_max(Dim a, Dim b);
Dim dim_broadcast(Dim a, Dim b); /* b if a is 1, else a */
Dim dim_less(Dim a, Dim b);      /* 0 or 1, as is dim_equal */
Dim dim_equal(Dim a, Dim b);
Dim dim_select(Dim condition, Dim if_one, Dim if_zero);

/* Bounds over all values of the symbols; INT64_MIN and INT64_MAX where there are none. A symbol that is never
 * negative and has no upper bound counts as an extent: min, max and comparisons take it to be at most 2^56. */
int64_t dim_lowest(Dim dim);
int64_t dim_highest(Dim dim);
int64_t dim_known_factor(Dim dim); /* a number that always divides it; 0 for the constant 0 */

/* `values` is indexed by symbol number. Takes no lock and allocates nothing. */
#define SYMBOL_UNBOUND INT64_MIN
bool dim_try_evaluate(Dim dim, const int64_t *values, int64_t *result); /* false on overflow or an unbound symbol */
int64_t dim_evaluate(Dim dim, const int64_t *values);                   /* once that is known to succeed */

/* Makes `dim` equal `extent` by binding its one unbound symbol, in which it must be linear (`2*S + 1`), or else
 * monotonic (`S / 2`: the least solution). With no unbound symbol it only compares. */
typedef enum DimSolution { DIM_SOLVED, DIM_CONFLICTS, DIM_UNDETERMINED } DimSolution;
DimSolution dim_solve(Dim dim, int64_t extent, int64_t *values);

bool dim_mentions(Dim dim, int symbol);
void dim_mark_symbols(Dim dim, bool *mentioned);                                          /* indexed by symbol number */
void dim_visit_symbols(Dim dim, void (*visit)(void *context, int symbol), void *context); /* repeats included */
Dim dim_substitute(Dim dim, int symbol, Dim replacement);

/* Substitutes for every symbol at once. `replace` returns `itself` for one that stays. */
typedef Dim (*DimReplacer)(void *context, int symbol, Dim itself);
Dim dim_replace_symbols(Dim dim, DimReplacer replace, void *context);

void dim_print(Dim dim, Text *text); /* "2*S+1", "min(S,512)": what dim_parse reads */
Label dim_label(Dim dim);

/* `resolve` turns a name into a Dim. False if the text is no expression; one that overflows gives an invalid Dim. */
bool dim_parse(const char *text, Dim (*resolve)(void *context, const char *name), void *context, Dim *dim);

Shape shape_of_extents(int rank, const int64_t *extents);
bool shape_extents(const Shape *shape, int64_t *extents); /* false unless all are constants */
Dim shape_count(const Shape *shape);
Dim shape_product(const Shape *shape, int first_axis, int end_axis);
bool shape_same(const Shape *a, const Shape *b);
bool shape_is_constant(const Shape *shape);
void shape_print(const Shape *shape, Text *text);
Label shape_label(const Shape *shape); /* "[batch,3]" */
