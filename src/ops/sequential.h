/* Ops along a sequence: attention, rotary embedding and recurrent cells. */
#pragma once

#include "graph/op.h"

enum { ATTENTION_Q, ATTENTION_K, ATTENTION_V, ATTENTION_BIAS, ATTENTION_RELATIVE, ATTENTION_LENGTHS, ATTENTION_INPUTS };

/* softmax(cap(scale * q k^T) + bias + relative_scale * skew(relative)) v, giving [B, S, H, Dv].
 *   q [B, S, H, D], k [B, T, Hk, D], v [B, T, Hk, Dv]; query head h reads key head h / (H / Hk).
 *   bias, optional, [B, H, S, T] (broadcast by a view): of q's type and added, or bool, where false hides a key.
 *   relative, optional, [B, H, S, R]: read as diag_gather with `relative_offset` would.
 *   lengths, optional, i32 [B]: only that many keys exist, and the number stands for T below.
 * Query i sits at key position i + T - S. `causal` hides later keys, and `window` (0 for none) all but that many up to
 * the query's own. A row with every key hidden gives zeros if `zero_hidden_rows`; otherwise it is unspecified.
 * Many models give a masked key a finite score such as -10000, which then counts beside scores that are as low. With a
 * `hidden_score`, a key that the bias hides (by false, or minus infinity) has that score. With `zero_hidden_rows` too,
 * its weight is dropped after the softmax. */
typedef struct AttentionAttrs {
    double scale;
    double softcap; /* cap(x) = softcap * tanh(x / softcap); 0 for none */
    double relative_scale;
    Dim relative_offset;
    int64_t window;
    bool causal, zero_hidden_rows;
    double hidden_score; /* 0 for none */
} AttentionAttrs;
extern const Op op_attention;
extern const Field attention_fields[];

enum { RAGGED_SPANS = ATTENTION_BIAS + 1, RAGGED_SOURCES, RAGGED_TARGETS, RAGGED_INPUTS };
enum { SPAN_FIRST, SPAN_COUNT, SPAN_START, SPAN_FIELDS };

/* Self-attention of a batch [B, S] of which each row keeps one span of positions, packed into T tokens. Only the
 * runtime makes it, so it checks nothing.
 *   q, k, v and the result are [1, T, heads, features]; the bias is the padded batch's, and hides all other keys.
 *   spans, i32 [B, 3]: the first position of each, their count, and the packed token at which they start. The spans lie
 *     end to end, and the result for any token after them is unspecified.
 *   sources, i32 [T], and targets, i32 [B, S]: the same as indices, for gathers that pack and unpack. */
extern const Op op_ragged_attention;

/* Inputs: x [..., D], and cos and sin that broadcast to it. x * cos + turn(x) * sin, where turn takes each pair (a, b)
 * to (-b, a). A pair is (i, i + D/2), or (2i, 2i + 1) if interleaved. */
typedef struct RotaryAttrs {
    bool interleaved;
} RotaryAttrs;
extern const Op op_rotary;

typedef enum RecurrentCell { CELL_RNN, CELL_GRU, CELL_LSTM } RecurrentCell;

enum {
    RECURRENT_X,         /* [T, B, G*H]: the input already projected and biased. Gates: z r h (GRU), i o f c (LSTM) */
    RECURRENT_WEIGHTS,   /* [G*H, H] */
    RECURRENT_HIDDEN,    /* [B, H] */
    RECURRENT_CELL,      /* [B, H], LSTM only */
    RECURRENT_GATE_BIAS, /* optional [H]: added to a GRU's recurrent h term before the reset gate scales it */
    RECURRENT_LENGTHS,   /* optional i32 [B]: later steps give zeros and leave the state alone */
    RECURRENT_INPUTS
};

/* One direction with the usual sigmoid and tanh; loaders build other cells from a scan. Results: every hidden state
 * [T, B, H], the last one, and an LSTM's last cell state. */
typedef struct RecurrentAttrs {
    RecurrentCell cell;
    bool reverse, linear_before_reset;
    double cell_clip; /* bounds an LSTM's cell state; 0 for none */
    bool with_cells;  /* an LSTM's first result is [T, B, 2H]: each hidden state, then that step's cell state */
} RecurrentAttrs;
extern const Op op_recurrent;
