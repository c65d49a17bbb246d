/* Tensors to and from DLPack, sharing memory. */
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

/* DLPackExchangeAPI. Its functions give 0, or else set an exception. */
typedef struct Producer {
    uint32_t major, minor;
    const struct Producer *older;
    void (*allocate)(void);
    int (*lend)(void *object, Versioned **versioned);
    void (*adopt)(void), (*view)(void);
    int (*current_stream)(int32_t device_kind, int32_t device_index, void **stream);
} Producer;

enum { KIND_HOST = 1, KIND_CUDA = 2 };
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

static fr_type type_of(const Array *array) {
    fr_type type = array->lanes == 1 ? FR_F64 : FR_NO_TYPE;
    while (type != FR_NO_TYPE && (codes[type] != array->code || 8 * fr_type_size(type) != array->bits))
        type--;
    return type;
}

static fr_status wrap_array(const Array *array, fr_device *device, void (*release)(void *owner), void *owner,
                            fr_tensor **tensor, fr_error *error) {
    return fr_tensor_wrap(device, (char *)array->data + array->byte_offset, type_of(array), array->rank, array->shape,
                          array->strides, release, owner, tensor, error);
}

/* Only the class's own: a subclass may hold no memory, or export it in its own way. */
static const Producer *find_producer(PyObject *class) {
    PyObject *members = PyObject_GetAttrString(class, "__dict__");
    PyObject *capsule = members ? PyMapping_GetItemString(members, "__dlpack_c_exchange_api__") : NULL;
    const Producer *producer = capsule ? PyCapsule_GetPointer(capsule, "dlpack_exchange_api") : NULL;
    while (producer && producer->major != MAJOR_VERSION)
        producer = producer->older;
    Py_XDECREF(capsule);
    Py_XDECREF(members);
    PyErr_Clear();
    return producer;
}

/* The functions last as long as the process. The interpreter's lock guards the last answer. */
static const Producer *producer_of(PyObject *object) {
    static PyObject *known_class;
    static const Producer *known;
    PyObject *class = (PyObject *)Py_TYPE(object);
    if (class == known_class)
        return known;
    const Producer *producer = find_producer(class);
    if (producer) {
        PyObject *former = known_class;
        known = producer;
        known_class = Py_NewRef(class);
        Py_XDECREF(former);
    }
    return producer;
}

/* PyTorch's C functions also lend a tensor that autograd tracks, and a write would go behind its back. */
static bool may_write(PyObject *object, const Versioned *versioned) {
    PyObject *is_tracked = PyObject_GetAttrString(object, "requires_grad");
    bool may = is_tracked != Py_True && !(versioned->flags & (FLAG_READ_ONLY | FLAG_COPIED));
    Py_XDECREF(is_tracked);
    PyErr_Clear();
    return may;
}

static bool lies_on(const Array *array, const fr_device *cuda) {
    return cuda && array->device_kind == KIND_CUDA &&
           array->device_index == strtol(fr_device_name(cuda) + strlen("cuda:"), NULL, 10);
}

fr_tensor *tensor_by_exchange(PyObject *object, fr_type type, bool will_write, fr_device *cuda, void **stream) {
    const Producer *producer = producer_of(object);
    Versioned *versioned;
    if (!producer || producer->lend(object, &versioned) != 0) {
        PyErr_Clear();
        return NULL;
    }
    const Array *array = &versioned->array;
    fr_tensor *tensor = NULL;
    if (versioned->major == MAJOR_VERSION && (type == FR_NO_TYPE || type == type_of(array)) &&
        (!will_write || may_write(object, versioned)) &&
        (array->device_kind == KIND_HOST ||
         (lies_on(array, cuda) && producer->current_stream(KIND_CUDA, array->device_index, stream) == 0)))
        wrap_array(array, array->device_kind == KIND_HOST ? NULL : cuda, release_versioned, versioned, &tensor, NULL);
    if (!tensor) {
        PyErr_Clear();
        release_versioned(versioned);
    }
    return tensor;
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
    if (type_of(array) == FR_NO_TYPE)
        return raise_error(&(fr_error){FR_INVALID_INPUT, "the array's element type cannot pass through DLPack"});
    fr_error error;
    fr_tensor *tensor;
    fr_status status =
        wrap_array(array, device, versioned ? release_versioned : release_exchange, owner, &tensor, &error);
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
