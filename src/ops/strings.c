/* Strings, which hold UTF-8. */
#include "base/os/locales.h"
#include "base/os/system.h"
#include "ops/loops.h"
#include "ops/regex.h"
#include "ops/rules.h"

#include <string.h>

static const String **strings_of(const Tensor *tensor) {
    return tensor->data;
}

/* Stores what `text` holds as a result element, and empties it. */
static fr_status store_text(const Evaluation *e, Text *text, int64_t index) {
    TRY(text_status(text, e->error));
    const String *string = strings_of(&e->out[0])[index] = string_new(e->objects, text_view(text), text->length);
    text->length = 0;
    return string ? FR_OK : fail_memory(e->error);
}

static void infer_strings(Builder *b, const Node *node) {
    const Shape *shape = &node->inputs[0]->fact.shape;
    for (int i = 0; i < node->input_count; i++)
        if (check_type(b, node->inputs[i], FR_STRING, "the input"))
            require_shape(b, node->inputs[i], shape, "the strings must have one shape");
    builder_result(b, FR_STRING, shape);
}

static fr_status evaluate_concat_strings(Evaluation *e) {
    Text text = {0};
    fr_status status = FR_OK;
    for (int64_t i = 0, count = tensor_count(&e->out[0]); i < count && status == FR_OK; i++) {
        for (int side = 0; side < 2; side++)
            text_append(&text, strings_of(&e->in[side])[i]->chars, strings_of(&e->in[side])[i]->length);
        status = store_text(e, &text, i);
    }
    text_free(&text);
    return status;
}

const Op op_concat_strings = {
    .name = "concat_strings",
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = infer_strings,
    .evaluate = evaluate_concat_strings,
};

int decode_utf8(const char *chars, int32_t *point) {
    const unsigned char *bytes = (const unsigned char *)chars;
    int length = *bytes < 0x80 ? 1 : *bytes < 0xC2 ? 0 : *bytes < 0xE0 ? 2 : *bytes < 0xF0 ? 3 : *bytes < 0xF5 ? 4 : 0;
    *point = length > 1 ? *bytes & (0xFF >> (length + 1)) : *bytes;
    for (int i = 1; i < length; i++) {
        if ((bytes[i] & 0xC0) != 0x80)
            return 0;
        *point = *point << 6 | (bytes[i] & 0x3F);
    }
    return length;
}

static void append_utf8(Text *text, uint32_t point) {
    int length = point < 0x80 ? 1 : point < 0x800 ? 2 : point < 0x10000 ? 3 : 4;
    unsigned char bytes[4];
    for (int i = length - 1; i > 0; i--, point >>= 6)
        bytes[i] = (unsigned char)(0x80 | (point & 0x3F));
    bytes[0] = (unsigned char)(length > 1 ? 0xFF00U >> length | point : point);
    text_append(text, bytes, (size_t)length);
}

static fr_status change_case(const Evaluation *e, Locale *locale, Text *text, int64_t index) {
    const String *string = strings_of(&e->in[0])[index];
    bool upper = ATTRS(e->node, CaseAttrs)->upper;
    for (size_t at = 0; at < string->length;) {
        int32_t point;
        int length = decode_utf8(string->chars + at, &point);
        if (length == 0)
            return fail(e->error, FR_INVALID_INPUT, "string %lld is not UTF-8", (long long)index);
        append_utf8(text, unicode_change_case(locale, (uint32_t)point, upper));
        at += (size_t)length;
    }
    return store_text(e, text, index);
}

static fr_status evaluate_change_case(Evaluation *e) {
    Locale *locale = unicode_locale_new();
    if (!locale)
        return fail(e->error, FR_UNSUPPORTED, "changing case needs the locale C.UTF-8, which this system lacks");
    Text text = {0};
    fr_status status = FR_OK;
    for (int64_t i = 0, count = tensor_count(&e->out[0]); i < count && status == FR_OK; i++)
        status = change_case(e, locale, &text, i);
    text_free(&text);
    unicode_locale_free(locale);
    return status;
}

const Op op_change_case = {
    .name = "change_case",
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(CaseAttrs, FIELD(CaseAttrs, upper, FIELD_BOOL)),
    .infer = infer_strings,
    .evaluate = evaluate_change_case,
};

static void infer_split_strings(Builder *b, const Node *node) {
    const Value *x = node->inputs[0], *delimiter = node->inputs[1];
    if (!check_type(b, x, FR_STRING, "the input") || !check_type(b, delimiter, FR_STRING, "the delimiter") ||
        !check_ranks(b, delimiter, 0, 0, "the delimiter") || !check_result_rank(b, value_rank(x) + 1))
        return;
    Shape shape = x->fact.shape;
    shape.at[shape.rank++] = builder_fresh(b);
    builder_result(b, FR_STRING, &shape);
    builder_result(b, FR_I64, &x->fact.shape);
}

/* Counts the parts of a string. Unless `parts` is NULL, it stores them too, as NULL where memory ran out. */
static int64_t split_string(const Evaluation *e, const String *string, const String **parts) {
    static const char spaces[] = " \t\n\v\f\r";
    const String *delimiter = *strings_of(&e->in[1]);
    const char *at = string->chars, *end = at + string->length;
    int64_t most = ATTRS(e->node, SplitStringsAttrs)->most_splits;
    while (delimiter->length == 0 && end > at && end[-1] && strchr(spaces, end[-1]))
        end--;
    for (int64_t count = 0;; count++) {
        if (delimiter->length == 0 && (at += strspn(at, spaces)) >= end)
            return count;
        const char *stop = delimiter->length
                               ? system_find_bytes(at, (size_t)(end - at), delimiter->chars, delimiter->length)
                               : strpbrk(at, spaces);
        stop = stop && count != most ? stop : end;
        if (parts)
            parts[count] = string_new(e->objects, at, (size_t)(stop - at));
        if (stop == end)
            return count + 1;
        at = stop + delimiter->length;
    }
}

static fr_status evaluate_split_strings(Evaluation *e) {
    const Tensor *x = &e->in[0];
    int64_t shape[FR_MAX_RANK], width = 0, count = tensor_count(x);
    TRY(e->allocate(e, 1, x->shape));
    int64_t *counts = e->out[1].data;
    for (int64_t i = 0; i < count; i++)
        width = max_i64(width, counts[i] = split_string(e, *(const String **)tensor_element(x, i), NULL));
    memcpy(shape, x->shape, sizeof shape);
    shape[x->rank] = width;
    TRY(e->allocate(e, 0, shape));
    const String *empty = string_new(e->objects, "", 0);
    for (int64_t i = 0; i < count; i++) {
        const String **parts = strings_of(&e->out[0]) + i * width;
        split_string(e, *(const String **)tensor_element(x, i), parts);
        for (int64_t part = 0; part < width; part++)
            if (!(parts[part] = part < counts[i] ? parts[part] : empty))
                return fail_memory(e->error);
    }
    return FR_OK;
}

const Op op_split_strings = {
    .name = "split_strings",
    .flags = OP_DYNAMIC | OP_ANY_STRIDES,
    .min_inputs = 2,
    .max_inputs = 2,
    OP_ATTRS(SplitStringsAttrs, FIELD(SplitStringsAttrs, most_splits, FIELD_INT)),
    .infer = infer_split_strings,
    .evaluate = evaluate_split_strings,
};
