/* Matrix products and tract's Einstein summations, over plain, quantised and Q4_0 operands. */
#include "formats/layers/einsum.h"
#include "formats/nnef/operations/operations.h"

#include <stdio.h>
#include <string.h>

enum { MAX_TERMS = 16 };

/* tract's notation: a letter for each axis. The result may have letters of its own, for axes of extent 1. */
typedef char Term[FR_MAX_RANK + 1];

typedef struct Equation {
    int count;
    Term inputs[MAX_TERMS], result;
} Equation;

const Node *nnef_blocks_of(const Value *x) {
    const Value *matrix = x;
    while (value_made_by(matrix, &op_reshape) || (value_made_by(matrix, &op_cast) && type_is_float(type_of(matrix))))
        matrix = matrix->producer->inputs[0];
    const Node *node = value_made_by(matrix, &op_block_dequantize);
    bool is_whole = node && !node_input(node, 2) && rank_of(x) >= 2 &&
                    dim_same(extent_of(x, -1), extent_of(matrix, 1)) &&
                    dim_same(extent_of(x, -2), extent_of(matrix, 0));
    return is_whole ? node : NULL;
}

static Value *multiply_blocks(Builder *b, Value *x, const Node *blocks) {
    BlockAttrs attrs = *ATTRS(blocks, BlockAttrs);
    attrs.type = type_of(x);
    return BUILD(b, &op_block_matmul, &attrs, x, blocks->inputs[0], node_input(blocks, PART_SCALES));
}

/* NNEF has operands of one rank, so weights come with leading axes of extent 1, which kernels do better without. */
static Value *without_unit_batch(Builder *b, Value *x) {
    Shape shape = shape_of(x);
    bool is_matrix = shape.rank > 2 && dim_is(shape_product(&shape, 0, shape.rank - 2), 1);
    return is_matrix ? build_reshape(b, x, SHAPE(extent_of(x, -2), extent_of(x, -1))) : x;
}

static Item lower_matmul(const Call *call) {
    Builder *b = call->b;
    Value *operands[2];
    items_unify(b, 2, call->arguments, operands);
    Value *x = operands[0], *y = rank_of(x) >= rank_of(operands[1]) ? without_unit_batch(b, operands[1]) : operands[1];
    bool transposes_y = arg_integer(call, "transposeB");
    x = arg_integer(call, "transposeA") ? build_swap_axes(b, x, -1, -2) : x;
    const Node *blocks = transposes_y && rank_of(y) == 2 ? nnef_blocks_of(y) : NULL;
    if (blocks)
        return item_of_tensor(multiply_blocks(b, x, blocks));
    return item_of_tensor(build_matmul(b, x, transposes_y ? build_swap_axes(b, y, -1, -2) : y));
}

static const char *read_term(Builder *b, const char *text, Term term) {
    for (int length = 0; *text && !strchr(",-", *text); text++)
        if (*text != ' ' && BUILDER_CHECK(b, length < FR_MAX_RANK, "a term has more than %d axes", FR_MAX_RANK))
            term[length++] = *text;
    return text;
}

static Equation read_equation(const Call *call) {
    Equation equation = {0};
    const char *text = arg_text(call, "expr");
    do
        text = read_term(call->b, text, equation.inputs[equation.count++]);
    while (*text == ',' && equation.count < MAX_TERMS && text++);
    if (BUILDER_CHECK(call->b, strncmp(text, "->", 2) == 0, "expected at most %d terms, '->' and a result", MAX_TERMS))
        read_term(call->b, text + 2, equation.result);
    return equation;
}

/* The sum over these terms, with the axes of `target`; one that no term has gets extent 1. */
static Value *summed(Builder *b, int count, const Term *terms, Value *const *operands, const char *target) {
    char text[(MAX_TERMS + 1) * sizeof(Term) + 2], *end = text;
    bool is_present[FR_MAX_RANK] = {0};
    for (int i = 0; i < count; i++)
        end += snprintf(end, sizeof(Term) + 1, "%s%s", i ? "," : "", terms[i]);
    for (int axis = 0; target[axis]; axis++)
        is_present[axis] = memchr(text, target[axis], (size_t)(end - text)) != NULL;
    *end++ = '-';
    *end++ = '>';
    for (int axis = 0; target[axis]; axis++)
        if (is_present[axis])
            *end++ = target[axis];
    *end = '\0';
    Value *sum = build_einsum(b, text, count, operands);
    for (int axis = 0; target[axis]; axis++)
        sum = is_present[axis] ? sum : build_unsqueeze(b, sum, axis);
    return sum;
}

/* NULL unless operand `which` is a Q4_0 matrix whose columns alone are summed over. */
static Value *sum_over_blocks(Builder *b, const Equation *equation, Value *const *operands, int which) {
    const Node *blocks = nnef_blocks_of(operands[which]);
    const char *matrix = equation->inputs[which], *other = equation->inputs[!which];
    size_t rank = strlen(matrix);
    if (!blocks || rank != (size_t)rank_of(operands[which]) || strlen(other) != (size_t)rank_of(operands[!which]))
        return NULL;
    char row = matrix[rank - 2], column = matrix[rank - 1];
    const char *inner = strchr(other, column);
    if (!inner || strrchr(other, column) != inner || strchr(other, row) || strchr(equation->result, column))
        return NULL;
    Term product = {0};
    char *end = product;
    for (const char *label = other; *label; label++)
        if (label != inner)
            *end++ = *label;
    *end = row;
    Value *y = multiply_blocks(b, build_move_axis(b, operands[!which], (int)(inner - other), -1), blocks);
    return summed(b, 1, (const Term *)&product, &y, equation->result);
}

static Item lower_einsum(const Call *call) {
    Builder *b = call->b;
    const Equation equation = read_equation(call);
    Item inputs = item_list(b, argument(call, "inputs"));
    fr_type type = arg_type(call, "acc", FR_F32);
    Value *operands[MAX_TERMS] = {0}, *sum = NULL;
    if (!BUILDER_CHECK(b, inputs.count == equation.count, "%d inputs for %d terms", inputs.count, equation.count))
        return (Item){0};
    for (int i = 0; i < inputs.count; i++)
        operands[i] = build_cast(b, item_tensor(b, inputs.at[i]), type);
    for (int which = 0; which < 2 && inputs.count == 2 && !sum; which++)
        sum = sum_over_blocks(b, &equation, operands, which);
    return item_of_tensor(sum ? sum : summed(b, equation.count, equation.inputs, operands, equation.result));
}

/* The terms of a quantised equation, in tract's order. */
enum { TERM_A, TERM_B, TERM_BIAS, TERM_A0, TERM_A_SCALE, TERM_B0, TERM_B_SCALE, TERM_C0, TERM_C_SCALE };

/* A parameter, laid along the axes of `target` that its own term names. */
static Value *parameter(const Call *call, const Equation *equation, int term, const char *target) {
    static const char *const names[] = {[TERM_BIAS] = "bias", "a0", "a_scale", "b0", "b_scale", "c0", "c_scale"};
    bool is_scale = term == TERM_A_SCALE || term == TERM_B_SCALE || term == TERM_C_SCALE;
    Value *x = arg_stored(call, names[term], is_scale ? FR_F32 : FR_I32);
    return dim_is(count_of(x), 1) ? build_scalar(call->b, x) : summed(call->b, 1, &equation->inputs[term], &x, target);
}

static Item sum_quantized(const Call *call, const Equation *equation, const Item *inputs, const char *type) {
    Builder *b = call->b;
    Requantization r = requantization_open(call, type, FR_I32);
    Value *operands[2], *scales[3];
    for (int i = 0; i < 2; i++) {
        Value *zero = parameter(call, equation, TERM_A0 + 2 * i, equation->inputs[i]);
        Value *scale = parameter(call, equation, TERM_A_SCALE + 2 * i, equation->inputs[i]);
        operands[i] = requantization_operand(b, &r, item_stored(b, inputs[i], FR_NO_TYPE), zero, scale);
    }
    for (int i = 0; i < 3; i++)
        scales[i] = parameter(call, equation, TERM_A_SCALE + 2 * i, equation->result);
    Value *sum = summed(b, 2, equation->inputs, operands, equation->result);
    Value *bias = parameter(call, equation, TERM_BIAS, equation->result);
    return requantization_result(call, &r, sum, bias, scales, parameter(call, equation, TERM_C0, equation->result));
}

static Item lower_einsum_q(const Call *call) {
    Equation equation = read_equation(call);
    Item inputs = item_list(call->b, argument(call, "inputs"));
    if (!BUILDER_CHECK(call->b, inputs.count == 2, "it takes 2 inputs, not %d", inputs.count))
        return (Item){0};
    return sum_quantized(call, &equation, inputs.at, arg_text(call, "output"));
}

/* The older form lists where m and k are in A, k and n in B, and m and n in the result. The rest are batch axes. */
static Item lower_matmul_by_axes(const Call *call) {
    Builder *b = call->b;
    bool is_quantized = call->mode;
    Ints axes = arg_ints(call, "axes");
    int rank = rank_of(arg_stored(call, "A", FR_NO_TYPE));
    Equation equation = {.count = 2};
    char *terms[] = {equation.inputs[TERM_A], equation.inputs[TERM_B], equation.result};
    if (!BUILDER_CHECK(b, axes.count == 6, "argument 'axes' must have 6 entries"))
        return (Item){0};
    for (int i = 0; i < 6; i++)
        terms[i / 2][build_axis(b, axes.at[i], rank)] = "mkknmn"[i];
    for (int t = 0; t < 3; t++)
        for (int axis = 0, batch = 0; axis < rank; axis++)
            terms[t][axis] = (char)(terms[t][axis] ? terms[t][axis] : 'a' + batch++);
    if (is_quantized) {
        memcpy(equation.inputs[TERM_BIAS], equation.result, sizeof(Term));
        return sum_quantized(call, &equation, call->arguments, arg_text(call, "output_type"));
    }
    Value *operands[2];
    items_unify(b, 2, call->arguments, operands);
    return item_of_tensor(summed(b, 2, (const Term *)equation.inputs, operands, equation.result));
}

const Primitive nnef_products[] = {
    OPERATION("matmul(A, B, transposeA = false, transposeB = false)", lower_matmul),
    OPERATION("tract_core_einsum(inputs, expr, acc, output = '')", lower_einsum),
    OPERATION("tract_core_einsum_q(inputs, expr, acc, output = '', bias = 0, " REQUANTIZATION_PARAMETERS ")",
              lower_einsum_q),
    WITH_MODE("tract_core_matmul(A, B, axes)", lower_matmul_by_axes, false),
    WITH_MODE("tract_core_qmatmul(A, B, bias = 0, axes, " REQUANTIZATION_PARAMETERS ", output_type = '')",
              lower_matmul_by_axes, true),
    {0},
};
