/* Decides which nodes run on packed tokens, by walking back from the outputs: a value is packed if all that reads it
 * can do without the tokens that were left out. */
#pragma once

#include "passes/passes.h"
#include "ragged/tokens.h"

enum { MOST_MASKS = 4 };

typedef struct Demand {
    bool from_inputs;    /* it depends on an input's contents */
    bool is_costly;      /* a product comes before it */
    bool is_late;        /* a masked attention comes before it, so it cannot choose the tokens */
    bool chooses_tokens; /* it is computed before they are chosen */

    bool whole, packed; /* how it is read */
    TokenAxes axes;     /* with `packed` */
    bool is_packed;     /* how it is computed */
} Demand;

/* A node that reads some tokens of an operand and not others: a slice or a gather of positions, a product with a mask,
 * or a selection. Pooling begins with one. */
typedef struct Sink {
    int input, gate; /* the operand with the tokens, and the one that tells which are read, or -1 for a slice */
    TokenAxes axes;
} Sink;

typedef struct Demands {
    Batch batch;
    bool skips, packs; /* whether it is PADDING_SKIP, and whether any attention is packed */
    const Value *masks[MOST_MASKS];
    int mask_count;
    Demand *of; /* by value id; for the caller to free */
} Demands;

fr_status demands_find(const Graph *graph, bool skips, Demands *demands, fr_error *error);

/* Where a value holds the tokens that an attention gave, if it does. */
bool demands_find_tokens(const Demands *demands, const Value *value, TokenAxes *axes);

/* As operand_form, and for attention too. */
OperandForm demands_operand_form(const Demands *demands, const Node *node, const TokenAxes *axes, int input,
                                 TokenAxes *own);

/* For a node that is not packed itself. */
bool demands_find_sink(const Demands *demands, const Node *node, Sink *sink);

/* The highest bias that hides a key. */
double demands_hiding_bias(const Demands *demands, fr_type type);
