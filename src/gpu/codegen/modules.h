/* A device's compiled modules, found by their text. They last until the device closes. Thread-safe. */
#pragma once

#include "gpu/driver.h"

typedef struct Modules Modules;
typedef struct Module Module;

Modules *modules_new(void); /* NULL if out of memory */
void modules_free(GpuDevice *device);

/* `text` is what follows the prelude and the dialect. A new module is queued for gpu_build_queued. */
fr_status module_find(GpuDevice *device, const char *text, Module **module, fr_error *error);

/* Compiles it unless that is done, and gives the driver's handle. A failure is not remembered. */
fr_status module_build(GpuDevice *device, Module *module, void **handle, fr_error *error);
