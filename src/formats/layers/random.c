#include "formats/layers/random.h"

#include <math.h>

Value *build_uniform(Builder *b, RandomAttrs seed, const Shape *shape, double low, double high) {
    seed.shape = *shape;
    return build_with(b, MAP_ADD, build_scaled(b, builder_op(b, &op_random, &seed, 0, NULL), high - low), low);
}

/* By the Box-Muller transform. */
Value *build_normal(Builder *b, RandomAttrs seed, const Shape *shape, double mean, double deviation) {
    Value *pairs = build_uniform(b, seed, SHAPE(DIM(2), shape_count(shape)), 0, 1);
    Value *logarithm = build_unary(b, MAP_LOG1P, build_unary(b, MAP_NEG, build_index(b, pairs, 0, DIM(0))));
    Value *radius = build_scaled(b, build_unary(b, MAP_SQRT, build_scaled(b, logarithm, -2)), deviation);
    Value *y =
        build_mul(b, radius, build_unary(b, MAP_COS, build_scaled(b, build_index(b, pairs, 0, DIM(1)), 2 * M_PI)));
    return build_reshape(b, build_with(b, MAP_ADD, y, mean), shape);
}

/* A draw's class is the number of running totals that it reaches. */
Value *build_multinomial(Builder *b, RandomAttrs seed, Value *logits, Dim draws, fr_type type) {
    check_rank(b, logits, 2, "the input");
    Value *chances = build_softmax(b, build_cast(b, logits, FR_F32), 1, false);
    Value *totals = BUILD(b, &op_cumulate, (&(CumulateAttrs){.function = REDUCE_SUM, .axis = 1}), chances);
    totals = build_unsqueeze(b, build_div(b, totals, build_reduce_axis(b, REDUCE_MAX, totals, 1)), 1);
    Value *drawn = build_uniform(b, seed, SHAPE(extent_of(chances, 0), draws, DIM(1)), 0, 1);
    Value *reached = build_cast(b, build_binary(b, MAP_LESS_EQUAL, totals, drawn), type);
    return build_reduce(b, REDUCE_SUM, reached, axis_range(2, 3), false);
}
