/* The functions of the language itself. */
#include "formats/nnef/operations/operations.h"

#include <string.h>

static int64_t length_of(const Call *call) {
    Item x = argument(call, "x");
    if (x.kind == ITEM_TENSOR)
        return item_integer(call->b, item_of_dim(extent_of(x.tensor, 0)));
    return x.kind == ITEM_STRING ? (int64_t)strlen(x.text) : item_list(call->b, x).count;
}

static Item lower_length_of(const Call *call) {
    return item_of_dim(DIM(length_of(call)));
}

static Item lower_range_of(const Call *call) {
    Item list;
    Item *items = reader_list(call->model->reader, ITEM_ARRAY, length_of(call), &list);
    for (int i = 0; items && i < list.count; i++)
        items[i] = item_of_dim(DIM(i));
    return list;
}

static Item lower_shape_of(const Call *call) {
    Value *x = arg_stored(call, "x", FR_NO_TYPE);
    Item list;
    Item *items = reader_list(call->model->reader, ITEM_ARRAY, rank_of(x), &list);
    for (int i = 0; items && i < list.count; i++)
        items[i] = item_of_dim(extent_of(x, i));
    return list;
}

static double number_of(const Call *call) {
    Item x = argument(call, "x");
    if (x.kind != ITEM_STRING)
        return item_real(call->b, x);
    char *end;
    double number = parse_real(x.text, &end);
    BUILDER_CHECK(call->b, end != x.text && !*end, "'%s' is no number", x.text);
    return number;
}

static Item lower_scalar(const Call *call) {
    return item_of_real(number_of(call));
}

static Item lower_integer(const Call *call) {
    Item x = argument(call, "x");
    if (x.kind == ITEM_INTEGER)
        return x;
    return item_of_dim(DIM(scalar_cast((Scalar){.real = number_of(call)}, FR_F64, FR_I64).integer));
}

static Item lower_logical(const Call *call) {
    Item x = argument(call, "x");
    return item_of_logical(x.kind == ITEM_STRING ? *x.text != '\0' : item_real(call->b, x) != 0);
}

static Item lower_string(const Call *call) {
    Item x = argument(call, "x");
    if (x.kind == ITEM_STRING || x.kind == ITEM_LOGICAL)
        return x.kind == ITEM_STRING ? x : item_of_text(x.integer.value ? "true" : "false");
    Text text = {0};
    if (x.kind == ITEM_INTEGER)
        dim_print(x.integer, &text);
    else
        text_add_real(&text, item_real(call->b, x));
    if (text.failed)
        builder_fail(call->b, FR_OUT_OF_MEMORY, "out of host memory");
    return item_of_text(reader_join(call->model->reader, label_take(&text).chars, ""));
}

const Primitive nnef_builtins[] = {
    OPERATION("length_of(x)", lower_length_of), OPERATION("range_of(x)", lower_range_of),
    OPERATION("shape_of(x)", lower_shape_of),   OPERATION("scalar(x)", lower_scalar),
    OPERATION("integer(x)", lower_integer),     OPERATION("logical(x)", lower_logical),
    OPERATION("string(x)", lower_string),       {0},
};
