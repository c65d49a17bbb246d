/* Statements, and values as their operands. */
#include "formats/nnef/write/writer.h"

#include <stdlib.h>

void sheet_assign(Sheet *sheet, const char *target, const char *expression) {
    text_printf(&sheet->body, "    %s = %s;\n", target, expression);
}

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static const char *emit_expression(Sheet *sheet, const char *expression) {
    Writer *writer = sheet->writer;
    const char *name = map_get(&sheet->statements, expression, strlen(expression));
    if (name)
        return name;
    writer->needs[NEEDS_CORE] |= starts_with(expression, "tract_");
    writer->needs[NEEDS_TRANSFORMERS] |= starts_with(expression, "tract_transformers_");
    writer->needs[NEEDS_EXTENSION] |= starts_with(expression, EXTENSION_PREFIX);
    name = new_identifier(writer, sheet->stem);
    writer_put(writer, &sheet->statements, expression, strlen(expression), name);
    sheet_assign(sheet, name, expression);
    return name;
}

const char *emit(Sheet *sheet, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *name = emit_expression(sheet, writer_vprintf(sheet->writer, format, arguments));
    va_end(arguments);
    return name;
}

bool emit_result(Sheet *sheet, const Node *node, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    spell(sheet, node->outputs[0], emit_expression(sheet, writer_vprintf(sheet->writer, format, arguments)));
    va_end(arguments);
    return true;
}

const char *emit_transpose(Sheet *sheet, const char *name, int rank, const int *order) {
    Ints axes = {.count = rank};
    bool moves = false;
    for (int axis = 0; axis < rank; axis++) {
        axes.at[axis] = order[axis];
        moves |= order[axis] != axis;
    }
    return moves ? emit(sheet, "transpose(%s, axes = %s)", name, text_of_ints(sheet, &axes)) : name;
}

const char *emit_cast(Sheet *sheet, const char *name, fr_type type) {
    return emit(sheet, "tract_core_cast(%s, to = %s)", name, text_of_type(sheet, type));
}

const char *emit_broadcast(Sheet *sheet, const char *name, const Shape *shape) {
    return emit(sheet, "tract_core_broadcast(%s, shape = %s)", name, text_of_shape(sheet, shape));
}

void spell_transposed(Sheet *sheet, const Value *value, const char *name, const int *order) {
    Spelled *spelled = &sheet->values[value->id];
    *spelled = (Spelled){.name = name};
    for (int axis = 0; axis < value_rank(value); axis++)
        spelled->order[axis] = order ? order[axis] : axis;
}

void spell(Sheet *sheet, const Value *value, const char *name) {
    spell_transposed(sheet, value, name, NULL);
}

static const char *constant_as(Sheet *sheet, const Value *value, int rank, const int *order) {
    const Tensor *given = value->constant;
    Tensor view = *given;
    view.rank = rank;
    for (int axis = 0; axis < rank; axis++) {
        int own = (order ? order[axis] : axis) - (rank - given->rank);
        view.shape[axis] = own < 0 ? 1 : given->shape[own];
        view.strides[axis] = own < 0 ? 0 : given->strides[own];
    }
    return constant_operand(sheet, &view, value->name);
}

const char *operand_as(Sheet *sheet, const Value *value, int rank, const int *order) {
    if (value->constant)
        return constant_as(sheet, value, rank, order);
    const Spelled *spelled = &sheet->values[value->id];
    Ints added = {.count = rank - value_rank(value)};
    int composed[FR_MAX_RANK];
    for (int axis = 0; axis < rank; axis++) {
        int own = (order ? order[axis] : axis) - added.count;
        composed[axis] = added.count + (own < 0 ? own : spelled->order[own]);
        added.at[axis] = axis;
    }
    const char *name = spelled->name ? spelled->name : ""; /* there is none after a failure */
    name = added.count ? emit(sheet, "unsqueeze(%s, axes = %s)", name, text_of_ints(sheet, &added)) : name;
    return emit_transpose(sheet, name, rank, composed);
}

const char *operand(Sheet *sheet, const Value *value) {
    return operand_as(sheet, value, value_rank(value), NULL);
}

const char *operand_list(Sheet *sheet, int count, Value *const *values) {
    Text text = {0};
    text_add(&text, "[");
    for (int i = 0; i < count; i++)
        text_printf(&text, "%s%s", i ? ", " : "", values[i] ? operand(sheet, values[i]) : "false");
    text_add(&text, "]");
    return writer_take(sheet->writer, &text);
}

bool is_stored_transposed(const Sheet *sheet, const Value *matrix) {
    int last = value_rank(matrix) - 1;
    const Tensor *constant = matrix->constant;
    if (constant)
        return constant->shape[last] > 1 && constant->shape[last - 1] > 1 &&
               llabs(constant->strides[last]) > llabs(constant->strides[last - 1]);
    return sheet->values[matrix->id].order[last - 1] == last;
}
