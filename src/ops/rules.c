#include "ops/rules.h"

bool check_present(Builder *b, const Node *node, int first_input, int end_input) {
    for (int i = first_input; i < end_input; i++)
        if (!BUILDER_CHECK(b, node_input(node, i), "input %d is missing", i))
            return false;
    return true;
}

bool check_axis(Builder *b, int64_t axis, const Value *value) {
    return BUILDER_CHECK(b, axis >= 0 && axis < value_rank(value), "axis %lld is out of range for %s", (long long)axis,
                         fact_label(&value->fact).chars);
}

bool check_ranks(Builder *b, const Value *value, int lowest, int highest, const char *what) {
    int rank = value_rank(value);
    const char *bound = lowest == highest ? "" : rank < lowest ? "at least " : "at most ";
    return BUILDER_CHECK(b, rank >= lowest && rank <= highest, "the rank of %s must be %s%d, but it is %s", what, bound,
                         rank < lowest ? lowest : highest, fact_label(&value->fact).chars);
}

bool check_result_rank(Builder *b, int rank) {
    if (rank > FR_MAX_RANK)
        builder_fail(b, FR_LIMIT_EXCEEDED, "the result would have %d axes, and the limit is %d", rank, FR_MAX_RANK);
    return rank <= FR_MAX_RANK && !builder_failed(b);
}

static bool check_kind(Builder *b, bool fits, const Value *value, const char *kind, const char *what) {
    return BUILDER_CHECK(b, fits, "%s must be %s, not %s", what, kind, fact_label(&value->fact).chars);
}

bool check_type(Builder *b, const Value *value, fr_type type, const char *what) {
    return check_kind(b, value_type(value) == type, value, type_name(type), what);
}

bool check_float(Builder *b, const Value *value, const char *what) {
    return check_kind(b, type_is_float(value_type(value)), value, "of a float type", what);
}

bool check_number(Builder *b, const Value *value, const char *what) {
    return check_kind(b, type_is_number(value_type(value)), value, "of a float or integer type", what);
}

bool check_indices(Builder *b, const Value *value) {
    return check_kind(b, value_type(value) == FR_I32 || value_type(value) == FR_I64, value, "i32 or i64", "indices");
}

static bool check_rank_against(Builder *b, bool fits, const Value *value, const Shape *shape, const char *what) {
    return BUILDER_CHECK(b, fits, "%s, but %s meets %s", what, fact_label(&value->fact).chars,
                         shape_label(shape).chars);
}

bool require_shape(Builder *b, const Value *value, const Shape *shape, const char *what) {
    if (!check_rank_against(b, value_rank(value) == shape->rank, value, shape, what))
        return false;
    for (int axis = 0; axis < shape->rank; axis++)
        builder_require_equal(b, value_extent(value, axis), shape->at[axis], what);
    return !builder_failed(b);
}

bool require_broadcasts_to(Builder *b, const Value *value, const Shape *shape, const char *what) {
    if (!check_rank_against(b, value_rank(value) <= shape->rank, value, shape, what))
        return false;
    for (int back = 1; back <= value_rank(value); back++) {
        Dim own = value_extent(value, -back), wanted = shape->at[shape->rank - back];
        if (!dim_same(own, wanted))
            builder_require_equal(b, dim_broadcast(own, wanted), wanted, what);
    }
    return !builder_failed(b);
}

void result_like(Builder *b, const Value *like, const Shape *shape) {
    Fact fact = like->fact;
    fact.shape = *shape;
    builder_result_fact(b, &fact, NULL);
}

void shape_append(Shape *shape, const Shape *from, int first, int end) {
    for (int axis = first; axis < end; axis++)
        shape->at[shape->rank++] = from->at[axis];
}

int64_t broadcast_index(const Shape *from, const Shape *to, int64_t index) {
    int64_t found = 0, stride = 1;
    for (int back = 1; back <= from->rank; back++) {
        int64_t own = from->at[from->rank - back].value, whole = to->at[to->rank - back].value;
        found += own == 1 ? 0 : index % whole * stride;
        index /= whole;
        stride *= own;
    }
    return found;
}

Value *simplify_to_dims(Builder *b, const Node *node) {
    const Value *result = node->outputs[0];
    int64_t count = shape_count(&result->fact.shape).value;
    if (!result->dims || count > FR_MAX_RANK)
        return NULL;
    if (value_rank(result) == 0)
        return build_dim(b, value_type(result), result->dims[0]);
    if (value_rank(result) == 1)
        return build_dims(b, value_type(result), (int)count, result->dims);
    const Value *input = node->inputs[0];
    if (node->op == &op_reshape && value_rank(input) == 1 && value_made_by(input, &op_dims))
        return NULL; /* it is what the next line would build */
    return build_reshape(b, build_dims(b, value_type(result), (int)count, result->dims), &result->fact.shape);
}

Value *build_within(Builder *b, Value *position, Dim extent) {
    if (builder_failed(b))
        return NULL;
    Value *before_end = build_binary(b, MAP_LESS, position, build_dim(b, value_type(position), extent));
    return build_binary(b, MAP_AND, build_with(b, MAP_GREATER_EQUAL, position, 0), before_end);
}

bool dim_fits_type(Dim dim, fr_type type) {
    if (!dim_is_valid(dim))
        return false;
    double lowest = (double)dim_lowest(dim), highest = (double)dim_highest(dim);
    if (type == FR_I32)
        return lowest <= INT32_MAX && highest >= INT32_MIN;
    return type == FR_BOOL || (lowest >= type_lowest(type) && highest <= type_highest(type));
}

bool check_offset(Builder *b, Dim offset, const char *what) {
    if (dim_lowest(offset) > INT32_MAX || dim_highest(offset) < -INT32_MAX)
        builder_fail(b, FR_LIMIT_EXCEEDED, "%s is %s, which does not fit 32 bits", what, dim_label(offset).chars);
    return !builder_failed(b);
}

static bool is_narrow_integer(fr_type type) {
    return type == FR_I8 || type == FR_U8 || type == FR_I16 || type == FR_U16;
}

fr_type product_type(Builder *b, const Node *node) {
    const Value *x = node->inputs[0], *y = node->inputs[1];
    bool narrow = is_narrow_integer(value_type(x)) && is_narrow_integer(value_type(y));
    if (!narrow && check_number(b, x, "the first factor"))
        check_type(b, y, value_type(x), "the second factor");
    for (int i = 0; i < 2; i++) {
        const Value *zero = node_input(node, 2 + i);
        if (zero && BUILDER_CHECK(b, narrow, "only 8- and 16-bit integers have zero points"))
            check_type(b, zero, value_type(node->inputs[i]), "a zero point");
    }
    return builder_failed(b) ? FR_NO_TYPE : narrow ? FR_I32 : value_type(x);
}

int overwrites_own_input(const Node *node, int index) {
    (void)node;
    return index == 0 ? -1 : index;
}
