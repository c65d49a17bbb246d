/* What stands behind the handles of ferrule.h, and the checks that its functions open with. */
#pragma once

#include "base/os/mutex.h"
#include "formats/format.h"
#include "runtime/runtime.h"

/* Gives a public function an `error` that is never NULL. */
#define ENTER()                                                                                                        \
    fr_error unread_error;                                                                                             \
    error = error ? error : &unread_error

#define REQUIRE(condition)                                                                                             \
    do {                                                                                                               \
        if (!(condition))                                                                                              \
            return fail(error, FR_INVALID_ARGUMENT, "%s: invalid argument: expected `%s`", __func__, #condition);      \
    } while (0)

/* ENTER, for a function that stores a handle or a string through `result`. */
#define ENTER_STORING(result)                                                                                          \
    ENTER();                                                                                                           \
    REQUIRE(result);                                                                                                   \
    *(result) = NULL

struct fr_device {
    atomic_int references;
    Device *core;
    char name[32];
    fr_error fallback; /* why "auto" passed over a GPU, if it did */
    Mutex lock;        /* of `stream` */
    Stream *stream;    /* for tensor copies; opened by the first */
};

/* Its elements may change, and nothing else but `references`. */
struct fr_tensor {
    atomic_int references; /* the caller's, and one for each view of it */
    Tensor core;
    fr_device *device;
    fr_tensor *base; /* the tensor that owns a view's memory */
    void (*release)(void *context);
    void *context;
};

struct fr_model {
    atomic_int references;
    Source *source;
    fr_port *ports;      /* the inputs, then the outputs */
    LoadRequest request; /* that loaded it, if any did: a model with no graph is saved as these bytes */
    NameList files;      /* that it was read from */
    Pool pool;
    _Atomic(Graph *) properties; /* once asked for */
};

struct fr_plan {
    atomic_int references;
    Plan *core;
    fr_model *model;
    fr_device *device;
};

struct fr_state {
    State *core;
    fr_plan *plan;
    const Tensor **inputs; /* by port: room for a run, so that it allocates nothing */
    Tensor *outputs;
    fr_tensor **spares; /* by port: a handle for the next output that a run allocates */
    double run_ms;
};

/* Counting a reference does not change what a handle stands for, so this takes a const one. */
#define RETAIN(type, handle) (atomic_fetch_add(&((type *)(handle))->references, 1), (type *)(handle))

static inline bool is_last_reference(atomic_int *references) {
    return atomic_fetch_sub(references, 1) == 1;
}

/* `name` is as for fr_device_open, and sets the options' index. */
fr_status api_device_open(const char *name, const DeviceOptions *options, fr_device **device, fr_error *error);

/* device_copy on the device's own stream, complete on return. `device` is NULL if both are on the host. */
fr_status api_device_copy(fr_device *device, const Tensor *to, const Tensor *from, fr_error *error);

/* Each takes over the reference in `core`, or releases it on failure. */
void api_tensor_fill(fr_tensor *tensor, const Tensor *core, fr_device *device);
fr_status api_tensor_adopt(Tensor *core, fr_device *device, fr_tensor **tensor, fr_error *error);
fr_status api_model_adopt(Source *core, fr_model **model, fr_error *error);

/* Without inputs, so that `*graph` is NULL if the model waits for them. */
fr_status api_model_lower(const fr_model *model, const PlanOptions *options, Graph **graph, fr_error *error);

/* A handle for `core`, which lies in the memory of `tensor`. */
fr_status api_tensor_view(const fr_tensor *tensor, const Tensor *core, fr_tensor **view, fr_error *error);

/* Row-major on the host: a new reference to the tensor's own memory if that will do, or else a copy. */
fr_status api_tensor_on_host(const fr_tensor *tensor, Tensor *host, fr_error *error);

fr_status api_check_aligned(uintptr_t address, fr_type type, fr_error *error);

/* Whether a tensor of this type is plain bytes. */
static inline bool is_plain_type(fr_type type) {
    return type > FR_NO_TYPE && type < FR_STRING;
}

/* Hands the text over to the caller after FR_OK, or frees it. */
fr_status api_text_finish(Text *text, fr_status status, char **chars, fr_error *error);
