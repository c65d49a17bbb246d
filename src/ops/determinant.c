#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>

static void infer_determinant(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    if (!check_float(b, x, "the input") || !check_ranks(b, x, 2, FR_MAX_RANK, "the input"))
        return;
    builder_require_equal(b, value_extent(x, -1), value_extent(x, -2), "the matrices must be square");
    Shape shape = {0};
    shape_append(&shape, &x->fact.shape, 0, value_rank(x) - 2);
    builder_result(b, value_type(x), &shape);
}

/* Gaussian elimination with partial pivoting, in place. */
static double eliminate(Scalar *matrix, int64_t size) {
    double product = 1;
    for (int64_t k = 0; k < size && product != 0; k++) {
        Scalar *top = matrix + k * size, *pivot = top;
        for (Scalar *row = top; row < matrix + size * size; row += size)
            pivot = fabs(row[k].real) > fabs(pivot[k].real) ? row : pivot;
        for (int64_t j = k; j < size; j++) {
            Scalar moved = top[j];
            top[j] = pivot[j];
            pivot[j] = moved;
        }
        product *= pivot == top ? top[k].real : -top[k].real;
        for (Scalar *row = top + size; product != 0 && row < matrix + size * size; row += size)
            for (int64_t j = k + 1; j < size; j++)
                row[j].real -= row[k].real / top[k].real * top[j].real;
    }
    return product;
}

static fr_status evaluate_determinant(Evaluation *e) {
    int64_t size = e->in[0].shape[e->in[0].rank - 1];
    Scalar *matrices = scalars_of(&e->in[0]);
    if (!matrices)
        return fail_memory(e->error);
    for (int64_t i = 0; i < tensor_count(&e->out[0]); i++)
        element_set_real(e->out[0].type, element_at(&e->out[0], i), eliminate(matrices + i * size * size, size));
    memory_free(matrices);
    return FR_OK;
}

const Op op_determinant = {
    .name = "determinant",
    .flags = OP_ANY_STRIDES,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_determinant,
    .evaluate = evaluate_determinant,
};
