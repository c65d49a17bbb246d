#include "ops/loops.h"
#include "ops/rules.h"

#define PANEL 64 /* columns that are widened together, and then meet every row */

static void infer_matmul(Builder *b, const Node *node) {
    const Value *x = node->inputs[0], *y = node->inputs[1];
    fr_type type = product_type(b, node);
    if (!check_ranks(b, x, 2, FR_MAX_RANK, "the first factor") ||
        !check_ranks(b, y, 2, FR_MAX_RANK, "the second factor"))
        return;
    Shape shape = x->fact.shape, other = y->fact.shape;
    shape.rank -= 2;
    other.rank -= 2;
    if (!builder_require_equal(b, value_extent(x, -1), value_extent(y, -2),
                               "the inner extents of a matmul must be equal") ||
        !builder_broadcast(b, &shape, &other))
        return;
    shape_append(&shape, &(Shape){2, {value_extent(x, -2), value_extent(y, -1)}}, 0, 2);
    for (int i = 0; i < 2; i++) {
        Shape lines = shape;
        lines.at[shape.rank - 1 - i] = DIM(1);
        if (node_input(node, 2 + i))
            require_broadcasts_to(b, node->inputs[2 + i], &lines,
                                  "zero points must broadcast to the first factor's rows or the second's columns");
    }
    builder_result(b, type, &shape);
}

/* A factor as lines along the inner axis: the first one's rows, or the second one's columns. */
typedef struct Factor {
    Tensor values, zeros; /* broadcast to the result's batch axes */
    int line_axis, inner_axis;
} Factor;

static Factor factor_of(const Evaluation *e, int index) {
    const Tensor *given = &e->in[index], *zeros = optional_input(e, 2 + index);
    Tensor whole = e->out[0];
    Factor factor = {.line_axis = whole.rank - 2 + index, .inner_axis = whole.rank - 1 - index};
    whole.shape[factor.inner_axis] = given->shape[given->rank - 1 - index];
    factor.values = broadcast_view(given, whole.rank, whole.shape);
    if (zeros)
        factor.zeros = broadcast_view(zeros, whole.rank, whole.shape);
    return factor;
}

static void load_line(const Factor *factor, const int64_t *batch, int64_t line, Scalar *values) {
    const Tensor *tensor = &factor->values, *zeros = &factor->zeros;
    int64_t count = tensor->shape[factor->inner_axis];
    int64_t start = offset_of(tensor, tensor->rank - 2, batch) + line * tensor->strides[factor->line_axis];
    load_run(tensor, start, tensor->strides[factor->inner_axis], count, values);
    if (zeros->type == FR_NO_TYPE)
        return;
    int64_t at = offset_of(zeros, zeros->rank - 2, batch) + line * zeros->strides[factor->line_axis];
    int64_t zero = element_integer(zeros->type, element_at(zeros, at));
    for (int64_t i = 0; i < count; i++)
        values[i].integer -= zero;
}

static fr_status evaluate_matmul(Evaluation *e) {
    const Tensor *y = &e->out[0];
    if (tensor_count(y) == 0)
        return FR_OK;
    Factor left = factor_of(e, 0), right = factor_of(e, 1);
    int64_t rows = y->shape[y->rank - 2], columns = y->shape[y->rank - 1], depth = left.values.shape[left.inner_axis];
    Scalar *row = scalars_new((1 + min_i64(PANEL, columns)) * depth);
    if (!row)
        return fail_memory(e->error);
    Scalar *panel = row + depth, sums[PANEL];
    bool real = type_is_float(y->type);
    int64_t batch[FR_MAX_RANK] = {0};
    do {
        for (int64_t first = 0; first < columns; first += PANEL) {
            int64_t width = min_i64(PANEL, columns - first);
            for (int64_t j = 0; j < width; j++)
                load_line(&right, batch, first + j, panel + j * depth);
            for (int64_t i = 0; i < rows; i++) {
                load_line(&left, batch, i, row);
                for (int64_t j = 0; j < width; j++)
                    sums[j] = add_dot(real, (Scalar){0}, row, panel + j * depth, depth);
                store_run(y, offset_of(y, y->rank - 2, batch) + i * columns + first, 1, width, sums);
            }
        }
    } while (next_position(y->rank - 2, y->shape, batch));
    memory_free(row);
    return FR_OK;
}

static Dim matmul_flops(const Node *node) {
    return dim_mul(dim_mul(DIM(2), value_extent(node->inputs[0], -1)), shape_count(result_shape(node)));
}

const Op op_matmul = {
    .name = "matmul",
    .flags = OP_ANY_STRIDES | OP_PRODUCT | OP_WANTS_ROW_MAJOR,
    .min_inputs = 2,
    .max_inputs = 4,
    OP_ATTRS(MatmulAttrs, FIELD(MatmulAttrs, tf32, FIELD_BOOL)),
    .infer = infer_matmul,
    .evaluate = evaluate_matmul,
    .flops = matmul_flops,
};
