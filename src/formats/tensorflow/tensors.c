/* Tensors in a file. Those that are stored whole and aligned stay in it. */
#include "formats/tensorflow/model.h"

#include "base/limits.h"

#include <string.h>

enum { TENSOR_TYPE = 1, TENSOR_SHAPE = 2, TENSOR_CONTENT = 4 };

static Tensor described(Loader *l, int64_t data_type, Bytes shape_proto, size_t *bytes) {
    fr_type type = tf_data_type(data_type);
    TfIntegers shape = tf_parse_shape(shape_proto, &l->model->pool, l->error);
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
static Tensor listed_tensor(Loader *l, Bytes message, Tensor tensor, size_t bytes) {
    static const uint32_t fields[TYPE_COUNT] = {
        [FR_F32] = 5,  [FR_F64] = 6,   [FR_I32] = 7,  [FR_I16] = 7,   [FR_I8] = 7,   [FR_U8] = 7,  [FR_U16] = 7,
        [FR_I64] = 10, [FR_BOOL] = 11, [FR_F16] = 13, [FR_BF16] = 13, [FR_U32] = 16, [FR_U64] = 17};
    WireType wire = tensor.type == FR_F32 ? WIRE_FIXED32 : tensor.type == FR_F64 ? WIRE_FIXED64 : WIRE_VARINT;
    size_t size = type_size(tensor.type);
    size_t listed = (size_t)proto_repeated(message, fields[tensor.type], wire, size, NULL, l->error) * size;
    if (listed > bytes && bytes)
        loader_fail(l, FR_INVALID_MODEL, "%s lists too many values", tensor_label(&tensor).chars);
    if (listed <= size && bytes > size) {
        memset(tensor.strides, 0, sizeof tensor.strides);
        bytes = size;
    }
    if (bytes > listed + LIMIT_FOLDED_BYTES)
        loader_fail(l, FR_LIMIT_EXCEEDED, "%s lists too few values", tensor_label(&tensor).chars);
    if (!give_storage(l, &tensor, bytes) || !bytes)
        return tensor;
    unsigned char *data = memset(tensor.data, 0, size);
    proto_repeated(message, fields[tensor.type], wire, size, data, l->error);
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
    return tensor.type ? listed_tensor(l, tensor_proto, tensor, bytes) : tensor;
}
