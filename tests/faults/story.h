/* A plan's life on a device: prepared, then run at shapes that are new, known and recorded. */
#pragma once

#include "faults/sweep.h"

#include "runtime/runtime.h"

Source *story_model(void); /* a product, a branch and a reduction, over any number of rows */

uint64_t story_tell(Source *model, Device *device);
