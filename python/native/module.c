/* The module, and the conversions that its functions share. */
#include "native.h"

#include <string.h>

PyObject *raise_error(const fr_error *error) {
    PyObject *errors = PyImport_ImportModule("ferrule._errors");
    if (errors)
        Py_XDECREF(PyObject_CallMethod(errors, "raise_for", "iy", (int)error->status, error->message));
    Py_XDECREF(errors);
    return NULL;
}

#define DEFINE_HANDLE(kind)                                                                                            \
    static void destroy_##kind(PyObject *capsule) {                                                                    \
        fr_##kind##_free(PyCapsule_GetPointer(capsule, "fr_" #kind));                                                  \
    }                                                                                                                  \
    PyObject *kind##_capsule(fr_status status, fr_##kind *kind, const fr_error *error) {                               \
        if (status != FR_OK)                                                                                           \
            return raise_error(error);                                                                                 \
        PyObject *capsule = PyCapsule_New(kind, "fr_" #kind, destroy_##kind);                                          \
        if (!capsule)                                                                                                  \
            fr_##kind##_free(kind);                                                                                    \
        return capsule;                                                                                                \
    }                                                                                                                  \
    int as_##kind(PyObject *object, fr_##kind **kind) {                                                                \
        *kind = object == Py_None ? NULL : PyCapsule_GetPointer(object, "fr_" #kind);                                  \
        return *kind || object == Py_None;                                                                             \
    }

DEFINE_HANDLE(device)
DEFINE_HANDLE(tensor)
DEFINE_HANDLE(model)
DEFINE_HANDLE(plan)

PyObject *decode_name(const char *name) {
    return name ? PyUnicode_DecodeUTF8(name, (Py_ssize_t)strlen(name), "surrogateescape") : Py_NewRef(Py_None);
}

PyObject *take_text(fr_status status, char *text, const fr_error *error) {
    PyObject *string = status == FR_OK ? decode_name(text) : raise_error(error);
    fr_text_free(text);
    return string;
}

/* Room for a pointer to each of a tuple's items, and a NULL. */
static void *pointers_for(PyObject *tuple) {
    Py_ssize_t count = PyTuple_Size(tuple);
    if (count < 0)
        return NULL;
    void *pointers = PyMem_Calloc((size_t)count + 1, sizeof(void *));
    return pointers ? pointers : PyErr_NoMemory();
}

const char **borrow_strings(PyObject *tuple_of_bytes) {
    char **strings = pointers_for(tuple_of_bytes);
    for (Py_ssize_t i = 0; strings && i < PyTuple_Size(tuple_of_bytes); i++) {
        if (PyBytes_AsStringAndSize(PyTuple_GetItem(tuple_of_bytes, i), &strings[i], NULL) != 0) {
            PyMem_Free(strings);
            return NULL;
        }
    }
    return (const char **)strings;
}

const fr_tensor **borrow_tensors(PyObject *tuple_of_capsules) {
    fr_tensor **tensors = pointers_for(tuple_of_capsules);
    for (Py_ssize_t i = 0; tensors && i < PyTuple_Size(tuple_of_capsules); i++) {
        if (!as_tensor(PyTuple_GetItem(tuple_of_capsules, i), &tensors[i])) {
            PyMem_Free(tensors);
            return NULL;
        }
    }
    return (const fr_tensor **)tensors;
}

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "ferrule._native", .m_size = -1};

PyMODINIT_FUNC PyInit__native(void) {
    PyMethodDef *const tables[] = {model_functions,  saving_functions,  stream_functions, generator_functions,
                                   engine_functions, run_functions,     tensor_functions, array_functions,
                                   dlpack_functions, operator_functions};
    PyObject *module = arrays_import() && interrupts_init() ? PyModule_Create(&definition) : NULL;
    bool is_whole = module && PyModule_AddStringConstant(module, "version", fr_version()) == 0;
    for (size_t i = 0; is_whole && i < sizeof tables / sizeof(PyMethodDef *); i++)
        is_whole = PyModule_AddFunctions(module, tables[i]) == 0;
    if (!is_whole)
        Py_CLEAR(module);
    return module;
}
