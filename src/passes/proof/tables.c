/* Reads every element of a constant that an index may name. */
#include "base/arithmetic.h"
#include "passes/proof/case.h"

#include <math.h>

typedef struct Scan {
    const Tensor *table;
    Range ranges[FR_MAX_RANK];
    int64_t steps[FR_MAX_RANK];
    int row_axis, column_axis; /* the last two along which the index varies, or -1 */
    Range diagonals;           /* of the column less the row: a band of a matrix is read without the rest */
    int64_t at[FR_MAX_RANK];
    int64_t count;
    double first, last, rise, low, high;
    bool is_linear; /* each element so far is `rise` more than the one before */
} Scan;

/* False once reading on can tell no more: a matrix is of use only where it is uniform. */
static bool note(Scan *s, double number) {
    s->first = s->count ? s->first : number;
    s->rise = s->count == 1 ? number - s->last : s->rise;
    s->is_linear &= !s->count || number - s->last == s->rise;
    s->last = number;
    s->count++;
    s->low = number < s->low ? number : s->low;
    s->high = number > s->high ? number : s->high;
    return s->row_axis < 0 ? !isnan(number) : number == s->first;
}

static bool scan(Scan *s, int axis, const char *data) {
    const Tensor *table = s->table;
    if (axis == table->rank)
        return note(s, element_real(table->type, data));
    Range range = s->ranges[axis];
    if (axis == s->column_axis && s->row_axis >= 0) {
        int64_t row = s->at[s->row_axis];
        range.first += round_up(max_i64(row + s->diagonals.first - range.first, 0), s->steps[axis]);
        range.last = min_i64(range.last, row + s->diagonals.last);
    }
    int64_t stride = table->strides[axis] * (int64_t)type_size(table->type);
    for (s->at[axis] = range.first; s->at[axis] <= range.last; s->at[axis] += s->steps[axis])
        if (!scan(s, axis + 1, data + s->at[axis] * stride))
            return false;
    return true;
}

static Range range_within(Dim dim, int64_t first, int64_t last) {
    return (Range){clamp_i64(dim_lowest(dim), first, last + 1), clamp_i64(dim_highest(dim), first - 1, last)};
}

/* An index such as 8 * n + 3 names every eighth element. */
static void lay_axis(Scan *s, int axis, Dim index) {
    Range *range = &s->ranges[axis];
    int64_t lowest = dim_lowest(index), extent = s->table->shape[axis];
    *range = s->table->strides[axis] && extent > 1 ? range_within(index, 0, extent - 1) : (Range){0, extent ? 0 : -1};
    s->steps[axis] = 1;
    if (range->first >= range->last)
        return;
    if (lowest > INT64_MIN) {
        s->steps[axis] = max_i64(dim_known_factor(dim_sub(index, DIM(lowest))), 1);
        range->first = lowest + round_up(range->first - lowest, s->steps[axis]);
    }
    s->row_axis = s->column_axis;
    s->column_axis = axis;
}

Element element_of_table(Case *c, const Tensor *table, const Dim *index) {
    Scan s = {.table = table, .row_axis = -1, .column_axis = -1, .low = INFINITY, .high = -INFINITY, .is_linear = true};
    unsigned depends = 0;
    for (int axis = 0; axis < table->rank; axis++) {
        lay_axis(&s, axis, index[axis]);
        depends |= table->strides[axis] ? case_depends(c, index[axis]) : 0;
    }
    if (s.row_axis >= 0)
        s.diagonals = range_within(dim_sub(index[s.column_axis], index[s.row_axis]), -table->shape[s.row_axis],
                                   table->shape[s.column_axis]);
    if (!type_is_number_or_bool(table->type) || !scan(&s, 0, table->data) || !s.count)
        return element_unknown(c, table->type, depends);
    if (s.low == s.high || !s.is_linear || s.first != floor(s.first) || s.rise != floor(s.rise) ||
        fmax(-s.low, s.high) > 0x1p31)
        return element_between(c, table->type, s.low, s.high, depends);
    /* A range of positions that was folded into a constant. */
    int axis = s.column_axis;
    Dim place = dim_div(dim_sub(index[axis], DIM(s.ranges[axis].first)), DIM(s.steps[axis]));
    return element_of_dim(c, dim_add(DIM((int64_t)s.first), dim_mul(DIM((int64_t)s.rise), place)));
}
