/* Faults under the runtime and the shared GPU layer, from a driver that keeps its memory on the heap and runs nothing.
 * It is opened anew for each fault, so that each compile has its turn to fail. */
#include "faults/story.h"

#include "gpu/null_driver.h"

#include <string.h>

static fr_status injected; /* FR_OK while the heap is what fails */

static fr_status operation(fr_error *error) {
    return injected && countdown_strikes() ? fail(error, injected, "an injected fault") : FR_OK;
}

static fr_status new_handle(void **handle, fr_error *error) {
    TRY(operation(error));
    return (*handle = NEW(char)) ? FR_OK : fail_memory(error);
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

static fr_status build(GpuDevice *device, const char *source, void **module, Binary *binary, fr_error *error) {
    return new_handle(module, error);
}

static void unload(GpuDevice *device, void *module) {
    memory_free(module);
}

static fr_status launch(Stream *stream, const Launch *launch, fr_error *error) {
    return operation(error);
}

static fr_status open_stream(Device *device, void *native, Stream **stream, fr_error *error) {
    TRY(operation(error));
    if (!(*stream = (Stream *)NEW(GpuStream)))
        return fail_memory(error);
    (*stream)->device = device;
    return FR_OK;
}

static void close_stream(Stream *stream) {
    memory_free(stream);
}

static void free_handle(Buffer *buffer) {
    memory_free(buffer->handle);
}

static fr_status allocate(Device *device, size_t size, MemoryKind kind, Buffer **buffer, fr_error *error) {
    void *handle;
    TRY(new_handle(&handle, error));
    return gpu_buffer_new(device, handle, NULL, size, free_handle, buffer, error);
}

static fr_status upload(Stream *stream, Buffer *to, size_t offset, const void *from, size_t size, fr_error *error) {
    assert_true(offset + size <= to->size);
    return operation(error);
}

static fr_status download(Stream *stream, void *to, Buffer *from, size_t offset, size_t size, fr_error *error) {
    assert_true(offset + size <= from->size);
    memset(to, 0, size);
    return operation(error);
}

static fr_status queue_download(Stream *stream, void *to, Buffer *from, size_t size, fr_error *error) {
    return download(stream, to, from, 0, size, error);
}

static fr_status finish(Stream *stream, fr_error *error) {
    return operation(error);
}

static fr_status record(Stream *stream, int count, const Call *calls, Recording **recording, fr_error *error) {
    return new_handle((void **)recording, error);
}

static fr_status replay(Stream *stream, Recording *recording, fr_error *error) {
    return operation(error);
}

static void forget(Stream *stream, Recording *recording) {
    memory_free(recording);
}

static fr_status open_device(Device *base, const DeviceOptions *options, fr_error *error) {
    static const GpuDriver driver = {.prelude = "",
                                     .build = build,
                                     .unload = unload,
                                     .launch = launch,
                                     .open_stream = open_stream,
                                     .close_stream = close_stream,
                                     .allocate = allocate,
                                     .upload = upload,
                                     .download = download,
                                     .finish = finish,
                                     .queue_download = queue_download};
    GpuDevice *device = (GpuDevice *)base;
    device->driver = &driver;
    device->limits = cuda_limits;
    return gpu_device_begin(device, options, "faulty", error);
}

static const Backend faulty_backend = {.name = "faulty",
                                       .device_size = sizeof(GpuDevice),
                                       .open = open_device,
                                       .close = gpu_device_end,
                                       .record = record,
                                       .replay = replay,
                                       .forget = forget,
                                       GPU_BACKEND_ENTRIES};

static uint64_t open_and_tell(const void *model) {
    fr_error error;
    Device *device;
    ATTEMPT(device_open(&faulty_backend, &(DeviceOptions){.threads = 1, .cache_folder = ""}, &device, &error));
    uint64_t digest = story_tell((Source *)model, device);
    device_release(device);
    return digest;
}

static void sweep_with(const Fault *fault) {
    Source *model = story_model();
    injected = fault == &heap_fault ? FR_OK : fault->status;
    assert_true(sweep(fault, 120, open_and_tell, model) > 20);
    source_release(model);
}

TEST(any_host_allocation_may_fail) {
    sweep_with(&heap_fault);
}

TEST(any_compile_allocation_copy_or_launch_may_fail) {
    sweep_with(&(Fault){.status = FR_DEVICE_FAILURE, .arm = countdown_arm, .struck = countdown_struck});
}

TEST(the_device_may_be_lost_at_any_time) {
    sweep_with(&(Fault){.status = FR_DEVICE_LOST, .arm = countdown_arm, .struck = countdown_struck, .is_final = true});
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(any_host_allocation_may_fail),
                                       cmocka_unit_test(any_compile_allocation_copy_or_launch_may_fail),
                                       cmocka_unit_test(the_device_may_be_lost_at_any_time)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
