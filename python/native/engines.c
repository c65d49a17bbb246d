/* Engines. The Engine class holds the lock that keeps stepping to one thread. */
#include "native.h"

#define ENGINE "fr_engine"

enum { EVENTS_AT_ONCE = 4096 };

static int as_engine(PyObject *object, fr_engine **engine) {
    return (*engine = PyCapsule_GetPointer(object, ENGINE)) != NULL;
}

static void destroy_engine(PyObject *capsule) {
    fr_engine_free(PyCapsule_GetPointer(capsule, ENGINE));
}

static PyObject *new_engine(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_plan *plan, *draft;
    PyObject *option_tuple;
    const char **options;
    if (!PyArg_ParseTuple(arguments, "O&O&O", as_plan, &plan, as_plan, &draft, &option_tuple) ||
        !(options = borrow_strings(option_tuple)))
        return NULL;
    fr_status status;
    fr_error error;
    fr_engine *engine;
    UNLOCKED(fr_engine_new(plan, draft, options, &engine, &error));
    PyMem_Free((void *)options);
    PyObject *made = status == FR_OK ? PyCapsule_New(engine, ENGINE, destroy_engine) : raise_error(&error);
    if (!made)
        fr_engine_free(engine);
    return made;
}

static PyObject *engine_submit(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_engine *engine;
    const char *bytes, **options;
    Py_ssize_t size;
    PyObject *option_tuple;
    if (!PyArg_ParseTuple(arguments, "O&y#O", as_engine, &engine, &bytes, &size, &option_tuple) ||
        !(options = borrow_strings(option_tuple)))
        return NULL;
    fr_error error;
    int64_t request, count = size / (Py_ssize_t)sizeof(int32_t);
    fr_status status = fr_engine_submit(engine, count, (const int32_t *)bytes, options, &request, &error);
    PyMem_Free((void *)options);
    return status == FR_OK ? PyLong_FromLongLong(request) : raise_error(&error);
}

static PyObject *engine_cancel(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_engine *engine;
    long long request;
    if (!PyArg_ParseTuple(arguments, "O&L", as_engine, &engine, &request))
        return NULL;
    fr_engine_cancel(engine, request);
    Py_RETURN_NONE;
}

static PyObject *engine_allow(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_engine *engine;
    long long request;
    const uint8_t *mask;
    Py_ssize_t size;
    fr_error error;
    if (!PyArg_ParseTuple(arguments, "O&Ly#", as_engine, &engine, &request, &mask, &size))
        return NULL;
    return none_or_error(fr_engine_allow(engine, request, mask, (size_t)size, &error), &error);
}

static PyObject *call_unlocked(PyObject *capsule, __typeof__(fr_engine_step) *call) {
    fr_engine *engine;
    if (!as_engine(capsule, &engine))
        return NULL;
    fr_status status;
    fr_error error;
    UNLOCKED(call(engine, &error));
    return none_or_error(status, &error);
}

static PyObject *engine_step(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return call_unlocked(capsule, fr_engine_step);
}

static PyObject *engine_run(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return call_unlocked(capsule, fr_engine_run);
}

static PyObject *engine_failure(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return call_unlocked(capsule, fr_engine_failure);
}

static PyObject *engine_stop(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_engine *engine;
    if (!as_engine(capsule, &engine))
        return NULL;
    fr_engine_stop(engine);
    Py_RETURN_NONE;
}

/* The members of ferrule.Event, with the ending as its number. */
static PyObject *event_tuple(const fr_event *event) {
    PyObject *best = PyTuple_New(event->best_count);
    for (int i = 0; best && i < event->best_count; i++) {
        PyObject *pair = Py_BuildValue("(if)", event->best_tokens[i], event->best_logprobs[i]);
        if (!pair || PyTuple_SetItem(best, i, pair) != 0)
            Py_CLEAR(best);
    }
    return Py_BuildValue("(LiiifN)", (long long)event->request, event->token, (int)event->ending, event->cached_tokens,
                         event->logprob, best);
}

static PyObject *engine_collect(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_engine *engine;
    int waits;
    if (!PyArg_ParseTuple(arguments, "O&p", as_engine, &engine, &waits))
        return NULL;
    fr_event *events = PyMem_Malloc(EVENTS_AT_ONCE * sizeof *events);
    if (!events)
        return PyErr_NoMemory();
    PyThreadState *thread = PyEval_SaveThread();
    int count = fr_engine_collect(engine, events, EVENTS_AT_ONCE, waits);
    PyEval_RestoreThread(thread);
    PyObject *list = PyList_New(count);
    for (int i = 0; list && i < count; i++) {
        PyObject *item = event_tuple(&events[i]);
        if (!item || PyList_SetItem(list, i, item) != 0)
            Py_CLEAR(list);
    }
    PyMem_Free(events);
    return list;
}

static PyObject *engine_figure(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_engine *engine;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "O&s", as_engine, &engine, &name))
        return NULL;
    return PyLong_FromDouble(fr_engine_figure(engine, name));
}

PyMethodDef engine_functions[] = {
    FUNCTION(new_engine, METH_VARARGS),
    FUNCTION(engine_submit, METH_VARARGS),
    FUNCTION(engine_cancel, METH_VARARGS),
    FUNCTION(engine_allow, METH_VARARGS),
    FUNCTION(engine_step, METH_O),
    FUNCTION(engine_run, METH_O),
    FUNCTION(engine_failure, METH_O),
    FUNCTION(engine_stop, METH_O),
    FUNCTION(engine_collect, METH_VARARGS),
    FUNCTION(engine_figure, METH_VARARGS),
    {0},
};
