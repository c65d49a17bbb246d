/* What the files of the OpenCL driver share. */
#pragma once

#include "gpu/driver.h"
#include "gpu/opencl/library.h"

typedef struct OpenclDevice {
    GpuDevice gpu;
    Adapter adapter;
    const char *build_options;
    cl_ulong largest_buffer;
    bool shares_addresses; /* it has fine-grained shared virtual memory */
} OpenclDevice;

typedef struct OpenclStream {
    GpuStream gpu;
    cl_command_queue queue;
    cl_event started; /* by start_timer */
} OpenclStream;

static inline const Adapter *adapter_of(const Device *device) {
    return &((const OpenclDevice *)device)->adapter;
}

static inline cl_command_queue queue_of(const Stream *stream) {
    return ((const OpenclStream *)stream)->queue;
}

/* module.c */
fr_status opencl_build(GpuDevice *device, const char *source, void **loaded, Binary *binary, fr_error *error);
fr_status opencl_load(GpuDevice *device, const void *bytes, size_t size, void **loaded, fr_error *error);
void opencl_unload(GpuDevice *device, void *loaded);
fr_status opencl_launch(Stream *stream, const Launch *launch, fr_error *error);

/* memory.c */
fr_status opencl_queue_download(Stream *stream, void *to, Buffer *from, size_t size, fr_error *error);
fr_status opencl_allocate(Device *device, size_t size, MemoryKind kind, Buffer **buffer, fr_error *error);
fr_status opencl_borrow(Device *device, void *handle, size_t size, Buffer **buffer, fr_error *error);
fr_status opencl_upload(Stream *stream, Buffer *to, size_t offset, const void *from, size_t size, fr_error *error);
fr_status opencl_download(Stream *stream, void *to, Buffer *from, size_t offset, size_t size, fr_error *error);
