/* Local rewrites. A rule sees a node just added to the new graph, whose operands the rules have been over already. */
#pragma once

#include "passes/match/match.h"

typedef struct Rule {
    const Op *op;                                  /* NULL for every op; a NULL `apply` ends a list */
    Value *(*apply)(Builder *b, const Node *node); /* an equal value for the node's one result, or NULL */
} Rule;

extern const Rule algebra_rules[], broadcast_rules[], indexing_rules[], padding_rules[];
extern const Rule activation_rules[], normalization_rules[], rotary_rules[];
