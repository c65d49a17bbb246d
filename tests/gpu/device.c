#include "gpu/device.h"

#include "api/parts.h"

#include <stdlib.h>
#include <string.h>

#define GUARD_BYTES 1024

static Device *device;
static Stream *stream;

static fr_status open_named(const char *name, fr_error *error) {
    DeviceOptions options = {.kernels = getenv("FERRULE_TEST_KERNELS"), .cache_folder = ""};
    for (const BackendEntry *entry = all_backends; entry->name; entry++)
        if (strcmp(entry->name, name) == 0 && entry->backend && !entry->backend->on_host)
            return device_open(entry->backend, &options, &device, error);
    return fail(error, FR_DEVICE_UNAVAILABLE, "this build has no GPU back end named %s", name);
}

GpuDevice *test_gpu(void) {
    fr_error error;
    const char *asked = getenv("FERRULE_TEST_DEVICE");
    if (!device && open_named(asked ? asked : "opencl", &error) != FR_OK) {
        if (asked)
            FAIL("%s", error.message);
        SKIP(error.message);
    }
    return (GpuDevice *)device;
}

Stream *test_stream(void) {
    fr_error error;
    Device *opened = &test_gpu()->base;
    if (!stream)
        ASSERT_OK(opened->backend->open_stream(opened, NULL, &stream, &error));
    return stream;
}

int close_test_gpu(void **cmocka_state) {
    (void)cmocka_state;
    if (stream)
        device->backend->close_stream(stream);
    device_release(device);
    stream = NULL;
    device = NULL;
    return 0;
}

static void finish(void) {
    fr_error error;
    ASSERT_OK(test_gpu()->base.backend->finish(test_stream(), &error));
}

Tensor guarded_tensor(fr_type type, int rank, const int64_t *shape) {
    fr_error error;
    Device *gpu = &test_gpu()->base; /* it may skip the test, so it comes before any allocation */
    Tensor tensor = tensor_over(type, rank, shape, NULL), poison, whole;
    int64_t size = (int64_t)tensor_bytes(&tensor) + 2L * GUARD_BYTES;
    ASSERT_OK(tensor_allocate(FR_U8, 1, &size, &poison, &error));
    memset(poison.data, POISON, (size_t)size);
    ASSERT_OK(device_tensor(gpu, MEMORY_DEVICE, FR_U8, 1, &size, &whole, &error));
    ASSERT_OK(device_copy(test_stream(), &whole, &poison, &error));
    finish();
    tensor_release(&poison);
    tensor_place(&tensor, whole.buffer, GUARD_BYTES);
    return tensor;
}

Tensor guarded_copy(const Tensor *host) {
    fr_error error;
    Tensor tensor = guarded_tensor(host->type, host->rank, host->shape);
    ASSERT_OK(device_copy(test_stream(), &tensor, host, &error));
    finish();
    return tensor;
}

bool guards_are_intact(const Tensor *guarded) {
    fr_error error;
    unsigned char found[GUARD_BYTES], expected[GUARD_BYTES];
    memset(expected, POISON, sizeof expected);
    for (int side = 0; side < 2; side++) {
        size_t offset = side ? guarded->buffer->size - GUARD_BYTES : 0;
        ASSERT_OK(
            test_gpu()->base.backend->download(test_stream(), found, guarded->buffer, offset, sizeof found, &error));
        if (memcmp(found, expected, sizeof found) != 0)
            return false;
    }
    return true;
}

Tensor downloaded(const Tensor *tensor) {
    fr_error error;
    Tensor host;
    ASSERT_OK(tensor_allocate(tensor->type, tensor->rank, tensor->shape, &host, &error));
    ASSERT_OK(device_copy(test_stream(), &host, tensor, &error));
    return host;
}
