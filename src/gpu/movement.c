/* Ops that move elements by their positions alone. */
#include "base/arithmetic.h"
#include "gpu/families.h"
#include "gpu/sources.h"

#define PARTS_PER_LAUNCH 16

Operand input_bits(const Node *node, int index) {
    Operand operand = operand_input(node, index);
    return operand_as_bits(&operand);
}

Operand output_bits(const Node *node) {
    Operand operand = operand_output(node, 0);
    return operand_as_bits(&operand);
}

/* The source is the last input of copy, assign and bit_cast. */
void write_copy_node(Recipe *r, const Node *node) {
    Operand to = operand_output(node, 0), from = operand_input(node, node->input_count - 1);
    write_copy(r, &to, &from);
}

static void write_concat_launch(Recipe *r, const Node *node, int first, int end, const Operand *y) {
    int axis = (int)ATTRS(node, AxisAttrs)->axis, rank = y->shape.rank;
    int width = recipe_pack_width(r, y, axis, widest_vector(y->type));
    for (int i = first; i < end; i++)
        while (width > 1 && !recipe_multiple_of(r, shape_product(&node->inputs[i]->fact.shape, axis, rank), width))
            width /= 2;
    Dim run = DIM(0);
    for (int i = first; i < end; i++) {
        Operand part = input_bits(node, i);
        stage_packs(r, label_printf("PART%d", i - first).chars, &part, axis, width);
        stage_dim(r, label_printf("PART%d_start", i - first).chars, run);
        run = dim_add(run, shape_product(&part.shape, axis, rank));
        stage_dim(r, label_printf("PART%d_end", i - first).chars, run);
    }
    stage_list(r, "PARTS", "PART", end - first);
    stage_packs(r, "Y", y, axis, width);
    stage_constant(r, "WIDTH", width);
    stage_divisor(r, "RUN", run);
    stage_end_each(r, gpu_concat_h, shape_count(&y->shape), width);
}

void write_concat(Recipe *r, const Node *node) {
    int axis = (int)ATTRS(node, AxisAttrs)->axis;
    Operand y = output_bits(node);
    Dim start = DIM(0);
    for (int first = 0; first < node->input_count; first += PARTS_PER_LAUNCH) {
        int end = (int)min_i64(first + PARTS_PER_LAUNCH, node->input_count);
        Dim count = DIM(0);
        for (int i = first; i < end; i++)
            count = dim_add(count, value_extent(node->inputs[i], axis));
        Operand zone = operand_slice(&y, axis, start, count);
        write_concat_launch(r, node, first, end, &zone);
        start = dim_add(start, count);
    }
}

static int pad_width(Recipe *r, const PadAttrs *attrs, const Operand *x) {
    int last = x->shape.rank - 1;
    if (last < 0 ||
        (attrs->mode != PAD_CONSTANT && !(dim_is(attrs->before.at[last], 0) && dim_is(attrs->after.at[last], 0))))
        return 1;
    int width = recipe_vector_width(r, x, last, widest_vector(x->type));
    while (width > 1 && !(recipe_multiple_of(r, attrs->before.at[last], width) &&
                          recipe_multiple_of(r, attrs->after.at[last], width)))
        width /= 2;
    return width;
}

void write_pad(Recipe *r, const Node *node) {
    const PadAttrs *attrs = node->attrs;
    Operand x = input_bits(node, 0), y = output_bits(node);
    int rank = x.shape.rank, width = pad_width(r, attrs, &x);
    stage_vectors(r, "X", &x, width);
    stage_vectors(r, "Y", &y, width);
    if (node_input(node, 1)) {
        Operand fill = input_bits(node, 1);
        stage_operand(r, "FILL", &fill);
    }
    for (int i = 0; i < rank; i++) {
        int axis = rank - 1 - i;
        stage_divisor(r, label_printf("EXTENT%d", i).chars, y.shape.at[axis]);
        stage_dim(r, label_printf("SOURCE%d", i).chars, x.shape.at[axis]);
        stage_dim(r, label_printf("BEFORE%d", i).chars, attrs->before.at[axis]);
        stage_dim(r, label_printf("STRIDE%d", i).chars, x.strides[axis]);
    }
    stage_list(r, "AXES", "", rank);
    stage_constant(r, "MODE", attrs->mode);
    STAGE_ENUM(r, PAD_CONSTANT);
    STAGE_ENUM(r, PAD_EDGE);
    STAGE_ENUM(r, PAD_SYMMETRIC);
    STAGE_ENUM(r, PAD_WRAP);
    stage_end_each(r, gpu_pad_h, shape_count(&y.shape), width);
}

/* Any offset outside these bounds reads nothing, and so does the bound itself, which an index can hold. */
Dim diagonal_offset(Dim offset, Dim queries, Dim available, Dim length) {
    return dim_max(dim_sub(DIM(0), length), dim_min(offset, dim_add(available, queries)));
}

void write_diag_gather(Recipe *r, const Node *node) {
    const DiagGatherAttrs *attrs = node->attrs;
    Operand x = input_bits(node, 0), y = output_bits(node);
    int last = x.shape.rank - 1, width = recipe_vector_width(r, &y, last, (int)min_i64(widest_vector(y.type), 8));
    Dim count = shape_count(&y.shape), vectors = dim_div(count, DIM(width));
    Cover cover =
        cover_vectors(vectors, recipe_likely(r, vectors), width * (int)type_size(y.type), &recipe_device(r)->limits);
    stage_operand(r, "X", &x);
    stage_vectors(r, "Y", &y, width);
    stage_offsets(r, "ROW_OFFSET", &x, 0, last);
    stage_divisor(r, "LENGTH", attrs->length);
    stage_divisor(r, "QUERIES", operand_extent(&x, -2));
    stage_dim(r, "AVAILABLE", operand_extent(&x, -1));
    stage_dim(r, "STRIDE", operand_stride(&x, -1));
    stage_dim(r, "OFFSET",
              diagonal_offset(attrs->offset, operand_extent(&x, -2), operand_extent(&x, -1), attrs->length));
    stage_dim(r, "COUNT", count);
    stage_constant(r, "ITEMS", cover.items);
    stage_source(r, gpu_diag_gather_h);
    stage_end_cover(r, cover);
}
