/* The extension module ferrule._native: ferrule.h with its handles in capsules. The classes are in Python. */
#pragma once

#define Py_LIMITED_API 0x030A0000
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "ferrule.h"

#include <stdbool.h>

/* Runs a call of ferrule.h without the interpreter's lock. Expects `fr_status status` in scope. */
#define UNLOCKED(call)                                                                                                 \
    do {                                                                                                               \
        PyThreadState *thread_ = PyEval_SaveThread();                                                                  \
        status = (call);                                                                                               \
        PyEval_RestoreThread(thread_);                                                                                 \
    } while (0)

/* Each file's functions, for the module. _native.pyi gives their signatures. */
#define FUNCTION(name, convention)                                                                                     \
    { #name, (PyCFunction)(void (*)(void))(name), convention, NULL }
extern PyMethodDef model_functions[], saving_functions[], stream_functions[], generator_functions[], engine_functions[],
    run_functions[], tensor_functions[], array_functions[], dlpack_functions[], operator_functions[];

/* Raises the package's exception for the status. Returns NULL. */
PyObject *raise_error(const fr_error *error);

static inline PyObject *none_or_error(fr_status status, const fr_error *error) {
    return status == FR_OK ? Py_NewRef(Py_None) : raise_error(error);
}

/* A capsule that owns the handle after FR_OK, or else the exception. */
PyObject *device_capsule(fr_status status, fr_device *device, const fr_error *error);
PyObject *tensor_capsule(fr_status status, fr_tensor *tensor, const fr_error *error);
PyObject *model_capsule(fr_status status, fr_model *model, const fr_error *error);
PyObject *plan_capsule(fr_status status, fr_plan *plan, const fr_error *error);

/* Converters for "O&". None gives NULL. */
int as_device(PyObject *object, fr_device **device);
int as_tensor(PyObject *object, fr_tensor **tensor);
int as_model(PyObject *object, fr_model **model);
int as_plan(PyObject *object, fr_plan **plan);
int as_type(PyObject *name, fr_type *type);

/* A str for the library's text after FR_OK, or else the exception. Frees the text. */
PyObject *take_text(fr_status status, char *text, const fr_error *error);

/* A model's names need not be UTF-8: stray bytes become surrogates, as in file names. NULL gives None. */
PyObject *decode_name(const char *name);

/* Views of a tuple's items, which end with NULL. The caller passes each to PyMem_Free. */
const char **borrow_strings(PyObject *tuple_of_bytes);
const fr_tensor **borrow_tensors(PyObject *tuple_of_capsules);

bool arrays_import(void);

/* A tensor over a NumPy array's memory, which keeps the array alive. NULL, with no exception, unless the object is such
 * an array: aligned, in native byte order, and of `type` (of any type that NumPy and Ferrule share for FR_NO_TYPE). */
fr_tensor *tensor_over_array(PyObject *object, fr_type type, bool will_write);

/* A tensor over the memory of an array whose class has DLPack's C functions, such as PyTorch's. NULL, with no
 * exception, unless it is of `type`, and on the host or on `cuda`, which may be NULL. There `*stream` is the one that
 * makes it. */
fr_tensor *tensor_by_exchange(PyObject *object, fr_type type, bool will_write, fr_device *cuda, void **stream);

static inline void *tensor_address(const fr_tensor *tensor) {
    int64_t offset;
    char *on_device = fr_tensor_buffer(tensor, &offset);
    return on_device ? on_device + offset : fr_tensor_data(tensor);
}

bool fits_array(const fr_tensor *tensor); /* on the host, and of a type that NumPy has */

/* An array over the memory of the tensor in a capsule. Takes over the reference. */
PyObject *array_over_tensor(PyObject *capsule);

bool interrupts_init(void);

/* Between the two, Ctrl-C cancels the state's run. They do nothing off the main thread. */
void interrupts_watch(fr_state *state);
bool interrupts_unwatch(void); /* true if Ctrl-C came */
