/* The stated limits of NNEF models, beyond those of base/limits.h. docs/nnef.md lists them. */
#pragma once

#include "base/limits.h"

#define LIMIT_UNPACKED_BYTES (INT64_C(1) << 32) /* that a model's compressed archives may unpack to, */
#define LIMIT_UNPACKED_RATIO 32                 /* and this many more for each byte of the model's file */
#define LIMIT_ARCHIVE_ENTRIES (1 << 20)
#define LIMIT_ENTRY_NAME 65536 /* bytes of a long name or an extended header */
#define LIMIT_NESTED_MODELS 8

#define LIMIT_EVALUATION_DEPTH 400     /* of operators and calls, through all fragments */
#define LIMIT_STEPS (INT64_C(1) << 21) /* expressions evaluated and array items made, */
#define LIMIT_STEPS_PER_CHARACTER 16   /* and this many more for each character of the document */
