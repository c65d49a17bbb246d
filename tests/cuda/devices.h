/* CUDA devices for tests. */
#pragma once

#include "gpu/cuda/tuning/tuned_op.h"

/* Skips the test where there is none. Nothing is cached on disk unless the options name a folder. */
Device *open_cuda(DeviceOptions options);
bool is_simulated(const Device *device);

/* From now on each layer takes the tile config that this process has used least, among those whose name has
 * `word` if there are any. It is printed, so that a failure names it. */
void force_configs(Device *device, const char *word);
