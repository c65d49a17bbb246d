/* Ops that move elements by their positions alone. */
#include "base/arithmetic.h"
#include "gpu/codegen/sources.h"
#include "gpu/ops/writers.h"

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
void write_copy_node(Codegen *gen, const Node *node) {
    Operand to = operand_output(node, 0), from = operand_input(node, node->input_count - 1);
    write_copy(gen, &to, &from);
}

static void write_concat_launch(Codegen *gen, const Node *node, int first, int end, const Operand *y) {
    int axis = (int)ATTRS(node, AxisAttrs)->axis, rank = y->shape.rank;
    int width = codegen_pack_width(gen, y, axis, widest_vector(y->type));
    for (int i = first; i < end; i++)
        while (width > 1 && !codegen_multiple_of(gen, shape_product(&node->inputs[i]->fact.shape, axis, rank), width))
            width /= 2;
    Dim run = DIM(0);
    for (int i = first; i < end; i++) {
        Operand part = input_bits(node, i);
        stage_packs(gen, label_printf("PART%d", i - first).chars, &part, axis, width);
        stage_dim(gen, label_printf("PART%d_start", i - first).chars, run);
        run = dim_add(run, shape_product(&part.shape, axis, rank));
        stage_dim(gen, label_printf("PART%d_end", i - first).chars, run);
    }
    stage_list(gen, "PARTS", "PART", end - first);
    stage_packs(gen, "Y", y, axis, width);
    stage_constant(gen, "WIDTH", width);
    stage_divisor(gen, "RUN", run);
    stage_end_each(gen, gpu_concat_h, shape_count(&y->shape), width);
}

void write_concat(Codegen *gen, const Node *node) {
    int axis = (int)ATTRS(node, AxisAttrs)->axis;
    Operand y = output_bits(node);
    Dim start = DIM(0);
    for (int first = 0; first < node->input_count; first += PARTS_PER_LAUNCH) {
        int end = (int)min_i64(first + PARTS_PER_LAUNCH, node->input_count);
        Dim count = DIM(0);
        for (int i = first; i < end; i++)
            count = dim_add(count, value_extent(node->inputs[i], axis));
        Operand zone = operand_slice(&y, axis, start, count);
        write_concat_launch(gen, node, first, end, &zone);
        start = dim_add(start, count);
    }
}

static int pad_width(Codegen *gen, const PadAttrs *attrs, const Operand *x) {
    int last = x->shape.rank - 1;
    if (last < 0 ||
        (attrs->mode != PAD_CONSTANT && !(dim_is(attrs->before.at[last], 0) && dim_is(attrs->after.at[last], 0))))
        return 1;
    int width = codegen_vector_width(gen, x, last, widest_vector(x->type));
    while (width > 1 && !(codegen_multiple_of(gen, attrs->before.at[last], width) &&
                          codegen_multiple_of(gen, attrs->after.at[last], width)))
        width /= 2;
    return width;
}

void write_pad(Codegen *gen, const Node *node) {
    const PadAttrs *attrs = node->attrs;
    Operand x = input_bits(node, 0), y = output_bits(node);
    int rank = x.shape.rank, width = pad_width(gen, attrs, &x);
    stage_vectors(gen, "X", &x, width);
    stage_vectors(gen, "Y", &y, width);
    if (node_input(node, 1)) {
        Operand fill = input_bits(node, 1);
        stage_operand(gen, "FILL", &fill);
    }
    for (int i = 0; i < rank; i++) {
        int axis = rank - 1 - i;
        stage_divisor(gen, label_printf("EXTENT%d", i).chars, y.shape.at[axis]);
        stage_dim(gen, label_printf("SOURCE%d", i).chars, x.shape.at[axis]);
        stage_dim(gen, label_printf("BEFORE%d", i).chars, attrs->before.at[axis]);
        stage_dim(gen, label_printf("STRIDE%d", i).chars, x.strides[axis]);
    }
    stage_list(gen, "AXES", "", rank);
    stage_constant(gen, "MODE", attrs->mode);
    STAGE_ENUM(gen, PAD_CONSTANT);
    STAGE_ENUM(gen, PAD_EDGE);
    STAGE_ENUM(gen, PAD_SYMMETRIC);
    STAGE_ENUM(gen, PAD_WRAP);
    stage_end_each(gen, gpu_pad_h, shape_count(&y.shape), width);
}

/* Any offset outside these bounds reads nothing, and so does the bound itself, which an index can hold. */
Dim diagonal_offset(Dim offset, Dim queries, Dim available, Dim length) {
    return dim_max(dim_sub(DIM(0), length), dim_min(offset, dim_add(available, queries)));
}

void write_diag_gather(Codegen *gen, const Node *node) {
    const DiagGatherAttrs *attrs = node->attrs;
    Operand x = input_bits(node, 0), y = output_bits(node);
    int last = x.shape.rank - 1, width = codegen_vector_width(gen, &y, last, (int)min_i64(widest_vector(y.type), 8));
    Dim count = shape_count(&y.shape), vectors = dim_div(count, DIM(width));
    Cover cover = cover_vectors(vectors, codegen_likely(gen, vectors), width * (int)type_size(y.type),
                                &codegen_device(gen)->limits);
    stage_operand(gen, "X", &x);
    stage_vectors(gen, "Y", &y, width);
    stage_offsets(gen, "ROW_OFFSET", &x, 0, last);
    stage_divisor(gen, "LENGTH", attrs->length);
    stage_divisor(gen, "QUERIES", operand_extent(&x, -2));
    stage_dim(gen, "AVAILABLE", operand_extent(&x, -1));
    stage_dim(gen, "STRIDE", operand_stride(&x, -1));
    stage_dim(gen, "OFFSET",
              diagonal_offset(attrs->offset, operand_extent(&x, -2), operand_extent(&x, -1), attrs->length));
    stage_dim(gen, "COUNT", count);
    stage_constant(gen, "ITEMS", cover.items);
    stage_source(gen, gpu_diag_gather_h);
    stage_end_cover(gen, cover);
}
