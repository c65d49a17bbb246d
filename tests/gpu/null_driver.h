/* A GPU driver that runs nothing. It checks each launch against the device's limits, and counts what it is asked. */
#pragma once

#include "support/test.h" /* first: it takes the name `fail` back from cmocka */

#include "gpu/driver.h"

typedef struct NullDevice {
    GpuDevice gpu;
    atomic_int builds, loads;
    int64_t launches;
} NullDevice;

extern const GpuLimits cuda_limits, metal_limits;

/* End it with gpu_device_end. */
void null_device_begin(NullDevice *device, const GpuLimits *limits, const DeviceOptions *options);
