/* A tensor's type, shape, quantisation and contents. Contents that are dense and aligned stay in the file. */
#include "base/limits.h"
#include "formats/tflite/model.h"

#include <math.h>
#include <string.h>

enum { TENSOR_SHAPE, TENSOR_TYPE, TENSOR_BUFFER, TENSOR_QUANTIZATION = 4, TENSOR_IS_VARIABLE, TENSOR_SPARSITY };
enum { TENSOR_SHAPE_SIGNATURE = 7, TENSOR_EXTERNAL_BUFFER = 10, BUFFER_DATA = 0, BUFFER_OFFSET, BUFFER_SIZE };
enum { QUANTIZATION_SCALE = 2, QUANTIZATION_ZERO, QUANTIZATION_DETAILS_TYPE, QUANTIZATION_DETAILS, QUANTIZATION_AXIS };
enum { DETAILS_BLOCKWISE = 2, BLOCKWISE_SCALES = 0, BLOCKWISE_ZEROS, BLOCKWISE_SIZE };
enum { TYPE_INT4 = 17, TYPE_INT2 = 19, TYPE_UINT4 = 20, MOST_SPARSE_GROWTH = 1024 };

static fr_type element_type(int64_t number) {
    static const fr_type types[] = {
        [0] = FR_F32,        [1] = FR_F16,   [2] = FR_I32,        [3] = FR_U8,         [4] = FR_I64,  [6] = FR_BOOL,
        [7] = FR_I16,        [9] = FR_I8,    [10] = FR_F64,       [12] = FR_U64,       [15] = FR_U32, [16] = FR_U16,
        [TYPE_INT4] = FR_I8, [18] = FR_BF16, [TYPE_INT2] = FR_I8, [TYPE_UINT4] = FR_U8};
    return number >= 0 && number < COUNT_OF(types) ? types[number] : FR_NO_TYPE;
}

static void read_shape(LiteReader *r, LiteTensor *tensor) {
    FlatVector shape = flat_vector(tensor->table, TENSOR_SHAPE, 4);
    FlatVector signature = flat_vector(tensor->table, TENSOR_SHAPE_SIGNATURE, 4);
    if (shape.count > FR_MAX_RANK) {
        reader_fail(r, FR_LIMIT_EXCEEDED, "it has more than %d axes", FR_MAX_RANK);
        return;
    }
    tensor->port.rank = tensor->shape.count = shape.count;
    for (int axis = 0; axis < shape.count; axis++) {
        tensor->shape.at[axis] = flat_integer_at(shape, axis);
        bool varies =
            tensor->shape.at[axis] < 0 || (signature.count == shape.count && flat_integer_at(signature, axis) < 0);
        tensor->port.extents[axis] = varies ? -1 : tensor->shape.at[axis];
    }
}

static void read_quantization(LiteReader *r, LiteTensor *tensor) {
    FlatTable table = flat_table(tensor->table, TENSOR_QUANTIZATION);
    FlatVector scale_list = flat_vector(table, QUANTIZATION_SCALE, 4),
               zero_list = flat_vector(table, QUANTIZATION_ZERO, 8);
    int count = scale_list.count;
    if (flat_integer(table, QUANTIZATION_DETAILS_TYPE, 1, 0))
        reader_fail(r, FR_UNSUPPORTED, "it is quantised in a custom way: quantise it per channel or in blocks");
    if (!count || !type_is_integer(tensor->port.type) || (count == 1 && flat_float_at(scale_list, 0) == 0))
        return;
    float *scales = READER_ARRAY(r, float, count);
    int64_t *zeros = READER_ARRAY(r, int64_t, count);
    for (int i = 0; zeros && i < count; i++) {
        scales[i] = flat_float_at(scale_list, i);
        zeros[i] = zero_list.count ? flat_integer_at(zero_list, zero_list.count == 1 ? 0 : i) : 0;
        if (!isfinite(scales[i]) || scales[i] < 0 || (double)zeros[i] < type_lowest(tensor->port.type) ||
            (double)zeros[i] > type_highest(tensor->port.type))
            reader_fail(r, FR_INVALID_MODEL, "a scale or zero point is out of range");
    }
    /* Old converters give a bias the axis of its weights. */
    int64_t axis = count == 1 || tensor->shape.count == 1 ? 0 : flat_integer(table, QUANTIZATION_AXIS, 4, 0);
    if (count > 1 && (axis < 0 || axis >= tensor->shape.count || tensor->shape.at[axis] != count))
        reader_fail(r, FR_INVALID_MODEL, "its %d scales do not match axis %lld", count, (long long)axis);
    if (!reader_failed(r))
        tensor->quantization = (LiteQuantization){count, (int)axis, scales, zeros};
}

/* A model of more than 2 GB keeps its buffers after the FlatBuffer. */
static Bytes stored_bytes(LiteReader *r, const LiteTensor *tensor) {
    int64_t index = flat_integer(tensor->table, TENSOR_BUFFER, 4, 0);
    if (flat_integer(tensor->table, TENSOR_EXTERNAL_BUFFER, 4, 0))
        reader_fail(r, FR_UNSUPPORTED, "its contents are in another file: convert the model with its weights inside");
    if (!index && !r->buffers.count)
        return (Bytes){0};
    FlatTable buffer = flat_table_at(r->buffers, index);
    uint64_t offset = (uint64_t)flat_integer(buffer, BUFFER_OFFSET, 8, 0);
    return offset > 1 ? flat_range(&r->file, offset, (uint64_t)flat_integer(buffer, BUFFER_SIZE, 8, 0))
                      : flat_bytes(buffer, BUFFER_DATA);
}

static bool give_storage(LiteReader *r, Tensor *tensor, size_t bytes) {
    Buffer *buffer = NULL;
    if (buffer_allocate(bytes, &buffer, r->file.error) != FR_OK)
        return false;
    if (!VECTOR_PUSH(&r->model->buffers, buffer)) {
        buffer_release(buffer);
        return reader_fail(r, FR_OUT_OF_MEMORY, "out of host memory");
    }
    tensor_place(tensor, buffer, 0);
    memset(tensor->data, 0, bytes);
    return true;
}

/* Low bits first. */
static void unpack(int8_t *codes, size_t count, const unsigned char *packed, size_t bits, bool is_signed) {
    int mask = (1 << bits) - 1, sign = is_signed << (bits - 1);
    for (size_t i = 0; i < count; i++)
        codes[i] = (int8_t)(((packed[i * bits / 8] >> (i * bits % 8) & mask) ^ sign) - sign);
}

static void fill_dense(LiteReader *r, Tensor *contents, size_t bytes, Bytes stored, size_t packed_bits) {
    size_t needed = packed_bits ? (bytes * packed_bits + 7) / 8 : bytes;
    Buffer *file = r->model->buffers.at[0];
    if (stored.size < needed)
        reader_fail(r, FR_INVALID_MODEL, "%s takes %zu bytes, but has %zu", tensor_label(contents).chars, needed,
                    stored.size);
    else if (bytes && !packed_bits && contents->type != FR_BOOL)
        tensor_place(contents, file, stored.at - file->host);
    else if (!give_storage(r, contents, bytes) || !bytes)
        return;
    else if (packed_bits)
        unpack(contents->data, bytes, stored.at, packed_bits, contents->type == FR_I8);
    else
        for (size_t i = 0; i < bytes; i++)
            ((unsigned char *)contents->data)[i] = contents->type == FR_BOOL ? stored.at[i] != 0 : stored.at[i];
}

static void read_contents(LiteReader *r, LiteTensor *tensor) {
    Bytes stored = stored_bytes(r, tensor);
    bool is_empty = false;
    for (int axis = 0; axis < tensor->shape.count; axis++)
        is_empty |= tensor->port.extents[axis] == 0;
    FlatTable sparsity = flat_table(tensor->table, TENSOR_SPARSITY);
    size_t bytes = 0, packed_bits = (size_t)tensor->packed_bits;
    if ((!stored.size && !is_empty && !sparsity.at) || !tensor->port.type || reader_failed(r) ||
        tensor_measure(tensor->port.type, tensor->shape.count, tensor->shape.at, &bytes, r->file.error) != FR_OK)
        return;
    tensor->constant = tensor_over(tensor->port.type, tensor->shape.count, tensor->shape.at, NULL);
    if (!sparsity.at)
        fill_dense(r, &tensor->constant, bytes, stored, packed_bits);
    else if (packed_bits || tensor->port.type == FR_BOOL)
        reader_fail(r, FR_UNSUPPORTED, "a sparse tensor of this type is not supported");
    else if (bytes > LIMIT_FOLDED_BYTES + stored.size * MOST_SPARSE_GROWTH)
        reader_fail(r, FR_LIMIT_EXCEEDED, "%s is too large for what is stored of it",
                    tensor_label(&tensor->constant).chars);
    else if (give_storage(r, &tensor->constant, bytes))
        lite_densify(r, sparsity, stored, &tensor->constant);
}

static void read_complex(LiteReader *r, LiteTensor *tensor, fr_type part) {
    Ints shape = tensor->shape;
    Bytes stored = stored_bytes(r, tensor);
    size_t bytes;
    if (!stored.size || shape.count == FR_MAX_RANK || reader_failed(r))
        return;
    shape.at[shape.count++] = 2;
    if (tensor_measure(part, shape.count, shape.at, &bytes, r->file.error) != FR_OK)
        return;
    tensor->constant = tensor_over(part, shape.count, shape.at, NULL);
    fill_dense(r, &tensor->constant, bytes, stored, 0);
}

/* A matrix of signed nibbles, with a tensor of scales for the blocks of its rows. */
static void read_blocks(LiteReader *r, LiteGraph *graph, LiteTensor *tensor, FlatTable details) {
    int64_t index = flat_integer(details, BLOCKWISE_SCALES, 4, 0), size = flat_integer(details, BLOCKWISE_SIZE, 4, 0);
    if (tensor->shape.count != 2 || size <= 0 || size % 2 || tensor->shape.at[0] <= 0 || tensor->shape.at[1] <= 0 ||
        tensor->shape.at[1] % size || index < 0 || index >= graph->tensor_count ||
        flat_integer(graph->tensors[index].table, TENSOR_TYPE, 1, 0) == TYPE_INT4) {
        reader_fail(r, FR_INVALID_MODEL, "its blocks do not fit it");
        return;
    }
    if (flat_integer(details, BLOCKWISE_ZEROS, 4, 0) > 0)
        reader_fail(r, FR_UNSUPPORTED, "blocks with zero points are not supported");
    lite_load_tensor(r, graph, &graph->tensors[index]);
    const Tensor *scales = &graph->tensors[index].constant;
    int64_t shape[] = {tensor->shape.at[0], tensor->shape.at[1] / size, size / 2};
    size_t bytes = as_size((uint64_t)(shape[0] * shape[1] * shape[2]));
    Bytes stored = stored_bytes(r, tensor);
    if (!type_is_float(scales->type) || tensor_count(scales) != shape[0] * shape[1] || stored.size < bytes)
        reader_fail(r, FR_INVALID_MODEL, "it lacks codes or scales");
    tensor->constant = tensor_over(FR_U8, 3, shape, NULL);
    if (reader_failed(r) || !give_storage(r, &tensor->constant, bytes))
        return;
    for (size_t i = 0; i < bytes; i++)
        ((unsigned char *)tensor->constant.data)[i] = stored.at[i] ^ 0x88; /* each nibble plus 8 */
    tensor->block_scales = *scales;
    tensor->port.type = FR_F32;
}

enum { TYPE_COMPLEX64 = 8, TYPE_COMPLEX128 = 11 };

void lite_load_tensor(LiteReader *r, LiteGraph *graph, LiteTensor *tensor) {
    if (tensor->is_loaded || reader_failed(r))
        return;
    tensor->is_loaded = true;
    int64_t type_number = flat_integer(tensor->table, TENSOR_TYPE, 1, 0);
    tensor->port.type = element_type(type_number);
    tensor->packed_bits = type_number == TYPE_INT4 || type_number == TYPE_UINT4 ? 4 : type_number == TYPE_INT2 ? 2 : 0;
    tensor->is_complex = type_number == TYPE_COMPLEX64 || type_number == TYPE_COMPLEX128;
    tensor->is_variable = flat_integer(tensor->table, TENSOR_IS_VARIABLE, 1, 0);
    read_shape(r, tensor);
    FlatTable quantization = flat_table(tensor->table, TENSOR_QUANTIZATION);
    if (type_number == TYPE_INT4 && flat_integer(quantization, QUANTIZATION_DETAILS_TYPE, 1, 0) == DETAILS_BLOCKWISE) {
        read_blocks(r, graph, tensor, flat_table(quantization, QUANTIZATION_DETAILS));
    } else if (tensor->is_complex) {
        read_complex(r, tensor, type_number == TYPE_COMPLEX64 ? FR_F32 : FR_F64);
    } else {
        read_quantization(r, tensor);
        if (tensor->quantization.count && !tensor->port.type)
            reader_fail(r, FR_UNSUPPORTED, "its codes have type %lld, which is not supported", (long long)type_number);
        read_contents(r, tensor);
    }
    if (reader_failed(r))
        error_context(r->file.error, "tensor '%s'", tensor->port.name);
}
