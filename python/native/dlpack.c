/* Tensors to and from the capsules of the DLPack protocol, sharing memory. */
#include "native.h"

#include <stdlib.h>
#include <string.h>

#define FRESH_CAPSULE "dltensor"
#define USED_CAPSULE "used_dltensor"

/* The layout of DLPack's DLManagedTensor, which every consumer takes. */
typedef struct Exchange {
    void *data;
    int32_t device_kind, device_index;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
    void *context;
    void (*deleter)(struct Exchange *exchange);
} Exchange;

enum { CODE_INT = 0, CODE_UINT = 1, CODE_FLOAT = 2, CODE_BFLOAT = 4, CODE_BOOL = 6 };

static const uint8_t codes[FR_F64 + 1] = {
    [FR_BOOL] = CODE_BOOL, [FR_I8] = CODE_INT,    [FR_I16] = CODE_INT,     [FR_I32] = CODE_INT,  [FR_I64] = CODE_INT,
    [FR_U8] = CODE_UINT,   [FR_U16] = CODE_UINT,  [FR_U32] = CODE_UINT,    [FR_U64] = CODE_UINT, [FR_F16] = CODE_FLOAT,
    [FR_F32] = CODE_FLOAT, [FR_F64] = CODE_FLOAT, [FR_BF16] = CODE_BFLOAT,
};

static void release_exchange(void *context) {
    Exchange *exchange = context;
    if (exchange->deleter)
        exchange->deleter(exchange);
}

static PyObject *from_dlpack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    fr_device *device;
    Exchange *exchange;
    if (!PyArg_ParseTuple(arguments, "OO&", &capsule, as_device, &device) ||
        !(exchange = PyCapsule_GetPointer(capsule, FRESH_CAPSULE)))
        return NULL;
    fr_type type = FR_F64;
    while (type != FR_NO_TYPE && (codes[type] != exchange->code || 8 * fr_type_size(type) != exchange->bits))
        type--;
    if (type == FR_NO_TYPE || exchange->lanes != 1)
        return raise_error(&(fr_error){FR_INVALID_INPUT, "the array's element type cannot pass through DLPack"});
    fr_error error;
    fr_tensor *tensor;
    fr_status status = fr_tensor_wrap(device, (char *)exchange->data + exchange->byte_offset, type, exchange->rank,
                                      exchange->shape, exchange->strides, release_exchange, exchange, &tensor, &error);
    if (status == FR_OK)
        PyCapsule_SetName(capsule, USED_CAPSULE);
    return tensor_capsule(status, tensor, &error);
}

/* It holds a view and no Python object, so a consumer may delete it on any thread. */
static void delete_export(Exchange *exchange) {
    fr_tensor_free(exchange->context);
    free(exchange);
}

static void destroy_unless_used(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, FRESH_CAPSULE))
        delete_export(PyCapsule_GetPointer(capsule, FRESH_CAPSULE));
}

static Exchange export_of(fr_tensor *view, int device_kind, int device_index) {
    int64_t offset;
    char *on_device = fr_tensor_buffer(view, &offset);
    fr_type type = fr_tensor_type(view);
    return (Exchange){.data = on_device ? on_device + offset : fr_tensor_data(view),
                      .device_kind = device_kind,
                      .device_index = device_index,
                      .rank = fr_tensor_rank(view),
                      .code = codes[type],
                      .bits = (uint8_t)(8 * fr_type_size(type)),
                      .lanes = 1,
                      .shape = (int64_t *)fr_tensor_shape(view),
                      .strides = (int64_t *)fr_tensor_strides(view),
                      .context = view,
                      .deleter = delete_export};
}

static PyObject *to_dlpack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_tensor *tensor, *view;
    int device_kind, device_index;
    if (!PyArg_ParseTuple(arguments, "O&(ii)", as_tensor, &tensor, &device_kind, &device_index))
        return NULL;
    if (fr_tensor_type(tensor) > FR_F64)
        return PyErr_Format(PyExc_BufferError, "%s cannot pass through DLPack", fr_type_name(fr_tensor_type(tensor)));
    fr_error error;
    if (fr_tensor_broadcast(tensor, fr_tensor_rank(tensor), fr_tensor_shape(tensor), &view, &error) != FR_OK)
        return raise_error(&error);
    Exchange *exchange = malloc(sizeof *exchange);
    PyObject *capsule = exchange ? PyCapsule_New(exchange, FRESH_CAPSULE, destroy_unless_used) : PyErr_NoMemory();
    if (exchange && capsule) {
        *exchange = export_of(view, device_kind, device_index);
    } else {
        fr_tensor_free(view);
        free(exchange);
    }
    return capsule;
}

PyMethodDef dlpack_functions[] = {
    FUNCTION(from_dlpack, METH_VARARGS),
    FUNCTION(to_dlpack, METH_VARARGS),
    {0},
};
