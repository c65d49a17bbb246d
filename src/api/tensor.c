/* Tensor handles: making them, asking about them, copying. */
#include "api/handles.h"
#include "tensor/boxed.h"

#include <math.h>
#include <string.h>

const char *fr_type_name(fr_type type) {
    return type > FR_NO_TYPE && type < TYPE_COUNT ? type_name(type) : NULL;
}

size_t fr_type_size(fr_type type) {
    return is_plain_type(type) ? type_size(type) : 0;
}

/* The CPU's devices work on host memory, so their tensors are host tensors. */
static Device *memory_of(const fr_device *device) {
    return device && !device->core->backend->on_host ? device->core : NULL;
}

void api_tensor_fill(fr_tensor *tensor, const Tensor *core, fr_device *device) {
    bool on_device = core->buffer && core->buffer->device;
    *tensor = (fr_tensor){.references = 1, .core = *core, .device = on_device ? RETAIN(fr_device, device) : NULL};
}

fr_status api_tensor_adopt(Tensor *core, fr_device *device, fr_tensor **tensor, fr_error *error) {
    if (!(*tensor = NEW(fr_tensor))) {
        tensor_release(core);
        return fail_memory(error);
    }
    api_tensor_fill(*tensor, core, device);
    return FR_OK;
}

fr_status fr_tensor_new(fr_device *device, fr_type type, int rank, const int64_t *shape, unsigned flags,
                        fr_tensor **tensor, fr_error *error) {
    ENTER_STORING(tensor);
    REQUIRE(is_plain_type(type));
    REQUIRE(shape || rank == 0);
    REQUIRE((flags & ~(unsigned)FR_HOST_VISIBLE) == 0);
    Tensor core;
    MemoryKind kind = flags & FR_HOST_VISIBLE ? MEMORY_HOST_VISIBLE : MEMORY_DEVICE;
    TRY(device_tensor(memory_of(device), kind, type, rank, shape, &core, error));
    return api_tensor_adopt(&core, device, tensor, error);
}

fr_status api_check_aligned(uintptr_t address, fr_type type, fr_error *error) {
    size_t alignment = type == FR_Q4_0 ? sizeof(uint16_t) : type_size(type);
    if (address % alignment)
        return fail(error, FR_INVALID_ARGUMENT, "%s data must start on a multiple of %zu bytes", type_name(type),
                    alignment);
    return FR_OK;
}

/* Gives `core` a buffer of just the bytes that it touches. */
static fr_status borrow(Device *device, void *memory, Tensor *core, fr_error *error) {
    int64_t first, end, size;
    if (!tensor_span(core, &first, &end) || __builtin_sub_overflow(end, first, &size) || (uint64_t)size > SIZE_MAX)
        return fail(error, FR_INVALID_ARGUMENT, "the strides of a wrapped tensor overflow");
    if (device && first < 0)
        return fail(error, FR_INVALID_ARGUMENT, "wrapped device memory cannot have negative strides");
    TRY(api_check_aligned((uintptr_t)memory, core->type, error));
    Buffer *buffer;
    if (device)
        TRY(device->backend->borrow(device, memory, (size_t)size, &buffer, error));
    else
        TRY(buffer_borrow((char *)memory + first, (size_t)size, NULL, NULL, &buffer, error));
    tensor_place(core, buffer, -first);
    return FR_OK;
}

fr_status fr_tensor_wrap(fr_device *device, void *memory, fr_type type, int rank, const int64_t *shape,
                         const int64_t *strides, void (*release)(void *context), void *context, fr_tensor **tensor,
                         fr_error *error) {
    ENTER_STORING(tensor);
    REQUIRE(is_plain_type(type));
    REQUIRE(shape || rank == 0);
    size_t bytes;
    TRY(tensor_measure(type, rank, shape, &bytes, error));
    REQUIRE(memory || bytes == 0);
    Tensor core = tensor_over(type, rank, shape, NULL);
    if (strides)
        memcpy(core.strides, strides, (size_t)rank * sizeof *strides);
    if (bytes)
        TRY(borrow(memory_of(device), memory, &core, error));
    else
        TRY(device_tensor(memory_of(device), MEMORY_DEVICE, type, rank, shape, &core, error));
    TRY(api_tensor_adopt(&core, device, tensor, error));
    (*tensor)->release = release;
    (*tensor)->context = context;
    return FR_OK;
}

void fr_tensor_free(fr_tensor *tensor) {
    while (tensor && is_last_reference(&tensor->references)) {
        fr_tensor *base = tensor->base;
        tensor_release(&tensor->core);
        fr_device_free(tensor->device);
        if (tensor->release)
            tensor->release(tensor->context);
        memory_free(tensor);
        tensor = base;
    }
}

fr_type fr_tensor_type(const fr_tensor *tensor) {
    return tensor ? tensor->core.type : FR_NO_TYPE;
}

int fr_tensor_rank(const fr_tensor *tensor) {
    return tensor ? tensor->core.rank : 0;
}

const int64_t *fr_tensor_shape(const fr_tensor *tensor) {
    return tensor ? tensor->core.shape : NULL;
}

const int64_t *fr_tensor_strides(const fr_tensor *tensor) {
    return tensor ? tensor->core.strides : NULL;
}

int64_t fr_tensor_count(const fr_tensor *tensor) {
    return tensor ? tensor_count(&tensor->core) : 0;
}

fr_device *fr_tensor_device(const fr_tensor *tensor) {
    return tensor ? tensor->device : NULL;
}

void *fr_tensor_data(const fr_tensor *tensor) {
    return tensor && is_plain_type(tensor->core.type) ? tensor->core.data : NULL;
}

void *fr_tensor_buffer(const fr_tensor *tensor, int64_t *offset) {
    bool on_device = tensor && tensor->device;
    if (offset)
        *offset = on_device ? tensor->core.offset : 0;
    return on_device ? tensor->core.buffer->handle : NULL;
}

fr_status fr_tensor_copy(fr_tensor *to, const fr_tensor *from, fr_error *error) {
    ENTER();
    REQUIRE(to && from);
    if (to->core.type != from->core.type || !tensor_same_shape(&to->core, &from->core) || !is_plain_type(to->core.type))
        return fail(error, FR_INVALID_ARGUMENT, "cannot copy %s into %s", tensor_label(&from->core).chars,
                    tensor_label(&to->core).chars);
    if (to->device && from->device && !device_shares_memory(to->device->core, from->device->core))
        return fail(error, FR_INVALID_ARGUMENT, "cannot copy from %s to %s directly: go through the host",
                    from->device->name, to->device->name);
    return api_device_copy(to->device ? to->device : from->device, &to->core, &from->core, error);
}

fr_status fr_tensor_clone(const fr_tensor *tensor, fr_device *device, fr_tensor **clone, fr_error *error) {
    ENTER_STORING(clone);
    REQUIRE(tensor);
    const Tensor *from = &tensor->core;
    if (!is_plain_type(from->type)) {
        if (memory_of(device))
            return fail(error, FR_INVALID_ARGUMENT, "a %s cannot leave the host", type_name(from->type));
        Tensor core;
        TRY(tensor_clone(from, &core, error));
        return api_tensor_adopt(&core, NULL, clone, error);
    }
    fr_tensor *made;
    TRY(fr_tensor_new(device, from->type, from->rank, from->shape, 0, &made, error));
    fr_status status = fr_tensor_copy(made, tensor, error);
    if (status == FR_OK)
        *clone = made;
    else
        fr_tensor_free(made);
    return status;
}

fr_status api_tensor_on_host(const fr_tensor *tensor, Tensor *host, fr_error *error) {
    const Tensor *from = &tensor->core;
    if (!tensor->device)
        return tensor_densify(from, host, error);
    TRY(tensor_allocate(from->type, from->rank, from->shape, host, error));
    fr_status status = api_device_copy(tensor->device, host, from, error);
    if (status != FR_OK)
        tensor_release(host);
    return status;
}

static bool holds_exactly(fr_type to, fr_type from, Scalar number) {
    if (type_is_float(from)) /* adding 1 changes nothing where the highest value was rounded up to a power of two */
        return number.real == trunc(number.real) && number.real >= type_lowest(to) &&
               number.real < type_highest(to) + 1;
    if (number.integer < 0 && type_is_signed(from) != type_is_signed(to))
        return false;
    return scalar_cast(number, from, to).integer == number.integer;
}

static fr_status check_exact(const Tensor *dense, fr_type type, fr_error *error) {
    const char *element = dense->data;
    size_t size = type_size(dense->type);
    for (int64_t i = 0, count = tensor_count(dense); i < count; i++, element += size) {
        if (holds_exactly(type, dense->type, scalar_load(dense->type, element)))
            continue;
        Text number = {0};
        Tensor scalar = tensor_over(dense->type, 0, NULL, (void *)element);
        tensor_print_values(&scalar, &number);
        return fail(error, FR_INVALID_INPUT, "element %lld of %s is %s, which %s cannot hold", (long long)i,
                    tensor_label(dense).chars, label_take(&number).chars, type_name(type));
    }
    return FR_OK;
}

static bool is_numeric(fr_type type) {
    return is_plain_type(type) && type != FR_Q4_0;
}

fr_status fr_tensor_convert(const fr_tensor *tensor, fr_type type, fr_tensor **converted, fr_error *error) {
    ENTER_STORING(converted);
    REQUIRE(tensor && fr_type_name(type));
    if (type == tensor->core.type)
        return fr_tensor_clone(tensor, NULL, converted, error);
    if (!is_numeric(type) || !is_numeric(tensor->core.type))
        return fail(error, FR_INVALID_INPUT, "cannot convert %s to %s", tensor_label(&tensor->core).chars,
                    type_name(type));
    Tensor host, cast;
    TRY(api_tensor_on_host(tensor, &host, error));
    fr_status status = type_is_float(type) ? FR_OK : check_exact(&host, type, error);
    if (status == FR_OK)
        status = tensor_cast(&host, type, &cast, error);
    tensor_release(&host);
    return status == FR_OK ? api_tensor_adopt(&cast, NULL, converted, error) : status;
}

fr_status fr_tensor_print(const fr_tensor *tensor, char **text, fr_error *error) {
    ENTER_STORING(text);
    REQUIRE(tensor);
    Tensor host;
    TRY(api_tensor_on_host(tensor, &host, error));
    Text printed = {0};
    text_printf(&printed, "%s %s ", fr_device_name(tensor->device), tensor_label(&host).chars);
    tensor_print_values(&host, &printed);
    tensor_release(&host);
    return api_text_finish(&printed, FR_OK, text, error);
}
