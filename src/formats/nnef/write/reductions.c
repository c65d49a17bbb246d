/* Standard and tract spellings of the ops that work along axes. */
#include "formats/nnef/write/writer.h"

#include <inttypes.h>

static const char *reduction_name(const ReduceAttrs *attrs, fr_type type) {
    switch (attrs->function) {
    case REDUCE_SUM:
        return "sum_reduce";
    case REDUCE_PRODUCT:
        return "tract_core_product_reduce";
    case REDUCE_MIN:
        return type == FR_BOOL ? "all_reduce" : "min_reduce";
    case REDUCE_MAX:
        return type == FR_BOOL ? "any_reduce" : "max_reduce";
    case REDUCE_MEAN:
        return "mean_reduce";
    case REDUCE_ARGMIN:
        return attrs->last_index ? "tract_core_argmin_reduce_last" : "argmin_reduce";
    case REDUCE_ARGMAX:
        return attrs->last_index ? "tract_core_argmax_reduce_last" : "argmax_reduce";
    default:
        return NULL;
    }
}

static bool write_reduce(Sheet *sheet, const Node *node) {
    const ReduceAttrs *attrs = node->attrs;
    fr_type type = value_type(node->inputs[0]);
    bool squares = attrs->function == REDUCE_MEAN_SQUARE && type == FR_F32; /* narrower squares could overflow */
    const char *name = squares ? "mean_reduce" : reduction_name(attrs, type);
    if (!name)
        return false;
    Ints axes = {0};
    for (int axis = 0; axis < FR_MAX_RANK; axis++)
        if (attrs->axes >> axis & 1)
            axes.at[axes.count++] = axis;
    const char *x = operand(sheet, node->inputs[0]);
    return emit_result(sheet, node, "%s(%s, axes = %s)", name, squares ? emit(sheet, "sqr(%s)", x) : x,
                       text_of_ints(sheet, &axes));
}

static bool write_softmax(Sheet *sheet, const Node *node) {
    const SoftmaxAttrs *attrs = node->attrs;
    return emit_result(sheet, node, "%s(%s, axes = [%" PRId64 "])", attrs->log ? "tract_core_log_softmax" : "softmax",
                       operand(sheet, node->inputs[0]), attrs->axis);
}

static bool write_norm(Sheet *sheet, const Node *node) {
    const NormAttrs *attrs = node->attrs;
    const Value *x = node->inputs[0];
    sheet->writer->needs[NEEDS_LAYER_NORM] |= !attrs->rms;
    return emit_result(sheet, node, "%s(%s, axis = %d, eps = %s)",
                       attrs->rms ? "tract_core_rms_norm" : "ferrule_layer_norm", operand(sheet, x), value_rank(x) - 1,
                       text_of_real(sheet->writer, attrs->epsilon));
}

static bool write_cumulate(Sheet *sheet, const Node *node) {
    const CumulateAttrs *attrs = node->attrs;
    return attrs->function == REDUCE_SUM &&
           emit_result(sheet, node, "tract_core_cumsum(%s, axis = %" PRId64 ", exclusive = %s, reverse = %s)",
                       operand(sheet, node->inputs[0]), attrs->axis, text_of_logical(attrs->exclusive),
                       text_of_logical(attrs->reverse));
}

static bool write_top_k(Sheet *sheet, const Node *node) {
    Writer *writer = sheet->writer;
    const TopKAttrs *attrs = node->attrs;
    const char *x = operand(sheet, node->inputs[0]), *names[2];
    for (int i = 0; i < 2; i++)
        spell(sheet, node->outputs[i], names[i] = new_identifier(writer, sheet->stem));
    writer->needs[NEEDS_CORE] = true;
    sheet_assign(sheet, writer_printf(writer, "(%s, %s)", names[0], names[1]),
                 writer_printf(writer, "tract_core_topk(%s, k = %s, axis = %" PRId64 ", largest = %s)", x,
                               text_of_dim(sheet, attrs->k), attrs->axis, text_of_logical(attrs->largest)));
    return true;
}

static bool write_fft(Sheet *sheet, const Node *node) {
    return emit_result(sheet, node, "tract_core_fft(%s, axis = %d, inverse = %s)", operand(sheet, node->inputs[0]),
                       value_rank(node->inputs[0]) - 2, text_of_logical(ATTRS(node, FftAttrs)->inverse));
}

const Spelling reduction_spellings[] = {
    {&op_reduce, write_reduce},
    {&op_softmax, write_softmax},
    {&op_norm, write_norm},
    {&op_cumulate, write_cumulate},
    {&op_top_k, write_top_k},
    {&op_fft, write_fft},
    {0},
};
