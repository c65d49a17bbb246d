/* Saving a model, and its properties. */
#include "native.h"

static PyObject *save(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_model *model;
    const char *path, **options;
    PyObject *option_tuple;
    if (!PyArg_ParseTuple(arguments, "O&yO", as_model, &model, &path, &option_tuple) ||
        !(options = borrow_strings(option_tuple)))
        return NULL;
    fr_status status;
    fr_error error;
    UNLOCKED(fr_model_save(model, path, options, &error));
    PyMem_Free((void *)options);
    return status == FR_OK ? Py_NewRef(Py_None) : raise_error(&error);
}

static PyObject *property_names(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_model *model;
    if (!as_model(capsule, &model))
        return NULL;
    fr_status status;
    fr_error error;
    fr_tensor *names;
    UNLOCKED(fr_model_property_names(model, &names, &error));
    return tensor_capsule(status, names, &error);
}

static PyObject *model_property(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_model *model;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "O&y", as_model, &model, &name))
        return NULL;
    fr_status status;
    fr_error error;
    fr_tensor *value;
    UNLOCKED(fr_model_property(model, name, &value, &error));
    return tensor_capsule(status, value, &error);
}

static PyObject *model_files(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_model *model;
    if (!as_model(capsule, &model))
        return NULL;
    PyObject *paths = PyList_New(0);
    for (int i = 0; paths && fr_model_file(model, i); i++) {
        PyObject *path = PyUnicode_DecodeFSDefault(fr_model_file(model, i));
        if (!path || PyList_Append(paths, path) < 0)
            Py_CLEAR(paths);
        Py_XDECREF(path);
    }
    return paths;
}

PyMethodDef saving_functions[] = {
    FUNCTION(save, METH_VARARGS),
    FUNCTION(property_names, METH_O),
    FUNCTION(model_property, METH_VARARGS),
    FUNCTION(model_files, METH_O),
    {0},
};
