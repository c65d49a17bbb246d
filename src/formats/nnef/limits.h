/* The stated limits of NNEF models, beyond those of all models and of archives. docs/nnef.md lists them. */
#pragma once

#include "formats/archives/limits.h"

#define LIMIT_NESTED_MODELS 8

#define LIMIT_EVALUATION_DEPTH 400     /* of operators and calls, through all fragments */
#define LIMIT_STEPS (INT64_C(1) << 21) /* expressions evaluated and array items made, */
#define LIMIT_STEPS_PER_CHARACTER 16   /* and this many more for each character of the document */
