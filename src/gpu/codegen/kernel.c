/* A Kernel made of recipes: it keeps the specializations, picks one at bind, and launches its stages. */
#include "base/os/mutex.h"
#include "gpu/codegen/specialization.h"

#include <string.h>

#define EXPLORED_QUESTIONS 3 /* so prepare writes at most eight size classes of a node */

typedef struct GeneratedKernel {
    Kernel base;
    GpuDevice *device;
    const Node *node;
    Writer writer;
    void *choice;
    Repacked repacked;
    Mutex lock;
    /* Only ever appended to, and the first that serves a shape is taken: a shape always gets the same specialization.
     */
    VECTOR(Specialization *) specializations;
} GeneratedKernel;

static Codegen codegen_for(GeneratedKernel *kernel, const int64_t *symbols, fr_error *error) {
    return (Codegen){.device = kernel->device, .symbols = symbols, .repacked = &kernel->repacked, .error = error};
}

static fr_status add_specialization(GeneratedKernel *kernel, Codegen *gen) {
    if (!VECTOR_RESERVE(&kernel->specializations, kernel->specializations.count + 1))
        return fail_memory(gen->error);
    TRY(codegen_write(gen, kernel->writer, kernel->node, kernel->choice,
                      &kernel->specializations.at[kernel->specializations.count]));
    kernel->specializations.count++;
    return FR_OK;
}

/* Walks the tree of answers depth first: the last "yes" of each walk turns into "no" for the next. */
static fr_status add_size_classes(GeneratedKernel *kernel, const int64_t *hints, fr_error *error) {
    for (unsigned answers = 0;;) {
        Codegen gen = codegen_for(kernel, hints, error);
        gen.has_constants = gen.exploring = true;
        gen.answers = answers;
        TRY(add_specialization(kernel, &gen));
        int last = (gen.questions < EXPLORED_QUESTIONS ? gen.questions : EXPLORED_QUESTIONS) - 1;
        while (last >= 0 && answers >> last & 1)
            last--;
        if (last < 0)
            return FR_OK;
        answers = (answers & ((1U << last) - 1)) | 1U << last;
    }
}

static fr_status build_specialization(GpuDevice *device, Specialization *specialization, fr_error *error) {
    for (int i = 0; !specialization->built && i < specialization->stages.count; i++) {
        Stage *stage = &specialization->stages.at[i];
        if (stage->module)
            TRY(module_build(device, stage->module, &stage->handle, error));
    }
    specialization->built = true;
    return FR_OK;
}

static fr_status pick_specialization(GeneratedKernel *kernel, const int64_t *symbols, Specialization **specialization,
                                     fr_error *error) {
    int at = 0;
    while (at < kernel->specializations.count && !specialization_serves(kernel->specializations.at[at], symbols))
        at++;
    if (at == kernel->specializations.count) {
        Codegen gen = codegen_for(kernel, symbols, error);
        TRY(add_specialization(kernel, &gen));
    }
    *specialization = kernel->specializations.at[at];
    return build_specialization(kernel->device, *specialization, error);
}

static fr_status evaluate(Dim dim, const int64_t *symbols, int64_t *value, fr_error *error) {
    if (!dim_try_evaluate(dim, symbols, value))
        return fail(error, FR_LIMIT_EXCEEDED, "the size %s overflows", dim_label(dim).chars);
    return FR_OK;
}

/* For division by multiplication, after Granlund and Montgomery. Wide kernels divide, and ignore it. */
static int64_t division_magic(int64_t divisor) {
    if (divisor < 1 || divisor > INT32_MAX)
        divisor = 1;
    int shift = 0;
    while (INT64_C(1) << shift < divisor)
        shift++;
    int64_t multiplier = (((INT64_C(1) << shift) - divisor) << 32) / divisor + 1;
    return (int64_t)shift << 32 | multiplier;
}

static fr_status measure_grid(const GpuDevice *device, const Stage *stage, const int64_t *symbols, Grid *grid,
                              fr_error *error) {
    for (int axis = 0; axis < 3; axis++)
        TRY(evaluate(stage->shape.groups[axis], symbols, &grid->groups[axis], error));
    int64_t count = grid->groups[0];
    if (stage->folded && count > 0 && !grid_fold(count, &device->limits, grid))
        return fail(error, FR_LIMIT_EXCEEDED, "%lld groups of threads are more than the device can launch",
                    (long long)count);
    return FR_OK;
}

/* All of a launch but its addresses. `repetitions` is 0 if the grid is empty. */
static fr_status measure_stage(const GpuDevice *device, const Stage *stage, const int64_t *symbols, Launch *launch,
                               int64_t *repetitions, fr_error *error) {
    launch->module = stage->handle;
    launch->threads = stage->shape.threads;
    launch->shared_bytes = stage->shape.shared_bytes;
    launch->spills = stage->spills;
    launch->buffer_count = stage->buffers.count;
    launch->argument_count = stage->arguments.count ? stage->arguments.count : 1;
    launch->arguments[0] = 0;
    for (int i = 0; i < stage->arguments.count; i++) {
        TRY(evaluate(stage->arguments.at[i].dim, symbols, &launch->arguments[i], error));
        if (stage->arguments.at[i].kind == ARGUMENT_MAGIC)
            launch->arguments[i] = division_magic(launch->arguments[i]);
    }
    for (int i = 0; i < stage->buffers.count; i++)
        TRY(evaluate(stage->buffers.at[i].shift, symbols, &launch->offsets[i], error));
    TRY(measure_grid(device, stage, symbols, &launch->grid, error));
    TRY(evaluate(stage->repetitions, symbols, repetitions, error));
    for (int axis = 0; axis < 3; axis++)
        if (launch->grid.groups[axis] <= 0)
            *repetitions = 0;
    return FR_OK;
}

static fr_status kernel_bind(const Kernel *kernel, Call *call, fr_error *error) {
    GeneratedKernel *self = (GeneratedKernel *)kernel;
    Specialization *specialization = NULL;
    mutex_lock(&self->lock);
    fr_status status = pick_specialization(self, call->symbols, &specialization, error);
    mutex_unlock(&self->lock);
    TRY(status);

    int64_t scratch_bytes, launches = 0;
    TRY(evaluate(specialization->scratch_bytes, call->symbols, &scratch_bytes, error));
    for (int i = 0; i < specialization->stages.count; i++) {
        Launch launch;
        int64_t repetitions;
        TRY(measure_stage(self->device, &specialization->stages.at[i], call->symbols, &launch, &repetitions, error));
        launches += repetitions;
    }
    *(const Specialization **)call->params = specialization;
    call->scratch_bytes = (size_t)scratch_bytes;
    call->launches = launches < INT32_MAX ? (int)launches : INT32_MAX;
    call->algorithm = specialization->name ? specialization->name : kernel->name;
    return FR_OK;
}

static void place_buffers(GpuStream *stream, const Stage *stage, const Call *call, Launch *launch) {
    for (int i = 0; i < stage->buffers.count; i++) {
        const BufferArgument *argument = &stage->buffers.at[i];
        const Tensor *home = argument->home == HOME_INPUT     ? &call->in[argument->index]
                             : argument->home == HOME_OUTPUT  ? &call->out[argument->index]
                             : argument->home == HOME_SCRATCH ? &call->scratch
                                                              : NULL;
        launch->buffers[i] = home ? home->buffer : argument->buffer;
        launch->offsets[i] += home ? home->offset : 0;
        if (argument->home == HOME_STATUS) {
            launch->buffers[i] = stream->status;
            stream->may_have_refused = true;
        }
    }
}

static fr_status launch_stage(Stream *stream, const Call *call, const GeneratedKernel *kernel, const Stage *stage,
                              fr_error *error) {
    Launch launch;
    int64_t repetitions;
    TRY(measure_stage(kernel->device, stage, call->symbols, &launch, &repetitions, error));
    place_buffers((GpuStream *)stream, stage, call, &launch);
    for (int64_t done = 0; done < repetitions; done++) {
        for (int i = 0; done > 0 && i < stage->arguments.count; i++)
            if (stage->arguments.at[i].kind == ARGUMENT_REPETITION)
                launch.arguments[i] = done;
        TRY(stage->shape.launch ? stage->shape.launch(stream, call, &launch, kernel->choice, error)
                                : kernel->device->driver->launch(stream, &launch, error));
    }
    return FR_OK;
}

static fr_status kernel_launch(Stream *stream, const Call *call, fr_error *error) {
    const Specialization *specialization = *(const Specialization *const *)call->params;
    for (int i = 0; i < specialization->stages.count; i++)
        TRY(launch_stage(stream, call, (const GeneratedKernel *)call->kernel, &specialization->stages.at[i], error));
    return FR_OK;
}

static void kernel_destroy(Kernel *kernel) {
    GeneratedKernel *self = (GeneratedKernel *)kernel;
    for (int i = 0; i < self->specializations.count; i++)
        specialization_free(self->specializations.at[i]);
    VECTOR_FREE(&self->specializations);
    buffer_release(self->repacked.buffer);
    mutex_destroy(&self->lock);
    memory_free(self->choice);
    memory_free(self);
}

static fr_status write_specializations(GeneratedKernel *kernel, const KernelOrder *order, const int64_t *hints,
                                       fr_error *error) {
    if (order->choice_size) {
        kernel->choice = memory_zeroed(1, order->choice_size);
        if (!kernel->choice)
            return fail_memory(error);
        memcpy(kernel->choice, order->choice, order->choice_size);
    }
    if (!kernel->node)
        return FR_OK;
    Codegen gen = codegen_for(kernel, hints, error);
    gen.may_assume = gen.has_constants = true;
    TRY(add_specialization(kernel, &gen));
    bool serves_all = kernel->specializations.at[0]->guards.count == 0;
    return order->other_sizes && !serves_all ? add_size_classes(kernel, hints, error) : FR_OK;
}

fr_status gpu_kernel_new(GpuDevice *device, const Node *node, const KernelOrder *order, const int64_t *hints,
                         Kernel **kernel, fr_error *error) {
    GeneratedKernel *self = NEW(GeneratedKernel);
    if (!self)
        return fail_memory(error);
    self->base = (Kernel){.name = order->name,
                          .params_size = sizeof(const Specialization *),
                          .bind = kernel_bind,
                          .launch = kernel_launch,
                          .destroy = kernel_destroy};
    self->device = device;
    self->node = node;
    self->writer = order->writer;
    mutex_init(&self->lock);
    fr_status status = write_specializations(self, order, hints, error);
    self->base.absorbed = self->repacked.codes.bytes ? block_matrix_inputs(node) : 0;
    if (status == FR_OK)
        *kernel = &self->base;
    else
        kernel_destroy(&self->base);
    return status;
}

fr_status gpu_kernel_build(Kernel *kernel, fr_error *error) {
    GeneratedKernel *self = (GeneratedKernel *)kernel;
    for (int i = 0; kernel->bind == kernel_bind && i < self->specializations.count; i++)
        TRY(build_specialization(self->device, self->specializations.at[i], error));
    return FR_OK;
}
