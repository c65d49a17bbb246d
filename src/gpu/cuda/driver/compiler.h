/* CUDA C++ to machine code, through NVRTC. It needs no GPU. */
#pragma once

#include "gpu/driver.h"

typedef struct Compiler Compiler;

/* The newest NVRTC that knows the architecture (86 for sm_86), and whose code a driver of that version (13000 for
 * CUDA 13.0) can load. */
fr_status compiler_open(int driver_version, int architecture, const Compiler **compiler, fr_error *error);
int compiler_version(const Compiler *compiler); /* in the driver's form */

/* Thread-safe. */
fr_status compiler_build(const Compiler *compiler, int architecture, const char *source, Binary *binary,
                         fr_error *error);
