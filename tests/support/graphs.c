#include "support/graphs.h"

#include <math.h>
#include <string.h>

static Tensor new_tensor(fr_type type, int rank, const int64_t *shape) {
    fr_error error;
    Tensor tensor;
    ASSERT_OK(tensor_allocate(type, rank, shape, &tensor, &error));
    return tensor;
}

static void set_number(const Tensor *tensor, int64_t index, double number) {
    element_set_real(tensor->type, (char *)tensor->data + (size_t)index * type_size(tensor->type), number);
}

Tensor tensor_of(fr_type type, int rank, const int64_t *shape, int count, const double *numbers) {
    Tensor tensor = new_tensor(type, rank, shape);
    assert_int_equal(tensor_count(&tensor), count);
    for (int i = 0; i < count; i++)
        set_number(&tensor, i, numbers[i]);
    return tensor;
}

Tensor random_tensor_between(Random *random, fr_type type, int rank, const int64_t *shape, double low, double high) {
    Tensor tensor = new_tensor(type, rank, shape);
    for (int64_t i = 0, count = tensor_count(&tensor); i < count; i++)
        set_number(&tensor, i,
                   type_is_float(type) ? random_real(random, low, high)
                                       : (double)random_between(random, (int64_t)low, (int64_t)high));
    return tensor;
}

Tensor random_tensor(Random *random, fr_type type, int rank, const int64_t *shape) {
    double reach = type_is_float(type) ? 1 : 100;
    return random_tensor_between(random, type, rank, shape, fmax(-reach, type_lowest(type)),
                                 fmin(reach, type_highest(type)));
}

void release_tensors(Tensor *tensors, int count) {
    for (int i = 0; i < count; i++)
        tensor_release(&tensors[i]);
}

Value *input_like(Builder *b, const char *name, const Tensor *tensor) {
    return builder_input(b, name,
                         &(Fact){.type = tensor->type, .shape = shape_of_extents(tensor->rank, tensor->shape)});
}

static Dim resolve_symbol(void *symbols, const char *name) {
    return symbols_named(symbols, name);
}

Shape shape_from_text(Builder *b, const char *text) {
    Shape shape = {0};
    while (*text) {
        char extent[64] = {0};
        size_t length = strcspn(text, ",");
        assert_true(length < sizeof extent && shape.rank < FR_MAX_RANK);
        memcpy(extent, text, length);
        assert_true(dim_parse(extent, resolve_symbol, b->graph->symbols, &shape.at[shape.rank++]));
        text += length + (text[length] == ',');
    }
    return shape;
}

Value *input_of(Builder *b, const char *name, fr_type type, const char *shape) {
    return builder_input(b, name, &(Fact){.type = type, .shape = shape_from_text(b, shape)});
}

Value *random_constant(Builder *b, Random *random, fr_type type, int rank, const int64_t *shape) {
    Tensor tensor = random_tensor(random, type, rank, shape);
    Value *value = builder_tensor(b, &tensor);
    tensor_release(&tensor);
    return value;
}

Graph *finish_graph(Builder *b, Value *result) {
    const fr_error *error = b->error;
    if (result)
        builder_output(b, "result", result);
    Graph *graph = builder_finish(b);
    if (!graph)
        FAIL("the graph was refused: %s", error->message);
    return graph;
}

int count_nodes(const Graph *graph, const Op *op) {
    int count = 0;
    for (int i = 0; i < graph->nodes.count; i++)
        count += !op || graph->nodes.at[i]->op == op;
    return count;
}

double type_tolerance(fr_type type) {
    static const double tolerances[TYPE_COUNT] = {[FR_F16] = 4e-3, [FR_BF16] = 3e-2, [FR_F32] = 1e-5, [FR_F64] = 1e-12};
    return tolerances[type];
}

static bool numbers_match(double found, double expected, double tolerance) {
    if (!isfinite(found) || !isfinite(expected))
        return found == expected || (isnan(found) && isnan(expected));
    return fabs(found - expected) <= tolerance * (1 + fabs(expected));
}

static void report_mismatch(const Tensor *found, int64_t index, double expected, const char *file, int line) {
    print_error("element %lld of %s is %.17g, not %.17g\n", (long long)index, tensor_label(found).chars,
                tensor_real(found, index), expected);
    _fail(file, line);
}

void assert_within(const Tensor *found, const Tensor *expected, double tolerance, const char *file, int line) {
    if (found->type != expected->type || !tensor_same_shape(found, expected)) {
        print_error("found %s, not %s\n", tensor_label(found).chars, tensor_label(expected).chars);
        _fail(file, line);
    }
    bool exact = !type_is_float(found->type) && tolerance == 0; /* a double would hide an i64's low bits */
    for (int64_t i = 0, count = tensor_count(found); i < count; i++)
        if (exact ? tensor_integer(found, i) != tensor_integer(expected, i)
                  : !numbers_match(tensor_real(found, i), tensor_real(expected, i), tolerance))
            report_mismatch(found, i, tensor_real(expected, i), file, line);
}

void assert_numbers(const Tensor *found, int count, const double *numbers, const char *file, int line) {
    if (tensor_count(found) != count) {
        print_error("found %s, not %d elements\n", tensor_label(found).chars, count);
        _fail(file, line);
    }
    for (int i = 0; i < count; i++)
        if (!numbers_match(tensor_real(found, i), numbers[i], type_tolerance(found->type)))
            report_mismatch(found, i, numbers[i], file, line);
}
