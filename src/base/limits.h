/* The stated limits. Input past one of them is refused with FR_LIMIT_EXCEEDED. */
#pragma once

#include <stdint.h>

#define LIMIT_NODES (1 << 22)                 /* in one graph */
#define LIMIT_NESTING 64                      /* of subgraphs, functions, fragments and expressions */
#define LIMIT_TENSOR_BYTES (INT64_C(1) << 40) /* in one tensor */
#define LIMIT_FOLDED_BYTES (INT64_C(1) << 26) /* by which folding one node may grow its operands */
#define LIMIT_FOLDED_SUM (INT64_C(1) << 28)   /* that folding may make in all, for a model without weights */
#define LIMIT_LOOP_TRIPS (INT64_C(1) << 24)   /* of one loop in one run */
