/* For op_cache_append, and for a driver's op_cached_attention, which has the same inputs. */
#pragma once

#include "gpu/codegen/codegen.h"

void write_cache_append(Codegen *gen, const Node *node);
void write_cache_append_to(Codegen *gen, const Node *node, const Operand *rotated_queries); /* which is dense */

/* Declares the node's operands, and adds kernels/kv_cache_entries.h. */
void stage_cache_entries(Codegen *gen, const Node *node);
