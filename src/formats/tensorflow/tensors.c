/* Tensors in a file. Those that are stored whole and aligned stay in it. */
#include "formats/tensorflow/model.h"

#include "base/limits.h"
#include "formats/tf_ops/complex.h"

#include <string.h>

enum { TENSOR_TYPE = 1, TENSOR_SHAPE = 2, TENSOR_CONTENT = 4 };

/* Complex numbers are pairs along one more axis. */
static Tensor described(Loader *l, int64_t data_type, Bytes shape_proto, size_t *bytes) {
    fr_type part = tf_part_type(data_type), type = part ? part : tf_data_type(data_type);
    TfIntegers shape = tf_parse_shape(shape_proto, &l->model->pool, l->error);
    int64_t extents[FR_MAX_RANK] = {0};
    if (part && shape.count >= 0 && shape.count < FR_MAX_RANK) {
        for (int axis = 0; axis <= shape.count; axis++)
            extents[axis] = axis < shape.count ? shape.at[axis] : 2;
        shape = (TfIntegers){shape.count + 1, extents};
    } else if (part) {
        return (Tensor){0};
    }
    if (!type_is_common(type) || loader_failed(l) ||
        tensor_measure(type, shape.count, shape.at, bytes, l->error) != FR_OK)
        return (Tensor){0};
    return tensor_over(type, shape.count, shape.at, NULL);
}

static bool give_storage(Loader *l, Tensor *tensor, size_t bytes) {
    Buffer *buffer = NULL;
    if (loader_failed(l) || buffer_allocate(bytes, &buffer, l->error) != FR_OK || !loader_keep(l, buffer))
        return false;
    tensor_place(tensor, buffer, 0);
    return true;
}

static void normalise_bools(const Tensor *tensor, size_t bytes) {
    unsigned char *flags = tensor->data;
    for (size_t i = 0; tensor->type == FR_BOOL && i < bytes; i++)
        flags[i] = flags[i] != 0;
}

Tensor tf_tensor_in_file(Loader *l, int64_t data_type, Bytes shape_proto, Buffer *file, Bytes data) {
    size_t bytes = 0;
    Tensor tensor = described(l, data_type, shape_proto, &bytes);
    if (!tensor.type)
        return tensor;
    if (bytes != data.size) {
        loader_fail(l, FR_INVALID_MODEL, "%s takes %zu bytes, but has %zu", tensor_label(&tensor).chars, bytes,
                    data.size);
    } else if (tensor.type != FR_BOOL) {
        tensor_place(&tensor, file, data.at - file->host);
    } else if (give_storage(l, &tensor, bytes)) {
        memcpy(tensor.data, data.at, bytes);
        normalise_bools(&tensor, bytes);
    }
    return tensor;
}

/* The numbers are listed one by one. The last stands for all that are left out, and zero if there are none. */
static Tensor listed_tensor(Loader *l, Bytes message, Tensor tensor, size_t bytes, bool is_complex) {
    enum { COMPLEX64_VALUES = 9, COMPLEX128_VALUES = 12 };
    static const uint32_t fields[TYPE_COUNT] = {
        [FR_F32] = 5,  [FR_F64] = 6,   [FR_I32] = 7,  [FR_I16] = 7,   [FR_I8] = 7,   [FR_U8] = 7,  [FR_U16] = 7,
        [FR_I64] = 10, [FR_BOOL] = 11, [FR_F16] = 13, [FR_BF16] = 13, [FR_U32] = 16, [FR_U64] = 17};
    WireType wire = tensor.type == FR_F32 ? WIRE_FIXED32 : tensor.type == FR_F64 ? WIRE_FIXED64 : WIRE_VARINT;
    uint32_t field = !is_complex ? fields[tensor.type] : tensor.type == FR_F32 ? COMPLEX64_VALUES : COMPLEX128_VALUES;
    size_t part = type_size(tensor.type), size = part << is_complex;
    size_t listed = as_size((uint64_t)proto_repeated(message, field, wire, part, NULL, l->error) * part);
    if (listed % size)
        loader_fail(l, FR_INVALID_MODEL, "%s lists half a number", tensor_label(&tensor).chars);
    if (listed > bytes && bytes)
        loader_fail(l, FR_INVALID_MODEL, "%s lists too many values", tensor_label(&tensor).chars);
    if (listed <= size && bytes > size) {
        memset(tensor.strides, 0, (size_t)(tensor.rank - is_complex) * sizeof *tensor.strides);
        bytes = size;
    }
    if (bytes > listed + LIMIT_FOLDED_BYTES)
        loader_fail(l, FR_LIMIT_EXCEEDED, "%s lists too few values", tensor_label(&tensor).chars);
    if (!give_storage(l, &tensor, bytes) || !bytes)
        return tensor;
    unsigned char *data = memset(tensor.data, 0, size);
    proto_repeated(message, field, wire, part, data, l->error);
    for (size_t at = listed; listed && at < bytes; at += size)
        memcpy(data + at, data + listed - size, size);
    normalise_bools(&tensor, bytes);
    return tensor;
}

Tensor tf_read_tensor(Loader *l, Bytes tensor_proto) {
    int64_t data_type = tf_integer_field(tensor_proto, TENSOR_TYPE, l->error);
    Bytes shape = tf_field(tensor_proto, TENSOR_SHAPE, l->error),
          content = tf_field(tensor_proto, TENSOR_CONTENT, l->error);
    if (content.size)
        return tf_tensor_in_file(l, data_type, shape, l->file, content);
    size_t bytes = 0;
    Tensor tensor = described(l, data_type, shape, &bytes);
    return tensor.type ? listed_tensor(l, tensor_proto, tensor, bytes, tf_part_type(data_type)) : tensor;
}
