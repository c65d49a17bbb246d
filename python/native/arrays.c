/* NumPy arrays as tensors and back, sharing memory. The only file that sees NumPy. */
#include "native.h"

#define NPY_NO_DEPRECATED_API NPY_API_VERSION
#include <numpy/arrayobject.h>

static const int numpy_types[FR_F64 + 1] = {
    [FR_NO_TYPE] = NPY_NOTYPE, [FR_BOOL] = NPY_BOOL,   [FR_I8] = NPY_INT8,     [FR_I16] = NPY_INT16,
    [FR_I32] = NPY_INT32,      [FR_I64] = NPY_INT64,   [FR_U8] = NPY_UINT8,    [FR_U16] = NPY_UINT16,
    [FR_U32] = NPY_UINT32,     [FR_U64] = NPY_UINT64,  [FR_F16] = NPY_FLOAT16, [FR_BF16] = NPY_NOTYPE,
    [FR_F32] = NPY_FLOAT32,    [FR_F64] = NPY_FLOAT64,
};

bool arrays_import(void) {
    import_array1(false);
    return true;
}

static int numpy_type_of(fr_type type) {
    return type <= FR_F64 ? numpy_types[type] : NPY_NOTYPE;
}

static fr_type type_of(PyArrayObject *array) {
    int number = PyArray_TYPE(array);
    if (number == NPY_LONGLONG || number == NPY_ULONGLONG) /* twins of long where that has 64 bits */
        number = number == NPY_LONGLONG ? NPY_INT64 : NPY_UINT64;
    fr_type type = FR_F64;
    while (type != FR_NO_TYPE && numpy_types[type] != number)
        type--;
    return type;
}

static void release_array(void *array) {
    PyGILState_STATE lock = PyGILState_Ensure();
    Py_DECREF((PyObject *)array);
    PyGILState_Release(lock);
}

/* The array's elements have the type's size, and its strides are whole elements. */
static fr_status wrap(PyArrayObject *array, fr_type type, fr_tensor **tensor, fr_error *error) {
    int64_t shape[FR_MAX_RANK], strides[FR_MAX_RANK], size = (int64_t)fr_type_size(type);
    int rank = PyArray_NDIM(array);
    for (int axis = 0; axis < rank && axis < FR_MAX_RANK; axis++) {
        shape[axis] = PyArray_DIM(array, axis);
        strides[axis] = PyArray_STRIDE(array, axis) / size;
    }
    fr_status status =
        fr_tensor_wrap(NULL, PyArray_DATA(array), type, rank, shape, PyArray_IS_C_CONTIGUOUS(array) ? NULL : strides,
                       release_array, array, tensor, error);
    if (status == FR_OK)
        Py_INCREF((PyObject *)array);
    return status;
}

static bool has_plain_layout(PyArrayObject *array, fr_type type) {
    for (int axis = 0; axis < PyArray_NDIM(array); axis++)
        if (PyArray_STRIDE(array, axis) % (npy_intp)fr_type_size(type))
            return false;
    return PyArray_ISALIGNED(array) && PyArray_ISNOTSWAPPED(array);
}

fr_tensor *tensor_over_array(PyObject *object, fr_type type, bool will_write) {
    if (!PyArray_Check(object))
        return NULL;
    PyArrayObject *array = (PyArrayObject *)object;
    fr_type found = type_of(array);
    fr_tensor *tensor = NULL;
    if (found != FR_NO_TYPE && (found == type || type == FR_NO_TYPE) && has_plain_layout(array, found) &&
        (!will_write || PyArray_ISWRITEABLE(array)))
        wrap(array, found, &tensor, NULL);
    return tensor;
}

bool fits_array(const fr_tensor *tensor) {
    return !fr_tensor_device(tensor) && numpy_type_of(fr_tensor_type(tensor)) != NPY_NOTYPE;
}

/* Takes over the references to `owner` and `dtype`. */
static PyObject *array_of(const fr_tensor *tensor, PyObject *owner, PyArray_Descr *dtype) {
    npy_intp shape[FR_MAX_RANK], strides[FR_MAX_RANK];
    int rank = fr_tensor_rank(tensor);
    for (int axis = 0; axis < rank; axis++) {
        shape[axis] = (npy_intp)fr_tensor_shape(tensor)[axis];
        strides[axis] = (npy_intp)fr_tensor_strides(tensor)[axis] * (npy_intp)fr_type_size(fr_tensor_type(tensor));
    }
    PyObject *array = PyArray_NewFromDescr(&PyArray_Type, dtype, rank, shape, strides, fr_tensor_data(tensor),
                                           NPY_ARRAY_WRITEABLE, NULL);
    if (!array)
        Py_DECREF(owner);
    else if (PyArray_SetBaseObject((PyArrayObject *)array, owner) != 0)
        Py_CLEAR(array);
    return array;
}

PyObject *array_over_tensor(PyObject *capsule) {
    fr_tensor *tensor;
    if (!as_tensor(capsule, &tensor))
        return NULL;
    return array_of(tensor, capsule, PyArray_DescrFromType(numpy_type_of(fr_tensor_type(tensor))));
}

static PyObject *from_array(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyArrayObject *array;
    fr_type type;
    if (!PyArg_ParseTuple(arguments, "O!O&", &PyArray_Type, &array, as_type, &type))
        return NULL;
    if ((size_t)PyArray_ITEMSIZE(array) != fr_type_size(type) || !fr_type_size(type) || !has_plain_layout(array, type))
        return PyErr_Format(PyExc_ValueError, "the array's memory does not hold %s", fr_type_name(type));
    fr_error error;
    fr_tensor *tensor;
    fr_status status = wrap(array, type, &tensor, &error);
    return tensor_capsule(status, tensor, &error);
}

static PyObject *to_array(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    PyArray_Descr *dtype;
    fr_tensor *tensor;
    if (!PyArg_ParseTuple(arguments, "OO!", &capsule, &PyArrayDescr_Type, &dtype) || !as_tensor(capsule, &tensor))
        return NULL;
    if (fr_tensor_device(tensor) || (size_t)PyDataType_ELSIZE(dtype) != fr_type_size(fr_tensor_type(tensor)))
        return PyErr_Format(PyExc_ValueError, "the tensor's memory does not hold %S on the host", dtype);
    return array_of(tensor, Py_NewRef(capsule), (PyArray_Descr *)Py_NewRef((PyObject *)dtype));
}

PyMethodDef array_functions[] = {
    FUNCTION(from_array, METH_VARARGS),
    FUNCTION(to_array, METH_VARARGS),
    {0},
};
