/* Devices, models, plans and reports. */
#include "native.h"

static PyObject *open_device(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *name;
    if (!PyArg_ParseTuple(arguments, "s", &name))
        return NULL;
    fr_status status;
    fr_error error;
    fr_device *device;
    UNLOCKED(fr_device_open(name, &device, &error));
    return device_capsule(status, device, &error);
}

static PyObject *load(PyObject *Py_UNUSED(module), PyObject *arguments) {
    const char *source, **options;
    Py_ssize_t size;
    int is_path;
    PyObject *option_tuple;
    if (!PyArg_ParseTuple(arguments, "y#pO", &source, &size, &is_path, &option_tuple) ||
        !(options = borrow_strings(option_tuple)))
        return NULL;
    fr_status status;
    fr_error error;
    fr_model *model;
    UNLOCKED(is_path ? fr_model_load(source, options, &model, &error)
                     : fr_model_load_bytes(source, (size_t)size, options, &model, &error));
    PyMem_Free((void *)options);
    return model_capsule(status, model, &error);
}

static PyObject *describe_shape(const fr_port *port) {
    PyObject *shape = port->rank < 0 ? Py_NewRef(Py_None) : PyTuple_New(port->rank);
    for (int axis = 0; shape && axis < port->rank; axis++) {
        PyObject *extent =
            port->shape[axis] >= 0 ? PyLong_FromLongLong(port->shape[axis]) : decode_name(port->symbols[axis]);
        if (!extent || PyTuple_SetItem(shape, axis, extent) != 0)
            Py_CLEAR(shape);
    }
    return shape;
}

static PyObject *describe_ports(const fr_model *model, const fr_port *(*port_at)(const fr_model *, int)) {
    PyObject *list = PyList_New(0);
    const fr_port *port;
    for (int i = 0; list && (port = port_at(model, i)); i++) {
        PyObject *fields = Py_BuildValue("NzNN", decode_name(port->name), fr_type_name(port->type),
                                         describe_shape(port), PyBool_FromLong(port->optional));
        if (!fields || PyList_Append(list, fields) != 0)
            Py_CLEAR(list);
        Py_XDECREF(fields);
    }
    return list;
}

static PyObject *describe_both_ends(const fr_model *model) {
    PyObject *inputs = describe_ports(model, fr_model_input);
    return inputs ? Py_BuildValue("NN", inputs, describe_ports(model, fr_model_output)) : NULL;
}

static PyObject *model_ports(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_model *model;
    return as_model(capsule, &model) ? describe_both_ends(model) : NULL;
}

static PyObject *plan_ports(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_plan *plan;
    return as_plan(capsule, &plan) ? describe_both_ends(fr_plan_model(plan)) : NULL;
}

static PyObject *plan_device(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_plan *plan;
    return as_plan(capsule, &plan) ? decode_name(fr_device_name(fr_plan_device(plan))) : NULL;
}

static PyObject *plan_fallback(PyObject *Py_UNUSED(module), PyObject *capsule) {
    fr_plan *plan;
    if (!as_plan(capsule, &plan))
        return NULL;
    return fr_plan_fallback(plan) ? decode_name(fr_plan_fallback(plan)) : Py_NewRef(Py_None);
}

/* For the arguments (model, options). */
static const char **model_and_options(PyObject *arguments, fr_model **model) {
    PyObject *options;
    return PyArg_ParseTuple(arguments, "O&O", as_model, model, &options) ? borrow_strings(options) : NULL;
}

/* An exception cannot end the preparation, so it is only shown. */
static void report_progress(void *callable, const char *stage, double fraction) {
    PyGILState_STATE lock = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(callable, "sd", stage, fraction);
    if (!result && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt)) {
        PyErr_Clear();
        PyErr_SetInterrupt();
    } else if (!result) {
        PyErr_WriteUnraisable(callable);
    }
    Py_XDECREF(result);
    PyGILState_Release(lock);
}

static PyObject *prepare(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_model *model;
    PyObject *given, *progress;
    const char **options =
        PyArg_ParseTuple(arguments, "O&OO", as_model, &model, &given, &progress) ? borrow_strings(given) : NULL;
    if (!options)
        return NULL;
    fr_status status;
    fr_error error;
    fr_plan *plan;
    UNLOCKED(
        fr_plan_new_reporting(model, options, progress == Py_None ? NULL : report_progress, progress, &plan, &error));
    PyMem_Free((void *)options);
    return plan_capsule(status, plan, &error);
}

static PyObject *report_devices(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    fr_status status;
    fr_error error;
    char *json;
    UNLOCKED(fr_report_devices(&json, &error));
    return take_text(status, json, &error);
}

static PyObject *report_outline(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_model *model;
    const char **options = model_and_options(arguments, &model);
    if (!options)
        return NULL;
    fr_status status;
    fr_error error;
    char *json;
    UNLOCKED(fr_report_outline(model, options, &json, &error));
    PyMem_Free((void *)options);
    return take_text(status, json, &error);
}

/* For the arguments (plan, inputs, options). */
static PyObject *report_on_run(PyObject *arguments, __typeof__(fr_report_profile) *report) {
    fr_plan *plan;
    PyObject *input_tuple, *option_tuple, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "O&OO", as_plan, &plan, &input_tuple, &option_tuple))
        return NULL;
    const fr_tensor **inputs = borrow_tensors(input_tuple);
    const char **options = inputs ? borrow_strings(option_tuple) : NULL;
    if (options) {
        int count = (int)PyTuple_Size(input_tuple);
        fr_status status;
        fr_error error;
        char *json;
        UNLOCKED(report(plan, count, inputs, options, &json, &error));
        result = take_text(status, json, &error);
    }
    PyMem_Free((void *)options);
    PyMem_Free((void *)inputs);
    return result;
}

static PyObject *report_profile(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return report_on_run(arguments, fr_report_profile);
}

static PyObject *report_compare(PyObject *Py_UNUSED(module), PyObject *arguments) {
    return report_on_run(arguments, fr_report_compare);
}

/* From (model, samples, options) to (model, report). */
static PyObject *calibrate(PyObject *Py_UNUSED(module), PyObject *arguments) {
    fr_model *model, *quantized;
    PyObject *sample_tuple, *option_tuple, *result = NULL;
    if (!PyArg_ParseTuple(arguments, "O&OO", as_model, &model, &sample_tuple, &option_tuple))
        return NULL;
    const fr_tensor **samples = borrow_tensors(sample_tuple);
    const char **options = samples ? borrow_strings(option_tuple) : NULL;
    if (options) {
        int count = (int)PyTuple_Size(sample_tuple);
        fr_status status;
        fr_error error;
        char *json;
        UNLOCKED(fr_model_calibrate(model, count, samples, options, &quantized, &json, &error));
        PyObject *made = model_capsule(status, quantized, &error);
        result = made ? Py_BuildValue("NN", made, decode_name(json)) : NULL;
        fr_text_free(json);
    }
    PyMem_Free((void *)options);
    PyMem_Free((void *)samples);
    return result;
}

PyMethodDef model_functions[] = {
    FUNCTION(calibrate, METH_VARARGS),
    FUNCTION(open_device, METH_VARARGS),
    FUNCTION(load, METH_VARARGS),
    FUNCTION(model_ports, METH_O),
    FUNCTION(prepare, METH_VARARGS),
    FUNCTION(plan_ports, METH_O),
    FUNCTION(plan_device, METH_O),
    FUNCTION(plan_fallback, METH_O),
    FUNCTION(report_devices, METH_NOARGS),
    FUNCTION(report_outline, METH_VARARGS),
    FUNCTION(report_profile, METH_VARARGS),
    FUNCTION(report_compare, METH_VARARGS),
    {0},
};
