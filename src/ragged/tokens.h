/* Where the tokens of a padded batch lie in a value, and which ops work on each token by itself.
 *
 * A value's packed form has its rank and order of axes, with 1 for the batch and the packed tokens for the positions.
 */
#pragma once

#include "graph/graph.h"

typedef struct Batch {
    Dim rows, positions;
} Batch;

/* A model may merge the batch or the positions with other axes, so each is a factor of an axis. */
typedef struct Factor {
    int axis;   /* negative: from the end, as operands broadcast */
    Dim stride; /* along that axis */
} Factor;

/* A batch of one row has it just outside the positions. */
typedef struct TokenAxes {
    Factor row, position;
} TokenAxes;

TokenAxes token_axes_leading(const Batch *batch, int rank); /* of [rows, positions, ...] */
bool token_axes_same(const TokenAxes *a, const TokenAxes *b);

/* Lists the usual ways in which the shape begins with the batch, and returns their count. Any may be a coincidence. */
enum { MOST_GUESSES = 3 };
int token_axes_guess(const Batch *batch, const Shape *shape, TokenAxes *guesses);

Shape packed_shape(const Batch *batch, const Shape *shape, const TokenAxes *axes, Dim tokens);

/* How a node that runs on packed tokens takes an operand. */
typedef enum OperandForm {
    OPERAND_SHARED, /* is the same for all tokens, and stays as it is */
    OPERAND_PACKED,
    OPERAND_SPREAD, /* varies by row alone, or by position alone: it is broadcast and then packed */
    OPERAND_MIXES   /* the node mixes tokens, so it cannot run on packed ones */
} OperandForm;

/* `axes` is where the tokens lie in the node's result. Sets `*own` to where they lie in the operand. */
OperandForm operand_form(const Batch *batch, const Node *node, const TokenAxes *axes, int input, TokenAxes *own);
