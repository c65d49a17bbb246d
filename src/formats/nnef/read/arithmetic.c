/* Operators on what is no tensor: integers, which may be symbolic, real numbers, logicals, strings and arrays. */
#include "formats/nnef/read/model.h"

#include <string.h>

typedef struct Arithmetic {
    const char *name;
    MapFunction function;
    Dim (*on_symbols)(Dim x, Dim y);
} Arithmetic;

static const Arithmetic arithmetic[] = {
    {"add", MAP_ADD, dim_add},   {"sub", MAP_SUB, dim_sub},       {"mul", MAP_MUL, dim_mul},
    {"div", MAP_DIV, dim_div},   {"min", MAP_MIN, dim_min},       {"max", MAP_MAX, dim_max},
    {"pow", MAP_POW, NULL},      {"lt", MAP_LESS, NULL},          {"le", MAP_LESS_EQUAL, NULL},
    {"gt", MAP_GREATER, NULL},   {"ge", MAP_GREATER_EQUAL, NULL}, {"eq", MAP_EQUAL, NULL},
    {"ne", MAP_NOT_EQUAL, NULL}, {"and", MAP_AND, NULL},          {"or", MAP_OR, NULL},
};

static bool is_number(Item item) {
    return item.kind == ITEM_REAL ||
           ((item.kind == ITEM_INTEGER || item.kind == ITEM_LOGICAL) && dim_is_constant(item.integer));
}

static double real_of(Item number) {
    return number.kind == ITEM_REAL ? number.real : (double)number.integer.value;
}

static Item compute_numbers(MapFunction function, Item x, Item y) {
    bool is_real = x.kind == ITEM_REAL || y.kind == ITEM_REAL, is_logic = function == MAP_AND || function == MAP_OR;
    if (is_logic && (x.kind != ITEM_LOGICAL || y.kind != ITEM_LOGICAL))
        return (Item){0};
    Scalar reals[3] = {{.real = real_of(x)}, {.real = real_of(y)}};
    Scalar integers[3] = {{.integer = x.integer.value}, {.integer = y.integer.value}};
    Scalar result = map_apply(function, is_real ? FR_F64 : FR_I64, is_real ? reals : integers);
    if (is_logic || map_info(function)->gives_bool)
        return item_of_logical(result.integer);
    return is_real ? item_of_real(result.real) : item_of_dim(DIM(result.integer));
}

static Item compute_binary(const Arithmetic *entry, Item x, Item y) {
    /* Symbolic division rounds down. That of two numbers rounds towards zero, like that of tensors. */
    bool truncates = entry->function == MAP_DIV && is_number(x) && is_number(y) && real_of(y) != 0;
    if (x.kind == ITEM_INTEGER && y.kind == ITEM_INTEGER && entry->on_symbols && !truncates)
        return item_of_dim(entry->on_symbols(x.integer, y.integer));
    if (x.kind == ITEM_STRING && y.kind == ITEM_STRING && map_info(entry->function)->gives_bool)
        return compute_numbers(entry->function, item_of_dim(DIM(strcmp(x.text, y.text))), item_of_dim(DIM(0)));
    return is_number(x) && is_number(y) ? compute_numbers(entry->function, x, y) : (Item){0};
}

static bool are_equal(Reader *reader, Item x, Item y, int depth) {
    if (depth > LIMIT_NESTING)
        builder_fail(reader->b, FR_LIMIT_EXCEEDED, "arrays are nested more than %d deep", LIMIT_NESTING);
    if (!reader_spend(reader, 1))
        return false;
    if (!item_is_list(x) || !item_is_list(y)) {
        Item same = compute_binary(&(Arithmetic){.function = MAP_EQUAL}, x, y);
        return same.kind == ITEM_LOGICAL && same.integer.value;
    }
    bool equal = x.count == y.count;
    for (int i = 0; equal && i < x.count; i++)
        equal = are_equal(reader, x.at[i], y.at[i], depth + 1);
    return equal;
}

static Item contains(Reader *reader, Item wanted, Item list) {
    list = item_list(reader->b, list);
    bool found = false;
    for (int i = 0; i < list.count && !found; i++)
        found = are_equal(reader, wanted, list.at[i], 0);
    return item_of_logical(found);
}

/* `x`, `times` over, and then `y`: both arrays or both strings. */
static Item joined(Reader *reader, Item x, int64_t times, Item y) {
    bool is_text = x.kind == ITEM_STRING;
    size_t unit = is_text ? 1 : sizeof(Item);
    size_t first = is_text ? strlen(x.text) : (size_t)x.count, second = is_text ? strlen(y.text) : (size_t)y.count;
    if (!BUILDER_CHECK(reader->b, times >= 0, "nothing can be repeated %lld times", (long long)times) ||
        !reader_spend(reader, times) || !reader_spend(reader, times > INT32_MAX ? INT64_MAX : (int64_t)first * times))
        return (Item){0};
    size_t total = first * (size_t)times + second;
    Item result;
    char *bytes =
        (char *)reader_list(reader, ITEM_ARRAY, (int64_t)(is_text ? total / sizeof(Item) + 1 : total), &result);
    if (!bytes)
        return result;
    for (size_t i = 0; first && i < (size_t)times; i++)
        memcpy(bytes + i * first * unit, is_text ? (const void *)x.text : x.at, first * unit);
    if (second)
        memcpy(bytes + (total - second) * unit, is_text ? (const void *)y.text : y.at, second * unit);
    return is_text ? item_of_text(bytes) : result;
}

static Item compute_sequences(Reader *reader, MapFunction function, Item x, Item y) {
    if (function == MAP_MUL && x.kind == ITEM_INTEGER)
        return compute_sequences(reader, function, y, x);
    if (function == MAP_MUL && y.kind == ITEM_INTEGER)
        return joined(reader, x, item_integer(reader->b, y), x.kind == ITEM_STRING ? item_of_text("") : (Item){0});
    if (function == MAP_ADD && x.kind == y.kind)
        return joined(reader, x, 1, y);
    if ((function == MAP_EQUAL || function == MAP_NOT_EQUAL) && item_is_list(x) && item_is_list(y))
        return item_of_logical(are_equal(reader, x, y, 0) == (function == MAP_EQUAL));
    return (Item){0};
}

static Item compute_unary(const char *operation, Item x) {
    if (strcmp(operation, "neg") == 0 && x.kind == ITEM_REAL)
        return item_of_real(-x.real);
    if (strcmp(operation, "neg") == 0 && x.kind == ITEM_INTEGER)
        return item_of_dim(dim_sub(DIM(0), x.integer));
    return strcmp(operation, "not") == 0 && x.kind == ITEM_LOGICAL ? item_of_logical(!x.integer.value) : (Item){0};
}

/* To tract an array is a tensor, where the specification has `+` join arrays and `*` repeat them. */
static bool is_sequence(const Scope *scope, Item item) {
    return item.kind == ITEM_STRING || (item_is_list(item) && (scope->is_library || !scope->model->is_tract));
}

Item compute_attribute(const Scope *scope, const char *operation, int count, const Item *operands) {
    Reader *reader = scope->model->reader;
    if (count != 2 || builder_failed(reader->b))
        return count == 1 ? compute_unary(operation, operands[0]) : (Item){0};
    Item x = operands[0], y = operands[1];
    if (strcmp(operation, "in") == 0)
        return contains(reader, x, y);
    for (const Arithmetic *entry = arithmetic; entry < arithmetic + COUNT_OF(arithmetic); entry++) {
        if (strcmp(entry->name, operation) != 0)
            continue;
        Item result = compute_binary(entry, x, y);
        bool on_sequences = !result.kind && (is_sequence(scope, x) || is_sequence(scope, y));
        return on_sequences ? compute_sequences(reader, entry->function, x, y) : result;
    }
    return (Item){0};
}
