#include "dat.h"

#include <string.h>

enum { HEADER_SIZE = 128, MAX_AXES = 8 };
enum { ITEM_FLOAT, ITEM_UNSIGNED, ITEM_SIGNED = 4, ITEM_BOOL };

typedef struct Header {
    uint32_t magic, size, rank, extents[MAX_AXES], bits, item;
} Header;

static fr_type type_of(const Header *header) {
    static const struct {
        uint32_t item, bits;
        fr_type type;
    } types[] = {
        {ITEM_FLOAT, 16, FR_F16},    {ITEM_FLOAT, 32, FR_F32},    {ITEM_FLOAT, 64, FR_F64},
        {ITEM_UNSIGNED, 8, FR_U8},   {ITEM_UNSIGNED, 16, FR_U16}, {ITEM_UNSIGNED, 32, FR_U32},
        {ITEM_UNSIGNED, 64, FR_U64}, {ITEM_SIGNED, 8, FR_I8},     {ITEM_SIGNED, 16, FR_I16},
        {ITEM_SIGNED, 32, FR_I32},   {ITEM_SIGNED, 64, FR_I64},   {ITEM_BOOL, 8, FR_BOOL},
        {ITEM_BOOL, 1, FR_BOOL},
    };
    for (int i = 0; i < COUNT_OF(types); i++)
        if (types[i].item == header->item && types[i].bits == header->bits)
            return types[i].type;
    return FR_NO_TYPE;
}

fr_status dat_decode(const Bytes *file, fr_tensor **tensor, fr_error *error) {
    Header header = {0};
    if (file->size >= HEADER_SIZE)
        memcpy(&header, file->at, sizeof header);
    if (file->size < HEADER_SIZE || header.rank > MAX_AXES)
        return fail(error, FR_INVALID_INPUT, "the tensor file's header is damaged");
    fr_type type = type_of(&header);
    if (type == FR_NO_TYPE)
        return fail(error, FR_INVALID_INPUT, "the tensor file holds no plain floats, integers or booleans");
    int64_t shape[MAX_AXES];
    double bits = header.bits;
    for (uint32_t axis = 0; axis < header.rank; axis++)
        bits *= (double)(shape[axis] = header.extents[axis]);
    if (bits > 8 * (double)(file->size - HEADER_SIZE))
        return fail(error, FR_INVALID_INPUT, "the tensor file is cut short");
    TRY(fr_tensor_new(NULL, type, (int)header.rank, shape, 0, tensor, error));
    const unsigned char *data = file->at + HEADER_SIZE;
    unsigned char *values = fr_tensor_data(*tensor);
    for (int64_t i = 0; type == FR_BOOL && i < fr_tensor_count(*tensor); i++)
        values[i] = header.bits == 1 ? data[i / 8] >> (7 - i % 8) & 1 : data[i] != 0;
    if (type != FR_BOOL && bits > 0)
        memcpy(values, data, (size_t)(bits / 8));
    return FR_OK;
}
