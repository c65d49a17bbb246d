/* What the builder's files share. Private to src/graph. */
#pragma once

#include "graph/builder.h"
#include "graph/cse.h"

/* A result with at most this many elements is folded as soon as it is added. */
#define EAGER_FOLD_ELEMENTS 4096

typedef struct BuilderState {
    int nesting;              /* of this graph inside others */
    int simplify_depth;       /* of `simplify` hooks in progress */
    bool probing;             /* requirements are checked but not kept */
    bool explained;           /* the failure names its node already */
    const char *last_name;    /* the graph's copy of the latest `name` */
    VECTOR(Value *) results;  /* of the node whose shape rule is running */
    VECTOR(Value *) captured; /* the parent's values, which are this graph's last inputs */
    CseTable cse;
    Map constants;               /* a constant's contents or place to its Value */
    Map captures;                /* a Value of the parent to the one here */
    Map requirements;            /* the expressions that are required already */
    Map folded;                  /* a static Value to its Tensor, which has any strides */
    Map dense;                   /* the same, where a dense copy had to be made */
    VECTOR(Buffer *) references; /* held for those two */
    Pool scratch;
} BuilderState;

/* A node to add. */
typedef struct NodeRequest {
    const Op *op;
    const void *attrs;
    const Region *epilogue;
    int input_count;
    Value *const *inputs;
    /* The node of which it is a copy, if it must bind the same symbols. */
    const Node *keeps_symbols_of;
} NodeRequest;

/* allowance.c. Spending past the limit fails the builder. */
bool builder_spend(Builder *b, double bytes);
bool builder_spend_on(Builder *b, const Node *node);
void builder_count_results(Builder *b, const Node *node, const Tensor *results); /* what its facts did not tell */

/* builder.c */
void *builder_fail_memory(Builder *b);
bool builder_owns(const Builder *b, const Value *value);
const char *builder_text(Builder *b, const char *text); /* the graph's copy; takes NULL */
const char *builder_current_name(Builder *b, const char *otherwise);
Value *builder_value(Builder *b, ValueKind kind, const Fact *fact); /* checked, with a dense layout of its own */
int fact_symbolic_count(const Fact *fact);                          /* its elements if it can have `dims`, else -1 */
const Dim *builder_copy_dims(Builder *b, const Fact *fact, const Dim *dims); /* NULL unless all can be kept */

/* builder_constant.c */
Value *builder_tensor_like(Builder *b, const Tensor *tensor, const Fact *item); /* `item` may be NULL */

/* builder_node.c */
Value *const *builder_add(Builder *b, const NodeRequest *request);
void builder_explain(Builder *b, const Node *node); /* puts the node before the failure's message */

/* builder_require.c */
bool builder_require(Builder *b, Dim holds, Dim x, Dim y, const char *what);

/* fold.c */
bool node_is_computable(const Node *node);                   /* at load, if its inputs and symbols were known */
bool node_can_fold(const Node *node);                        /* if its inputs were known */
Value *const *builder_fold(Builder *b, const Node *node);    /* constants for its results, or NULL */
const Tensor *builder_contents(Builder *b, Value *value);    /* as builder_constant, with any strides */
Value *builder_propagate_dims(Builder *b, const Node *node); /* a constant, if they all turn out to be */

/* evaluate.c: runs a node that has no symbolic extents but those that it binds. `out` starts zeroed, and the caller
 * releases it. A `type` other than FR_NO_TYPE replaces that of the results. */
fr_status node_evaluate(const Node *node, const Tensor *in, fr_type type, Tensor *out, fr_error *error);
bool node_view_of(const Node *node, const Tensor *in, Tensor *view); /* takes no reference */
fr_status densify_within_limit(const Tensor *from, Tensor *dense, fr_error *error);
