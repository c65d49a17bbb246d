/* Cheap forms of the steps that quantise and dequantise. A GPU converts, rounds and divides at an eighth of the rate at
 * which it adds, and after an integer product those steps would take longer than the product. */
#pragma once

#include "gpu/codegen/fused.h"

/* In an integer product's epilogue, the steps that only scale, shift and clamp integers, and so give no NaN. */
Steps rescaled_steps(const Fused *fused);

/* The expression for that step, or an empty one if it has no cheap form. */
Label quantizing_text(Codegen *gen, const Region *region, Steps rescaled, int number);
