/* Every core op. */
#pragma once

#include "ops/blocks.h"
#include "ops/boxed.h"
#include "ops/control.h"
#include "ops/linear.h"
#include "ops/map.h"
#include "ops/movement.h"
#include "ops/quantized.h"
#include "ops/reduce.h"
#include "ops/search.h"
#include "ops/sequential.h"
#include "ops/special.h"

extern const Op *const all_ops[];     /* ends with NULL */
const Op *op_named(const char *name); /* NULL if there is none */
