/* Ops that bind symbols from the data. */
#include "ops/loops.h"
#include "ops/rules.h"

static void infer_bind_dims(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    fr_type type = value_type(x);
    Dim count = shape_count(&x->fact.shape), dims[MAX_SYMBOLIC_ELEMENTS];
    bool short_enough = dim_is_constant(count) && count.value <= MAX_SYMBOLIC_ELEMENTS;
    if (!BUILDER_CHECK(b, (type_is_integer(type) || type == FR_BOOL) && short_enough,
                       "expected at most %d integers, not %s", MAX_SYMBOLIC_ELEMENTS, fact_label(&x->fact).chars))
        return;
    bool bounded = type_size(type) < sizeof(int64_t);
    for (int64_t i = 0; i < count.value; i++)
        dims[i] = symbols_fresh(b->graph->symbols, bounded ? (int64_t)type_lowest(type) : INT64_MIN,
                                bounded ? (int64_t)type_highest(type) : INT64_MAX);
    builder_result_fact(b, &x->fact, dims);
}

static fr_status evaluate_bind_dims(Evaluation *e) {
    TRY(e->allocate(e, 0, e->in[0].shape));
    tensor_copy(&e->out[0], &e->in[0]);
    return FR_OK;
}

const Op op_bind_dims = {
    .name = "bind_dims",
    .flags = OP_DYNAMIC | OP_ANY_STRIDES,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_bind_dims,
    .evaluate = evaluate_bind_dims,
};

static void infer_nonzero(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    if (value_type(x) == FR_BOOL || check_number(b, x, "the input"))
        builder_result(b, FR_I64, &(Shape){2, {builder_fresh(b), DIM(value_rank(x))}});
}

/* Counts the elements that are not zero, and lists their positions unless `positions` is NULL. */
static int64_t find_nonzero(const Tensor *x, int64_t *positions) {
    const int last = x->rank - 1;
    const uint64_t magnitude = UINT64_MAX >> type_is_float(x->type); /* leaves out a float's sign */
    int64_t count = 0, done = 0, line = 0, position[FR_MAX_RANK] = {0};
    Scalar values[RUN_LENGTH];
    Runs runs;
    for (runs_begin(&runs, 1, x); runs_next(&runs); done += runs.length) {
        runs_load(&runs, 0, values);
        int64_t found = 0, places[RUN_LENGTH];
        for (int64_t i = 0; i < runs.length; i++) { /* without a branch, which masks would defeat */
            places[found] = done + i;
            found += ((uint64_t)values[i].integer & magnitude) != 0;
        }
        count += found;
        for (int64_t i = 0; positions && last >= 0 && i < found; i++) {
            for (; places[i] - line >= x->shape[last]; line += x->shape[last])
                next_position(last, x->shape, position);
            for (int axis = 0; axis < last; axis++)
                *positions++ = position[axis];
            *positions++ = places[i] - line;
        }
    }
    return count;
}

static fr_status evaluate_nonzero(Evaluation *e) {
    TRY(e->allocate(e, 0, (int64_t[]){find_nonzero(&e->in[0], NULL), e->in[0].rank}));
    find_nonzero(&e->in[0], e->out[0].data);
    return FR_OK;
}

const Op op_nonzero = {
    .name = "nonzero",
    .flags = OP_DYNAMIC | OP_ANY_STRIDES,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_nonzero,
    .evaluate = evaluate_nonzero,
};
