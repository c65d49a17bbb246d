/* Plain loops for the commonest maps and casts that have no SIMD kernel, most of them on 64-bit values. They take a
 * fraction of the time that plane_evaluate does. Types are those that registers hold; NULL if there is no loop. */
#pragma once

#include "cpu/kernel_set.h"

PlaneKernel *scalar_map_loop(MapFunction function, fr_type type);
PlaneKernel *scalar_cast_loop(fr_type from, fr_type to);
PlaneKernel *scalar_reduction_loop(ReduceFunction function, fr_type type);
