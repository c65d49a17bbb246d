/* Tensors as text. */
#include "tensor/boxed.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { EDGE_ITEMS = 3, WHOLE_ELEMENTS = 64 };

Label extents_label(int rank, const int64_t *shape) {
    Label label = {"["};
    for (int axis = 0; axis < rank && axis < FR_MAX_RANK; axis++)
        label = label_printf("%s%s%" PRId64, label.chars, axis ? "," : "", shape[axis]);
    return label_printf("%s]", label.chars);
}

Label tensor_label(const Tensor *tensor) {
    return label_printf("%s%s", type_name(tensor->type), extents_label(tensor->rank, tensor->shape).chars);
}

/* The fewest digits that read back as the same element. */
static void print_real(fr_type type, double value, Text *text) {
    char digits[32];
    for (int precision = 1; type != FR_F64 && precision <= 9; precision++) {
        snprintf(digits, sizeof digits, "%.*g", precision, value);
        double shorter = strtod(digits, NULL); /* in the locale that wrote it */
        if (scalar_cast((Scalar){.real = shorter}, FR_F64, type).real == value) {
            value = shorter;
            break;
        }
    }
    text_add_real(text, value);
}

static void print_items(const Items *items, Text *text) {
    text_add(text, "(");
    for (int i = 0; items && i < items->count; i++) {
        text_add(text, i ? ", " : "");
        tensor_print_values(&items->at[i], text);
    }
    text_add(text, ")");
}

static void print_element(fr_type type, const void *element, Text *text) {
    if (type == FR_STRING)
        text_add_json(text, (*(const String *const *)element)->chars);
    else if (type_is_boxed(type))
        print_items(*(const Items *const *)element, text);
    else if (type_is_float(type))
        print_real(type, element_real(type, element), text);
    else if (type == FR_BOOL)
        text_add(text, element_integer(type, element) ? "true" : "false");
    else if (type == FR_U64)
        text_printf(text, "%" PRIu64, (uint64_t)element_integer(type, element));
    else if (type_is_integer(type))
        text_printf(text, "%" PRId64, element_integer(type, element));
    else
        text_add(text, "block");
}

/* `index` is the row-major position among the axes before `axis`. */
static void print_axis(const Tensor *tensor, int axis, int64_t index, Text *text) {
    if (axis == tensor->rank) {
        print_element(tensor->type, tensor_element(tensor, index), text);
        return;
    }
    int64_t extent = tensor->shape[axis];
    bool elide = extent > 2 * (int64_t)EDGE_ITEMS && tensor_count(tensor) > WHOLE_ELEMENTS;
    text_add(text, "[");
    for (int64_t i = 0; i < extent; i++) {
        text_add(text, i ? ", " : "");
        if (elide && i == EDGE_ITEMS) {
            text_add(text, "..., ");
            i = extent - EDGE_ITEMS;
        }
        print_axis(tensor, axis + 1, index * extent + i, text);
    }
    text_add(text, "]");
}

void tensor_print_values(const Tensor *tensor, Text *text) {
    if (tensor_count(tensor))
        print_axis(tensor, 0, 0, text);
    else
        text_add(text, "[]");
}
