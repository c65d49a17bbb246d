/* Pulsed models and streams. The Stream class holds the lock that keeps a stream to one thread. */
#include "native.h"

#define STREAM "fr_stream"

static int as_stream(PyObject *object, fr_stream **stream) {
    return (*stream = PyCapsule_GetPointer(object, STREAM)) != NULL;
}

static void destroy_stream(PyObject *capsule) {
    fr_stream_free(PyCapsule_GetPointer(capsule, STREAM));
}

static PyObject *pulse(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_model *model, *pulsed;
    long long frames;
    PyObject *option_tuple;
    const char **options;
    if (!PyArg_ParseTuple(arguments, "O&LO", as_model, &model, &frames, &option_tuple) ||
        !(options = borrow_strings(option_tuple)))
        return NULL;
    fr_status status;
    fr_error error;
    UNLOCKED(fr_model_pulse(model, frames, options, &pulsed, &error));
    PyMem_Free((void *)options);
    return model_capsule(status, pulsed, &error);
}

static PyObject *stream_capsule(fr_status status, fr_stream *stream, const fr_error *error) {
    PyObject *made = status == FR_OK ? PyCapsule_New(stream, STREAM, destroy_stream) : raise_error(error);
    if (!made)
        fr_stream_free(stream);
    return made;
}

static PyObject *new_stream(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_plan *plan;
    if (!as_plan(capsule, &plan))
        return NULL;
    fr_status status;
    fr_error error;
    fr_stream *stream;
    UNLOCKED(fr_stream_new(plan, &stream, &error));
    return stream_capsule(status, stream, &error);
}

static PyObject *stream_clone(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_stream *stream, *clone;
    if (!as_stream(capsule, &stream))
        return NULL;
    fr_status status;
    fr_error error;
    UNLOCKED(fr_stream_clone(stream, &clone, &error));
    return stream_capsule(status, clone, &error);
}

/* With no inputs, flushes. */
static PyObject *advance(fr_stream *stream, int count, const fr_tensor **inputs) {
    fr_status status;
    fr_error error;
    interrupts_watch(fr_stream_state(stream));
    UNLOCKED(inputs ? fr_stream_push(stream, count, inputs, &error) : fr_stream_flush(stream, &error));
    return interrupts_unwatch() && PyErr_CheckSignals() != 0 ? NULL : none_or_error(status, &error);
}

static PyObject *stream_push(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_stream *stream;
    PyObject *input_tuple;
    const fr_tensor **inputs;
    if (!PyArg_ParseTuple(arguments, "O&O", as_stream, &stream, &input_tuple) ||
        !(inputs = borrow_tensors(input_tuple)))
        return NULL;
    PyObject *result = advance(stream, (int)PyTuple_Size(input_tuple), inputs);
    PyMem_Free((void *)inputs);
    return result;
}

static PyObject *stream_flush(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_stream *stream;
    return as_stream(capsule, &stream) ? advance(stream, 0, NULL) : NULL;
}

static PyObject *stream_pull(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_stream *stream;
    int output;
    if (!PyArg_ParseTuple(arguments, "O&i", as_stream, &stream, &output))
        return NULL;
    fr_error error;
    fr_tensor *frames = NULL;
    fr_status status = fr_stream_pull(stream, output, &frames, NULL, &error);
    return tensor_capsule(status, frames, &error);
}

static PyObject *stream_reset(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_stream *stream;
    if (!as_stream(capsule, &stream))
        return NULL;
    fr_stream_reset(stream);
    Py_RETURN_NONE;
}

static PyObject *stream_restart(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_stream *stream;
    long long row;
    fr_error error;
    if (!PyArg_ParseTuple(arguments, "O&L", as_stream, &stream, &row))
        return NULL;
    return none_or_error(fr_stream_restart(stream, row, &error), &error);
}

static PyObject *stream_timing(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_stream *stream;
    int output;
    if (!PyArg_ParseTuple(arguments, "O&i", as_stream, &stream, &output))
        return NULL;
    return Py_BuildValue("iL", fr_stream_axis(stream, output), (long long)fr_stream_delay(stream, output));
}

PyMethodDef stream_functions[] = {
    FUNCTION(pulse, METH_VARARGS),         FUNCTION(new_stream, METH_O),
    FUNCTION(stream_clone, METH_O),        FUNCTION(stream_push, METH_VARARGS),
    FUNCTION(stream_flush, METH_O),        FUNCTION(stream_pull, METH_VARARGS),
    FUNCTION(stream_reset, METH_O),        FUNCTION(stream_restart, METH_VARARGS),
    FUNCTION(stream_timing, METH_VARARGS), {0},
};
