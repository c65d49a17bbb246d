/* Constants that a kernel keeps in a form of its own. */
#include "gpu/codegen/specialization.h"
#include "gpu/pieces.h"
#include "tensor/mapped_files.h"

static fr_status upload_dense(Device *device, const Tensor *dense, Buffer **buffer, fr_error *error) {
    const Backend *backend = device->backend;
    Stream *stream;
    TRY(backend->open_stream(device, NULL, &stream, error));
    Buffer *made = NULL;
    fr_status status = backend->allocate(device, tensor_bytes(dense), MEMORY_DEVICE, &made, error);
    if (status == FR_OK)
        status = backend->upload(stream, made, 0, dense->data, tensor_bytes(dense), error);
    if (status == FR_OK)
        status = backend->finish(stream, error);
    backend->close_stream(stream);
    if (status == FR_OK)
        *buffer = made;
    else
        buffer_release(made);
    return status;
}

static fr_status upload_reordered(Device *device, const Tensor *constant, const Operand *order, Buffer **buffer,
                                  fr_error *error) {
    Tensor view = *constant, dense;
    for (int axis = 0; axis < view.rank; axis++) {
        view.shape[axis] = order->shape.at[axis].value;
        view.strides[axis] = order->strides[axis].value;
    }
    Digest key = weights_key("device dense");
    weights_key_add(device->weights, &key, &view);
    if ((*buffer = weights_find(device->weights, &key)))
        return FR_OK;
    TRY(tensor_densify(&view, &dense, error));
    fr_status status = upload_dense(device, &dense, buffer, error);
    tensor_release(&dense);
    tensor_drop_pages(constant);
    return status != FR_OK || weights_keep(device->weights, &key, *buffer) ? status : fail_memory(error);
}

Operand codegen_repacked(Codegen *gen, const Node *node, int index, int from, int to) {
    const Value *value = node->inputs[index];
    Operand input = operand_input(node, index), moved = operand_move_axis(&input, from, to);
    Repacked *kept = gen->repacked;
    if (!kept->buffer && gen->has_constants && value->kind == VALUE_CONSTANT && tensor_count(value->constant) > 0 &&
        gen->error->status == FR_OK) {
        kept->index = index;
        (void)upload_reordered(&gen->device->base, value->constant, &moved, &kept->buffer, gen->error);
    }
    if (!kept->buffer || kept->index != index)
        return input;
    Operand packed = operand_of_buffer(input.type, &moved.shape, kept->buffer);
    return operand_move_axis(&packed, to, from);
}

typedef struct Packing {
    const PackedCodes *codes;
    BlockMatrix matrix;
} Packing;

static void write_row(const void *context, int64_t number, void *to) {
    const Packing *packing = context;
    packed_codes_write(packing->codes, &packing->matrix, number, to);
}

static fr_status upload_codes(Device *device, const Node *node, Repacked *kept, fr_error *error) {
    Packing packing = {&kept->codes, block_matrix_of(node, NULL)};
    kept->codes = packed_codes_describe(&packing.matrix, 1);
    Digest key = weights_key("device codes");
    block_matrix_key(device->weights, &key, node);
    if (!(kept->buffer = weights_find(device->weights, &key))) {
        Pieces rows = {packing.matrix.rows, (size_t)kept->codes.band_bytes, write_row, &packing, 0};
        TRY(device->backend->allocate(device, kept->codes.bytes, MEMORY_DEVICE, &kept->buffer, error));
        Uploader uploader = {.device = device};
        fr_status status = upload_pieces(&uploader, &rows, kept->buffer, error);
        uploader_close(&uploader);
        TRY(status);
        if (!weights_keep(device->weights, &key, kept->buffer))
            return fail_memory(error);
    }
    block_matrix_packed(device->weights, node);
    return FR_OK;
}

const PackedCodes *codegen_packed_codes(Codegen *gen, const Node *node, Operand *buffer) {
    Repacked *kept = gen->repacked;
    if (!kept->codes.bytes)
        (void)upload_codes(&gen->device->base, node, kept, gen->error->status ? &(fr_error){0} : gen->error);
    *buffer = operand_of_buffer(FR_U8, &(Shape){1, {DIM((int64_t)kept->codes.bytes)}}, kept->buffer);
    return &kept->codes;
}
