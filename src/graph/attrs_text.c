/* Attributes as text, and back. */
#include "graph/attrs.h"
#include "graph/source.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

static void print_field(const Field *field, const void *attrs, Text *text) {
    switch (field->kind) {
    case FIELD_INT:
        text_printf(text, "%" PRId64, FIELD_AT(attrs, field, int64_t));
        break;
    case FIELD_BOOL:
        text_add(text, FIELD_AT(attrs, field, bool) ? "true" : "false");
        break;
    case FIELD_REAL:
        text_add_real(text, FIELD_AT(attrs, field, double));
        break;
    case FIELD_ENUM:
        text_add(text, field->names[FIELD_AT(attrs, field, int)]);
        break;
    case FIELD_TYPE:
        text_add(text, type_name(FIELD_AT(attrs, field, fr_type)));
        break;
    case FIELD_INTS:
        text_add(text, extents_label(FIELD_AT(attrs, field, Ints).count, FIELD_AT(attrs, field, Ints).at).chars);
        break;
    case FIELD_DIM:
        dim_print(FIELD_AT(attrs, field, Dim), text);
        break;
    case FIELD_SHAPE:
        shape_print(&FIELD_AT(attrs, field, Shape), text);
        break;
    case FIELD_GRAPH:
        text_printf(text, "graph(%d)", FIELD_AT(attrs, field, Graph *)->nodes.count);
        break;
    case FIELD_REGION:
        text_printf(text, "steps(%d)", FIELD_AT(attrs, field, const Region *)->step_count);
        break;
    }
}

void attrs_print(const Op *op, const void *attrs, Text *text) {
    FOR_EACH_FIELD(field, op) {
        text_printf(text, "%s%s=", field == op->fields ? "" : " ", field->name);
        print_field(field, attrs, text);
    }
}

static Dim resolve_symbol(void *b, const char *name) {
    return lowering_symbol(b, name);
}

/* Up to the comma or bracket that ends an item of a list. */
static size_t item_length(const char *text) {
    size_t length = 0;
    bool quoted = false;
    for (int depth = 0; text[length] && (quoted || depth || !strchr(",]", text[length])); length++) {
        quoted ^= text[length] == '\'';
        depth += quoted ? 0 : (text[length] == '(') - (text[length] == ')');
    }
    return length;
}

static bool parse_shape(Builder *b, const char *text, Shape *shape) {
    *shape = (Shape){0};
    if (*text != '[')
        return false;
    if (!strcmp(text, "[]"))
        return true;
    do {
        size_t length = item_length(++text);
        char *item = builder_allocate(b, length + 1, 1);
        if (!item || shape->rank == FR_MAX_RANK ||
            !dim_parse(memcpy(item, text, length), resolve_symbol, b, &shape->at[shape->rank++]))
            return false;
        text += length;
    } while (*text == ',');
    return !strcmp(text, "]");
}

static bool parse_ints(Builder *b, const char *text, Ints *ints) {
    Shape shape;
    if (!parse_shape(b, text, &shape))
        return false;
    ints->count = shape.rank;
    return shape_extents(&shape, ints->at);
}

static bool parse_choice(const char *const *names, const char *text, int *choice) {
    for (*choice = 0; names[*choice]; ++*choice)
        if (!strcmp(names[*choice], text))
            return true;
    *choice = 0;
    return false;
}

static bool parse_field(Builder *b, const Field *field, void *attrs, const char *text) {
    char *end = NULL;
    errno = 0;
    switch (field->kind) {
    case FIELD_INT:
        FIELD_AT(attrs, field, int64_t) = strtoll(text, &end, 10);
        return end != text && !*end && !errno;
    case FIELD_BOOL:
        FIELD_AT(attrs, field, bool) = !strcmp(text, "true");
        return FIELD_AT(attrs, field, bool) || !strcmp(text, "false");
    case FIELD_REAL:
        FIELD_AT(attrs, field, double) = parse_real(text, &end);
        return end != text && !*end;
    case FIELD_ENUM:
        return parse_choice(field->names, text, &FIELD_AT(attrs, field, int));
    case FIELD_TYPE:
        FIELD_AT(attrs, field, fr_type) = type_named(text);
        return !strcmp(type_name(type_named(text)), text);
    case FIELD_INTS:
        return parse_ints(b, text, &FIELD_AT(attrs, field, Ints));
    case FIELD_DIM:
        return dim_parse(text, resolve_symbol, b, &FIELD_AT(attrs, field, Dim));
    case FIELD_SHAPE:
        return parse_shape(b, text, &FIELD_AT(attrs, field, Shape));
    default:
        return false;
    }
}

void attrs_parse(Builder *b, const Op *op, void *attrs, const char *name, const char *text) {
    if (builder_failed(b))
        return;
    FOR_EACH_FIELD(field, op) {
        if (strcmp(field->name, name) != 0)
            continue;
        if (!parse_field(b, field, attrs, text))
            builder_fail(b, FR_INVALID_MODEL, "attribute '%s' of %s cannot be '%s'", name, op->name, text);
        return;
    }
    builder_fail(b, FR_INVALID_MODEL, "%s has no attribute '%s'", op->name, name);
}
