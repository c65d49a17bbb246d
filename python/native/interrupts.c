/* Python only notes a signal, and acts on it once native code returns. To end a long run at Ctrl-C, a handler goes in
 * front of Python's: it cancels the main thread's run, and passes the signal on. */
#include "native.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdatomic.h>

static unsigned long main_thread;
static void (*next_handler)(int);
static _Atomic(fr_state *) watched;
static atomic_int active_handlers;
static atomic_bool was_interrupted;

static void on_interrupt(int signal_number) {
    atomic_fetch_add(&active_handlers, 1);
    atomic_store(&was_interrupted, true);
    fr_state_cancel(atomic_load(&watched));
    atomic_fetch_sub(&active_handlers, 1);
    next_handler(signal_number);
}

static bool is_in_interpreter(void (*handler)(int)) {
    Dl_info found, python;
    return dladdr((void *)handler, &found) && dladdr((void *)PyErr_CheckSignals, &python) &&
           found.dli_fbase == python.dli_fbase;
}

/* signal.signal removes our handler, as Jupyter does before each cell, so each run looks. Only Python's handler is ever
 * wrapped: a library's may call the one that it replaced, which may be ours. */
static void keep_handler_installed(void) {
    struct sigaction action;
    if (sigaction(SIGINT, NULL, &action) != 0 || action.sa_flags & SA_SIGINFO ||
        !(next_handler ? action.sa_handler == next_handler : is_in_interpreter(action.sa_handler)))
        return;
    next_handler = action.sa_handler;
    action.sa_handler = on_interrupt;
    sigaction(SIGINT, &action, NULL);
}

bool interrupts_init(void) {
    PyObject *threading = PyImport_ImportModule("threading");
    PyObject *thread = threading ? PyObject_CallMethod(threading, "main_thread", NULL) : NULL;
    PyObject *identity = thread ? PyObject_GetAttrString(thread, "ident") : NULL;
    main_thread = identity ? PyLong_AsUnsignedLong(identity) : 0;
    Py_XDECREF(identity);
    Py_XDECREF(thread);
    Py_XDECREF(threading);
    keep_handler_installed(); /* before a GPU driver puts its own in front */
    return !PyErr_Occurred();
}

void interrupts_watch(fr_state *state) {
    if (PyThread_get_thread_ident() != main_thread)
        return;
    keep_handler_installed();
    atomic_store(&was_interrupted, false);
    atomic_store(&watched, state);
}

bool interrupts_unwatch(void) {
    if (PyThread_get_thread_ident() != main_thread)
        return false;
    atomic_store(&watched, NULL);
    while (atomic_load(&active_handlers)) { /* a handler on another thread may still hold the state */
    }
    return atomic_load(&was_interrupted);
}
