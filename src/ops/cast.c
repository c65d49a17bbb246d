#include "ops/loops.h"
#include "ops/rules.h"
#include "tensor/boxed.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

static bool is_castable(fr_type type) {
    return type == FR_STRING || type_is_number_or_bool(type);
}

static void infer_cast(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    fr_type from = value_type(x), to = ATTRS(node, CastAttrs)->type;
    if (from == to)
        result_like(b, x, &x->fact.shape);
    else if (BUILDER_CHECK(b, is_castable(from) && is_castable(to), "%s cannot be cast to %s", type_name(from),
                           type_name(to)))
        builder_result(b, to, &x->fact.shape);
}

/* The number with the fewest digits that rounds to `value` in `type`. */
static double shortest_decimal(double value, fr_type type) {
    for (int digits = 0; digits < 9; digits++) {
        char chars[32];
        (void)snprintf(chars, sizeof chars, "%.*e", digits, value);
        double rounded = strtod(chars, NULL); /* in the locale that wrote it */
        if (scalar_cast((Scalar){.real = rounded}, FR_F64, type).real == value)
            return rounded;
    }
    return value;
}

static const String *format_number(Pool *pool, fr_type type, Scalar value) {
    Text text = {0};
    if (type == FR_U64)
        text_printf(&text, "%" PRIu64, (uint64_t)value.integer);
    else if (!type_is_float(type))
        text_printf(&text, "%" PRId64, value.integer);
    else if (isfinite(value.real))
        text_add_real(&text, shortest_decimal(value.real, type));
    else
        text_add(&text, isnan(value.real) ? "NaN" : value.real > 0 ? "INF" : "-INF");
    const String *string = text.failed ? NULL : string_new(pool, text.chars, text.length);
    text_free(&text);
    return string;
}

static fr_status parse_number(const String *string, fr_type type, Scalar *value, fr_error *error) {
    const char *whole = string->chars + string->length;
    char *end = NULL;
    if (type_is_integer(type)) { /* a double would lose the low digits */
        errno = 0;
        value->integer = type == FR_U64 ? (int64_t)strtoull(string->chars, &end, 10) : strtoll(string->chars, &end, 10);
        if (string->length > 0 && end == whole && errno == 0)
            return FR_OK;
    }
    double real = parse_real(string->chars, &end);
    if (string->length == 0 || end != whole)
        return fail(error, FR_INVALID_INPUT, "the string '%.40s' is not a number", string->chars);
    *value = scalar_cast((Scalar){.real = real}, FR_F64, type);
    return FR_OK;
}

static fr_status cast_strings(Evaluation *e, const Runs *runs) {
    fr_type from = e->in[0].type, to = e->out[0].type;
    for (int64_t i = 0; i < runs->length; i++) {
        void *result = runs_element(runs, 0, i), *element = runs_element(runs, 1, i);
        if (from == FR_STRING) {
            Scalar value;
            TRY(parse_number(*(const String **)element, to, &value, e->error));
            scalar_store(to, result, value);
        } else if (!(*(const String **)result = format_number(e->objects, from, scalar_load(from, element)))) {
            return fail_memory(e->error);
        }
    }
    return FR_OK;
}

static void cast_numbers(const Runs *runs, bool saturate) {
    fr_type from = runs->tensors[1].type, to = runs->tensors[0].type;
    Scalar values[RUN_LENGTH];
    if (saturate) {
        double lowest = type_lowest(to), highest = type_highest(to);
        runs_load_reals(runs, 1, values);
        for (int64_t i = 0; i < runs->length; i++)
            values[i].real = values[i].real < lowest ? lowest : values[i].real > highest ? highest : values[i].real;
    } else {
        runs_load(runs, 1, values);
        bool storing_rounds = type_is_float(from) && type_is_float(to);
        for (int64_t i = 0; !storing_rounds && i < runs->length; i++)
            values[i] = scalar_cast(values[i], from, to);
    }
    runs_store(runs, 0, values);
}

static fr_status evaluate_cast(Evaluation *e) {
    fr_type from = e->in[0].type, to = e->out[0].type;
    if (from == to) {
        tensor_copy(&e->out[0], &e->in[0]);
        return FR_OK;
    }
    bool saturate = ATTRS(e->node, CastAttrs)->saturate && type_is_float(to) && type_size(to) == 1;
    Runs runs;
    for (runs_begin(&runs, 2, (Tensor[]){e->out[0], e->in[0]}); runs_next(&runs);) {
        if (from == FR_STRING || to == FR_STRING)
            TRY(cast_strings(e, &runs));
        else
            cast_numbers(&runs, saturate);
    }
    return FR_OK;
}

static bool cast_dims(const Node *node, Dim *result) {
    const Value *x = node->inputs[0];
    fr_type to = result_type(node);
    if (!x->dims)
        return false;
    for (int64_t i = 0, count = shape_count(&x->fact.shape).value; i < count; i++) {
        Dim dim = x->dims[i];
        if (dim_is_constant(dim))
            result[i] = DIM(scalar_cast((Scalar){.integer = dim.value}, value_type(x), to).integer);
        else if (!dim_fits_type(result[i] = to == FR_BOOL ? dim_sub(DIM(1), dim_equal(dim, DIM(0))) : dim, to))
            return false;
    }
    return true;
}

/* Whether a cast onwards from `wider` sees the same number, of the same kind, as one from `type`. */
static bool holds_all_of(fr_type wider, fr_type type) {
    if (!type_is_common(wider) || !type_is_common(type))
        return false;
    if (type == FR_BOOL)
        return true;
    if (type_is_float(type) || type_is_float(wider))
        return type_is_float(type) && type_is_float(wider) && type_size(wider) > type_size(type);
    return type_lowest(wider) <= type_lowest(type) && type_highest(wider) >= type_highest(type);
}

static Value *simplify_cast(Builder *b, const Node *node) {
    Value *x = node->inputs[0];
    if (value_type(x) == result_type(node))
        return x;
    const Node *inner = value_made_by(x, &op_cast);
    if (inner && !inner->epilogue && result_type(node) != FR_STRING &&
        holds_all_of(value_type(x), value_type(inner->inputs[0])))
        return BUILD(b, &op_cast, node->attrs, inner->inputs[0]);
    return simplify_to_dims(b, node);
}

const Op op_cast = {
    .name = "cast",
    .flags = OP_ANY_STRIDES | OP_ELEMENTWISE,
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(CastAttrs, FIELD(CastAttrs, type, FIELD_TYPE), FIELD(CastAttrs, saturate, FIELD_BOOL)),
    .infer = infer_cast,
    .evaluate = evaluate_cast,
    .simplify = simplify_cast,
    .evaluate_dims = cast_dims,
};
