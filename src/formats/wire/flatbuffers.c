#include "formats/wire/flatbuffers.h"

#include <string.h>

enum { OFFSET_BYTES = 4, VTABLE_HEADER_BYTES = 4, VTABLE_ENTRY_BYTES = 2, BUDGET_PER_BYTE = 8 };
enum { FLEX_INT = 1, FLEX_UINT, FLEX_FLOAT, FLEX_STRING = 5, FLEX_MAP = 9, FLEX_VECTOR, FLEX_BLOB = 25, FLEX_BOOL };

static bool check(FlatFile *file, bool sound) {
    if (!sound && file->error->status == FR_OK)
        error_format(file->error, FR_INVALID_MODEL,
                     "the file is truncated or damaged: an offset or index is out of range");
    return file->error->status == FR_OK;
}

Bytes flat_range(FlatFile *file, uint64_t offset, uint64_t size) {
    bool inside = check(file, offset <= file->bytes.size && size <= file->bytes.size - offset);
    return inside && size ? (Bytes){file->bytes.at + offset, (size_t)size} : (Bytes){(const unsigned char *)"", 0};
}

static uint64_t read_unsigned(FlatFile *file, size_t at, size_t size) {
    Bytes bytes = flat_range(file, at, size);
    uint64_t bits = 0;
    for (size_t i = 0; i < bytes.size && i < sizeof bits; i++)
        bits |= (uint64_t)bytes.at[i] << (8 * i);
    return bits;
}

static int64_t read_signed(FlatFile *file, size_t at, size_t size) {
    uint64_t sign = UINT64_C(1) << ((8 * size - 1) & 63);
    return (int64_t)((read_unsigned(file, at, size) ^ sign) - sign);
}

static float read_float(FlatFile *file, size_t at) {
    uint32_t bits = (uint32_t)read_unsigned(file, at, sizeof bits);
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

static size_t follow(FlatFile *file, size_t at) {
    size_t offset = read_unsigned(file, at, OFFSET_BYTES);
    return check(file, offset > 0) ? at + offset : 0;
}

FlatFile flat_open(Bytes bytes, fr_error *error) {
    return (FlatFile){bytes, error, (int64_t)bytes.size * BUDGET_PER_BYTE};
}

FlatTable flat_root(FlatFile *file) {
    return (FlatTable){file, follow(file, 0)};
}

/* 0 if the field is absent. */
static size_t field_at(FlatTable table, int field) {
    if (!table.at)
        return 0;
    size_t vtable = table.at - (size_t)read_signed(table.file, table.at, OFFSET_BYTES);
    size_t entry = VTABLE_HEADER_BYTES + (size_t)field * VTABLE_ENTRY_BYTES;
    if (entry + VTABLE_ENTRY_BYTES > read_unsigned(table.file, vtable, VTABLE_ENTRY_BYTES))
        return 0;
    size_t offset = read_unsigned(table.file, vtable + entry, VTABLE_ENTRY_BYTES);
    return offset ? table.at + offset : 0;
}

int64_t flat_integer(FlatTable table, int field, size_t size, int64_t fallback) {
    size_t at = field_at(table, field);
    return at ? read_signed(table.file, at, size) : fallback;
}

float flat_float(FlatTable table, int field) {
    size_t at = field_at(table, field);
    return at ? read_float(table.file, at) : 0;
}

FlatTable flat_table(FlatTable table, int field) {
    size_t at = field_at(table, field);
    return (FlatTable){table.file, at ? follow(table.file, at) : 0};
}

static FlatVector locate_vector(FlatTable table, int field, size_t element_size) {
    size_t at = flat_table(table, field).at;
    uint64_t count = at ? read_unsigned(table.file, at, OFFSET_BYTES) : 0;
    flat_range(table.file, at ? at + OFFSET_BYTES : 0, count * element_size);
    return (FlatVector){table.file, at + OFFSET_BYTES, element_size,
                        check(table.file, count <= INT32_MAX) ? (int)count : 0};
}

FlatVector flat_vector(FlatTable table, int field, size_t element_size) {
    FlatVector vector = locate_vector(table, field, element_size);
    vector.count = check(table.file, (table.file->budget -= vector.count) >= 0) ? vector.count : 0;
    return vector;
}

static Bytes bytes_of(FlatVector vector) {
    return flat_range(vector.file, vector.count ? vector.at : 0, (uint64_t)vector.count);
}

Bytes flat_bytes(FlatTable table, int field) {
    return bytes_of(locate_vector(table, field, 1));
}

const char *flat_text(FlatTable table, int field, Pool *pool) {
    Bytes bytes = bytes_of(flat_vector(table, field, 1));
    const char *text = pool_text(pool, (const char *)bytes.at, bytes.size);
    if (!text)
        (void)fail_memory(table.file->error);
    return text ? text : "";
}

static size_t element_at(FlatVector vector, int64_t index) {
    return check(vector.file, index >= 0 && index < vector.count) ? vector.at + (size_t)index * vector.element_size : 0;
}

int64_t flat_integer_at(FlatVector vector, int64_t index) {
    return read_signed(vector.file, element_at(vector, index), vector.element_size);
}

float flat_float_at(FlatVector vector, int64_t index) {
    return read_float(vector.file, element_at(vector, index));
}

FlatTable flat_table_at(FlatVector vector, int64_t index) {
    return (FlatTable){vector.file, follow(vector.file, element_at(vector, index))};
}

/* A FlexBuffer ends with its root, the root's type and the root's width. Offsets point backwards. */
FlexValue flex_root(FlatFile *file) {
    size_t end = file->bytes.size, width = read_unsigned(file, end - 1, 1);
    return (FlexValue){file, end - 2 - width, width, (unsigned)read_unsigned(file, end - 2, 1)};
}

static size_t contents_of(FlexValue value) {
    return value.at - read_unsigned(value.file, value.at, value.width);
}

static size_t inner_width(FlexValue value) {
    return (size_t)1 << (value.type & 3);
}

static uint64_t length_of(FlexValue value) {
    return read_unsigned(value.file, contents_of(value) - inner_width(value), inner_width(value));
}

int flex_count(FlexValue map_or_vector) {
    unsigned type = map_or_vector.type >> 2;
    uint64_t count = type == FLEX_MAP || type == FLEX_VECTOR ? length_of(map_or_vector) : 0;
    return check(map_or_vector.file, count <= map_or_vector.file->bytes.size && count <= UINT16_MAX) ? (int)count : 0;
}

FlexValue flex_item(FlexValue map_or_vector, int index) {
    FlatFile *file = map_or_vector.file;
    size_t first = contents_of(map_or_vector), width = inner_width(map_or_vector);
    int count = flex_count(map_or_vector);
    check(file, index < count);
    return (FlexValue){file, first + (size_t)index * width, width,
                       (unsigned)read_unsigned(file, first + (size_t)count * width + (size_t)index, 1)};
}

/* Before a map's length come the offset of its keys and their width. */
Bytes flex_key(FlexValue map, int index) {
    enum { LONGEST_KEY = 256 };
    size_t first = contents_of(map), width = inner_width(map), length = 0;
    size_t keys = contents_of((FlexValue){map.file, first - 3 * width, width, 0});
    size_t key_width = read_unsigned(map.file, first - 2 * width, width);
    size_t key = contents_of((FlexValue){map.file, keys + (size_t)index * key_width, key_width, 0});
    while (length < LONGEST_KEY && read_unsigned(map.file, key + length, 1))
        length++;
    return flat_range(map.file, key, length);
}

double flex_number(FlexValue value) {
    unsigned type = value.type >> 2;
    uint64_t bits = read_unsigned(value.file, value.at, value.width);
    double wide;
    memcpy(&wide, &bits, sizeof wide);
    if (type == FLEX_FLOAT)
        return value.width == sizeof wide ? wide : read_float(value.file, value.at);
    if (type == FLEX_INT)
        return (double)read_signed(value.file, value.at, value.width);
    return type == FLEX_UINT || type == FLEX_BOOL ? (double)bits : 0;
}

Bytes flex_bytes(FlexValue value) {
    bool has_bytes = value.type >> 2 == FLEX_STRING || value.type >> 2 == FLEX_BLOB;
    return flat_range(value.file, has_bytes ? contents_of(value) : 0, has_bytes ? length_of(value) : 0);
}
