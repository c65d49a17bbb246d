/* graph.quant, and tract's quantised types. An operation sees the real numbers of a quantised operand, and a result
 * that graph.quant lists is quantised again; the passes find the integer products in between. */
#include "base/text.h"
#include "formats/nnef/operations/operations.h"

#include <math.h>
#include <string.h>

static fr_type integer_type(Builder *b, int64_t bits, bool is_signed) {
    static const fr_type types[2][3] = {{FR_U8, FR_U16, FR_U32}, {FR_I8, FR_I16, FR_I32}};
    BUILDER_CHECK(b, bits > 0 && bits <= 32, "a quantised type has 1 to 32 bits, not %lld", (long long)bits);
    return types[is_signed][(bits > 8) + (bits > 16)];
}

static Item member(const Scope *scope, const Expr *entry, const char *label, Item otherwise) {
    const Expr *expr = expr_member(entry, label);
    BUILDER_CHECK(scope->model->reader->b, expr || otherwise.kind, "argument '%s' is missing", label);
    return expr ? evaluate(scope, expr) : otherwise;
}

static Value *member_tensor(const Scope *scope, const Expr *entry, const char *label, fr_type type) {
    Builder *b = scope->model->reader->b;
    return build_cast(b, item_stored(b, member(scope, entry, label, (Item){0}), type), type);
}

/* A range without zero has a zero point outside the type. Takes NULL. */
static bool fits_type(const Tensor *numbers, fr_type type) {
    for (int64_t i = 0; numbers && i < tensor_count(numbers); i++)
        if (tensor_real(numbers, i) < type_lowest(type) || tensor_real(numbers, i) > type_highest(type))
            return false;
    return true;
}

bool quantization_read(const Scope *scope, const Expr *entry, Quantization *quantization) {
    Builder *b = scope->model->reader->b;
    bool by_range = strcmp(entry->text, "linear_quantize") == 0 || strcmp(entry->text, "min_max_linear_quantize") == 0;
    if (!by_range && strcmp(entry->text, "zero_point_linear_quantize") != 0)
        return false;
    int64_t bits = item_integer(b, member(scope, entry, "bits", (Item){0}));
    bool is_signed = item_integer(b, member(scope, entry, "signed", item_of_logical(false)));
    bool is_symmetric = is_signed && item_integer(b, member(scope, entry, "symmetric", item_of_logical(false)));
    *quantization = (Quantization){.type = integer_type(b, bits, is_signed)};
    if (builder_failed(b))
        return true;
    double steps = ldexp(1, (int)bits) - 1 - is_symmetric;
    double lowest = is_signed ? is_symmetric - ldexp(1, (int)bits - 1) : 0;
    if (steps < type_highest(quantization->type) - type_lowest(quantization->type)) {
        quantization->lowest = lowest;
        quantization->highest = lowest + steps;
    }
    if (!by_range) {
        quantization->scale = member_tensor(scope, entry, "scale", FR_F32);
        quantization->zero = member_tensor(scope, entry, "zero_point", quantization->type);
        return true;
    }
    Value *low = member_tensor(scope, entry, "min", FR_F32), *high = member_tensor(scope, entry, "max", FR_F32);
    quantization->scale = build_with(b, MAP_DIV, nnef_map(b, MAP_SUB, high, low), steps);
    Value *offset = build_unary(b, MAP_ROUND, nnef_map(b, MAP_DIV, low, quantization->scale));
    Value *zero = build_sub(b, build_like(b, offset, lowest), offset);
    quantization->zero = build_cast(b, zero, quantization->type);
    return fits_type(builder_constant(b, zero), quantization->type);
}

Item item_quantized(Reader *reader, Item item, const Quantization *quantization) {
    Builder *b = reader->b;
    Quantization *kept = reader_allocate(reader, 1, sizeof *kept);
    if (!kept)
        return (Item){0};
    *kept = *quantization;
    const Quantization *old = item.kind == ITEM_TENSOR ? item.quantization : NULL;
    if (old && old->type == kept->type && old->scale == kept->scale && old->zero == kept->zero)
        return item;
    Value *x = item_tensor(b, item);
    if (type_is_float(type_of(x))) {
        x = BUILD(b, &op_quantize, &(QuantizeAttrs){.type = kept->type}, build_cast(b, x, FR_F32),
                  build_extended(b, kept->scale, rank_of(x)), build_extended(b, kept->zero, rank_of(x)));
        if (kept->lowest < kept->highest)
            x = build_clamp(b, x, build_like(b, x, kept->lowest), build_like(b, x, kept->highest));
    }
    item = item_of_tensor(build_cast(b, x, kept->type)); /* plain integers are the quantised ones already */
    item.quantization = kept;
    return item;
}

Item quantization_apply(const Scope *scope, const Expr *entry, Item item) {
    Model *model = scope->model;
    const char *graph_file = model->file;
    Quantization quantization;
    model->file = reader_join(model->reader, model->prefix, "graph.quant");
    item = quantization_read(scope, entry, &quantization) ? item_quantized(model->reader, item, &quantization)
                                                          : invoke(scope, entry, &item);
    model->file = graph_file;
    return item;
}

/* "QU8(Z:3 S:0.5)" */
static fr_type quantized_type(Builder *b, const char *text, Quantization *quantization) {
    const char *zero = strstr(text, "Z:"), *scale = strstr(text, "S:");
    fr_type type = strncmp(text, "QI8(", 4) == 0    ? FR_I8
                   : strncmp(text, "QU8(", 4) == 0  ? FR_U8
                   : strncmp(text, "QI32(", 5) == 0 ? FR_I32
                                                    : FR_NO_TYPE;
    if (!type || !zero || !scale)
        return FR_NO_TYPE;
    *quantization = (Quantization){.type = type,
                                   .scale = build_real(b, FR_F32, parse_real(scale + 2, NULL)),
                                   .zero = build_real(b, type, parse_real(zero + 2, NULL))};
    return type;
}

fr_type type_from_text(Builder *b, const char *text, Quantization *quantization) {
    fr_type type = equal_ignoring_case(text, "tdim") ? FR_I64 : quantized_type(b, text, quantization);
    for (fr_type each = FR_BOOL; !type && each < TYPE_COUNT; each++)
        type = equal_ignoring_case(text, type_name(each)) ? each : type;
    if (!type)
        builder_fail(b, FR_UNSUPPORTED, "the type '%s' is not supported", text);
    return type ? type : FR_F32;
}

static bool is_number(const Value *x, double wanted) {
    double number;
    return x && value_uniform(x, &number) && number == wanted;
}

Requantization requantization_open(const Call *call, const char *type_name, fr_type if_empty) {
    Requantization r = {0};
    r.type = *type_name ? type_from_text(call->b, type_name, &r.marked) : if_empty;
    bool is_plain_sum = r.type == FR_I32 && is_number(arg_as(call, "a_scale", FR_F32), 1) &&
                        is_number(arg_as(call, "b_scale", FR_F32), 1) && is_number(arg_as(call, "c_scale", FR_F32), 1);
    r.working = is_plain_sum ? FR_I32 : FR_F32;
    return r;
}

Value *requantization_operand(Builder *b, const Requantization *r, Value *x, Value *zero, Value *scale) {
    if (r->working == FR_I32)
        return build_sub(b, build_cast(b, x, FR_I32), build_cast(b, zero, FR_I32));
    return BUILD(b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32}, x, scale, build_cast(b, zero, type_of(x)));
}

Item requantization_result(const Call *call, const Requantization *r, Value *sum, Value *bias, Value *const *scales,
                           Value *zero) {
    Builder *b = call->b;
    zero = build_cast(b, zero, r->type);
    if (r->working == FR_I32) {
        sum = build_add(b, build_add(b, sum, bias), zero);
    } else {
        if (!is_number(bias, 0))
            sum = build_add(
                b, sum,
                BUILD(b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32}, bias, build_mul(b, scales[0], scales[1])));
        sum = BUILD(b, &op_quantize, &(QuantizeAttrs){.type = r->type}, sum, scales[2], zero);
    }
    return r->marked.type ? item_quantized(call->model->reader, item_of_tensor(sum), &r->marked) : item_of_tensor(sum);
}
