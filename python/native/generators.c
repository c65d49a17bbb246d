/* Decoders and generators. The Generator class holds the lock that keeps a generator to one thread. */
#include "native.h"

#define GENERATOR "fr_generator"

static int as_generator(PyObject *object, fr_generator **generator) {
    return (*generator = PyCapsule_GetPointer(object, GENERATOR)) != NULL;
}

static void destroy_generator(PyObject *capsule) {
    fr_generator_free(PyCapsule_GetPointer(capsule, GENERATOR));
}

static PyObject *generator_capsule(fr_status status, fr_generator *generator, const fr_error *error) {
    PyObject *made = status == FR_OK ? PyCapsule_New(generator, GENERATOR, destroy_generator) : raise_error(error);
    if (!made)
        fr_generator_free(generator);
    return made;
}

static PyObject *decoder(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_model *model, *made;
    PyObject *option_tuple;
    const char **options;
    if (!PyArg_ParseTuple(arguments, "O&O", as_model, &model, &option_tuple) ||
        !(options = borrow_strings(option_tuple)))
        return NULL;
    fr_status status;
    fr_error error;
    UNLOCKED(fr_model_decoder(model, options, &made, &error));
    PyMem_Free((void *)options);
    return model_capsule(status, made, &error);
}

static PyObject *new_generator(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_plan *plan;
    PyObject *option_tuple;
    const char **options;
    if (!PyArg_ParseTuple(arguments, "O&O", as_plan, &plan, &option_tuple) || !(options = borrow_strings(option_tuple)))
        return NULL;
    fr_status status;
    fr_error error;
    fr_generator *generator;
    UNLOCKED(fr_generator_new(plan, options, &generator, &error));
    PyMem_Free((void *)options);
    return generator_capsule(status, generator, &error);
}

static PyObject *generator_clone(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_generator *generator, *clone;
    if (!as_generator(capsule, &generator))
        return NULL;
    fr_status status;
    fr_error error;
    UNLOCKED(fr_generator_clone(generator, &clone, &error));
    return generator_capsule(status, clone, &error);
}

static PyObject *generator_append(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_generator *generator;
    int row;
    const char *bytes;
    Py_ssize_t size;
    fr_error error;
    if (!PyArg_ParseTuple(arguments, "O&iy#", as_generator, &generator, &row, &bytes, &size))
        return NULL;
    int64_t count = size / (Py_ssize_t)sizeof(int32_t);
    return none_or_error(fr_generator_append(generator, row, count, (const int32_t *)bytes, &error), &error);
}

static PyObject *generator_truncate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_generator *generator;
    int row;
    long long length;
    fr_error error;
    if (!PyArg_ParseTuple(arguments, "O&iL", as_generator, &generator, &row, &length))
        return NULL;
    return none_or_error(fr_generator_truncate(generator, row, length, &error), &error);
}

static PyObject *generator_tokens(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_generator *generator;
    int row;
    int64_t count;
    if (!PyArg_ParseTuple(arguments, "O&i", as_generator, &generator, &row))
        return NULL;
    const int32_t *tokens = fr_generator_tokens(generator, row, &count);
    if (!tokens)
        return PyErr_Format(PyExc_IndexError, "the batch has no row %d", row);
    return PyBytes_FromStringAndSize((const char *)tokens, (Py_ssize_t)count * (Py_ssize_t)sizeof *tokens);
}

static bool was_interrupted(void) {
    return interrupts_unwatch() && PyErr_CheckSignals() != 0;
}

static PyObject *generator_logits(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_generator *generator;
    if (!as_generator(capsule, &generator))
        return NULL;
    fr_status status;
    fr_error error;
    fr_tensor *logits;
    interrupts_watch(fr_generator_state(generator));
    UNLOCKED(fr_generator_logits(generator, &logits, &error));
    if (!was_interrupted())
        return tensor_capsule(status, logits, &error);
    fr_tensor_free(logits);
    return NULL;
}

static PyObject *generator_generate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_generator *generator;
    PyObject *option_tuple;
    const char **options;
    if (!PyArg_ParseTuple(arguments, "O&O", as_generator, &generator, &option_tuple) ||
        !(options = borrow_strings(option_tuple)))
        return NULL;
    fr_status status;
    fr_error error;
    interrupts_watch(fr_generator_state(generator));
    UNLOCKED(fr_generator_generate(generator, options, NULL, NULL, &error));
    PyMem_Free((void *)options);
    return was_interrupted() ? NULL : none_or_error(status, &error);
}

static PyObject *generator_cancel(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_generator *generator;
    if (!as_generator(capsule, &generator))
        return NULL;
    fr_state_cancel(fr_generator_state(generator));
    Py_RETURN_NONE;
}

static PyObject *use_file(PyObject *arguments, __typeof__(fr_generator_save) *use) {
    fr_generator *generator;
    const char *path;
    if (!PyArg_ParseTuple(arguments, "O&y", as_generator, &generator, &path))
        return NULL;
    fr_status status;
    fr_error error;
    UNLOCKED(use(generator, path, &error));
    return none_or_error(status, &error);
}

static PyObject *generator_save(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return use_file(arguments, fr_generator_save);
}

static PyObject *generator_restore(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return use_file(arguments, fr_generator_restore);
}

PyMethodDef generator_functions[] = {
    FUNCTION(decoder, METH_VARARGS),
    FUNCTION(new_generator, METH_VARARGS),
    FUNCTION(generator_clone, METH_O),
    FUNCTION(generator_append, METH_VARARGS),
    FUNCTION(generator_truncate, METH_VARARGS),
    FUNCTION(generator_tokens, METH_VARARGS),
    FUNCTION(generator_logits, METH_O),
    FUNCTION(generator_generate, METH_VARARGS),
    FUNCTION(generator_cancel, METH_O),
    FUNCTION(generator_save, METH_VARARGS),
    FUNCTION(generator_restore, METH_VARARGS),
    {0},
};
