/* Leaves the padding of a masked batch uncomputed. The tokens that matter are packed into one sequence, on which all
 * that works token by token runs as it is, and attention becomes ragged. docs/passes.md says when. */
#pragma once

#include "passes/passes.h"

/* Between the portable and the device stage. It leaves a graph that gains nothing as it is. `hints` has what is
 * known of its symbols. */
fr_status graph_pack_tokens(Graph **graph, Padding padding, const Capabilities *capabilities, const int64_t *hints,
                            fr_error *error);
