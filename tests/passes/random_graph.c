#include "random_graph.h"

#include <float.h>
#include <math.h>

enum { MAX_VALUES = 96, MAX_INPUTS = 12, MAX_RANK = 5, MAX_ELEMENTS = 4096, LARGEST_SYMBOL = 7 };

#define ONE_OF(g, type, ...) (((type[]){__VA_ARGS__})[pick((g)->c, 0, COUNT_OF(((type[]){__VA_ARGS__})) - 1)])

typedef struct Garden {
    Case *c;
    Builder *b;
    Value *values[MAX_VALUES]; /* f32, of rank 1 or more */
    int count;
} Garden;

/* Gives a new value made from x, or NULL if x does not suit it. */
typedef Value *Grower(Garden *g, Value *x);

static int any_axis(Garden *g, const Value *x) {
    return (int)pick(g->c, 0, value_rank(x) - 1);
}

static Dim any_extent(Garden *g) {
    return DIM(ONE_OF(g, int64_t, 1, 2, 3, 4, 4, 6, 8, 16, 17));
}

static Value *new_input(Garden *g, fr_type type, const Shape *shape) {
    int number = g->b->graph->inputs.count;
    if (number >= MAX_INPUTS)
        return build_full(g->b, type, shape, 1);
    return builder_input(g->b, label_printf("input%d", number).chars, &(Fact){.type = type, .shape = *shape});
}

/* A shape that broadcasts to x's. If `fixed`, it has no symbols. */
static Shape part_of_shape(Garden *g, const Value *x, bool fixed) {
    Shape shape = {0};
    for (int axis = toss(g->c) ? 0 : (int)pick(g->c, 0, value_rank(x)); axis < value_rank(x); axis++) {
        Dim extent = value_extent(x, axis);
        shape.at[shape.rank++] = pick(g->c, 0, 2) == 0 || (fixed && !dim_is_constant(extent)) ? DIM(1) : extent;
    }
    return shape;
}

/* Whether each extent is a number or a bare symbol, as those of an input must be. */
static bool is_plain(const Shape *shape) {
    for (int axis = 0; axis < shape->rank; axis++)
        if (!dim_is_constant(shape->at[axis]) && dim_symbol(shape->at[axis]) < 0)
            return false;
    return true;
}

static Value *same_shaped(Garden *g, Value *x) {
    for (int i = 0, first = (int)pick(g->c, 0, g->count - 1); i < g->count; i++) {
        Value *other = g->values[(first + i) % g->count];
        if (other != x && shape_same(&other->fact.shape, &x->fact.shape))
            return other;
    }
    return x;
}

static Value *operand_for(Garden *g, Value *x) {
    int64_t kind = pick(g->c, 0, 5);
    Shape shape = part_of_shape(g, x, kind > 0);
    if (kind == 0 && is_plain(&shape))
        return new_input(g, FR_F32, &shape);
    return kind == 1 || kind == 2 ? weights_of(g->c, &shape) : same_shaped(g, x);
}

static Value *unary(Garden *g, Value *x) {
    return build_unary(g->b,
                       ONE_OF(g, MapFunction, MAP_ABS, MAP_NEG, MAP_RELU, MAP_SIGMOID, MAP_TANH, MAP_ERF, MAP_SILU,
                              MAP_GELU, MAP_GELU_TANH, MAP_HARD_SWISH, MAP_SOFTPLUS, MAP_ATAN),
                       x);
}

static Value *binary(Garden *g, Value *x) {
    MapFunction function = ONE_OF(g, MapFunction, MAP_ADD, MAP_ADD, MAP_SUB, MAP_MUL, MAP_MIN, MAP_MAX);
    Value *other = operand_for(g, x);
    if (function == MAP_MUL && other->kind == VALUE_COMPUTED)
        other = build_unary(g->b, ONE_OF(g, MapFunction, MAP_SIGMOID, MAP_TANH), other);
    return either_way(g->c, function, x, other);
}

static Value *with_number(Garden *g, Value *x) {
    return build_with(g->b, ONE_OF(g, MapFunction, MAP_ADD, MAP_MUL, MAP_DIV, MAP_MIN, MAP_MAX, MAP_PRELU), x,
                      ONE_OF(g, double, 0.5, 2, -1, 1, 0.75));
}

/* From an input or from positions, so that no rounding can flip it. */
static Value *condition_for(Garden *g, Value *x) {
    Shape shape = part_of_shape(g, x, false);
    if (toss(g->c) && is_plain(&shape))
        return new_input(g, FR_BOOL, &shape);
    Value *first = build_iota(g->b, FR_I64, &x->fact.shape, any_axis(g, x));
    Value *second = build_iota(g->b, FR_I64, &x->fact.shape, any_axis(g, x));
    return build_binary(g->b, ONE_OF(g, MapFunction, MAP_LESS, MAP_LESS_EQUAL, MAP_GREATER_EQUAL, MAP_EQUAL), first,
                        build_with(g->b, MAP_ADD, second, (double)pick(g->c, -1, 1)));
}

static Value *selection(Garden *g, Value *x) {
    Value *condition = condition_for(g, x);
    return toss(g->c) ? build_select(g->b, condition, x, operand_for(g, x))
                      : build_mul(g->b, x, build_cast(g->b, condition, FR_F32));
}

static Value *transposition(Garden *g, Value *x) {
    return build_move_axis(g->b, x, any_axis(g, x), any_axis(g, x));
}

static Value *reshaping(Garden *g, Value *x) {
    int axis = any_axis(g, x);
    Dim extent = value_extent(x, axis), part = DIM(pick(g->c, 1, 4));
    if (toss(g->c) && axis + 1 < value_rank(x))
        return build_merge_axes(g->b, x, axis, 2);
    if (dim_known_factor(extent) % part.value != 0)
        return NULL;
    return toss(g->c) ? build_split_axis(g->b, x, axis, dim_div(extent, part), part)
                      : build_split_axis(g->b, x, axis, part, dim_div(extent, part));
}

static Value *slicing(Garden *g, Value *x) {
    int axis = any_axis(g, x);
    Dim extent = value_extent(x, axis);
    if (!dim_is_constant(extent) || pick(g->c, 0, 4) == 0)
        return build_reverse(g->b, x, axis);
    int64_t start = pick(g->c, 0, extent.value - 1), step = pick(g->c, 1, 2);
    return build_slice(g->b, x, axis, DIM(start), DIM(pick(g->c, 1, (extent.value - start - 1) / step + 1)), step);
}

static Value *repetition(Garden *g, Value *x) {
    int axis = any_axis(g, x);
    x = dim_is(value_extent(x, axis), 1) ? x : build_unsqueeze(g->b, x, axis);
    Shape shape = x->fact.shape;
    shape.at[axis] = DIM(pick(g->c, 2, 3));
    return build_broadcast(g->b, x, &shape);
}

static Value *concatenation(Garden *g, Value *x) {
    return build_concat(g->b, any_axis(g, x), (int)pick(g->c, 2, 3), (Value *[]){x, same_shaped(g, x), unary(g, x)});
}

static Value *padding(Garden *g, Value *x) {
    PadAttrs attrs = {.before.rank = value_rank(x), .after.rank = value_rank(x)};
    attrs.mode = ONE_OF(g, PadMode, PAD_CONSTANT, PAD_CONSTANT, PAD_EDGE);
    attrs.before.at[any_axis(g, x)] = DIM(pick(g->c, 0, 2));
    attrs.after.at[any_axis(g, x)] = DIM(pick(g->c, 0, 2));
    return BUILD(g->b, &op_pad, &attrs, x, toss(g->c) ? NULL : build_like(g->b, x, 0.5));
}

static Value *gathering(Garden *g, Value *x) {
    int axis = any_axis(g, x);
    int64_t extent = dim_is_constant(value_extent(x, axis)) ? value_extent(x, axis).value : 1, indices[3];
    for (int i = 0; i < COUNT_OF(indices); i++)
        indices[i] = pick(g->c, toss(g->c) ? 0 : -extent, extent - 1);
    if (extent > 1 && toss(g->c))
        return build_gather(g->b, x, new_input(g, FR_I64, SHAPE(DIM(3))), axis);
    return build_gather(g->b, x, build_integers(g->b, (int)pick(g->c, 1, 3), indices), axis);
}

static Value *reduction(Garden *g, Value *x) {
    int64_t axes = INT64_C(1) << any_axis(g, x) | (int64_t)toss(g->c) << any_axis(g, x);
    ReduceFunction function =
        ONE_OF(g, ReduceFunction, REDUCE_MEAN, REDUCE_MAX, REDUCE_MIN, REDUCE_SUM, REDUCE_MEAN_SQUARE);
    bool broadcasts_back = toss(g->c), grows = function == REDUCE_SUM || function == REDUCE_MEAN_SQUARE;
    Value *y = build_reduce(g->b, function, x, axes, broadcasts_back || toss(g->c));
    y = grows ? build_unary(g->b, MAP_TANH, build_with(g->b, MAP_MUL, y, 0.125)) : y;
    return broadcasts_back ? build_sub(g->b, x, y) : y;
}

static Value *along_axis(Garden *g, Value *x) {
    int axis = toss(g->c) ? value_rank(x) - 1 : any_axis(g, x);
    if (pick(g->c, 0, 5) == 0)
        return build_with(g->b, MAP_MUL,
                          BUILD(g->b, &op_cumulate, (&(CumulateAttrs){REDUCE_SUM, axis, toss(g->c), toss(g->c)}), x),
                          0.125);
    return toss(g->c) ? build_softmax(g->b, x, axis, toss(g->c)) : build_norm(g->b, x, axis, 0.25, toss(g->c));
}

static Value *resizing(Garden *g, Value *x) {
    ResizeAttrs attrs = {.axis = any_axis(g, x),
                         .filter = ONE_OF(g, ResizeFilter, RESIZE_NEAREST, RESIZE_LINEAR),
                         .grid = ONE_OF(g, ResizeGrid, GRID_HALF_PIXEL, GRID_ASYMMETRIC),
                         .rounding = ONE_OF(g, ResizeRounding, NEAREST_FLOOR, NEAREST_HALF_DOWN)};
    attrs.extent = dim_mul(value_extent(x, (int)attrs.axis), DIM(2));
    return BUILD(g->b, &op_resize, &attrs, x);
}

static Value *layer(Garden *g, Value *x) {
    Dim depth = value_extent(x, -1);
    if (!dim_is_constant(depth) || depth.value > 64)
        return NULL;
    int64_t columns = toss(g->c) ? depth.value : any_extent(g).value;
    Value *y = linear_layer(g->c, x, columns);
    return toss(g->c) ? y : either_way(g->c, MAP_MUL, y, vector_of(g->c, columns));
}

static Value *sibling_layers(Garden *g, Value *x) {
    Value *first = layer(g, x);
    if (!first)
        return NULL;
    Value *second = linear_layer(g->c, x, value_extent(first, -1).value);
    return toss(g->c) ? build_mul(g->b, build_unary(g->b, MAP_SIGMOID, first), second)
                      : build_concat(g->b, any_axis(g, first), 2, (Value *[]){first, second});
}

static Value *dequantized(Garden *g, Value *codes, Value *scale) {
    Value *zero = toss(g->c) ? NULL : build_integer(g->b, value_type(codes), pick(g->c, 0, 9));
    return BUILD(g->b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32}, codes, build_with(g->b, MAP_MUL, scale, 0.005),
                 zero);
}

/* Its codes are an input, since quantising a computed value could round either way. */
static Value *quantized_layer(Garden *g, Value *x) {
    Dim depth = value_extent(x, -1);
    if (!is_plain(&x->fact.shape) || !dim_is_constant(depth) || depth.value > 64)
        return NULL;
    Value *one = build_like(g->b, x, 1);
    Value *rows = dequantized(g, new_input(g, ONE_OF(g, fr_type, FR_U8, FR_I8), &x->fact.shape), one);
    Value *codes = random_constant(g->b, g->c->random, FR_I8, EXTENTS(depth.value, depth.value));
    Value *y = build_matmul(g->b, rows, dequantized(g, codes, toss(g->c) ? one : vector_of(g->c, depth.value)));
    return either_way(g->c, MAP_ADD, x, toss(g->c) ? y : either_way(g->c, MAP_SUB, y, rows));
}

static Value *attention(Garden *g, Value *x) {
    if (value_rank(x) < 2 || dim_lowest(value_extent(x, -1)) > 32 || dim_lowest(value_extent(x, -2)) > 32)
        return NULL;
    Value *keys = build_swap_axes(g->b, build_unary(g->b, MAP_TANH, same_shaped(g, x)), -1, -2);
    Value *scores = build_with(g->b, MAP_MUL, build_matmul(g->b, x, keys), 0.25);
    if (pick(g->c, 0, 4) == 0)
        return build_unary(g->b, MAP_TANH, scores);
    if (toss(g->c))
        scores = either_way(g->c, MAP_ADD, scores, operand_for(g, scores));
    /* A half's lowest number does not swallow the scores of a row that is all hidden, as a float's does. */
    if (toss(g->c) && g->c->options.precision == PRECISION_AS_SAVED)
        scores = build_select(g->b, condition_for(g, scores), scores, build_like(g->b, x, -FLT_MAX));
    return build_matmul(g->b, build_softmax(g->b, scores, -1, false), same_shaped(g, x));
}

static Window any_window(Garden *g, int rank, Ints *kernel) {
    Window window = {.strides.count = rank, .dilations.count = rank, .before.rank = rank, .after.rank = rank};
    kernel->count = rank;
    for (int axis = 0; axis < rank; axis++) {
        kernel->at[axis] = pick(g->c, 1, 3);
        window.strides.at[axis] = ONE_OF(g, int64_t, 1, 1, 2);
        window.dilations.at[axis] = 1;
        window.before.at[axis] = DIM(kernel->at[axis] / 2);
        window.after.at[axis] = DIM((kernel->at[axis] - 1) / 2);
    }
    return window;
}

static Value *window_op(Garden *g, Value *image, int64_t channels) {
    Ints kernel;
    Window window = any_window(g, value_rank(image) - 2, &kernel);
    if (pick(g->c, 0, 3) == 0) {
        PoolAttrs attrs = {
            .function = ONE_OF(g, PoolFunction, POOL_MAX, POOL_AVERAGE), .kernel = kernel, .window = window};
        return BUILD(g->b, &op_pool, &attrs, image);
    }
    ConvAttrs attrs = {window, ONE_OF(g, int64_t, 1, 1, channels)};
    Shape shape = {1, {attrs.groups > 1 || toss(g->c) ? DIM(channels) : any_extent(g)}};
    for (int axis = 0; axis < kernel.count; axis++)
        shape.at[shape.rank++] = DIM(kernel.at[axis]);
    shape.at[shape.rank++] = DIM(channels / attrs.groups);
    Value *y = BUILD(g->b, pick(g->c, 0, 5) ? &op_conv : &op_deconv, &attrs, image, weights_of(g->c, &shape));
    return build_with(g->b, MAP_MUL, y, 0.5);
}

static Value *windowed(Garden *g, Value *x) {
    int axis = toss(g->c) ? 1 : -1;
    if (value_rank(x) < 3 || !dim_is_constant(value_extent(x, axis)) || value_extent(x, axis).value > 32)
        return NULL;
    return build_move_axis(g->b, window_op(g, build_move_axis(g->b, x, axis, -1), value_extent(x, axis).value), -1,
                           axis);
}

static Value *rotation(Garden *g, Value *x) {
    Dim features = value_extent(x, -1);
    if (!dim_is_constant(features) || features.value % 2)
        return NULL;
    Shape shape = part_of_shape(g, x, true);
    return BUILD(g->b, &op_rotary, &(RotaryAttrs){toss(g->c)}, x, weights_of(g->c, &shape), weights_of(g->c, &shape));
}

static bool is_small(const Value *x) {
    Dim count = shape_count(&x->fact.shape);
    for (int symbol = 0; symbol < 2; symbol++)
        count = dim_substitute(count, symbol, DIM(LARGEST_SYMBOL));
    return value_rank(x) >= 1 && value_rank(x) <= MAX_RANK && count.value <= MAX_ELEMENTS;
}

static void plant(Garden *g) {
    Shape symbols = shape_from_text(g->b, "B,S"), shape = {.rank = (int)pick(g->c, 1, 4)};
    for (int axis = 0; axis < shape.rank; axis++)
        shape.at[axis] = axis < 2 && pick(g->c, 0, 2) == 0 ? symbols.at[axis] : any_extent(g);
    g->values[g->count++] = new_input(g, FR_F32, &shape);
}

void grow_random_graph(Case *c, int steps) {
    static Grower *const growers[] = {unary,      unary,          binary,         binary,    binary,    with_number,
                                      selection,  transposition,  transposition,  reshaping, reshaping, slicing,
                                      repetition, concatenation,  padding,        gathering, reduction, along_axis,
                                      resizing,   layer,          layer,          attention, windowed,  windowed,
                                      rotation,   sibling_layers, quantized_layer};
    Garden garden = {c, c->b, {NULL}, 0}, *g = &garden;
    plant(g);
    for (int step = 0; step < steps && g->count < MAX_VALUES && !builder_failed(c->b); step++) {
        Value *x = g->values[pick(c, 0, 3) ? g->count - 1 : pick(c, 0, g->count - 1)];
        Value *y = growers[pick(c, 0, COUNT_OF(growers) - 1)](g, x);
        if (y && is_small(y))
            g->values[g->count++] = y;
    }
    builder_output(c->b, "last", g->values[g->count - 1]);
    for (int i = 0; i < 2 && toss(c); i++)
        builder_output(c->b, label_printf("inner%d", i).chars, g->values[pick(c, 0, g->count - 1)]);
}
