/* NVIDIA GPUs. The driver and NVRTC are opened at run time, so a binary with this back end runs without them. */
#pragma once

#include "runtime/backend.h"

extern const Backend cuda_backend;
