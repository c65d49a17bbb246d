/* Any OpenCL 1.2 device, through the portable kernels. GPUs are numbered first. */
#pragma once

#include "runtime/backend.h"

extern const Backend opencl_backend;
