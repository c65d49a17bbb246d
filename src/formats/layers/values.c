#include "formats/layers/values.h"

#include "tensor/boxed.h"

#include <string.h>

bool check_rank(Builder *b, const Value *x, int rank, const char *what) {
    return check_rank_between(b, x, rank, rank, what);
}

bool check_rank_between(Builder *b, const Value *x, int lowest, int highest, const char *what) {
    if (!BUILDER_CHECK(b, x, "%s is missing", what))
        return false;
    Label wanted = lowest == highest ? label_printf("%d", lowest) : label_printf("%d to %d", lowest, highest);
    return BUILDER_CHECK(b, value_rank(x) >= lowest && value_rank(x) <= highest, "%s must have %s axes, but is %s",
                         what, wanted.chars, fact_label(&x->fact).chars);
}

bool shape_push(Builder *b, Shape *shape, Dim extent) {
    if (shape->rank < FR_MAX_RANK)
        shape->at[shape->rank++] = extent;
    else
        builder_fail(b, FR_LIMIT_EXCEEDED, "a tensor would have more than %d axes", FR_MAX_RANK);
    return !builder_failed(b);
}

Value *build_string(Builder *b, const char *text) {
    Pool pool = {0};
    const String *string = string_new(&pool, text, strlen(text));
    Tensor tensor = tensor_over(FR_STRING, 0, NULL, (void *)&string);
    Value *value = string ? builder_tensor(b, &tensor) : builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
    pool_free(&pool);
    return value;
}

Value *build_scalar(Builder *b, Value *x) {
    return build_reshape(b, x, &(Shape){0});
}

Value *build_flat(Builder *b, Value *x) {
    return build_reshape(b, x, SHAPE(count_of(x)));
}

Value *build_reshape_like(Builder *b, Value *x, const Value *like) {
    Shape shape = shape_of(like);
    return build_reshape(b, x, &shape);
}

Value *build_broadcast_like(Builder *b, Value *x, const Value *like) {
    Shape shape = shape_of(like);
    return build_broadcast(b, x, &shape);
}

Value *build_positions(Builder *b, fr_type type, Dim count) {
    return build_iota(b, type, SHAPE(count), 0);
}

Value *build_widened(Builder *b, Value *x) {
    return type_is_float(type_of(x)) && type_size(type_of(x)) < 4 ? build_cast(b, x, FR_F32) : x;
}

Value *build_scaled(Builder *b, Value *x, double factor) {
    return factor == 1 ? x : build_with(b, MAP_MUL, x, factor);
}

Value *build_biased(Builder *b, Value *x, Value *bias) {
    return bias ? build_add(b, x, bias) : x;
}

Value *build_polynomial(Builder *b, Value *x, int count, const double *terms) {
    Value *sum = build_like(b, x, terms[0]);
    for (int i = 1; i < count; i++)
        sum = build_with(b, MAP_ADD, build_mul(b, sum, x), terms[i]);
    return sum;
}

Value *build_extent(Builder *b, Dim extent) {
    return build_cast(b, build_dim(b, FR_I32, extent), FR_F32);
}
