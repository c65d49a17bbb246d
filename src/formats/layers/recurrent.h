/* One direction of an RNN, GRU or LSTM, with the variations that file formats have. The usual cells become
 * op_recurrent, which devices run without the host, and any other a scan. */
#pragma once

#include "formats/layers/values.h"

/* A zeroed one is the usual function: a sigmoid for a gate, and tanh elsewhere. */
typedef struct CellFunction {
    Value *(*build)(Builder *b, const void *context, Value *x);
    const void *context;
} CellFunction;

enum { LSTM_INPUT, LSTM_OUTPUT, LSTM_FORGET, LSTM_CANDIDATE, LSTM_GATES }; /* op_recurrent's order */

/* What is left zero is as in op_recurrent. */
typedef struct RecurrentLayer {
    RecurrentAttrs attrs;
    Value *operands[RECURRENT_INPUTS];
    CellFunction gate, candidate, output; /* the last squashes an LSTM's cell state; an RNN has only a candidate */
    double gate_clip;                     /* bounds what `gate` and `candidate` are given */
    /* The rest are an LSTM's. */
    bool coupled; /* the forget gate is the input gate's complement */
    Value *peepholes[LSTM_CANDIDATE];
    Value *norm_gains[LSTM_GATES], *norm_biases[LSTM_GATES]; /* a gate with a gain is normalised first */
    double norm_epsilon;
    Value *projection, *projection_bias; /* [outputs, H]: the hidden state is what this gives */
    double projection_clip;
} RecurrentLayer;

/* op_recurrent's results, in an array that lasts as long as the graph; NULL after a failure. */
Value *const *build_recurrent(Builder *b, const RecurrentLayer *layer);

/* An LSTM's gate, from the sums of all four along the last axis and the cell state that it may peep at. */
Value *build_lstm_gate(Builder *b, const RecurrentLayer *layer, Value *sums, int gate, Value *cell);

Value *build_gate_part(Builder *b, Value *gates, int index, int count); /* of `count` equal parts of the last axis */
Value *build_clipped(Builder *b, Value *x, double limit);               /* x itself unless the limit is above 0 */
