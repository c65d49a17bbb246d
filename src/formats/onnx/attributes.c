#include "formats/onnx/operators.h"

#include "tensor/boxed.h"

#include <string.h>

static const OnnxAttribute *named(const OnnxAttribute *attributes, int count, const char *name) {
    for (int i = 0; i < count; i++)
        if (strcmp(attributes[i].name, name) == 0)
            return &attributes[i];
    return NULL;
}

const OnnxAttribute *attr_find(const OnnxCall *c, const char *name) {
    const OnnxAttribute *attribute = named(c->node->attributes, c->node->attribute_count, name);
    if (attribute && attribute->reference)
        attribute = c->scope->caller ? attr_find(c->scope->caller, attribute->reference) : NULL;
    const OnnxFunction *function = c->node->function;
    return attribute || !function ? attribute : named(function->defaults, function->default_count, name);
}

static const Tensor *aligned(Builder *b, const Tensor *stored) {
    return tensor_is_aligned(stored) ? stored : builder_constant(b, builder_tensor(b, stored));
}

static const Tensor *of_kind(const OnnxCall *c, const char *name, fr_type type, bool single, const char *kind) {
    const OnnxAttribute *attribute = attr_find(c, name);
    if (!attribute)
        return NULL;
    const Tensor *value = &attribute->tensor.value;
    bool sound = value->type == type && (single ? tensor_count(value) == 1 : tensor_count(value) <= INT32_MAX);
    return BUILDER_CHECK(c->b, sound, "the attribute '%s' must be %s", name, kind) ? aligned(c->b, value) : NULL;
}

static void need(const OnnxCall *c, const char *name) {
    BUILDER_CHECK(c->b, attr_find(c, name), "the attribute '%s' is missing", name);
}

int64_t attr_int(const OnnxCall *c, const char *name, int64_t fallback) {
    const Tensor *value = of_kind(c, name, FR_I64, true, "an integer");
    return value ? tensor_integer(value, 0) : fallback;
}

int64_t attr_needed_int(const OnnxCall *c, const char *name) {
    need(c, name);
    return attr_int(c, name, 1);
}

int64_t attr_count(const OnnxCall *c, const char *name, int64_t fallback) {
    int64_t count = fallback ? attr_int(c, name, fallback) : attr_needed_int(c, name);
    bool sound = BUILDER_CHECK(c->b, count > 0 && count <= 1 << 30,
                               "the attribute '%s' must be from 1 to 2^30, not %lld", name, (long long)count);
    return sound ? count : 1;
}

int attr_axis(const OnnxCall *c, const char *name, int64_t fallback, int rank) {
    return build_axis(c->b, attr_int(c, name, fallback), rank);
}

double attr_real(const OnnxCall *c, const char *name, double fallback) {
    const Tensor *value = attr_tensor(c, name);
    if (!value || value->type != FR_I64 || tensor_count(value) != 1)
        value = of_kind(c, name, FR_F32, true, "a number");
    return value ? tensor_real(value, 0) : fallback;
}

const char *attr_text(const OnnxCall *c, const char *name, const char *fallback) {
    const Tensor *value = of_kind(c, name, FR_STRING, true, "a string");
    return value ? (*(const String **)value->data)->chars : fallback;
}

const char *attr_text_at(const OnnxCall *c, const char *name, int index, const char *fallback) {
    const Tensor *value = of_kind(c, name, FR_STRING, false, "a list of strings");
    return value && index < tensor_count(value) ? ((const String **)value->data)[index]->chars : fallback;
}

int attr_choice(const OnnxCall *c, const char *name, int fallback, const char *const *choices) {
    const char *text = attr_text(c, name, NULL);
    for (int i = 0; text && choices[i]; i++)
        if (strcmp(text, choices[i]) == 0)
            return i;
    if (text)
        builder_fail(c->b, FR_UNSUPPORTED, "%s '%s' is not supported", name, text);
    return fallback;
}

fr_type attr_type(const OnnxCall *c, const char *name, fr_type fallback) {
    int64_t code = fallback == FR_NO_TYPE ? attr_needed_int(c, name) : attr_int(c, name, 0);
    fr_type type = code ? onnx_element_type(code) : fallback;
    if (type == FR_NO_TYPE)
        builder_fail(c->b, FR_UNSUPPORTED, "element type %lld is not supported", (long long)code);
    return type == FR_NO_TYPE ? FR_F32 : type;
}

Integers attr_ints(const OnnxCall *c, const char *name) {
    const Tensor *value = of_kind(c, name, FR_I64, false, "a list of integers");
    return value ? (Integers){(int)tensor_count(value), value->data} : (Integers){0};
}

Reals attr_reals(const OnnxCall *c, const char *name) {
    const Tensor *value = of_kind(c, name, FR_F32, false, "a list of numbers");
    return value ? (Reals){(int)tensor_count(value), value->data} : (Reals){0};
}

Ints attr_axis_ints(const OnnxCall *c, const char *name, int count, int64_t fallback) {
    Integers given = attr_ints(c, name);
    bool sound = BUILDER_CHECK(c->b, given.count == 0 || given.count == count,
                               "the attribute '%s' has %d entries, not %d", name, given.count, count);
    Ints ints = {0};
    for (; ints.count < count && ints.count < FR_MAX_RANK; ints.count++)
        ints.at[ints.count] = sound && given.count ? given.at[ints.count] : fallback;
    return ints;
}

const Tensor *attr_tensor(const OnnxCall *c, const char *name) {
    const OnnxAttribute *attribute = attr_find(c, name);
    bool sound =
        attribute && BUILDER_CHECK(c->b, attribute->tensor.value.type != FR_NO_TYPE && !attribute->tensor.packed,
                                   "the attribute '%s' must hold numbers or strings", name);
    return sound ? aligned(c->b, &attribute->tensor.value) : NULL;
}

Value *attr_value(const OnnxCall *c, const char *name) {
    const OnnxAttribute *attribute = attr_find(c, name);
    bool sound = attribute && (attribute->tensor.packed || attr_tensor(c, name));
    return sound ? onnx_tensor_value(c->b, &attribute->tensor) : NULL;
}

Value *attr_first_value(const OnnxCall *c, const char *const *names) {
    for (const char *const *name = names; *name; name++) {
        Value *value = attr_value(c, *name);
        if (value && !dim_is(count_of(value), 0))
            return value;
    }
    return builder_fail(c->b, FR_INVALID_MODEL, "the attribute '%s'%s is missing", names[0],
                        names[1] ? ", or one like it," : "");
}

const OnnxGraph *attr_graph(const OnnxCall *c, const char *name) {
    const OnnxAttribute *attribute = attr_find(c, name);
    bool sound = BUILDER_CHECK(c->b, attribute && attribute->graph, "the graph attribute '%s' is missing", name);
    return sound ? attribute->graph : NULL;
}

bool call_wants(const OnnxCall *c, int output) {
    return output < c->output_count && *c->node->outputs.at[output];
}

void call_results(OnnxCall *c, Value *const *results, int count) {
    for (int i = 0; results && i < count && i < c->output_count; i++)
        c->out[i] = results[i];
}

Value *call_operand(const OnnxCall *c, int input, const char *attribute) {
    return c->in[input] ? c->in[input] : attr_value(c, attribute);
}

static const Tensor *demand_numbers(const OnnxCall *c, Value *value, bool single, const char *what) {
    if (!value || !BUILDER_CHECK(c->b, !type_is_boxed(value_type(value)), "%s must be numbers", what))
        return NULL;
    const Tensor *tensor = lowering_demand(c->b, value, what);
    bool sound = tensor && BUILDER_CHECK(c->b, single ? tensor_count(tensor) == 1 : tensor_count(tensor) <= INT32_MAX,
                                         "%s must not be %s", what, tensor_label(tensor).chars);
    return sound ? tensor : NULL;
}

Integers demand_ints(const OnnxCall *c, Value *value, const char *what) {
    bool empty = !value || dim_is(count_of(value), 0);
    const Tensor *tensor = empty ? NULL : demand_numbers(c, value, false, what);
    int64_t *numbers = tensor ? builder_allocate(c->b, (size_t)tensor_count(tensor) + 1, sizeof(int64_t)) : NULL;
    Integers list = {.at = numbers};
    for (; numbers && list.count < tensor_count(tensor); list.count++)
        numbers[list.count] = tensor_integer(tensor, list.count);
    return list;
}

int64_t demand_int(const OnnxCall *c, Value *value, int64_t fallback, const char *what) {
    const Tensor *tensor = demand_numbers(c, value, true, what);
    return tensor ? tensor_integer(tensor, 0) : fallback;
}

double demand_real(const OnnxCall *c, Value *value, double fallback, const char *what) {
    const Tensor *tensor = demand_numbers(c, value, true, what);
    return tensor ? tensor_real(tensor, 0) : fallback;
}

Ints demand_axes(const OnnxCall *c, Value *value, int rank) {
    Integers given = demand_ints(c, value, "the axes");
    Ints axes = {0};
    for (int i = 0; i < (value ? given.count : rank); i++) {
        int axis = value ? build_axis(c->b, given.at[i], rank) : i;
        if (!BUILDER_CHECK(c->b, !(axis_bits(&axes) >> axis & 1), "axis %d is named twice", axis))
            break;
        axes.at[axes.count++] = axis;
    }
    return axes;
}

int64_t axis_bits(const Ints *axes) {
    int64_t bits = 0;
    for (int i = 0; i < axes->count; i++)
        bits |= INT64_C(1) << axes->at[i];
    return bits;
}
