/* Branches and loops from callbacks. What is decided at load is inlined or unrolled, and the rest becomes a subgraph.
 */
#pragma once

#include "formats/layers/values.h"

/* `lower` may be called several times, with different builders, and may use values of the enclosing graphs as they
 * are. It returns `output_count` values in an array from builder_allocate, or NULL after a failure. */
typedef struct Body {
    Value **(*lower)(const void *context, Builder *b, Value *const *inputs);
    const void *context;
    int output_count;
} Body;

/* Each returns the results, in an array that lasts as long as the graph, or NULL after a failure. */

/* The branches take no inputs. If they differ in type or rank, or one is unsound, the condition is decided. */
Value *const *build_if(Builder *b, Value *condition, const Body *then_body, const Body *else_body);

/* As op_loop. The body takes the trip number and the carried values, and gives whether to go on, the carried values and
 * values to stack. `most` and `start` may be NULL. A carried value may change its extents, and also its type or rank:
 * the trips in which it does so are unrolled. */
Value *const *build_loop(Builder *b, Value *most, Value *start, int carried, Value *const *initial, const Body *body);

/* As op_scan: `inputs` are the carried values, then those that are read along their first axis. */
Value *const *build_scan(Builder *b, int carried, int scanned, Value *const *inputs, const Body *body);

Value **new_values(Builder *b, int count); /* from builder_allocate */
