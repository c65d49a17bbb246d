/* Identifiers and literals. */
#include "formats/nnef/write/writer.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS

enum { LONGEST_STEM = ARCHIVE_LONGEST_NAME - 20 }; /* leaves room for a number and ".dat" */

bool writer_failed(const Writer *writer) {
    return writer->error->status != FR_OK;
}

void writer_fail(Writer *writer, fr_status status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    if (!writer_failed(writer))
        error_vformat(writer->error, status, format, arguments);
    va_end(arguments);
}

void *writer_allocate(Writer *writer, size_t count, size_t size) {
    void *memory = writer_failed(writer) ? NULL : pool_zeroed(&writer->pool, count, size);
    if (!memory)
        writer_fail(writer, FR_OUT_OF_MEMORY, "out of host memory");
    return memory;
}

void writer_put(Writer *writer, Map *map, const void *key, size_t size, const void *value) {
    if (!map_put(map, key, size, value))
        writer_fail(writer, FR_OUT_OF_MEMORY, "out of host memory");
}

const char *writer_take(Writer *writer, Text *text) {
    if (text->failed)
        writer_fail(writer, FR_OUT_OF_MEMORY, "out of host memory");
    char *copy = writer_allocate(writer, text->length + 1, 1);
    if (copy)
        memcpy(copy, text_view(text), text->length);
    text_free(text);
    return copy ? copy : "";
}

const char *writer_vprintf(Writer *writer, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    size_t size = (size_t)vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    char *text = writer_allocate(writer, size, 1);
    if (text)
        vsnprintf(text, size, format, arguments);
    return text ? text : "";
}

const char *writer_printf(Writer *writer, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = writer_vprintf(writer, format, arguments);
    va_end(arguments);
    return text;
}

void writer_free(Writer *writer) {
    map_free(&writer->taken);
    map_free(&writer->symbols);
    map_free(&writer->stored);
    VECTOR_FREE(&writer->variables);
    text_free(&writer->real_names);
    text_free(&writer->subgraphs);
    pool_free(&writer->pool);
}

static bool is_reserved(const char *word) {
    static const char *const words[] = {"version", "extension", "graph",  "fragment", "tensor",    "integer",
                                        "scalar",  "logical",   "string", "shape_of", "length_of", "range_of",
                                        "for",     "in",        "yield",  "if",       "else",      "true",
                                        "false",   "inf",       "nan",    "NaN"};
    for (int i = 0; i < COUNT_OF(words); i++)
        if (strcmp(words[i], word) == 0)
            return true;
    return false;
}

/* Adds a number if `prefix` and the stem are taken. */
static const char *claim(Writer *writer, const char *prefix, const char *stem) {
    const char *name = stem, *key = writer_printf(writer, "%s%s", prefix, stem);
    int *wishes = map_get(&writer->taken, key, strlen(key));
    while (wishes && map_get(&writer->taken, key, strlen(key)) && !writer_failed(writer)) {
        name = writer_printf(writer, "%s_%d", stem, ++*wishes);
        key = writer_printf(writer, "%s%s", prefix, name);
    }
    writer_put(writer, &writer->taken, key, strlen(key), writer_allocate(writer, 1, sizeof(int)));
    return name;
}

static const char *stem_of(Writer *writer, const char *wish, size_t longest, bool lower_case) {
    size_t length = strlen(wish);
    wish += length > longest ? length - longest : 0; /* a path's end says the most */
    char *stem = writer_allocate(writer, strlen(wish) + 2, 1), *end = stem;
    if (!stem)
        return "";
    if (!*wish || strchr(DIGITS, *wish) || is_reserved(wish))
        *end++ = '_';
    for (; *wish; wish++) {
        bool is_capital = *wish >= 'A' && *wish <= 'Z';
        *end++ = (char)(!strchr(NAME_CHARACTERS, *wish) ? '_' : is_capital && lower_case ? *wish - 'A' + 'a' : *wish);
    }
    return stem;
}

const char *new_identifier(Writer *writer, const char *wish) {
    return claim(writer, "", stem_of(writer, wish, LONGEST_STEM, false));
}

/* In lower case, since some file systems do not tell the cases apart. */
const char *new_label(Writer *writer, const char *wish) {
    return claim(writer, "/", stem_of(writer, wish, LONGEST_STEM, true));
}

const char *identifier_for(Writer *writer, const char *name) {
    const char *identifier = claim(writer, "", stem_of(writer, name, SIZE_MAX, false));
    if (strcmp(identifier, name) != 0)
        text_printf(&writer->real_names, "%s\n        (\"%s\", %s)", writer->real_names.length ? "," : "", identifier,
                    text_of_string(writer, name));
    return identifier;
}

/* The builder's own symbols are numbered afresh, since their numbers depend on what else the process has done. */
static const char *identifier_of_symbol(Writer *writer, const char *name) {
    const char *identifier = map_get(&writer->symbols, name, strlen(name));
    if (identifier)
        return identifier;
    if (is_generated_symbol(name))
        identifier = new_identifier(writer, writer_printf(writer, "_n%d", writer->generated_symbols++));
    else
        identifier = identifier_for(writer, name);
    if (writer->late_symbols && !is_generated_symbol(name))
        text_printf(writer->late_symbols, "extension tract_symbol %s;\n", identifier);
    writer_put(writer, &writer->symbols, name, strlen(name), identifier);
    return identifier;
}

const char *symbol_identifier(Sheet *sheet, int symbol) {
    return identifier_of_symbol(sheet->writer, symbols_name(sheet->graph->symbols, symbol));
}

const char *text_of_string(Writer *writer, const char *string) {
    Text text = {0};
    text_add(&text, "\"");
    for (; *string; string++) {
        text_add(&text, strchr("\"'\\", *string) ? "\\" : "");
        text_append(&text, string, 1);
    }
    text_add(&text, "\"");
    return writer_take(writer, &text);
}

const char *text_of_real(Writer *writer, double real) {
    if (isnan(real))
        return "NaN";
    Text text = {0};
    text_add_real(&text, real);
    text_add(&text, strpbrk(text_view(&text), ".ei") ? "" : ".0");
    return writer_take(writer, &text);
}

/* Reads a name as dim_print writes it, bare or in quotes, and moves past it. */
static const char *read_name(Writer *writer, const char **printed) {
    const char *at = *printed;
    size_t bare = strspn(at, NAME_CHARACTERS);
    Text name = {0};
    text_append(&name, at, bare);
    at += bare;
    for (bool again = false; *at == '\''; again = true) {
        size_t run = strcspn(++at, "'");
        text_append(&name, at - again, run + again);
        at += run + (at[run] != '\0');
    }
    *printed = at;
    return writer_take(writer, &name);
}

static const char *function_name(Writer *writer, const char *name) {
    if (strcmp(name, "min") == 0 || strcmp(name, "max") == 0)
        return name;
    writer->needs[NEEDS_EXTENSION] = true;
    return writer_printf(writer, EXTENSION_PREFIX "dim_%s", name);
}

/* What dim_print writes is an NNEF expression once its names are identifiers. tract has no unary minus. */
const char *text_of_dim(Sheet *sheet, Dim dim) {
    Writer *writer = sheet->writer;
    Text printed = {0}, text = {0};
    dim_print(dim, &printed);
    const char *at = writer_take(writer, &printed);
    for (const char *start = at; *at && !writer_failed(writer);) {
        size_t digits = strspn(at, DIGITS);
        if (!digits && (*at == '\'' || strchr(NAME_CHARACTERS, *at))) {
            const char *name = read_name(writer, &at);
            text_add(&text, *at == '(' ? function_name(writer, name) : identifier_of_symbol(writer, name));
        } else if (*at == '-' && (at == start || strchr("(,", at[-1])) && !strspn(at + 1, DIGITS)) {
            text_add(&text, "-1*");
            at++;
        } else {
            text_append(&text, at, digits ? digits : 1);
            at += digits ? digits : 1;
        }
    }
    writer->needs[NEEDS_CORE] |= !dim_is_constant(dim);
    return writer_take(writer, &text);
}

const char *text_of_dims(Sheet *sheet, int count, const Dim *dims) {
    Text text = {0};
    text_add(&text, "[");
    for (int i = 0; i < count; i++)
        text_printf(&text, "%s%s", i ? ", " : "", text_of_dim(sheet, dims[i]));
    text_add(&text, "]");
    return writer_take(sheet->writer, &text);
}

const char *text_of_shape(Sheet *sheet, const Shape *shape) {
    return text_of_dims(sheet, shape->rank, shape->at);
}

const char *text_of_ints(Sheet *sheet, const Ints *ints) {
    Shape shape = shape_of_extents(ints->count, ints->at);
    return text_of_shape(sheet, &shape);
}

const char *text_of_type(Sheet *sheet, fr_type type) {
    sheet->writer->needs[NEEDS_EXTENSION] |= !dat_type_is_portable(type);
    return text_of_string(sheet->writer, type_name(type));
}

const char *text_of_padding(Sheet *sheet, int unpadded_axes, const Shape *before, const Shape *after) {
    Text text = {0};
    for (int axis = -unpadded_axes; axis < before->rank; axis++)
        text_printf(&text, "%s(%" PRId64 ", %" PRId64 ")", text.length ? ", " : "",
                    axis < 0 ? 0 : before->at[axis].value, axis < 0 ? 0 : after->at[axis].value);
    return writer_printf(sheet->writer, "[%s]", writer_take(sheet->writer, &text));
}
