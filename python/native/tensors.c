/* Tensors in capsules. */
#include "native.h"

int as_type(PyObject *name, fr_type *type) {
    for (*type = FR_BOOL; PyUnicode_Check(name) && fr_type_name(*type); ++*type)
        if (PyUnicode_CompareWithASCIIString(name, fr_type_name(*type)) == 0)
            return true;
    PyErr_Format(PyExc_ValueError, "unknown element type %R", name);
    return false;
}

static PyObject *describe(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_tensor *tensor;
    PyObject *shape = as_tensor(capsule, &tensor) ? PyTuple_New(fr_tensor_rank(tensor)) : NULL;
    for (int axis = 0; shape && axis < fr_tensor_rank(tensor); axis++) {
        PyObject *extent = PyLong_FromLongLong(fr_tensor_shape(tensor)[axis]);
        if (!extent || PyTuple_SetItem(shape, axis, extent) != 0)
            Py_CLEAR(shape);
    }
    if (!shape)
        return NULL;
    return Py_BuildValue("szN", fr_device_name(fr_tensor_device(tensor)), fr_type_name(fr_tensor_type(tensor)), shape);
}

static PyObject *print_tensor(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_tensor *tensor;
    if (!as_tensor(capsule, &tensor))
        return NULL;
    fr_status status;
    fr_error error;
    char *text;
    UNLOCKED(fr_tensor_print(tensor, &text, &error));
    return take_text(status, text, &error);
}

static PyObject *clone_to(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_tensor *tensor, *clone;
    fr_device *device;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_tensor, &tensor, as_device, &device))
        return NULL;
    fr_status status;
    fr_error error;
    UNLOCKED(fr_tensor_clone(tensor, device, &clone, &error));
    return tensor_capsule(status, clone, &error);
}

static PyObject *convert(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_tensor *tensor, *converted;
    fr_type type;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_tensor, &tensor, as_type, &type))
        return NULL;
    fr_status status;
    fr_error error;
    UNLOCKED(fr_tensor_convert(tensor, type, &converted, &error));
    return tensor_capsule(status, converted, &error);
}

/* A str with lone surrogates has no UTF-8 of its own, and is replaced in the list by its bytes. */
static bool view_string(PyObject *list, Py_ssize_t index, char **string, Py_ssize_t *length) {
    PyObject *item = PyList_GetItem(list, index);
    if (PyUnicode_CheckExact(item) || PyUnicode_Check(item)) {
        if ((*string = (char *)PyUnicode_AsUTF8AndSize(item, length)))
            return true;
        PyErr_Clear();
        if (!(item = PyUnicode_AsEncodedString(item, NULL, "surrogateescape")) ||
            PyList_SetItem(list, index, item) != 0)
            return false;
    }
    return PyBytes_AsStringAndSize(item, string, length) == 0;
}

static bool view_strings(PyObject *list, char **strings, size_t *lengths) {
    for (Py_ssize_t i = 0, length, count = PyList_Size(list); i < count; i++) {
        if (!view_string(list, i, &strings[i], &length))
            return false;
        lengths[i] = (size_t)length;
    }
    return true;
}

static PyObject *reshaped_strings(int64_t count, char **strings, const size_t *lengths, PyObject *shape_tuple) {
    int64_t shape[FR_MAX_RANK];
    int rank = (int)PyTuple_Size(shape_tuple);
    for (int axis = 0; axis < rank && axis < FR_MAX_RANK; axis++)
        shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(shape_tuple, axis));
    if (PyErr_Occurred())
        return NULL;
    fr_error error;
    fr_tensor *flat, *shaped = NULL;
    fr_status status = fr_tensor_new_strings(1, &count, (const char *const *)strings, lengths, &flat, &error);
    if (status == FR_OK)
        status = fr_tensor_reshape(flat, rank, shape, &shaped, &error);
    fr_tensor_free(flat);
    return tensor_capsule(status, shaped, &error);
}

static PyObject *from_strings(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *list, *shape, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyList_Type, &list, &PyTuple_Type, &shape))
        return NULL;
    size_t count = (size_t)PyList_Size(list), *lengths = PyMem_Calloc(count, sizeof *lengths);
    char **strings = PyMem_Calloc(count, sizeof *strings);
    if (!strings || !lengths)
        PyErr_NoMemory();
    else if (view_strings(list, strings, lengths))
        result = reshaped_strings((int64_t)count, strings, lengths, shape);
    PyMem_Free(strings);
    PyMem_Free(lengths);
    return result;
}

static PyObject *string_at(const fr_tensor *tensor, Py_ssize_t index) {
    size_t length = 0;
    const char *string = fr_tensor_string(tensor, index, &length);
    return PyUnicode_DecodeUTF8(string, (Py_ssize_t)length, "surrogateescape");
}

static PyObject *item_at(const fr_tensor *tensor, Py_ssize_t index) {
    fr_error error;
    fr_tensor *item;
    fr_status status = fr_tensor_item(tensor, (int)index, &item, &error);
    return tensor_capsule(status, item, &error);
}

static PyObject *contents(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_tensor *tensor;
    if (!as_tensor(capsule, &tensor))
        return NULL;
    bool has_strings = fr_tensor_type(tensor) == FR_STRING;
    Py_ssize_t count = has_strings ? (Py_ssize_t)fr_tensor_count(tensor) : fr_tensor_item_count(tensor);
    PyObject *list = PyList_New(count);
    for (Py_ssize_t i = 0; list && i < count; i++) {
        PyObject *element = (has_strings ? string_at : item_at)(tensor, i);
        if (!element || PyList_SetItem(list, i, element) != 0)
            Py_CLEAR(list);
    }
    return list;
}

static PyObject *container(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_type type;
    PyObject *tuple;
    const fr_tensor **items;
    if (!PyArg_ParseTuple(arguments, "O&O", as_type, &type, &tuple) || !(items = borrow_tensors(tuple)))
        return NULL;
    fr_error error;
    fr_tensor *tensor;
    fr_status status = fr_tensor_new_container(type, (int)PyTuple_Size(tuple), items, &tensor, &error);
    PyMem_Free((void *)items);
    return tensor_capsule(status, tensor, &error);
}

/* Row-major memory that the caller keeps alive. */
static PyObject *wrap(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_device *device;
    unsigned long long address;
    fr_type type;
    PyObject *extents;
    if (!PyArg_ParseTuple(arguments, "O&KO&O!", as_device, &device, &address, as_type, &type, &PyTuple_Type, &extents))
        return NULL;
    int64_t shape[FR_MAX_RANK];
    for (Py_ssize_t axis = 0; axis < PyTuple_Size(extents) && axis < FR_MAX_RANK; axis++)
        shape[axis] = PyLong_AsLongLong(PyTuple_GetItem(extents, axis));
    if (PyErr_Occurred())
        return NULL;
    fr_error error;
    fr_tensor *tensor;
    fr_status status = fr_tensor_wrap(device, (void *)(uintptr_t)address, type, (int)PyTuple_Size(extents), shape, NULL,
                                      NULL, NULL, &tensor, &error);
    return tensor_capsule(status, tensor, &error);
}

static PyObject *address(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_tensor *tensor;
    return as_tensor(capsule, &tensor) ? PyLong_FromVoidPtr(tensor_address(tensor)) : NULL;
}

static PyObject *copy_into(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_tensor *to, *from;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_tensor, &to, as_tensor, &from))
        return NULL;
    fr_status status;
    fr_error error;
    UNLOCKED(fr_tensor_copy(to, from, &error));
    return none_or_error(status, &error);
}

PyMethodDef tensor_functions[] = {
    FUNCTION(wrap, METH_VARARGS),
    FUNCTION(address, METH_O),
    FUNCTION(copy_into, METH_VARARGS),
    FUNCTION(describe, METH_O),
    FUNCTION(print_tensor, METH_O),
    FUNCTION(clone_to, METH_VARARGS),
    FUNCTION(convert, METH_VARARGS),
    FUNCTION(from_strings, METH_VARARGS),
    FUNCTION(container, METH_VARARGS),
    FUNCTION(contents, METH_O),
    {0},
};
