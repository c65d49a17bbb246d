#include "npy.h"

#include "unicode.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAGIC_SIZE = sizeof NPY_MAGIC - 1, PRELUDE_SIZE = MAGIC_SIZE + 4, HEADER_ALIGNMENT = 64 };

/* NumPy's letter for each type that it has; the type's size completes the name. */
static const char kinds[FR_F64 + 1] = {
    [FR_BOOL] = 'b', [FR_I8] = 'i',  [FR_I16] = 'i', [FR_I32] = 'i', [FR_I64] = 'i', [FR_U8] = 'u',
    [FR_U16] = 'u',  [FR_U32] = 'u', [FR_U64] = 'u', [FR_F16] = 'f', [FR_F32] = 'f', [FR_F64] = 'f',
};

typedef struct Header {
    char kind;
    size_t element_size;
    bool is_big_endian, is_fortran;
    int rank;
    int64_t shape[FR_MAX_RANK]; /* as stored: reversed in Fortran order */
    size_t count;
} Header;

static fr_status refuse_header(fr_error *error) {
    return fail(error, FR_INVALID_INPUT, "the array's header is damaged");
}

/* What follows `'key':` in the header's dictionary; "" if it is absent. */
static const char *entry(const char *dictionary, const char *key) {
    const char *at = strstr(dictionary, key);
    return at ? at + strlen(key) + strspn(at + strlen(key), "'\": ") : "";
}

static fr_status parse_type(const char *descr, Header *header, fr_error *error) {
    if (*descr == '[')
        return fail(error, FR_INVALID_INPUT, "a structured array is no tensor");
    header->is_big_endian = *descr == '>';
    descr += strspn(descr, "<>|=");
    header->kind = *descr;
    if (header->kind == 'O')
        return fail(error, FR_INVALID_INPUT, "it holds pickled Python objects: save numbers or a str array instead");
    long size = header->kind ? strtol(descr + 1, NULL, 10) : -1;
    if (size < 0 || size > INT32_MAX / 4)
        return refuse_header(error);
    header->element_size = (size_t)size * (header->kind == 'U' ? sizeof(uint32_t) : 1);
    return FR_OK;
}

static fr_status parse_shape(const char *text, Header *header, fr_error *error) {
    if (*text++ != '(')
        return refuse_header(error);
    header->count = 1;
    while (*text != ')') {
        char *end;
        long long extent = strtoll(text, &end, 10);
        if (end == text || extent < 0 || __builtin_mul_overflow(header->count, extent, &header->count))
            return refuse_header(error);
        if (header->rank == FR_MAX_RANK)
            return fail(error, FR_LIMIT_EXCEEDED, "the array has more than %d axes", FR_MAX_RANK);
        int place = header->is_fortran ? 0 : header->rank;
        memmove(&header->shape[place + 1], &header->shape[place], (size_t)(header->rank++ - place) * sizeof(int64_t));
        header->shape[place] = extent;
        text = end + strspn(end, "L, ");
    }
    return FR_OK;
}

static fr_status parse_header(const Bytes *bytes, Header *header, const unsigned char **data, fr_error *error) {
    if (!bytes_start_with(bytes, NPY_MAGIC) || bytes->size < PRELUDE_SIZE + 2)
        return fail(error, FR_INVALID_INPUT, "not a NumPy array");
    size_t length_size = bytes->at[MAGIC_SIZE] == 1 ? 2 : 4, start = MAGIC_SIZE + 2 + length_size;
    uint32_t length = 0;
    memcpy(&length, bytes->at + MAGIC_SIZE + 2, length_size);
    if (length > bytes->size - start || length > INT32_MAX)
        return refuse_header(error);
    char *dictionary = format_text("%.*s", (int)length, bytes->at + start);
    header->is_fortran = *entry(dictionary, "fortran_order") == 'T';
    fr_status status = parse_type(entry(dictionary, "descr"), header, error);
    if (status == FR_OK)
        status = parse_shape(entry(dictionary, "shape"), header, error);
    free(dictionary);
    TRY(status);
    *data = bytes->at + start + length;
    size_t size, present = bytes->size - start - length;
    if (__builtin_mul_overflow(header->count, header->element_size ? header->element_size : 1, &size) || size > present)
        return fail(error, FR_INVALID_INPUT, "the array is cut short: %zu bytes cannot hold its %zu elements", present,
                    header->count);
    return FR_OK;
}

static void reverse_each(unsigned char *bytes, size_t count, size_t size) {
    for (; count; count--, bytes += size)
        for (size_t low = 0, high = size - 1; low < high; low++, high--) {
            unsigned char byte = bytes[low];
            bytes[low] = bytes[high];
            bytes[high] = byte;
        }
}

static fr_status decode_numbers(const Header *header, const unsigned char *data, Array *array, fr_error *error) {
    array->is_raw = header->kind == 'V' || (header->kind == 'f' && header->element_size == 1);
    fr_type type = FR_F64;
    while (type && (kinds[type] != (array->is_raw ? 'u' : header->kind) || fr_type_size(type) != header->element_size))
        type--;
    if (!type)
        return fail(error, FR_INVALID_INPUT, "NumPy's type '%c%zu' has no counterpart here", header->kind,
                    header->element_size);
    TRY(fr_tensor_new(NULL, type, header->rank, header->shape, 0, &array->tensor, error));
    unsigned char *elements = fr_tensor_data(array->tensor);
    if (header->count)
        memcpy(elements, data, header->count * header->element_size);
    if (header->is_big_endian)
        reverse_each(elements, header->count, header->element_size);
    for (size_t i = 0; type == FR_BOOL && i < header->count; i++)
        elements[i] = elements[i] != 0;
    return FR_OK;
}

/* No string grows, since UTF-8 takes at most the four bytes of a stored character. Returns its length. */
/* NumPy pads with zeros. But a lone string of bytes with zeros inside it is a file, and its last zeros are its own. */
static size_t decode_string(const Header *header, bool is_alone, const unsigned char *element, char *string) {
    size_t length = 0;
    if (header->kind == 'S')
        memcpy(string, element, length = header->element_size);
    for (size_t at = 0; header->kind == 'U' && at < header->element_size; at += sizeof(uint32_t)) {
        uint32_t code;
        memcpy(&code, element + at, sizeof code);
        length += unicode_to_utf8(header->is_big_endian ? __builtin_bswap32(code) : code, string + length);
    }
    size_t whole = length;
    while (length && !string[length - 1])
        length--;
    return is_alone && header->kind == 'S' && memchr(string, 0, length) ? whole : length;
}

static fr_status decode_strings(const Header *header, const unsigned char *data, Array *array, fr_error *error) {
    size_t size = header->element_size;
    char *chars = allocate(header->count * size, 1);
    const char **strings = allocate(header->count, sizeof *strings);
    size_t *lengths = allocate(header->count, sizeof *lengths);
    for (size_t i = 0; i < header->count; i++) {
        strings[i] = chars + i * size;
        lengths[i] = decode_string(header, header->count == 1, data + i * size, chars + i * size);
    }
    fr_status status = fr_tensor_new_strings(header->rank, header->shape, strings, lengths, &array->tensor, error);
    free(lengths);
    free((void *)strings);
    free(chars);
    return status;
}

fr_status npy_decode(const Bytes *bytes, Array *array, fr_error *error) {
    Header header = {0};
    const unsigned char *data = NULL;
    TRY(parse_header(bytes, &header, &data, error));
    TRY((header.kind == 'S' || header.kind == 'U' ? decode_strings : decode_numbers)(&header, data, array, error));
    if (!header.is_fortran)
        return FR_OK;
    int order[FR_MAX_RANK];
    for (int axis = 0; axis < header.rank; axis++)
        order[axis] = header.rank - 1 - axis;
    fr_tensor *stored = array->tensor;
    fr_status status = fr_tensor_permute(stored, order, &array->tensor, error);
    fr_tensor_free(stored);
    return status;
}

static fr_status encode_parts(const fr_tensor *tensor, char kind, size_t width, const void *data, size_t size,
                              ByteSink sink, void *context, fr_error *error) {
    char *shape = shape_text(tensor, ", ");
    char *dictionary = format_text("{'descr': '<%c%zu', 'fortran_order': False, 'shape': (%s%s), }", kind, width, shape,
                                   fr_tensor_rank(tensor) == 1 ? "," : "");
    size_t total = (PRELUDE_SIZE + strlen(dictionary) + HEADER_ALIGNMENT) / HEADER_ALIGNMENT * HEADER_ALIGNMENT;
    uint16_t length = (uint16_t)(total - PRELUDE_SIZE);
    char *padded = format_text("%-*s\n", length - 1, dictionary);
    bool written = sink(context, NPY_MAGIC "\1", MAGIC_SIZE + 2) && sink(context, &length, sizeof length) &&
                   sink(context, padded, length) && (!size || sink(context, data, size));
    fr_status status = written ? FR_OK : fail(error, FR_FILE_ERROR, "%s", strerror(errno));
    free(padded);
    free(dictionary);
    free(shape);
    return status;
}

static fr_status encode_strings(const fr_tensor *tensor, ByteSink sink, void *context, fr_error *error) {
    size_t count = (size_t)fr_tensor_count(tensor), width = 1, length;
    for (size_t i = 0; i < count; i++) {
        const char *string = fr_tensor_string(tensor, (int64_t)i, &length);
        size_t characters = unicode_from_utf8(string, length, NULL);
        width = characters > width ? characters : width;
    }
    uint32_t *codes = allocate(count, width * sizeof *codes);
    for (size_t i = 0; i < count; i++) {
        const char *string = fr_tensor_string(tensor, (int64_t)i, &length);
        unicode_from_utf8(string, length, codes + i * width);
    }
    fr_status status = encode_parts(tensor, 'U', width, codes, count * width * sizeof *codes, sink, context, error);
    free(codes);
    return status;
}

fr_status npy_encode(const fr_tensor *tensor, ByteSink sink, void *context, fr_error *error) {
    fr_type type = fr_tensor_type(tensor);
    if (type == FR_STRING)
        return encode_strings(tensor, sink, context, error);
    if (type > FR_F64 || !kinds[type])
        type = type_is_real(type) ? FR_F32 : FR_I8;
    fr_tensor *dense;
    TRY(fr_tensor_convert(tensor, type, &dense, error));
    size_t width = fr_type_size(type), size = (size_t)fr_tensor_count(dense) * width;
    fr_status status = encode_parts(dense, kinds[type], width, fr_tensor_data(dense), size, sink, context, error);
    fr_tensor_free(dense);
    return status;
}
