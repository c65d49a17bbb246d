/* Distinct rows, and look-ups among them. */
#include "ops/loops.h"
#include "ops/rules.h"
#include "tensor/boxed.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define ORDER_OF(x, y) (((x) > (y)) - ((x) < (y)))

/* A total order, with NaN last. */
static int compare_elements(fr_type type, const void *first, const void *second) {
    if (type == FR_STRING) {
        const String *x = *(const String *const *)first, *y = *(const String *const *)second;
        int order = memcmp(x->chars, y->chars, x->length < y->length ? x->length : y->length);
        return order ? order : ORDER_OF(x->length, y->length);
    }
    if (type == FR_I64) /* as most keys are */
        return ORDER_OF(*(const int64_t *)first, *(const int64_t *)second);
    Scalar x = scalar_load(type, first), y = scalar_load(type, second);
    if (type_is_float(type))
        return isnan(x.real) || isnan(y.real) ? ORDER_OF(!isnan(y.real), !isnan(x.real)) : ORDER_OF(x.real, y.real);
    return type == FR_U64 ? ORDER_OF((uint64_t)x.integer, (uint64_t)y.integer) : ORDER_OF(x.integer, y.integer);
}

static bool check_comparable(Builder *b, const Value *x) {
    return value_type(x) == FR_STRING || value_type(x) == FR_BOOL || check_number(b, x, "the input");
}

static void infer_unique(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    if (!check_comparable(b, x) || !check_ranks(b, x, 2, 2, "the input"))
        return;
    Shape distinct = {1, {builder_fresh(b)}};
    builder_result(b, FR_I64, &distinct);
    builder_result(b, FR_I64, &(Shape){1, {value_extent(x, 0)}});
    builder_result(b, FR_I64, &distinct);
}

typedef struct Row {
    const Tensor *of;
    int64_t index;
} Row;

static int compare_contents(const Row *x, const Row *y) {
    const Tensor *of = x->of;
    int order = 0;
    for (int64_t i = 0; i < of->shape[1] && !order; i++)
        order = compare_elements(of->type, element_at(of, offset_of(of, 2, (int64_t[]){x->index, i})),
                                 element_at(of, offset_of(of, 2, (int64_t[]){y->index, i})));
    return order;
}

static int compare_rows(const void *first, const void *second) {
    const Row *x = first, *y = second;
    int order = compare_contents(x, y);
    return order ? order : ORDER_OF(x->index, y->index);
}

static fr_status list_distinct(Evaluation *e, Row *rows, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        rows[i] = (Row){&e->in[0], i};
    qsort(rows, (size_t)count, sizeof *rows, compare_rows);
    TRY(e->allocate(e, 1, &count));
    int64_t *inverse = e->out[1].data, distinct = 0;
    /* At first, `inverse` gives the first row that equals each. */
    for (int64_t i = 0; i < count; i++) {
        bool repeats = i > 0 && compare_contents(&rows[i - 1], &rows[i]) == 0;
        inverse[rows[i].index] = repeats ? inverse[rows[i - 1].index] : rows[i].index;
        distinct += !repeats;
    }
    TRY(e->allocate(e, 0, &distinct));
    TRY(e->allocate(e, 2, &distinct));
    int64_t *firsts = e->out[0].data, *counts = e->out[2].data;
    for (int64_t i = 0, next = 0; i < count; i++) {
        int64_t row = ATTRS(e->node, UniqueAttrs)->sorted ? rows[i].index : i;
        if (inverse[row] == row) {
            firsts[next] = row;
            counts[next] = 0;
            inverse[row] = next++;
        } else {
            inverse[row] = inverse[inverse[row]];
        }
        counts[inverse[row]]++;
    }
    return FR_OK;
}

static fr_status evaluate_unique(Evaluation *e) {
    Row *rows = NEW_ARRAY(Row, e->in[0].shape[0] + 1);
    fr_status status = rows ? list_distinct(e, rows, e->in[0].shape[0]) : fail_memory(e->error);
    memory_free(rows);
    return status;
}

const Op op_unique = {
    .name = "unique",
    .flags = OP_DYNAMIC | OP_ANY_STRIDES,
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(UniqueAttrs, FIELD(UniqueAttrs, sorted, FIELD_BOOL)),
    .infer = infer_unique,
    .evaluate = evaluate_unique,
};

static void infer_lookup(Builder *b, const Node *node) {
    const Value *keys = node->inputs[0], *x = node->inputs[1];
    if (check_comparable(b, keys) && check_ranks(b, keys, 1, 1, "the keys") &&
        check_type(b, x, value_type(keys), "what is looked up"))
        builder_result(b, FR_I64, &x->fact.shape);
}

static int64_t find_key(const Tensor *keys, const void *wanted) {
    for (int64_t low = 0, end = keys->shape[0]; low < end;) {
        int64_t middle = low + (end - low) / 2;
        int order = compare_elements(keys->type, wanted, element_at(keys, middle));
        if (order == 0)
            return middle;
        if (order < 0)
            end = middle;
        else
            low = middle + 1;
    }
    return keys->shape[0];
}

static fr_status evaluate_lookup(Evaluation *e) {
    int64_t *positions = e->out[0].data;
    for (int64_t i = 0, count = tensor_count(&e->out[0]); i < count; i++)
        positions[i] = find_key(&e->in[0], element_at(&e->in[1], i));
    return FR_OK;
}

const Op op_lookup = {
    .name = "lookup",
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = infer_lookup,
    .evaluate = evaluate_lookup,
};
