#include "formats/nnef/operations/operations.h"

#include <string.h>

Item argument(const Call *call, const char *name) {
    for (int i = 0; i < call->parameters->count; i++) {
        const Expr *parameter = call->parameters->parts[i];
        if (strcmp(parameter->label, name) == 0)
            return call->arguments[i];
    }
    return (Item){0};
}

/* The body of a function that returns `conversion` of `item`, the argument. */
#define CONVERT(type, conversion)                                                                                      \
    Builder *b = call->b;                                                                                              \
    bool was_sound = !builder_failed(b);                                                                               \
    Item item = argument(call, name);                                                                                  \
    type result = conversion;                                                                                          \
    if (was_sound && builder_failed(b))                                                                                \
        error_context(b->error, "argument '%s'", name);                                                                \
    return result

Value *arg_tensor(const Call *call, const char *name) {
    CONVERT(Value *, item_tensor(b, item));
}

Value *arg_optional(const Call *call, const char *name) {
    return item_is_absent(argument(call, name)) ? NULL : arg_tensor(call, name);
}

Value *arg_as(const Call *call, const char *name, fr_type type) {
    CONVERT(Value *, build_cast(b, item.kind == ITEM_TENSOR ? item_tensor(b, item) : item_stored(b, item, type), type));
}

Value *arg_stored(const Call *call, const char *name, fr_type type) {
    CONVERT(Value *, type ? build_cast(b, item_stored(b, item, type), type) : item_stored(b, item, type));
}

Value *arg_indices(const Call *call, const char *name) {
    Value *indices = arg_tensor(call, name);
    return type_of(indices) == FR_I32 ? indices : build_cast(call->b, indices, FR_I64);
}

static Value **tensors_of(Builder *b, Item item, int *count) {
    Item list = item_list(b, item);
    BUILDER_CHECK(b, list.count > 0, "expected at least one tensor");
    Value **tensors = (Value **)builder_allocate(b, (size_t)list.count, sizeof(Value *));
    *count = tensors ? list.count : 0;
    items_unify(b, *count, list.at, tensors);
    return tensors;
}

Value **arg_tensors(const Call *call, const char *name, int *count) {
    CONVERT(Value **, tensors_of(b, item, count));
}

Dim arg_dim(const Call *call, const char *name) {
    CONVERT(Dim, item_dim(b, item));
}

int64_t arg_integer(const Call *call, const char *name) {
    CONVERT(int64_t, item_integer(b, item));
}

double arg_real(const Call *call, const char *name) {
    CONVERT(double, item_real(b, item));
}

const char *arg_text(const Call *call, const char *name) {
    CONVERT(const char *, item_text(b, item));
}

Shape arg_shape(const Call *call, const char *name) {
    CONVERT(Shape, item_shape(b, item));
}

Ints arg_ints(const Call *call, const char *name) {
    CONVERT(Ints, item_ints(b, item));
}

int arg_axis(const Call *call, const char *name, int rank) {
    CONVERT(int, build_axis(b, item_integer(b, item), rank));
}

static int64_t axis_bits(Builder *b, Ints axes, int rank) {
    int64_t bits = 0;
    for (int i = 0; i < axes.count; i++)
        bits |= INT64_C(1) << build_axis(b, axes.at[i], rank);
    return bits;
}

int64_t arg_axis_bits(const Call *call, const char *name, int rank) {
    CONVERT(int64_t, axis_bits(b, item_ints(b, item), rank));
}

static int choose(Builder *b, const char *text, const char *const *choices) {
    for (int i = 0; choices[i]; i++)
        if (strcmp(choices[i], text) == 0)
            return i;
    builder_fail(b, FR_UNSUPPORTED, "'%s' is not supported", text);
    return 0;
}

int arg_choice(const Call *call, const char *name, const char *const *choices) {
    CONVERT(int, choose(b, item_text(b, item), choices));
}

fr_type arg_type(const Call *call, const char *name, fr_type if_empty) {
    const char *text = arg_text(call, name);
    return *text ? type_from_text(call->b, text, &(Quantization){0}) : if_empty;
}

void arg_padding(const Call *call, const char *name, Shape *before, Shape *after) {
    Builder *b = call->b;
    Item pairs = argument(call, name);
    int64_t count = pairs.kind == ITEM_TENSOR ? extent_of(pairs.tensor, 0).value : item_list(b, pairs).count;
    *before = *after = (Shape){0};
    for (int64_t i = 0; i < count && !builder_failed(b); i++) {
        Shape pair = item_shape(b, item_part(b, pairs, i));
        BUILDER_CHECK(b, pair.rank == 2, "argument '%s' must hold pairs", name);
        shape_push(b, before, pair.at[0]);
        shape_push(b, after, pair.at[1]);
    }
}

Border arg_border(const Call *call) {
    static const char *const names[] = {"constant", "ignore",       "replicate", "replicated",
                                        "reflect",  "reflect-even", NULL};
    static const Border borders[] = {PAD_CONSTANT, BORDER_IGNORE, PAD_EDGE, PAD_EDGE, PAD_REFLECT, PAD_SYMMETRIC};
    return borders[arg_choice(call, "border", names)];
}

Item item_of_tensors(const Call *call, ItemKind kind, int count, Value *const *tensors) {
    Item list;
    Item *items = reader_list(call->model->reader, kind, count, &list);
    for (int i = 0; items && i < count; i++)
        items[i] = item_of_tensor(tensors[i]);
    return list;
}
