/* NNEF's tensor files. Like the rest of the engine, this takes the host to be little-endian. */
#include "formats/nnef/files/tensor_file.h"

#include "tensor/boxed.h"

#include <string.h>

typedef struct DatHeader {
    unsigned char magic[2], version[2];
    uint32_t bytes, rank, shape[8], bits;
    uint16_t code, vendor;
    char parameters[76]; /* with VENDOR_FERRULE: the type's name */
} DatHeader;

_Static_assert(sizeof(DatHeader) == DAT_HEADER_BYTES && FR_MAX_RANK == 8, "the header's layout is fixed");

enum { VENDOR_KHRONOS = 0, VENDOR_TRACT = 0x5452, VENDOR_FERRULE = 0x5246 };
enum { CODE_FLOAT, CODE_UNSIGNED, CODE_QUANTIZED_UNSIGNED, CODE_QUANTIZED_SIGNED, CODE_SIGNED, CODE_BOOL };
enum { CODE_STRING = 0x1000, CODE_Q4_0_SEQUENTIAL = 0x2040, CODE_Q4_0 = 0x3040, CODE_Q8_1 = 0x3080 };

static const unsigned char magic[] = {0x4E, 0xEF};

static const struct {
    fr_type type;
    int code;
} standard_types[] = {{FR_F16, CODE_FLOAT},    {FR_F32, CODE_FLOAT},    {FR_F64, CODE_FLOAT},    {FR_U8, CODE_UNSIGNED},
                      {FR_U16, CODE_UNSIGNED}, {FR_U32, CODE_UNSIGNED}, {FR_U64, CODE_UNSIGNED}, {FR_I8, CODE_SIGNED},
                      {FR_I16, CODE_SIGNED},   {FR_I32, CODE_SIGNED},   {FR_I64, CODE_SIGNED},   {FR_BOOL, CODE_BOOL}};

static int standard_code(fr_type type) {
    for (int i = 0; i < COUNT_OF(standard_types); i++)
        if (standard_types[i].type == type)
            return standard_types[i].code;
    return -1;
}

static fr_type standard_type(int code, uint32_t bits) {
    code = code == CODE_QUANTIZED_UNSIGNED ? CODE_UNSIGNED : code == CODE_QUANTIZED_SIGNED ? CODE_SIGNED : code;
    for (int i = 0; i < COUNT_OF(standard_types); i++)
        if (standard_types[i].code == code && 8 * type_size(standard_types[i].type) == bits)
            return standard_types[i].type;
    return FR_NO_TYPE;
}

bool dat_type_is_portable(fr_type type) {
    return type == FR_STRING || standard_code(type) >= 0;
}

static fr_status fail_size(size_t found, size_t wanted, fr_error *error) {
    return fail(error, FR_INVALID_MODEL, "it holds %zu bytes of data, but its shape needs %zu", found, wanted);
}

fr_status tensor_from_blob(Blob blob, fr_type type, int rank, const int64_t *shape, Tensor *tensor, fr_error *error) {
    size_t bytes;
    TRY(tensor_measure(type, rank, shape, &bytes, error));
    if (blob.size != bytes)
        return fail_size(blob.size, bytes, error);
    bool is_clean = (uintptr_t)blob_bytes(blob) % type_size(type) == 0;
    for (size_t i = 0; type == FR_BOOL && i < bytes; i++)
        is_clean &= blob_bytes(blob)[i] <= 1;
    if (is_clean) {
        *tensor = tensor_over(type, rank, shape, NULL);
        tensor_place(tensor, buffer_retain(blob.buffer), (int64_t)blob.offset);
        return FR_OK;
    }
    TRY(tensor_allocate(type, rank, shape, tensor, error));
    memcpy(tensor->data, blob_bytes(blob), bytes);
    for (size_t i = 0; type == FR_BOOL && i < bytes; i++)
        ((unsigned char *)tensor->data)[i] = blob_bytes(blob)[i] != 0;
    return FR_OK;
}

/* Items narrower than a byte, packed from the top bit down. */
static fr_status read_bits(Blob data, int code, unsigned bits, StoredTensor *stored, fr_error *error) {
    fr_type type = standard_type(code, 8);
    size_t count;
    TRY(tensor_measure(type, stored->rank, stored->shape, &count, error));
    if (data.size != (count * bits + 7) / 8)
        return fail_size(data.size, (count * bits + 7) / 8, error);
    TRY(tensor_allocate(type, stored->rank, stored->shape, &stored->data, error));
    for (size_t i = 0, at = 0; i < count; i++) {
        int item = 0;
        for (unsigned bit = 0; bit < bits; bit++, at++)
            item = 2 * item + (type == FR_I8 && bit == 0 ? -1 : 1) * (blob_bytes(data)[at / 8] >> (7 - at % 8) & 1);
        ((unsigned char *)stored->data.data)[i] = (unsigned char)(type == FR_BOOL ? item != 0 : item);
    }
    return FR_OK;
}

static fr_status read_strings(Blob data, StoredTensor *stored, fr_error *error) {
    Pool *pool;
    size_t count;
    uint32_t length;
    TRY(tensor_measure(FR_U8, stored->rank, stored->shape, &count, error));
    if (count > data.size / sizeof length)
        return fail_size(data.size, count * sizeof length, error);
    TRY(tensor_allocate_boxed(FR_STRING, stored->rank, stored->shape, &stored->data, &pool, error));
    const unsigned char *at = blob_bytes(data), *end = at + data.size;
    for (size_t i = 0; i < count; i++, at += length) {
        if ((size_t)(end - at) < sizeof length)
            return fail(error, FR_INVALID_MODEL, "it is truncated");
        memcpy(&length, at, sizeof length);
        at += sizeof length;
        if (length > (size_t)(end - at))
            return fail(error, FR_INVALID_MODEL, "it is truncated");
        if (!(((const String **)stored->data.data)[i] = string_new(pool, (const char *)at, length)))
            return fail_memory(error);
    }
    return FR_OK;
}

static fr_status read_blocks(Blob data, const char *name, StoredTensor *stored, fr_error *error) {
    const BlockFormat *format = stored->format = block_format(name);
    size_t columns = 1;
    if (stored->rank >= 2)
        TRY(tensor_measure(FR_U8, stored->rank - 1, stored->shape + 1, &columns, error));
    if (columns % (size_t)format->values)
        return fail(error, FR_INVALID_MODEL, "rows of blocks must have a multiple of %d elements, but the shape is %s",
                    format->values, extents_label(stored->rank, stored->shape).chars);
    int64_t shape[] = {stored->shape[0], (int64_t)columns / format->values, format->bytes};
    return tensor_from_blob(data, FR_U8, 3, shape, &stored->data, error);
}

static fr_status read_complex(Blob data, fr_type type, StoredTensor *stored, fr_error *error) {
    int64_t shape[FR_MAX_RANK + 1];
    memcpy(shape, stored->shape, sizeof stored->shape);
    shape[stored->rank] = 2;
    stored->is_complex = true;
    return tensor_from_blob(data, type, stored->rank + 1, shape, &stored->data, error);
}

static fr_status read_items(const DatHeader *header, Blob data, StoredTensor *stored, fr_error *error) {
    int code = header->code;
    fr_type type = FR_NO_TYPE;
    if (header->vendor == VENDOR_KHRONOS) {
        /* Before integers had two codes, a parameter said that they are signed. */
        code = code == CODE_UNSIGNED && header->parameters[0] ? CODE_SIGNED : code;
        if (header->bits > 0 && header->bits < 8 && standard_type(code, 8))
            return read_bits(data, code, header->bits, stored, error);
        type = standard_type(code, header->bits);
    } else if (header->vendor == VENDOR_TRACT) {
        if (code == CODE_STRING)
            return read_strings(data, stored, error);
        if (code == CODE_Q4_0 || code == CODE_Q4_0_SEQUENTIAL)
            return read_blocks(data, code == CODE_Q4_0 ? "q4_0" : "q4_0_sequential", stored, error);
        if (code == CODE_Q8_1 || code == CODE_Q8_1 + 1)
            return read_blocks(data, "q8_1", stored, error);
        if (standard_type(code, header->bits / 2))
            return read_complex(data, standard_type(code, header->bits / 2), stored, error);
    } else if (header->vendor == VENDOR_FERRULE && memchr(header->parameters, 0, sizeof header->parameters)) {
        type = type_named(header->parameters);
    }
    if (!type || type_is_boxed(type) || type == FR_Q4_0)
        return fail(error, FR_UNSUPPORTED, "item type 0x%x of vendor 0x%x with %u bits is not supported", header->code,
                    header->vendor, header->bits);
    return tensor_from_blob(data, type, stored->rank, stored->shape, &stored->data, error);
}

fr_status dat_read(Blob file, StoredTensor *stored, fr_error *error) {
    DatHeader header;
    *stored = (StoredTensor){0};
    if (file.size < sizeof header || memcmp(blob_bytes(file), magic, sizeof magic) != 0)
        return fail(error, FR_INVALID_MODEL, "it is no NNEF tensor file, or a truncated one");
    memcpy(&header, blob_bytes(file), sizeof header);
    if (header.version[0] != 1)
        return fail(error, FR_UNSUPPORTED, "version %d of tensor files is not supported", header.version[0]);
    if (header.rank > FR_MAX_RANK)
        return fail(error, FR_INVALID_MODEL, "a rank of %u is more than %d", header.rank, FR_MAX_RANK);
    for (; stored->rank < (int)header.rank; stored->rank++)
        stored->shape[stored->rank] = header.shape[stored->rank];
    Blob data = {file.buffer, file.offset + sizeof header, file.size - sizeof header};
    fr_status status = read_items(&header, data, stored, error);
    if (status != FR_OK)
        tensor_release(&stored->data);
    return status;
}

fr_status dat_header(const StoredTensor *stored, size_t bytes, unsigned char *header, fr_error *error) {
    fr_type type = stored->data.type;
    DatHeader made = {.magic = {magic[0], magic[1]},
                      .version = {1, 0},
                      .bytes = (uint32_t)bytes,
                      .rank = (uint32_t)stored->rank,
                      .bits = (uint32_t)(8 * type_size(type))};
    for (int axis = 0; axis < stored->rank; axis++) {
        if (stored->shape[axis] > UINT32_MAX)
            return fail(error, FR_LIMIT_EXCEEDED, "a saved tensor's extents must be below 2^32");
        made.shape[axis] = (uint32_t)stored->shape[axis];
    }
    if (stored->format || type == FR_STRING) {
        made.vendor = VENDOR_TRACT;
        made.code = type == FR_STRING ? CODE_STRING : CODE_Q4_0;
        made.bits = UINT32_MAX;
    } else if (standard_code(type) >= 0) {
        made.code = (uint16_t)standard_code(type);
    } else {
        made.vendor = VENDOR_FERRULE;
        memcpy(made.parameters, type_name(type), strlen(type_name(type)));
    }
    memcpy(header, &made, sizeof made);
    return FR_OK;
}

void dat_add_strings(const Tensor *strings, Text *contents) {
    for (int64_t i = 0; i < tensor_count(strings); i++) {
        const String *string = *(const String *const *)tensor_element(strings, i);
        uint32_t length = (uint32_t)string->length;
        text_append(contents, &length, sizeof length);
        text_append(contents, string->chars, length);
    }
}
