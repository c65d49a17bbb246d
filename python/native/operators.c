/* Operators that Python registers: the callbacks into the interpreter, and the builder that they are lent. */
#include "native.h"

#include <stdio.h>

#define BUILDER "fr_builder"
#define VALUE "fr_value"

enum { MAX_OPERANDS = 64, MAX_RESULTS = 8 };

static int as_builder(PyObject *object, fr_builder **builder) {
    return (*builder = PyCapsule_GetPointer(object, BUILDER)) != NULL;
}

static int as_value(PyObject *object, fr_value **value) {
    *value = object == Py_None ? NULL : PyCapsule_GetPointer(object, VALUE);
    return *value || object == Py_None;
}

static PyObject *value_capsule(fr_value *value) {
    return value ? PyCapsule_New(value, VALUE, NULL) : Py_NewRef(Py_None);
}

typedef struct Operands {
    int count;
    fr_value *at[MAX_OPERANDS];
} Operands;

static int as_operands(PyObject *tuple, Operands *operands) {
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count > MAX_OPERANDS)
        PyErr_Format(PyExc_ValueError, "a node takes at most %d inputs", MAX_OPERANDS);
    for (operands->count = 0; !PyErr_Occurred() && operands->count < count; operands->count++)
        as_value(PyTuple_GetItem(tuple, operands->count), &operands->at[operands->count]);
    return !PyErr_Occurred();
}

/* An exception cannot cross the library, so it goes on as its message. */
static fr_status take_exception(fr_error *error) {
    error->status = PyErr_ExceptionMatches(PyExc_KeyboardInterrupt) ? FR_CANCELLED : FR_INVALID_INPUT;
    PyObject *type, *exception, *traceback;
    PyErr_Fetch(&type, &exception, &traceback);
    PyErr_NormalizeException(&type, &exception, &traceback);
    PyObject *text = PyObject_Repr(exception);
    const char *chars = text ? PyUnicode_AsUTF8AndSize(text, NULL) : NULL;
    (void)snprintf(error->message, sizeof error->message, "%s", chars ? chars : "an exception");
    PyErr_Clear();
    Py_XDECREF(text);
    Py_XDECREF(type);
    Py_XDECREF(exception);
    Py_XDECREF(traceback);
    return error->status;
}

static void compose(void *function, fr_builder *builder, int input_count, fr_value *const *inputs) {
    PyGILState_STATE lock = PyGILState_Ensure();
    PyObject *lent = PyCapsule_New(builder, BUILDER, NULL), *values = lent ? PyTuple_New(input_count) : NULL;
    for (int i = 0; values && i < input_count; i++) {
        PyObject *value = value_capsule(inputs[i]);
        if (!value || PyTuple_SetItem(values, i, value) != 0)
            Py_CLEAR(values);
    }
    PyObject *result = values ? PyObject_CallFunctionObjArgs(function, lent, values, NULL) : NULL;
    if (!result) {
        fr_error error;
        take_exception(&error);
        fr_builder_fail(builder, error.message);
    }
    if (lent)
        PyCapsule_SetName(lent, "a builder whose operator has returned");
    Py_XDECREF(result);
    Py_XDECREF(values);
    Py_XDECREF(lent);
    PyGILState_Release(lock);
}

static PyObject *lend_tensors(int count, const fr_tensor *const *tensors) {
    PyObject *tuple = PyTuple_New(count);
    for (int i = 0; tuple && i < count; i++) {
        const fr_tensor *tensor = tensors[i];
        fr_error error;
        fr_tensor *view = NULL;
        fr_status status =
            tensor ? fr_tensor_broadcast(tensor, fr_tensor_rank(tensor), fr_tensor_shape(tensor), &view, &error)
                   : FR_OK;
        PyObject *item = tensor ? tensor_capsule(status, view, &error) : Py_NewRef(Py_None);
        if (!item || PyTuple_SetItem(tuple, i, item) != 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static fr_status call(void *function, int input_count, const fr_tensor *const *inputs, int result_count,
                      fr_tensor **results, fr_error *error) {
    PyGILState_STATE lock = PyGILState_Ensure();
    PyObject *arguments = lend_tensors(input_count, inputs);
    PyObject *given = arguments ? PyObject_CallObject(function, arguments) : NULL;
    fr_status status = given ? FR_OK : take_exception(error);
    for (int i = 0; status == FR_OK && i < result_count; i++) {
        PyObject *item = PyTuple_GetItem(given, i);
        fr_tensor *tensor;
        status = item && as_tensor(item, &tensor) ? fr_tensor_clone(tensor, NULL, &results[i], error)
                                                  : take_exception(error);
    }
    Py_XDECREF(given);
    Py_XDECREF(arguments);
    PyGILState_Release(lock);
    return status;
}

static PyObject *register_operator(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    PyObject *function;
    fr_error error;
    if (!PyArg_ParseTuple(arguments, "sO", &name, &function))
        return NULL;
    return none_or_error(fr_operator_register(name, compose, Py_NewRef(function), &error), &error);
}

static PyObject *builder_attributes(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_builder *builder;
    PyObject *pairs = as_builder(capsule, &builder) ? PyList_New(0) : NULL;
    const char *name;
    for (int i = 0; pairs && (name = fr_builder_attribute_name(builder, i)); i++) {
        fr_tensor *value = fr_builder_attribute(builder, name);
        PyObject *pair =
            value ? Py_BuildValue("NN", decode_name(name), tensor_capsule(FR_OK, value, NULL)) : PyErr_NoMemory();
        if (!pair || PyList_Append(pairs, pair) != 0)
            Py_CLEAR(pairs);
        Py_XDECREF(pair);
    }
    return pairs;
}

static PyObject *builder_describe(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_builder *builder;
    fr_value *value;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_builder, &builder, as_value, &value))
        return NULL;
    PyObject *shape = PyTuple_New(fr_value_rank(value));
    for (int axis = 0; shape && axis < fr_value_rank(value); axis++) {
        PyObject *extent = decode_name(fr_builder_extent(builder, value, axis));
        if (!extent || PyTuple_SetItem(shape, axis, extent) != 0)
            Py_CLEAR(shape);
    }
    return shape ? Py_BuildValue("zN", fr_type_name(fr_value_type(value)), shape) : NULL;
}

static PyObject *builder_constant(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_builder *builder;
    fr_tensor *tensor;
    return PyArg_ParseTuple(arguments, "O&O&", as_builder, &builder, as_tensor, &tensor)
               ? value_capsule(fr_builder_constant(builder, tensor))
               : NULL;
}

static PyObject *builder_op(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_builder *builder;
    const char *op, **attributes;
    PyObject *attribute_tuple;
    Operands operands;
    if (!PyArg_ParseTuple(arguments, "O&sOO&", as_builder, &builder, &op, &attribute_tuple, as_operands, &operands) ||
        !(attributes = borrow_strings(attribute_tuple)))
        return NULL;
    fr_value *value = fr_builder_op(builder, op, attributes, operands.count, operands.at);
    PyMem_Free((void *)attributes);
    return value_capsule(value);
}

/* The caller keeps the function alive. */
static PyObject *builder_host(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_builder *builder;
    PyObject *function, *facts;
    Operands operands;
    if (!PyArg_ParseTuple(arguments, "O&OO&O!", as_builder, &builder, &function, as_operands, &operands, &PyTuple_Type,
                          &facts))
        return NULL;
    fr_type types[MAX_RESULTS];
    const char *shapes[MAX_RESULTS];
    if (PyTuple_Size(facts) > MAX_RESULTS)
        return PyErr_Format(PyExc_ValueError, "a function gives at most %d results", MAX_RESULTS);
    int count = 0;
    for (; count < PyTuple_Size(facts); count++)
        if (!PyArg_ParseTuple(PyTuple_GetItem(facts, count), "O&s", as_type, &types[count], &shapes[count]))
            return NULL;
    return value_capsule(fr_builder_host(builder, call, function, operands.count, operands.at, count, types, shapes));
}

static PyObject *builder_result(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_builder *builder;
    int index;
    return PyArg_ParseTuple(arguments, "O&i", as_builder, &builder, &index)
               ? value_capsule(fr_builder_result(builder, index))
               : NULL;
}

static PyObject *builder_output(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_builder *builder;
    fr_value *value;
    if (!PyArg_ParseTuple(arguments, "O&O&", as_builder, &builder, as_value, &value))
        return NULL;
    fr_builder_output(builder, NULL, value);
    Py_RETURN_NONE;
}

PyMethodDef operator_functions[] = {
    FUNCTION(register_operator, METH_VARARGS),
    FUNCTION(builder_attributes, METH_O),
    FUNCTION(builder_describe, METH_VARARGS),
    FUNCTION(builder_constant, METH_VARARGS),
    FUNCTION(builder_op, METH_VARARGS),
    FUNCTION(builder_host, METH_VARARGS),
    FUNCTION(builder_result, METH_VARARGS),
    FUNCTION(builder_output, METH_VARARGS),
    {0},
};
