/* Constants as literals and variables. Views of one memory share one file. */
#include "formats/nnef/write/writer.h"
#include "tensor/boxed.h"

#include <math.h>

typedef struct StorageKey {
    const void *data, *scales;
    int64_t type, count;
    int64_t shape[FR_MAX_RANK], strides[FR_MAX_RANK]; /* unless a reshape can stand for them */
} StorageKey;

static const Variable *store(Sheet *sheet, const Tensor *data, const Tensor *scales, bool any_shape, const char *wish) {
    Writer *writer = sheet->writer;
    StorageKey key = {data->data, scales ? scales->data : NULL, data->type, tensor_count(data), {0}, {0}};
    key.count = any_shape ? key.count : -1 - data->rank;
    for (int axis = 0; !any_shape && axis < data->rank; axis++) {
        key.shape[axis] = data->shape[axis];
        key.strides[axis] = data->strides[axis];
    }
    Variable *variable = map_get(&writer->stored, &key, sizeof key);
    if (variable)
        return variable;
    if (!(variable = writer_allocate(writer, 1, sizeof *variable)))
        return NULL;
    *variable = (Variable){new_label(writer, wish ? wish : sheet->stem), *data, scales ? *scales : (Tensor){0}};
    writer_put(writer, &writer->stored, &key, sizeof key, variable);
    if (!VECTOR_PUSH(&writer->variables, variable))
        writer_fail(writer, FR_OUT_OF_MEMORY, "out of host memory");
    writer->needs[NEEDS_EXTENSION] |= !dat_type_is_portable(data->type);
    writer->needs[NEEDS_CORE] |= scales || data->type == FR_STRING;
    return variable;
}

static Shape declared_shape(const Variable *variable) {
    const Tensor *data = &variable->data;
    return variable->scales.type ? *SHAPE(DIM(data->shape[0]), DIM(data->shape[1] * block_format(SAVED_BLOCKS)->values))
                                 : shape_of_extents(data->rank, data->shape);
}

static const char *declaration(Sheet *sheet, const Variable *variable) {
    if (!variable)
        return "";
    fr_type type = variable->scales.type ? FR_F32 : variable->data.type;
    Shape shape = declared_shape(variable);
    return writer_printf(sheet->writer, "variable<%s>(label = \"%s\", shape = %s)",
                         type == FR_BOOL         ? "logical"
                         : type_is_integer(type) ? "integer"
                                                 : "scalar",
                         variable->label, text_of_shape(sheet, &shape));
}

static const char *emit_variable(Sheet *sheet, const Variable *variable) {
    const char *stem = sheet->stem;
    sheet->stem = variable ? variable->label : stem;
    const char *name = emit(sheet, "%s", declaration(sheet, variable));
    sheet->stem = stem;
    return name;
}

const char *q4_0_operand(Sheet *sheet, const Value *codes, const Value *scales) {
    return emit_variable(sheet, store(sheet, codes->constant, scales->constant, false, codes->name));
}

/* The view with its longest strides first, and the order that undoes that. Axes of extent 1 keep their places. */
static Tensor in_storage_order(const Tensor *view, int *order) {
    Tensor sorted = *view;
    int places[FR_MAX_RANK], count = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        order[axis] = axis;
        if (view->shape[axis] != 1)
            places[count++] = axis;
    }
    for (int i = 0; i < count; i++) {
        int64_t stride = view->strides[places[i]];
        int longer = 0;
        for (int k = 0; k < count; k++)
            longer += view->strides[places[k]] > stride || (view->strides[places[k]] == stride && k < i);
        order[places[i]] = places[longer];
        sorted.shape[places[longer]] = view->shape[places[i]];
        sorted.strides[places[longer]] = stride;
    }
    return sorted;
}

static const char *stored_operand(Sheet *sheet, const Tensor *tensor, const char *wish) {
    int order[FR_MAX_RANK];
    Tensor sorted = in_storage_order(tensor, order);
    if (!tensor->rank || !tensor_count(tensor) || !tensor_is_dense(&sorted))
        return emit_variable(sheet, store(sheet, tensor, NULL, false, wish));
    const Variable *variable = store(sheet, &sorted, NULL, true, wish);
    const char *name = emit_variable(sheet, variable);
    Shape shape = shape_of_extents(sorted.rank, sorted.shape);
    if (variable && !tensor_same_shape(&variable->data, &sorted))
        name = emit(sheet, "reshape(%s, shape = %s)", name, text_of_shape(sheet, &shape));
    return emit_transpose(sheet, name, tensor->rank, order);
}

static const char *container_operand(Sheet *sheet, const Tensor *container, const char *wish) {
    if (container->type == FR_MAP || container->rank) {
        writer_fail(sheet->writer, FR_UNSUPPORTED, "a constant %s cannot be saved", tensor_label(container).chars);
        return "";
    }
    const Items *items = *(const Items *const *)container->data;
    Text list = {0};
    for (int i = 0; i < items->count; i++)
        text_printf(&list, "%s%s", i ? ", " : "", constant_operand(sheet, &items->at[i], wish));
    const char *type = text_of_type(sheet, container->type);
    return emit(sheet, EXTENSION_PREFIX "%s([%s], type = %s)", op_pack.name, writer_take(sheet->writer, &list), type);
}

const char *constant_operand(Sheet *sheet, const Tensor *tensor, const char *wish) {
    if (tensor->type == FR_F32 && tensor->rank == 0 && isfinite(tensor_real(tensor, 0)))
        return text_of_real(sheet->writer, tensor_real(tensor, 0));
    if (type_is_boxed(tensor->type) && tensor->type != FR_STRING)
        return container_operand(sheet, tensor, wish);
    Tensor compact = *tensor;
    for (int axis = 0; axis < tensor->rank && tensor_count(tensor); axis++)
        compact.shape[axis] = tensor->strides[axis] ? tensor->shape[axis] : 1;
    const char *name = stored_operand(sheet, &compact, wish);
    Shape shape = shape_of_extents(tensor->rank, tensor->shape);
    return tensor_same_shape(&compact, tensor) ? name : emit_broadcast(sheet, name, &shape);
}

static bool is_plain_text(const String *string) {
    bool plain = true;
    for (size_t i = 0; i < string->length; i++)
        plain &= string->chars[i] >= ' ' && string->chars[i] <= '~';
    return plain;
}

const char *constant_inline(Sheet *sheet, const Tensor *tensor, const char *wish) {
    const String *string = tensor->type == FR_STRING && !tensor->rank ? *(const String *const *)tensor->data : NULL;
    if (string && is_plain_text(string))
        return text_of_string(sheet->writer, string->chars);
    if (type_is_boxed(tensor->type) && tensor->type != FR_STRING)
        writer_fail(sheet->writer, FR_UNSUPPORTED, "the property '%s' cannot be saved", wish);
    return declaration(sheet, store(sheet, tensor, NULL, false, wish));
}

/* u8 [rows, blocks, bytes of a block] */
static fr_status interleave_blocks(const Variable *variable, Tensor *blocks, fr_error *error) {
    const BlockFormat *format = block_format(SAVED_BLOCKS);
    const Tensor *codes = &variable->data;
    int64_t shape[] = {codes->shape[0], codes->shape[1], format->bytes};
    TRY(tensor_allocate(FR_U8, 3, shape, blocks, error));
    Tensor scale_field = tensor_over(FR_F16, 2, shape, blocks->data), code_field = *blocks;
    for (int axis = 0; axis < 2; axis++)
        scale_field.strides[axis] = blocks->strides[axis] / 2;
    TRY(tensor_slice(&code_field, 2, format->low.offset, codes->shape[2], 1, error));
    tensor_copy(&scale_field, &variable->scales);
    tensor_copy(&code_field, codes);
    return FR_OK;
}

static fr_status add_file(const Variable *variable, const StoredTensor *stored, Text *strings, Archive *archive,
                          fr_error *error) {
    Piece contents = {stored->data.data, tensor_bytes(&stored->data)};
    if (stored->data.type == FR_STRING) {
        dat_add_strings(&stored->data, strings);
        TRY(text_status(strings, error));
        contents = (Piece){strings->chars, strings->length};
    }
    unsigned char header[DAT_HEADER_BYTES];
    TRY(dat_header(stored, contents.size, header, error));
    return archive_add(archive, label_printf("%s.dat", variable->label).chars, (Piece){header, sizeof header}, contents,
                       false, error);
}

fr_status write_variables(const Writer *writer, Archive *archive, fr_error *error) {
    fr_status status = FR_OK;
    for (int i = 0; i < writer->variables.count && status == FR_OK; i++) {
        const Variable *variable = writer->variables.at[i];
        Shape shape = declared_shape(variable);
        StoredTensor stored = {.format = variable->scales.type ? block_format(SAVED_BLOCKS) : NULL, .rank = shape.rank};
        Text strings = {0};
        shape_extents(&shape, stored.shape);
        status = stored.format ? interleave_blocks(variable, &stored.data, error)
                               : tensor_densify(&variable->data, &stored.data, error);
        if (status == FR_OK)
            status = add_file(variable, &stored, &strings, archive, error);
        text_free(&strings);
        tensor_release(&stored.data);
    }
    return status;
}
