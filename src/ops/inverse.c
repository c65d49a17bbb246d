#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>

static void infer_inverse(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    if (check_float(b, x, "the input") && check_ranks(b, x, 2, FR_MAX_RANK, "the input") &&
        builder_require_equal(b, value_extent(x, -1), value_extent(x, -2), "the matrices must be square"))
        builder_result(b, value_type(x), &x->fact.shape);
}

/* Gauss-Jordan elimination with partial pivoting, on rows that hold the matrix and then the identity. */
static void eliminate(Scalar *rows, int64_t size) {
    int64_t width = 2 * size;
    Scalar *end = rows + size * width;
    for (int64_t k = 0; k < size; k++) {
        Scalar *top = rows + k * width, *pivot = top;
        for (Scalar *row = top; row < end; row += width)
            pivot = fabs(row[k].real) > fabs(pivot[k].real) ? row : pivot;
        double divisor = pivot[k].real;
        for (int64_t j = k; j < width; j++) {
            double scaled = pivot[j].real / divisor;
            pivot[j] = top[j];
            top[j].real = scaled;
        }
        for (Scalar *row = rows; row < end; row += width)
            for (int64_t j = k + 1; row != top && j < width; j++)
                row[j].real -= row[k].real * top[j].real;
    }
}

static fr_status evaluate_inverse(Evaluation *e) {
    int64_t size = e->in[0].shape[e->in[0].rank - 1], count = tensor_count(&e->in[0]);
    Scalar *rows = scalars_new(count ? 2 * size * size : 1);
    if (!rows)
        return fail_memory(e->error);
    for (int64_t first = 0; first < count; first += size * size) {
        for (int64_t i = 0; i < size; i++) {
            load_run(&e->in[0], first + i * size, 1, size, rows + 2 * i * size);
            for (int64_t j = 0; j < size; j++)
                rows[(2 * i + 1) * size + j].real = i == j;
        }
        eliminate(rows, size);
        for (int64_t i = 0; i < size; i++)
            store_run(&e->out[0], first + i * size, 1, size, rows + (2 * i + 1) * size);
    }
    memory_free(rows);
    return FR_OK;
}

const Op op_inverse = {
    .name = "inverse",
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_inverse,
    .evaluate = evaluate_inverse,
};
