/* The strided copy between tensors. Extents and strides are arguments, so that one module serves every copy of the
 * same Form. The source is the one that a graph's copies get. */
#include "gpu/ops/copy.h"

#include "base/arithmetic.h"
#include "base/map.h"
#include "base/os/mutex.h"
#include "gpu/codegen/codegen.h"

#include <stdlib.h>

#define LARGE_COPY_BYTES (1 << 22)
#define ZONE_AXES (FR_MAX_RANK + 1) /* the bytes of an element are an axis too */

enum { TO, FROM, SIDES };
enum { EXTENTS = SIDES, SYMBOL_ROWS }; /* the symbols are the strides of each side, then the extents */

struct Copier {
    Mutex lock;
    Symbols *symbols;
    Map kernels; /* by Form */
};

typedef struct Axis {
    int64_t extent, strides[SIDES];
} Axis;

/* Offsets count bytes, and strides count units. */
typedef struct Zone {
    int rank, unit;
    Axis axes[ZONE_AXES];
    int64_t offsets[SIDES];
} Zone;

/* All that the module depends on. It has no padding, since it is a key. */
typedef struct Form {
    int rank, unit;
    int large;           /* so that a first, small copy does not set the geometry of all */
    int adjacent[SIDES]; /* the axis with a stride of 1, or -1 */
    int widths[SIDES];   /* of the side's aligned vectors along that axis, in units */
    int factors[FR_MAX_RANK];
} Form;

typedef struct Choice {
    Form form;
    Symbols *symbols;
} Choice;

Copier *copier_new(void) {
    Copier *copier = NEW(Copier);
    if (!copier)
        return NULL;
    mutex_init(&copier->lock);
    bool sound = (copier->symbols = symbols_new());
    for (int i = 0; sound && i < SYMBOL_ROWS * FR_MAX_RANK; i++)
        sound = dim_is_valid(symbols_fresh(copier->symbols, i / FR_MAX_RANK == FROM ? INT64_MIN : 0, INT64_MAX));
    if (sound)
        return copier;
    copier_free(copier);
    return NULL;
}

void copier_free(Copier *copier) {
    if (!copier)
        return;
    Kernel *kernel;
    for (size_t at = 0; (kernel = map_next(&copier->kernels, &at));)
        kernel->destroy(kernel);
    map_free(&copier->kernels);
    symbols_release(copier->symbols);
    mutex_destroy(&copier->lock);
    memory_free(copier);
}

/* Keeps the axes in the order of the target's memory, which is walked forwards. */
static void insert_axis(Zone *zone, Axis axis) {
    if (axis.extent == 1)
        return;
    for (int side = FROM; side >= TO && axis.strides[TO] < 0; side--) {
        zone->offsets[side] += (axis.extent - 1) * axis.strides[side];
        axis.strides[side] = -axis.strides[side];
    }
    int at = zone->rank++;
    for (; at > 0 && zone->axes[at - 1].strides[TO] < axis.strides[TO]; at--)
        zone->axes[at] = zone->axes[at - 1];
    zone->axes[at] = axis;
}

static void merge_axes(Zone *zone) {
    int kept = 0;
    for (int i = 0; i < zone->rank; i++) {
        Axis axis = zone->axes[i];
        if (kept && zone->axes[kept - 1].strides[TO] == axis.extent * axis.strides[TO] &&
            zone->axes[kept - 1].strides[FROM] == axis.extent * axis.strides[FROM])
            axis.extent *= zone->axes[--kept].extent;
        zone->axes[kept++] = axis;
    }
    zone->rank = kept;
}

/* The largest power of two, up to `most`, at whose multiples every run of the side along `axis` starts and ends. */
static int run_alignment(const Zone *zone, const Tensor *tensor, int side, int axis, int most) {
    /* A borrowed CUDA address may be unaligned. Other drivers' handles are pointers to aligned objects. */
    int64_t start = zone->offsets[side] | (int64_t)((uintptr_t)tensor->buffer->handle % VECTOR_BYTES);
    int64_t bits = most | zone->axes[axis].extent | start / zone->unit;
    for (int other = 0; other < zone->rank; other++)
        bits |= other == axis ? 0 : zone->axes[other].strides[side];
    return (int)(bits & -bits);
}

/* Bytes that are adjacent on both sides move as the widest integers that are aligned on both. */
static void widen_unit(Zone *zone, const Tensor *const *tensors) {
    int last = zone->rank - 1, unit = sizeof(uint64_t);
    if (zone->axes[last].strides[TO] != 1 || zone->axes[last].strides[FROM] != 1)
        return;
    for (int side = TO; side < SIDES; side++)
        unit = run_alignment(zone, tensors[side], side, last, unit);
    for (int axis = 0; axis < last; axis++)
        for (int side = TO; side < SIDES; side++)
            zone->axes[axis].strides[side] /= unit;
    zone->unit = unit;
    zone->axes[last].extent /= unit;
    zone->rank -= last > 0 && zone->axes[last].extent == 1;
}

static Zone zone_of(const Tensor *const *tensors) {
    const Tensor *to = tensors[TO], *from = tensors[FROM];
    int64_t size = (int64_t)type_size(to->type);
    Zone zone = {.unit = 1, .offsets = {to->offset, from->offset}};
    for (int axis = 0; axis < to->rank; axis++)
        if (to->shape[axis] != 1)
            insert_axis(&zone, (Axis){to->shape[axis], {to->strides[axis] * size, from->strides[axis] * size}});
    if (size > 1 || zone.rank == 0)
        zone.axes[zone.rank++] = (Axis){size, {1, 1}};
    merge_axes(&zone);
    widen_unit(&zone, tensors);
    return zone;
}

/* Also gives the values of the symbols. */
static Form form_of(const Zone *zone, const Tensor *const *tensors, int64_t symbols[SYMBOL_ROWS][FR_MAX_RANK]) {
    Form form = {.rank = zone->rank, .unit = zone->unit, .large = tensor_bytes(tensors[TO]) >= LARGE_COPY_BYTES};
    for (int side = TO; side < SIDES; side++) {
        int axis = zone->rank - 1;
        while (axis >= 0 && zone->axes[axis].strides[side] != 1)
            axis--;
        form.adjacent[side] = axis;
        form.widths[side] = axis < 0 ? 1 : run_alignment(zone, tensors[side], side, axis, VECTOR_BYTES / zone->unit);
        if (axis >= 0)
            form.factors[axis] = (int)max_i64(form.factors[axis], form.widths[side]);
    }
    for (int axis = 0; axis < zone->rank; axis++) {
        form.factors[axis] = (int)max_i64(form.factors[axis], 1);
        symbols[EXTENTS][axis] = zone->axes[axis].extent / form.factors[axis];
        for (int side = TO; side < SIDES; side++)
            symbols[side][axis] = zone->axes[axis].strides[side] / form.widths[side];
    }
    return form;
}

static Dim multiple_of(const Choice *choice, int row, int axis, int factor) {
    return dim_mul(symbols_dim(choice->symbols, row * FR_MAX_RANK + axis), DIM(factor));
}

static Operand side_of(const Choice *choice, int side) {
    const Form *form = &choice->form;
    Operand operand = {.type = type_of_bits((size_t)form->unit),
                       .shape.rank = form->rank,
                       .home = side == TO ? HOME_OUTPUT : HOME_INPUT,
                       .misalignment = DIM(form->unit * form->widths[side] % VECTOR_BYTES)};
    for (int axis = 0; axis < form->rank; axis++) {
        operand.shape.at[axis] = multiple_of(choice, EXTENTS, axis, form->factors[axis]);
        operand.strides[axis] =
            axis == form->adjacent[side] ? DIM(1) : multiple_of(choice, side, axis, form->widths[side]);
    }
    return operand;
}

static void write_form(Codegen *gen, const Node *node, const void *choice) {
    (void)node;
    Operand to = side_of(choice, TO), from = side_of(choice, FROM);
    write_copy(gen, &to, &from);
}

static fr_status find_kernel(GpuDevice *device, const Form *form, Kernel **kernel, fr_error *error) {
    Copier *copier = device->copier;
    if ((*kernel = map_get(&copier->kernels, form, sizeof *form)))
        return FR_OK;
    Choice choice = {*form, copier->symbols};
    KernelOrder order = {"copy", write_form, &choice, sizeof choice, false};
    TRY(gpu_kernel_new(device, NULL, &order, NULL, kernel, error));
    if (map_put(&copier->kernels, form, sizeof *form, *kernel))
        return FR_OK;
    (*kernel)->destroy(*kernel);
    return fail_memory(error);
}

static fr_status launch_zone(Stream *stream, const Zone *zone, const Tensor *const *tensors, fr_error *error) {
    GpuDevice *device = (GpuDevice *)stream->device;
    int64_t symbols[SYMBOL_ROWS][FR_MAX_RANK] = {{0}};
    Form form = form_of(zone, tensors, symbols);
    Kernel *kernel;
    mutex_lock(&device->copier->lock);
    fr_status status = find_kernel(device, &form, &kernel, error);
    mutex_unlock(&device->copier->lock);
    TRY(status);

    Tensor to = {.buffer = tensors[TO]->buffer, .offset = zone->offsets[TO]};
    Tensor from = {.buffer = tensors[FROM]->buffer, .offset = zone->offsets[FROM]};
    const void *specialization;
    Call call = {.kernel = kernel, .in = &from, .out = &to, .symbols = symbols[0], .params = (void *)&specialization};
    TRY(kernel->bind(kernel, &call, error));
    return kernel->launch(stream, &call, error);
}

fr_status gpu_copy(Stream *stream, const Tensor *to, const Tensor *from, fr_error *error) {
    if (tensor_count(to) == 0)
        return FR_OK;
    TRY(gpu_check_process(stream->device, error));
    const Tensor *tensors[SIDES] = {to, from};
    Zone zone = zone_of(tensors);
    /* Only 18-byte blocks, on eight axes that do not merge, leave an axis too many. */
    Axis extra = zone.rank > FR_MAX_RANK ? zone.axes[--zone.rank] : (Axis){.extent = 1};
    for (int64_t i = 0; i < extra.extent; i++) {
        TRY(launch_zone(stream, &zone, tensors, error));
        for (int side = TO; side < SIDES; side++)
            zone.offsets[side] += zone.unit;
    }
    return FR_OK;
}
