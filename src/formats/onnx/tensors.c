/* Stored tensors. Raw data stays in the file, where it may be misaligned: see builder_tensor. */
#include "formats/onnx/model.h"

#include "base/arithmetic.h"
#include "base/limits.h"
#include "tensor/boxed.h"

#include <string.h>

enum { TENSOR_DIMS = 1, TENSOR_TYPE, TENSOR_FLOATS = 4, TENSOR_INT32S, TENSOR_STRINGS, TENSOR_INT64S, TENSOR_RAW = 9 };
enum { TENSOR_DOUBLES = 10, TENSOR_UINT64S, TENSOR_LOCATION = 14 };
enum { SPARSE_VALUES = 1, SPARSE_INDICES, SPARSE_DIMS };

fr_type onnx_element_type(int64_t code) {
    static const fr_type types[] = {
        [1] = FR_F32,         [2] = FR_U8,      [3] = FR_I8,          [4] = FR_U16,   [5] = FR_I16,
        [6] = FR_I32,         [7] = FR_I64,     [8] = FR_STRING,      [9] = FR_BOOL,  [10] = FR_F16,
        [11] = FR_F64,        [12] = FR_U32,    [13] = FR_U64,        [16] = FR_BF16, [17] = FR_F8E4M3FN,
        [18] = FR_F8E4M3FNUZ, [19] = FR_F8E5M2, [20] = FR_F8E5M2FNUZ, [21] = FR_U4,   [22] = FR_I4,
        [23] = FR_F4E2M1,     [24] = FR_F8E8M0, [25] = FR_U2,         [26] = FR_I2};
    return code >= 0 && code < COUNT_OF(types) ? types[code] : FR_NO_TYPE;
}

static int elements_per_byte(fr_type type) {
    return type == FR_I4 || type == FR_U4 || type == FR_F4E2M1 ? 2 : type == FR_I2 || type == FR_U2 ? 4 : 1;
}

fr_status onnx_keep_buffer(OnnxModel *model, Buffer *buffer, fr_error *error) {
    if (VECTOR_PUSH(&model->buffers, buffer))
        return FR_OK;
    buffer_release(buffer);
    return fail_memory(error);
}

static fr_status own_storage(OnnxModel *model, size_t size, Tensor *tensor, fr_error *error) {
    Buffer *buffer;
    TRY(buffer_allocate(size, &buffer, error));
    TRY(onnx_keep_buffer(model, buffer, error));
    tensor_place(tensor, buffer, 0);
    return FR_OK;
}

static fr_status place_raw(OnnxModel *model, Buffer *file, size_t offset, size_t size, Tensor *tensor,
                           fr_error *error) {
    const unsigned char *bytes = file->host + offset;
    if (tensor->type != FR_BOOL) {
        tensor_place(tensor, file, (int64_t)offset);
        return FR_OK;
    }
    TRY(own_storage(model, size, tensor, error));
    memcpy(tensor->data, bytes, size);
    return FR_OK;
}

static fr_status wrong_size(const Tensor *tensor, int64_t found, const char *unit, fr_error *error) {
    return fail(error, FR_INVALID_MODEL, "it is declared as %s, but holds %lld %s", tensor_label(tensor).chars,
                (long long)found, unit);
}

static fr_status read_numbers(OnnxModel *model, Bytes message, size_t size, Tensor *tensor, fr_error *error) {
    fr_type type = tensor->type;
    WireType wire = type == FR_F32 ? WIRE_FIXED32 : type == FR_F64 ? WIRE_FIXED64 : WIRE_VARINT;
    uint32_t field = type == FR_F32                     ? TENSOR_FLOATS
                     : type == FR_F64                   ? TENSOR_DOUBLES
                     : type == FR_I64                   ? TENSOR_INT64S
                     : type == FR_U32 || type == FR_U64 ? TENSOR_UINT64S
                                                        : TENSOR_INT32S;
    int64_t count = proto_repeated(message, field, wire, type_size(type), NULL, error);
    TRY(error->status);
    if ((uint64_t)count != size / type_size(type))
        return wrong_size(tensor, count, "numbers", error);
    TRY(own_storage(model, size, tensor, error));
    proto_repeated(message, field, wire, type_size(type), tensor->data, error);
    return error->status;
}

static fr_status read_strings(OnnxModel *model, Bytes message, Tensor *tensor, fr_error *error) {
    int count = proto_count(message, TENSOR_STRINGS, error);
    TRY(error->status);
    if (count != tensor_count(tensor))
        return wrong_size(tensor, count, "strings", error);
    Pool *pool;
    Tensor declared = *tensor;
    TRY(tensor_allocate_boxed(FR_STRING, declared.rank, declared.shape, tensor, &pool, error));
    TRY(onnx_keep_buffer(model, tensor->buffer, error));
    const String **strings = tensor->data;
    for (ProtoReader r = proto_open(message, error); proto_find(&r, TENSOR_STRINGS);) {
        Bytes bytes = proto_bytes(&r);
        if (!(*strings++ = string_new(pool, (const char *)bytes.at, bytes.size)))
            return fail_memory(error);
    }
    return error->status;
}

static fr_status declare(Bytes message, uint32_t dims_field, fr_type type, Tensor *tensor, size_t *size,
                         fr_error *error) {
    int64_t shape[FR_MAX_RANK], rank = proto_repeated(message, dims_field, WIRE_VARINT, 8, NULL, error);
    if (rank > FR_MAX_RANK)
        return fail(error, FR_LIMIT_EXCEEDED, "it has %lld axes, and the limit is %d", (long long)rank, FR_MAX_RANK);
    proto_repeated(message, dims_field, WIRE_VARINT, 8, shape, error);
    TRY(error->status);
    if (tensor_measure(type, (int)rank, shape, size, error) == FR_INVALID_ARGUMENT)
        error->status = FR_INVALID_MODEL;
    TRY(error->status);
    *tensor = tensor_over(type, (int)rank, shape, NULL);
    return FR_OK;
}

static fr_status read_data(OnnxModel *model, Bytes message, Bytes raw, bool external, size_t size, Tensor *tensor,
                           fr_error *error) {
    if (tensor->type == FR_STRING)
        return read_strings(model, message, tensor, error);
    if (external) {
        Buffer *file;
        size_t offset;
        TRY(onnx_external_data(model, message, size, &file, &offset, error));
        return place_raw(model, file, offset, size, tensor, error);
    }
    if (!raw.size)
        return read_numbers(model, message, size, tensor, error);
    if (raw.size != size)
        return wrong_size(tensor, (int64_t)raw.size, "bytes", error);
    return place_raw(model, model->file, (size_t)(raw.at - model->file->host), size, tensor, error);
}

static fr_status load_dense(OnnxModel *model, Bytes message, Tensor *tensor, fr_error *error) {
    int64_t code = 0;
    bool external = false;
    Bytes raw = {0};
    for (ProtoReader r = proto_open(message, error); proto_next(&r);) {
        if (r.number == TENSOR_TYPE)
            code = proto_integer(&r);
        else if (r.number == TENSOR_RAW)
            raw = proto_bytes(&r);
        else if (r.number == TENSOR_LOCATION)
            external = proto_integer(&r) == 1;
    }
    TRY(error->status);
    fr_type type = onnx_element_type(code);
    if (type == FR_NO_TYPE)
        return fail(error, code ? FR_UNSUPPORTED : FR_INVALID_MODEL, "element type %lld is not supported",
                    (long long)code);
    size_t size;
    TRY(declare(message, TENSOR_DIMS, type, tensor, &size, error));
    size = (size_t)ceil_div((int64_t)size, elements_per_byte(type));
    TRY(read_data(model, message, raw, external, size, tensor, error));
    for (size_t i = 0; type == FR_BOOL && i < size; i++)
        ((uint8_t *)tensor->data)[i] = ((uint8_t *)tensor->data)[i] != 0;
    return FR_OK;
}

/* Indices are [count] row-major positions, or [count, rank] coordinates. -1 if the entry is out of range. */
static int64_t sparse_position(const Tensor *indices, int64_t entry, const Tensor *dense) {
    if (indices->rank == 1) {
        int64_t position = tensor_integer(indices, entry);
        return position < tensor_count(dense) ? position : -1;
    }
    int64_t position = 0;
    for (int axis = 0; axis < dense->rank; axis++) {
        int64_t index = tensor_integer(indices, entry * dense->rank + axis);
        if (index < 0 || index >= dense->shape[axis])
            return -1;
        position = position * dense->shape[axis] + index;
    }
    return position;
}

static fr_status load_sparse(OnnxModel *model, Bytes message, Tensor *dense, fr_error *error) {
    Tensor values = {0}, indices = {0};
    for (ProtoReader r = proto_open(message, error); proto_next(&r);)
        if (r.number == SPARSE_VALUES || r.number == SPARSE_INDICES)
            TRY(load_dense(model, proto_bytes(&r), r.number == SPARSE_VALUES ? &values : &indices, error));
    TRY(error->status);
    if (!type_is_common(values.type) || indices.type != FR_I64)
        return fail(error, FR_UNSUPPORTED, "a sparse tensor must hold plain numbers, at int64 indices");
    size_t size, element = type_size(values.type);
    TRY(declare(message, SPARSE_DIMS, values.type, dense, &size, error));
    if ((model->sparse_bytes += size) > 16 * LIMIT_FOLDED_BYTES)
        return fail(error, FR_LIMIT_EXCEEDED, "a model's sparse tensors may stand for at most 1 GiB");
    const void *stored_indices = indices.data; /* they may be misaligned */
    TRY(own_storage(model, tensor_bytes(&indices), &indices, error));
    memcpy(indices.data, stored_indices, tensor_bytes(&indices));
    if (tensor_count(&indices) != tensor_count(&values) * (indices.rank == 1 ? 1 : dense->rank))
        return fail(error, FR_INVALID_MODEL, "its indices do not match its values");
    TRY(own_storage(model, size, dense, error));
    memset(dense->data, 0, size);
    for (int64_t i = 0; i < tensor_count(&values); i++) {
        int64_t position = sparse_position(&indices, i, dense);
        if (position < 0)
            return fail(error, FR_INVALID_MODEL, "one of its indices is out of range");
        memcpy(tensor_element(dense, position), tensor_element(&values, i), element);
    }
    return FR_OK;
}

fr_status onnx_load_tensor(OnnxModel *model, OnnxTensor *tensor, fr_error *error) {
    if (!tensor->message.at || tensor->value.type != FR_NO_TYPE)
        return FR_OK;
    if ((tensor->sparse ? load_sparse : load_dense)(model, tensor->message, &tensor->value, error) != FR_OK)
        return error_context(error, "tensor '%s'", tensor->name);
    tensor->packed = elements_per_byte(tensor->value.type) > 1;
    return FR_OK;
}

Value *onnx_tensor_value(Builder *b, const OnnxTensor *tensor) {
    const Tensor *stored = &tensor->value;
    if (!tensor->packed || builder_failed(b))
        return builder_tensor(b, stored);
    Tensor unpacked;
    if (tensor_allocate(stored->type, stored->rank, stored->shape, &unpacked, b->error) != FR_OK)
        return NULL;
    int per_byte = elements_per_byte(stored->type), bits = 8 / per_byte;
    const uint8_t *from = stored->data;
    uint8_t *to = unpacked.data;
    for (int64_t i = 0, count = tensor_count(stored); i < count; i++)
        to[i] = (uint8_t)(from[i / per_byte] >> (i % per_byte * bits) & ((1 << bits) - 1));
    Value *value = builder_tensor(b, &unpacked);
    tensor_release(&unpacked);
    return value;
}
