/* For op_cache_append, and for a driver's op_cached_attention, which has the same inputs. */
#pragma once

#include "gpu/recipe.h"

void write_cache_append(Recipe *r, const Node *node);
void write_cache_append_to(Recipe *r, const Node *node, const Operand *rotated_queries); /* which is dense */

/* Declares the node's operands, and adds kernels/cache_entries.h. */
void stage_cache_entries(Recipe *r, const Node *node);
