/* States, and the run itself: from a dict of arrays to a dict of arrays in one call. */
#include "native.h"

#include <string.h>

#define RUNNER "ferrule.Runner"

/* An input or output of the run in progress. */
typedef struct RunPort {
    PyObject *name;
    fr_type type;
    PyObject *given; /* a reference to what the caller passed, or NULL */
    bool has_stream; /* work that makes it, or reads it, may be queued on `stream` */
    void *stream;
} RunPort;

typedef struct Runner {
    fr_state *state;
    fr_device *cuda; /* the plan's device, if it is one */
    bool is_async;
    bool is_busy; /* guarded by the interpreter's lock */
    int input_count, count;
    RunPort *operands;   /* the inputs, then the outputs */
    fr_tensor **tensors; /* one for each operand; the runner's own unless `given` is its capsule */
} Runner;

static void free_runner(Runner *runner) {
    fr_state_free(runner->state);
    for (int i = 0; runner->operands && i < runner->count; i++)
        Py_XDECREF(runner->operands[i].name);
    PyMem_Free(runner->operands);
    PyMem_Free(runner->tensors);
    PyMem_Free(runner);
}

static void destroy_runner(PyObject *capsule) {
    free_runner(PyCapsule_GetPointer(capsule, RUNNER));
}

static bool fill_runner(Runner *runner, const fr_plan *plan, void *stream, fr_state *original) {
    const fr_model *model = fr_plan_model(plan);
    fr_device *device = fr_plan_device(plan);
    runner->cuda = strncmp(fr_device_name(device), "cuda:", strlen("cuda:")) == 0 ? device : NULL;
    runner->is_async = stream != NULL;
    runner->input_count = fr_model_input_count(model);
    runner->count = runner->input_count + fr_model_output_count(model);
    runner->operands = PyMem_Calloc((size_t)runner->count, sizeof(RunPort));
    runner->tensors = PyMem_Calloc((size_t)runner->count, sizeof(fr_tensor *));
    if (!runner->operands || !runner->tensors)
        return PyErr_NoMemory();
    for (int i = 0; i < runner->count; i++) {
        const fr_port *port =
            i < runner->input_count ? fr_model_input(model, i) : fr_model_output(model, i - runner->input_count);
        runner->operands[i] = (RunPort){.name = decode_name(port->name), .type = port->type};
        if (!runner->operands[i].name)
            return false;
    }
    fr_status status;
    fr_error error;
    UNLOCKED(original ? fr_state_clone(original, &runner->state, &error)
                      : fr_state_new(plan, stream, &runner->state, &error));
    return status == FR_OK || raise_error(&error);
}

static Runner *idle_runner(PyObject *capsule) {
    Runner *runner = PyCapsule_GetPointer(capsule, RUNNER);
    if (!runner || !runner->is_busy)
        return runner;
    raise_error(&(fr_error){FR_INVALID_ARGUMENT, "the state is in use by another thread: give each its own"});
    return NULL;
}

/* A clone of `original`, unless that is None. */
static PyObject *new_state(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_plan *plan;
    unsigned long long stream;
    PyObject *original;
    Runner *cloned = NULL;
    if (!PyArg_ParseTuple(arguments, "O&KO", as_plan, &plan, &stream, &original) ||
        (original != Py_None && !(cloned = idle_runner(original))))
        return NULL;
    Runner *runner = PyMem_Calloc(1, sizeof *runner);
    if (!runner)
        return PyErr_NoMemory();
    if (cloned)
        cloned->is_busy = true;
    bool is_filled = fill_runner(runner, plan, (void *)(uintptr_t)stream, cloned ? cloned->state : NULL);
    if (cloned)
        cloned->is_busy = false;
    PyObject *capsule = is_filled ? PyCapsule_New(runner, RUNNER, destroy_runner) : NULL;
    if (!capsule)
        free_runner(runner);
    return capsule;
}

static fr_tensor *tensor_for(const Runner *runner, RunPort *operand, bool will_write) {
    fr_tensor *tensor = NULL;
    if (PyCapsule_CheckExact(operand->given)) {
        if (!as_tensor(operand->given, &tensor))
            PyErr_Clear();
    } else if (!(tensor = tensor_over_array(operand->given, operand->type, will_write))) {
        tensor = tensor_by_exchange(operand->given, operand->type, will_write, runner->cuda, &operand->stream);
        operand->has_stream = fr_tensor_device(tensor) != NULL;
    }
    return tensor;
}

/* False unless every entry of `values` names one of the operands, and can be used as it is. */
static bool gather(Runner *runner, int first, int end, PyObject *values, bool will_write) {
    if (values == Py_None)
        return true;
    if (!PyDict_Check(values))
        return false;
    Py_ssize_t unmatched = PyDict_Size(values);
    for (int i = first; i < end; i++) {
        RunPort *operand = &runner->operands[i];
        PyObject *value = PyDict_GetItem(values, operand->name);
        if (!value)
            continue;
        operand->given = Py_NewRef(value);
        if (!(runner->tensors[i] = tensor_for(runner, operand, will_write)))
            return false;
        unmatched--;
    }
    return unmatched <= 0;
}

static void clear_operands(Runner *runner) {
    for (int i = 0; i < runner->count; i++) {
        RunPort *operand = &runner->operands[i];
        if (!operand->given || !PyCapsule_CheckExact(operand->given))
            fr_tensor_free(runner->tensors[i]);
        runner->tensors[i] = NULL;
        operand->has_stream = false;
        Py_CLEAR(operand->given);
    }
}

/* Unless the caller says, new outputs stay on the device if an input is there. */
static unsigned flags_for(const Runner *runner, PyObject *on_device) {
    bool stays = on_device == Py_True;
    for (int i = 0; on_device == Py_None && i < runner->input_count; i++)
        stays |= fr_tensor_device(runner->tensors[i]) != NULL;
    return (stays ? FR_RUN_ON_DEVICE : 0) | (runner->is_async ? FR_RUN_ASYNC : 0);
}

static fr_status run_in_order(Runner *runner, unsigned flags, fr_error *error) {
    const RunPort *followed = NULL;
    for (const RunPort *operand = runner->operands; operand < runner->operands + runner->count; operand++) {
        if (!operand->has_stream || (followed && followed->stream == operand->stream))
            continue;
        if (fr_state_follow(runner->state, operand->stream, error) != FR_OK)
            return error->status;
        followed = operand;
    }
    return fr_state_run(runner->state, runner->input_count, (const fr_tensor *const *)runner->tensors,
                        runner->count - runner->input_count, runner->tensors + runner->input_count, flags, error);
}

/* A handler that swallows Ctrl-C did not mean to cancel the run, which is then made again. */
static bool execute(Runner *runner, unsigned flags) {
    fr_status status;
    fr_error error;
    bool was_interrupted;
    do {
        interrupts_watch(runner->state);
        UNLOCKED(run_in_order(runner, flags, &error));
        was_interrupted = interrupts_unwatch() && status == FR_CANCELLED;
        if (was_interrupted && PyErr_CheckSignals() != 0)
            return false;
    } while (was_interrupted);
    return status == FR_OK || raise_error(&error);
}

static PyObject *take_output(Runner *runner, int index, PyObject *unwrap) {
    if (runner->operands[index].given)
        return Py_NewRef(runner->operands[index].given);
    fr_tensor *tensor = runner->tensors[index];
    runner->tensors[index] = NULL;
    bool is_array = fits_array(tensor);
    PyObject *capsule = tensor_capsule(FR_OK, tensor, NULL);
    if (!capsule)
        return NULL;
    return is_array ? array_over_tensor(capsule) : PyObject_CallFunction(unwrap, "N", capsule);
}

static PyObject *take_outputs(Runner *runner, PyObject *unwrap) {
    PyObject *outputs = PyDict_New();
    for (int i = runner->input_count; outputs && i < runner->count; i++) {
        PyObject *value = take_output(runner, i, unwrap);
        if (!value || PyDict_SetItem(outputs, runner->operands[i].name, value) != 0)
            Py_CLEAR(outputs);
        Py_XDECREF(value);
    }
    return outputs;
}

static PyObject *run(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    enum { STATE, INPUTS, OUTPUTS, ON_DEVICE, AFRESH, UNWRAP, ARGUMENT_COUNT };
    if (count != ARGUMENT_COUNT)
        return PyErr_Format(PyExc_TypeError, "run takes %d arguments", ARGUMENT_COUNT);
    Runner *runner = idle_runner(arguments[STATE]);
    if (!runner)
        return NULL;
    runner->is_busy = true;
    if (arguments[AFRESH] == Py_True)
        fr_state_reset(runner->state);
    PyObject *result = NULL;
    if (!gather(runner, 0, runner->input_count, arguments[INPUTS], false) ||
        !gather(runner, runner->input_count, runner->count, arguments[OUTPUTS], true))
        result = Py_NewRef(Py_None);
    else if (execute(runner, flags_for(runner, arguments[ON_DEVICE])))
        result = take_outputs(runner, arguments[UNWRAP]);
    clear_operands(runner);
    runner->is_busy = false;
    return result;
}

static PyObject *wait_for(PyObject *Py_UNUSED(module), PyObject *capsule) {
    Runner *runner = idle_runner(capsule);
    if (!runner)
        return NULL;
    fr_status status;
    fr_error error;
    runner->is_busy = true;
    UNLOCKED(fr_state_wait(runner->state, &error));
    runner->is_busy = false;
    return status == FR_OK ? Py_NewRef(Py_None) : raise_error(&error);
}

static PyObject *apply(Runner *runner, void (*action)(fr_state *state)) {
    if (!runner)
        return NULL;
    action(runner->state);
    Py_RETURN_NONE;
}

static PyObject *cancel(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return apply(PyCapsule_GetPointer(capsule, RUNNER), fr_state_cancel);
}

static PyObject *reset(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return apply(idle_runner(capsule), fr_state_reset);
}

static PyObject *trim(PyObject *Py_UNUSED(module), PyObject *capsule) {
    return apply(idle_runner(capsule), fr_state_trim);
}

static PyObject *native_stream(PyObject *Py_UNUSED(module), PyObject *capsule) {
    Runner *runner = PyCapsule_GetPointer(capsule, RUNNER);
    return runner ? PyLong_FromVoidPtr(fr_state_stream(runner->state)) : NULL;
}

static PyObject *figure(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *capsule;
    const char *name;
    Runner *runner = PyArg_ParseTuple(arguments, "Os", &capsule, &name) ? idle_runner(capsule) : NULL;
    return runner ? PyFloat_FromDouble(fr_state_figure(runner->state, name)) : NULL;
}

PyMethodDef run_functions[] = {
    FUNCTION(new_state, METH_VARARGS), FUNCTION(run, METH_FASTCALL),   FUNCTION(wait_for, METH_O),
    FUNCTION(cancel, METH_O),          FUNCTION(reset, METH_O),        FUNCTION(trim, METH_O),
    FUNCTION(native_stream, METH_O),   FUNCTION(figure, METH_VARARGS), {0},
};
