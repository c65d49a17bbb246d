/* A device's compiled programs, found by their text. They last until the device closes. Thread-safe. */
#pragma once

#include "gpu/driver.h"

typedef struct Programs Programs;
typedef struct Program Program;

Programs *programs_new(void); /* NULL if out of memory */
void programs_free(GpuDevice *device);

/* `text` is what follows the prelude and the dialect. A new program is queued for gpu_build_queued. */
fr_status program_find(GpuDevice *device, const char *text, Program **program, fr_error *error);

/* Compiles it unless that is done, and gives the driver's handle. A failure is not remembered. */
fr_status program_build(GpuDevice *device, Program *program, void **handle, fr_error *error);
