/* Tree ensembles, from their attributes to op_trees. */
#pragma once

#include "formats/onnx/operators.h"

/* Each takes f64 [rows, features], and gives the f64 scores [rows, targets] before any base value is added. */

/* The older form, whose nodes and leaves share ids. Its votes are in the attributes that start with `vote_prefix`. */
Value *call_trees_by_id(const OnnxCall *c, Value *x, const char *vote_prefix, TreesAttrs attrs, int64_t *tree_count);

/* The form of TreeEnsemble, which numbers branches and leaves apart. */
Value *call_trees_by_position(const OnnxCall *c, Value *x, TreesAttrs attrs, int64_t *tree_count);
