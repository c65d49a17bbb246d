/* What the files of the Metal driver share. It has run against a test double only, never on Apple's hardware. */
#pragma once

#include "gpu/driver.h"
#include "gpu/metal/objc.h"

enum { STORAGE_SHARED = 0 }; /* MTLStorageModeShared, and the resource options that ask for it */

typedef struct MetalDevice {
    GpuDevice gpu;
    GpuDriver driver; /* with this device's prelude */
    Text prelude;
    const Objc *objc;
    Object handle, compile_options;
    Object nothing; /* a buffer for operands without elements, since Metal wants every slot bound */
} MetalDevice;

typedef struct MetalModule {
    Object pipeline;
    int most_threads;
} MetalModule;

static inline MetalDevice *metal_of(const Device *device) {
    return (MetalDevice *)device;
}

/* module.c */
fr_status metal_build(GpuDevice *device, const char *source, void **module, Binary *binary, fr_error *error);
void metal_unload(GpuDevice *device, void *module);

/* stream.c */
fr_status metal_open_stream(Device *device, void *native, Stream **stream, fr_error *error);
void metal_close_stream(Stream *stream);
fr_status metal_launch(Stream *stream, const Launch *launch, fr_error *error);
void metal_submit(Stream *stream);
fr_status metal_finish(Stream *stream, fr_error *error);
fr_status metal_start_timer(Stream *stream, fr_error *error);
fr_status metal_stop_timer(Stream *stream, double *milliseconds, fr_error *error);

/* memory.c */
fr_status metal_allocate(Device *device, size_t size, MemoryKind kind, Buffer **buffer, fr_error *error);
fr_status metal_borrow(Device *device, void *handle, size_t size, Buffer **buffer, fr_error *error);
fr_status metal_upload(Stream *stream, Buffer *to, size_t offset, const void *from, size_t size, fr_error *error);
fr_status metal_download(Stream *stream, void *to, Buffer *from, size_t offset, size_t size, fr_error *error);
