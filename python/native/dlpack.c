/* Tensors to and from the capsules of the DLPack protocol, sharing memory. */
#include "native.h"

#include <stdlib.h>
#include <string.h>

#define FRESH_CAPSULE "dltensor"
#define USED_CAPSULE "used_dltensor"
#define FRESH_VERSIONED "dltensor_versioned"
#define USED_VERSIONED "used_dltensor_versioned"

/* The layouts of DLPack's DLTensor, DLManagedTensor and DLManagedTensorVersioned. */
typedef struct Array {
    void *data;
    int32_t device_kind, device_index;
    int32_t rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} Array;

typedef struct Exchange {
    Array array;
    void *context;
    void (*deleter)(struct Exchange *exchange);
} Exchange;

typedef struct Versioned {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct Versioned *versioned);
    uint64_t flags;
    Array array;
} Versioned;

enum { MAJOR_VERSION = 1, FLAG_READ_ONLY = 1, FLAG_COPIED = 2 };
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

static void release_versioned(void *context) {
    Versioned *versioned = context;
    if (versioned->deleter)
        versioned->deleter(versioned);
}

static PyObject *from_dlpack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    fr_device *device;
    int will_write;
    if (!PyArg_ParseTuple(arguments, "OO&p", &capsule, as_device, &device, &will_write))
        return NULL;
    bool is_versioned = PyCapsule_IsValid(capsule, FRESH_VERSIONED);
    void *owner = PyCapsule_GetPointer(capsule, is_versioned ? FRESH_VERSIONED : FRESH_CAPSULE);
    if (!owner)
        return NULL;
    const Versioned *versioned = is_versioned ? owner : NULL;
    if (versioned && versioned->major != MAJOR_VERSION)
        return raise_error(&(fr_error){FR_INVALID_INPUT, "the array's version of DLPack is not 1"});
    if (versioned && will_write && versioned->flags & (FLAG_READ_ONLY | FLAG_COPIED))
        return raise_error(&(fr_error){FR_INVALID_INPUT, "the array is read-only, so it cannot take an output"});
    const Array *array = versioned ? &versioned->array : &((Exchange *)owner)->array;
    fr_type type = FR_F64;
    while (type != FR_NO_TYPE && (codes[type] != array->code || 8 * fr_type_size(type) != array->bits))
        type--;
    if (type == FR_NO_TYPE || array->lanes != 1)
        return raise_error(&(fr_error){FR_INVALID_INPUT, "the array's element type cannot pass through DLPack"});
    fr_error error;
    fr_tensor *tensor;
    fr_status status =
        fr_tensor_wrap(device, (char *)array->data + array->byte_offset, type, array->rank, array->shape,
                       array->strides, versioned ? release_versioned : release_exchange, owner, &tensor, &error);
    if (status == FR_OK)
        PyCapsule_SetName(capsule, versioned ? USED_VERSIONED : USED_CAPSULE);
    return tensor_capsule(status, tensor, &error);
}

/* An export holds a view and no Python object, so a consumer may delete it on any thread. */
static void delete_exchange(Exchange *exchange) {
    fr_tensor_free(exchange->context);
    free(exchange);
}

static void delete_versioned(Versioned *versioned) {
    fr_tensor_free(versioned->context);
    free(versioned);
}

static void destroy_unless_used(PyObject *capsule) {
    if (PyCapsule_IsValid(capsule, FRESH_CAPSULE))
        delete_exchange(PyCapsule_GetPointer(capsule, FRESH_CAPSULE));
    else if (PyCapsule_IsValid(capsule, FRESH_VERSIONED))
        delete_versioned(PyCapsule_GetPointer(capsule, FRESH_VERSIONED));
}

static Array export_of(fr_tensor *view, int device_kind, int device_index) {
    fr_type type = fr_tensor_type(view);
    return (Array){.data = tensor_address(view),
                   .device_kind = device_kind,
                   .device_index = device_index,
                   .rank = fr_tensor_rank(view),
                   .code = codes[type],
                   .bits = (uint8_t)(8 * fr_type_size(type)),
                   .lanes = 1,
                   .shape = (int64_t *)fr_tensor_shape(view),
                   .strides = (int64_t *)fr_tensor_strides(view)};
}

static PyObject *to_dlpack(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_tensor *tensor, *view;
    int device_kind, device_index, is_versioned;
    if (!PyArg_ParseTuple(arguments, "O&(ii)p", as_tensor, &tensor, &device_kind, &device_index, &is_versioned))
        return NULL;
    if (fr_tensor_type(tensor) > FR_F64)
        return PyErr_Format(PyExc_BufferError, "%s cannot pass through DLPack", fr_type_name(fr_tensor_type(tensor)));
    fr_error error;
    if (fr_tensor_broadcast(tensor, fr_tensor_rank(tensor), fr_tensor_shape(tensor), &view, &error) != FR_OK)
        return raise_error(&error);
    void *owner = malloc(sizeof(Versioned));
    const char *name = is_versioned ? FRESH_VERSIONED : FRESH_CAPSULE;
    PyObject *capsule = owner ? PyCapsule_New(owner, name, destroy_unless_used) : PyErr_NoMemory();
    Array array = export_of(view, device_kind, device_index);
    if (!owner || !capsule) {
        fr_tensor_free(view);
        free(owner);
    } else if (is_versioned) {
        *(Versioned *)owner = (Versioned){MAJOR_VERSION, 0, view, delete_versioned, 0, array};
    } else {
        *(Exchange *)owner = (Exchange){array, view, delete_exchange};
    }
    return capsule;
}

PyMethodDef dlpack_functions[] = {
    FUNCTION(from_dlpack, METH_VARARGS),
    FUNCTION(to_dlpack, METH_VARARGS),
    {0},
};
