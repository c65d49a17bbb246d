/* Drawing the parts of a case. */
#include "support/cases.h"

#include "base/arithmetic.h"

#include <math.h>

int64_t pick(Case *c, int64_t low, int64_t high) {
    return random_between(c->random, low, high);
}

bool one_in(Case *c, int odds) {
    return pick(c, 1, odds) == 1;
}

bool chance(Case *c, int percent) {
    return pick(c, 0, 99) < percent;
}

static fr_type usable(const Case *c, int type) {
    return type == FR_F64 && c->lacks_f64 ? FR_F32 : (fr_type)type;
}

fr_type float_type(Case *c) {
    return usable(c, PICK(c, FR_F32, FR_F32, FR_F32, FR_F16, FR_F16, FR_BF16, FR_F64));
}

fr_type number_type(Case *c) {
    return chance(c, 50) ? float_type(c) : (fr_type)pick(c, FR_I8, FR_U64);
}

fr_type any_type(Case *c) {
    return usable(c, (int)pick(c, FR_BOOL, FR_F64));
}

int64_t draw_extent(Random *random, int64_t low, int64_t high) {
    int64_t extent = random_between(random, low, random_between(random, 0, 3) ? high : min_i64(high, low + 4));
    int64_t aligned = extent & -(INT64_C(1) << random_between(random, 0, 5));
    return aligned >= max_i64(low, 1) ? aligned : extent;
}

Dim fixed_extent(Case *c, int64_t low, int64_t high) {
    return DIM(draw_extent(c->random, low, high));
}

Dim case_symbol(Case *c, int64_t low, int64_t high) {
    Symbols *symbols = c->b->graph->symbols;
    int number = symbols_count(symbols);
    assert_true(number < CASE_MOST_SYMBOLS);
    c->ranges[number][0] = low;
    c->ranges[number][1] = high;
    return symbols_named(symbols, label_printf("s%d", number).chars);
}

Dim case_extent(Case *c, int64_t low, int64_t high) {
    return chance(c, 65) ? fixed_extent(c, max_i64(low, chance(c, 90)), high) : case_symbol(c, low, high);
}

Shape case_shape(Case *c, int rank, int64_t low, int64_t elements) {
    Shape shape = {.rank = rank};
    for (int left = rank, first = (int)pick(c, 0, FR_MAX_RANK); left > 0; left--) {
        double share = left == 1 ? 1 : random_real(c->random, 0.5, 1.5) / left;
        int64_t high = max_i64(low + 1, (int64_t)pow((double)elements, share));
        shape.at[(first + left) % rank] = case_extent(c, low, high);
        elements = max_i64(elements / high, 1);
    }
    return shape;
}

static Value *dense_input(Case *c, fr_type type, const Shape *shape, Contents contents) {
    int number = c->b->graph->inputs.count;
    assert_true(number < CASE_MOST_PORTS);
    c->contents[number] = contents;
    return builder_input(c->b, label_printf("x%d", number).chars, &(Fact){.type = type, .shape = *shape});
}

Value *case_given(Case *c, Tensor tensor) {
    Shape shape = shape_of_extents(tensor.rank, tensor.shape);
    Value *input = dense_input(c, tensor.type, &shape, (Contents){.is_given = true});
    c->inputs[c->b->graph->inputs.count - 1] = tensor;
    return input;
}

Value *case_constant(Case *c, Tensor tensor) {
    Value *value = builder_tensor(c->b, &tensor);
    tensor_release(&tensor);
    return value;
}

Value *case_input(Case *c, fr_type type, Shape shape, Contents contents) {
    if (c->keep_dense || shape.rank == 0 || chance(c, 50))
        return dense_input(c, type, &shape, contents);
    int sliced = (int)pick(c, 0, shape.rank - 1), moved = (int)pick(c, 0, shape.rank - 1), last = shape.rank - 1;
    int64_t step = PICK(c, 1, 1, 1, 2, -1), margin = PICK(c, 0, 1, 4, 16);
    Dim count = shape.at[sliced];
    shape.at[sliced] = dim_add(dim_mul(count, DIM(step == 2 ? 2 : 1)), DIM(margin));
    Dim swapped = shape.at[moved];
    shape.at[moved] = shape.at[last];
    shape.at[last] = swapped;
    Value *x = build_swap_axes(c->b, dense_input(c, type, &shape, contents), moved, last);
    x = build_slice(c->b, x, sliced, DIM(margin), count, step == 2 ? 2 : 1);
    return step < 0 ? build_reverse(c->b, x, sliced) : x;
}

Value *case_operand(Case *c, fr_type type, Shape shape) {
    int64_t extents[FR_MAX_RANK];
    if (shape_extents(&shape, extents) && c->b->graph->inputs.count > 0 && chance(c, 50))
        return random_constant(c->b, c->random, type, shape.rank, extents);
    return case_input(c, type, shape, (Contents){0});
}

void case_output(Case *c, Value *value) {
    builder_output(c->b, label_printf("y%d", c->b->graph->outputs.count).chars, value);
}

void case_outputs(Case *c, const Op *op, const void *attrs, int input_count, Value *const *inputs) {
    const Node *probe = builder_probe(c->b, op, attrs, input_count, inputs);
    Value *const *results = builder_node(c->b, op, attrs, input_count, inputs);
    for (int i = 0; probe && results && i < probe->output_count; i++)
        case_output(c, results[i]);
}

static double awkward_number(Case *c, fr_type type) {
    const double numbers[] = {0,
                              1,
                              -1,
                              2,
                              7,
                              8,
                              31,
                              32,
                              63,
                              64,
                              255,
                              256,
                              -129,
                              65520,
                              type_lowest(type),
                              type_highest(type),
                              -0.0,
                              0.5,
                              -0.5,
                              1.5,
                              -2.5,
                              1e-6,
                              3e9,
                              INFINITY,
                              -INFINITY,
                              NAN};
    return numbers[pick(c, 0, COUNT_OF(numbers) - 1)];
}

Tensor contents_tensor(Case *c, fr_type type, int rank, const int64_t *shape, const Contents *contents,
                       const int64_t *symbols) {
    double low = contents->low, high = contents->high;
    if (!dim_is(contents->bound, 0) || contents->lengths) {
        high = (double)dim_evaluate(contents->bound, symbols) - !contents->lengths;
        low = contents->lengths ? 0 : -high - 1;
    }
    low = fmax(low, type_lowest(type));
    Tensor tensor = low < high || contents->lengths
                        ? random_tensor_between(c->random, type, rank, shape, low, fmin(high, type_highest(type)))
                        : random_tensor(c->random, type, rank, shape);
    for (int64_t i = 0; contents->awkward && i < tensor_count(&tensor); i++)
        if (chance(c, contents->awkward))
            element_set_real(type, tensor_element(&tensor, i), awkward_number(c, type));
    return tensor;
}
