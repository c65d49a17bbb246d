/* Products and diagonals. */
#include "formats/layers/einsum.h"
#include "formats/tf_ops/call.h"

static Value *maybe_transposed(const TfCall *c, int input, const char *flag, const char *other_flag) {
    bool transposed = tf_int(c, flag, 0) || tf_int(c, other_flag, 0);
    return transposed ? build_swap_axes(c->b, c->in[input], -1, -2) : c->in[input];
}

static void matmul(TfCall *c) {
    Value *y = BUILD(c->b, &op_matmul, NULL, maybe_transposed(c, 0, "transpose_a", "adj_x"),
                     maybe_transposed(c, 1, "transpose_b", "adj_y"));
    c->out[0] = build_cast(c->b, y, tf_type(c, "Tout", type_of(c->in[0])));
}

static void einsum(TfCall *c) {
    const char *equation = tf_attr(c->attrs, "equation")->text;
    if (BUILDER_CHECK(c->b, equation, "it has no equation"))
        c->out[0] = build_einsum(c->b, equation, c->input_count, c->in);
}

static void cross(TfCall *c) {
    Builder *b = c->b;
    Value *next = build_integers(b, 3, (int64_t[]){1, 2, 0}), *previous = build_integers(b, 3, (int64_t[]){2, 0, 1});
    builder_require_equal(b, extent_of(c->in[0], -1), DIM(3), "a cross product takes vectors of three");
    c->out[0] = build_sub(b, build_mul(b, build_gather(b, c->in[0], next, -1), build_gather(b, c->in[1], previous, -1)),
                          build_mul(b, build_gather(b, c->in[0], previous, -1), build_gather(b, c->in[1], next, -1)));
}

static void band_part(TfCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *lower = c->in[1], *upper = c->in[2];
    Dim rows = extent_of(x, -2), columns = extent_of(x, -1);
    Value *above = build_diagonal_mask(b, MAP_GREATER_EQUAL, rows, columns, build_unary(b, MAP_NEG, lower));
    Value *below = build_diagonal_mask(b, MAP_LESS_EQUAL, rows, columns, upper);
    Value *inside = build_binary(b, MAP_AND, build_binary(b, MAP_OR, above, build_with(b, MAP_LESS, lower, 0)),
                                 build_binary(b, MAP_OR, below, build_with(b, MAP_LESS, upper, 0)));
    c->out[0] = build_select(b, inside, x, build_like(b, x, 0));
}

/* The later versions of these operators take a band of diagonals. */
static bool check_main_diagonal(const TfCall *c, Value *band) {
    TfIntegers offsets = band ? tf_demand_ints(c, band, "the diagonals") : (TfIntegers){0};
    for (int i = 0; i < offsets.count; i++)
        if (offsets.at[i])
            builder_fail(c->b, FR_UNSUPPORTED, "only the main diagonal is supported");
    return !builder_failed(c->b);
}

static Value *with_diagonal(Builder *b, Value *diagonal, Dim rows, Dim columns, Value *elsewhere) {
    Value *mask = build_diagonal_mask(b, MAP_EQUAL, rows, columns, build_integer(b, FR_I32, 0));
    Value *padded = build_pad_axis(b, diagonal, -1, DIM(0), dim_sub(rows, extent_of(diagonal, -1)), NULL);
    return build_select(b, mask, build_unsqueeze(b, padded, -1), elsewhere);
}

static Dim side_or_default(const TfCall *c, Value *side) {
    return dim_max(side ? build_read_dim(c->b, side) : DIM(0), extent_of(c->in[0], -1));
}

static void matrix_diagonal(TfCall *c) {
    Value *fill = c->in[4] ? c->in[4] : build_like(c->b, c->in[0], 0);
    if (check_main_diagonal(c, c->in[1]))
        c->out[0] = with_diagonal(c->b, c->in[0], side_or_default(c, c->in[2]), side_or_default(c, c->in[3]), fill);
}

static void set_diagonal(TfCall *c) {
    if (check_main_diagonal(c, c->in[2]))
        c->out[0] = with_diagonal(c->b, c->in[1], extent_of(c->in[0], -2), extent_of(c->in[0], -1), c->in[0]);
}

static Value *diagonal_of(Builder *b, Value *x) {
    Dim columns = extent_of(x, -1), count = dim_min(extent_of(x, -2), columns);
    Value *places = build_mul(b, build_positions(b, FR_I64, count), build_dim(b, FR_I64, dim_add(columns, DIM(1))));
    return build_gather(b, build_merge_axes(b, x, -2, 2), places, -1);
}

static void matrix_diagonal_part(TfCall *c) {
    if (check_main_diagonal(c, c->in[1]))
        c->out[0] = diagonal_of(c->b, c->in[0]);
}

static void tensor_diagonal(TfCall *c) {
    Value *x = c->in[0];
    Shape shape = shape_of(x);
    for (int axis = 0; axis < rank_of(x); axis++)
        shape_push(c->b, &shape, extent_of(x, axis));
    Value *square = with_diagonal(c->b, build_flat(c->b, x), count_of(x), count_of(x), build_like(c->b, x, 0));
    c->out[0] = build_reshape(c->b, square, &shape);
}

static void tensor_diagonal_part(TfCall *c) {
    Shape half = shape_of(c->in[0]);
    half.rank /= 2;
    Value *square = build_reshape(c->b, c->in[0], SHAPE(shape_count(&half), shape_count(&half)));
    c->out[0] = build_reshape(c->b, diagonal_of(c->b, square), &half);
}

static void determinant(TfCall *c) {
    c->out[0] = BUILD(c->b, &op_determinant, NULL, c->in[0]);
}

const TfOperator tf_matrix_ops[] = {
    TF_OP("BatchMatMul", matmul, 2),
    TF_OP("BatchMatMulV2", matmul, 2),
    TF_OP("BatchMatMulV3", matmul, 2),
    TF_OP("Cross", cross, 2),
    TF_OP("Diag", tensor_diagonal, 1),
    TF_OP("DiagPart", tensor_diagonal_part, 1),
    TF_OP("Einsum", einsum, 1),
    TF_OP("MatMul", matmul, 2),
    TF_OP("MatrixBandPart", band_part, 3),
    TF_OP("MatrixDeterminant", determinant, 1),
    TF_OP("MatrixDiag", matrix_diagonal, 1),
    TF_OP("MatrixDiagPart", matrix_diagonal_part, 1),
    TF_OP("MatrixDiagPartV3", matrix_diagonal_part, 2),
    TF_OP("MatrixDiagV3", matrix_diagonal, 5),
    TF_OP("MatrixSetDiag", set_diagonal, 2),
    TF_OP("MatrixSetDiagV3", set_diagonal, 3),
    {0},
};
