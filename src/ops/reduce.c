/* Reductions and running reductions. */
#include "ops/functions.h"
#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>

static bool seeks_least(ReduceFunction function) {
    return function == REDUCE_MIN || function == REDUCE_ARGMIN;
}

static bool gives_position(ReduceFunction function) {
    return function == REDUCE_ARGMIN || function == REDUCE_ARGMAX;
}

static bool seeks_extreme(ReduceFunction function) {
    return function == REDUCE_MIN || function == REDUCE_MAX || gives_position(function);
}

Reducer reducer_begin(ReduceFunction function, fr_type type) {
    Reducer reducer = {.function = function, .type = type, .real = type_is_float(type)};
    double start = !seeks_extreme(function) ? (double)(function == REDUCE_PRODUCT)
                   : seeks_least(function)  ? INFINITY
                                            : -INFINITY;
    if (type == FR_BOOL)
        reducer.value.integer = start > 0;
    else
        reducer.value = scalar_cast((Scalar){.real = start}, FR_F64, reducer.real ? FR_F64 : type);
    return reducer;
}

/* Positive if `value` beats the extreme so far, and zero if it ties. */
static int compare_with_extreme(const Reducer *r, Scalar value) {
    int order;
    if (r->real && (isnan(value.real) || isnan(r->value.real)))
        return (isnan(value.real) != 0) - (isnan(r->value.real) != 0);
    if (r->real)
        order = (value.real > r->value.real) - (value.real < r->value.real);
    else if (value.integer == r->value.integer)
        order = 0;
    else if (r->type == FR_U64)
        order = (uint64_t)value.integer > (uint64_t)r->value.integer ? 1 : -1;
    else
        order = value.integer > r->value.integer ? 1 : -1;
    return seeks_least(r->function) ? -order : order;
}

static inline Scalar accumulate(const Reducer *r, Scalar value) {
    bool multiplies = r->function == REDUCE_PRODUCT, squares = r->function == REDUCE_MEAN_SQUARE;
    if (r->real) {
        double term = squares ? value.real * value.real : value.real;
        return (Scalar){.real = multiplies ? r->value.real * term : r->value.real + term};
    }
    uint64_t bits = (uint64_t)value.integer, term = squares ? bits * bits : bits, total = (uint64_t)r->value.integer;
    return (Scalar){.integer = (int64_t)(multiplies ? total * term : total + term)};
}

void reducer_add(Reducer *reducer, const Scalar *values, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        if (!seeks_extreme(reducer->function)) {
            reducer->value = accumulate(reducer, values[i]);
        } else if (compare_with_extreme(reducer, values[i]) >= (reducer->last_index ? 0 : 1)) {
            reducer->value = values[i];
            reducer->best = reducer->count + i;
        }
    }
    reducer->count += count;
}

Scalar reducer_result(const Reducer *reducer) {
    if (gives_position(reducer->function))
        return (Scalar){.integer = reducer->best};
    if (reducer->function != REDUCE_MEAN && reducer->function != REDUCE_MEAN_SQUARE)
        return reducer->value;
    if (reducer->real)
        return (Scalar){.real = reducer->count ? reducer->value.real / (double)reducer->count : NAN};
    Scalar operands[] = {reducer->value, {.integer = reducer->count}};
    return map_apply(MAP_DIV, reducer->type == FR_U64 ? FR_U64 : FR_I64, operands);
}

static bool reduces_axis(const ReduceAttrs *attrs, int axis) {
    return attrs->axes >> axis & 1;
}

static Dim reduced_count(const Node *node) {
    Dim count = DIM(1);
    for (int axis = 0; axis < value_rank(node->inputs[0]); axis++)
        if (reduces_axis(node->attrs, axis))
            count = dim_mul(count, value_extent(node->inputs[0], axis));
    return count;
}

static void infer_reduce(Builder *b, const Node *node) {
    const ReduceAttrs *attrs = node->attrs;
    const Value *x = node->inputs[0];
    if (!BUILDER_CHECK(b, attrs->axes >= 0 && attrs->axes < 1 << value_rank(x), "a reduced axis is out of range for %s",
                       fact_label(&x->fact).chars))
        return;
    if (!(value_type(x) == FR_BOOL && seeks_extreme(attrs->function)) && !check_number(b, x, "the input"))
        return;
    Shape shape = x->fact.shape;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.at[axis] = reduces_axis(attrs, axis) ? DIM(1) : shape.at[axis];
    if (gives_position(attrs->function) && dim_lowest(reduced_count(node)) < 1)
        builder_require_at_most(b, dim_min(shape_count(&shape), DIM(1)), reduced_count(node),
                                "argmin and argmax need an element to choose");
    builder_result(b, gives_position(attrs->function) ? FR_I64 : value_type(x), &shape);
}

/* The same elements, with the reduced axes last. */
static Tensor reduced_last(const Tensor *x, const ReduceAttrs *attrs) {
    Tensor moved = *x;
    int placed = 0;
    for (int reduced = 0; reduced <= 1; reduced++) {
        for (int axis = 0; axis < x->rank; axis++) {
            if (reduces_axis(attrs, axis) != reduced)
                continue;
            moved.shape[placed] = x->shape[axis];
            moved.strides[placed++] = x->strides[axis];
        }
    }
    return moved;
}

static fr_status evaluate_reduce(Evaluation *e) {
    const ReduceAttrs *attrs = e->node->attrs;
    Tensor x = reduced_last(&e->in[0], attrs);
    Reducer fresh = reducer_begin(attrs->function, x.type);
    fresh.last_index = attrs->last_index;
    int64_t results = tensor_count(&e->out[0]), each = results ? tensor_count(&x) / results : 0, used = 0;
    Scalar values[RUN_LENGTH];
    Runs runs;
    runs_begin(&runs, 1, &x);
    for (int64_t i = 0; i < results; i++) {
        Reducer reducer = fresh;
        while (reducer.count < each) {
            if (used == runs.length && runs_next(&runs)) {
                runs_load(&runs, 0, values);
                used = 0;
            }
            int64_t taken = min_i64(each - reducer.count, runs.length - used);
            reducer_add(&reducer, values + used, taken);
            used += taken;
        }
        Scalar result = reducer_result(&reducer);
        store_run(&e->out[0], i, 1, 1, &result);
    }
    return FR_OK;
}

static bool reduce_dims(const Node *node, Dim *result) {
    static Dim (*const combine[REDUCE_FUNCTION_COUNT])(Dim, Dim) = {
        [REDUCE_SUM] = dim_add, [REDUCE_PRODUCT] = dim_mul, [REDUCE_MIN] = dim_min, [REDUCE_MAX] = dim_max};
    const Value *x = node->inputs[0];
    ReduceFunction function = ATTRS(node, ReduceAttrs)->function;
    int64_t count = shape_count(&x->fact.shape).value;
    if (!x->dims || !combine[function] || count == 0 || value_type(x) == FR_U64)
        return false;
    bool started[MAX_SYMBOLIC_ELEMENTS] = {0};
    for (int64_t i = 0; i < count; i++) {
        int64_t at = broadcast_index(result_shape(node), &x->fact.shape, i);
        result[at] = started[at] ? combine[function](result[at], x->dims[i]) : x->dims[i];
        started[at] = true;
        if (!dim_fits_type(result[at], value_type(x)))
            return false;
    }
    return true;
}

static Value *simplify_reduce(Builder *b, const Node *node) {
    ReduceFunction function = ATTRS(node, ReduceAttrs)->function;
    if (!dim_is(reduced_count(node), 1))
        return simplify_to_dims(b, node);
    if (gives_position(function))
        return build_full(b, FR_I64, result_shape(node), 0);
    return function == REDUCE_MEAN_SQUARE ? build_unary(b, MAP_SQUARE, node->inputs[0]) : node->inputs[0];
}

static Dim reduce_flops(const Node *node) {
    return shape_count(&node->inputs[0]->fact.shape);
}

static const char *const function_names[] = {"sum",         "product", "min",    "max", "mean",
                                             "mean_square", "argmin",  "argmax", NULL};

const Op op_reduce = {
    .name = "reduce",
    .flags = OP_ANY_STRIDES | OP_ARITHMETIC | OP_ANY_AXIS_ORDER,
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(ReduceAttrs, ENUM_FIELD(ReduceAttrs, function, function_names), FIELD(ReduceAttrs, axes, FIELD_INT),
             FIELD(ReduceAttrs, last_index, FIELD_BOOL)),
    .infer = infer_reduce,
    .evaluate = evaluate_reduce,
    .simplify = simplify_reduce,
    .evaluate_dims = reduce_dims,
    .flops = reduce_flops,
};

static void infer_cumulate(Builder *b, const Node *node) {
    const CumulateAttrs *attrs = node->attrs;
    const Value *x = node->inputs[0];
    if (BUILDER_CHECK(b, attrs->function == REDUCE_SUM || attrs->function == REDUCE_PRODUCT,
                      "only sums and products cumulate") &&
        check_axis(b, attrs->axis, x) && check_number(b, x, "the input"))
        builder_result_fact(b, &x->fact, NULL);
}

static void cumulate_run(Reducer *reducer, Scalar *values, int64_t count, bool exclusive) {
    Reducer running = *reducer;
    for (int64_t i = 0; i < count; i++) {
        Scalar before = running.value;
        running.value = accumulate(&running, values[i]);
        values[i] = exclusive ? before : running.value;
    }
    *reducer = running;
}

static fr_status evaluate_cumulate(Evaluation *e) {
    const CumulateAttrs *attrs = e->node->attrs;
    const Tensor *x = &e->in[0];
    const Reducer fresh = reducer_begin(attrs->function, x->type);
    Lines lines = lines_along(x, (int)attrs->axis);
    int64_t step = attrs->reverse ? -lines.stride : lines.stride;
    Scalar values[RUN_LENGTH];
    for (int64_t line = 0; line < lines.count; line++) {
        Reducer reducer = fresh;
        int64_t start = line_start(lines, line) + (attrs->reverse ? (lines.length - 1) * lines.stride : 0);
        for (int64_t done = 0; done < lines.length; done += RUN_LENGTH) {
            int64_t count = min_i64(RUN_LENGTH, lines.length - done);
            load_run(x, start + done * step, step, count, values);
            cumulate_run(&reducer, values, count, attrs->exclusive);
            store_run(&e->out[0], start + done * step, step, count, values);
        }
    }
    return FR_OK;
}

const Op op_cumulate = {
    .name = "cumulate",
    .flags = OP_ARITHMETIC | OP_ACCUMULATES | OP_ANY_AXIS_ORDER,
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(CumulateAttrs, ENUM_FIELD(CumulateAttrs, function, function_names), FIELD(CumulateAttrs, axis, FIELD_INT),
             FIELD(CumulateAttrs, exclusive, FIELD_BOOL), FIELD(CumulateAttrs, reverse, FIELD_BOOL)),
    .infer = infer_cumulate,
    .evaluate = evaluate_cumulate,
};
