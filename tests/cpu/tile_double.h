/* A tile unit in plain C, under the product's own kernels for one, so that their logic is tested on any processor. */
#pragma once

#include "runtime/backend.h"

void use_tile_double(Device *cpu); /* before anything is compiled for it */
