/* Attention with a recurrent state in place of a KV cache: linear, gated, and by the delta rule. */
#pragma once

#include "formats/layers/values.h"

/* All f32. A head of the state serves G heads of queries. What has fewer heads than H shares each among neighbours. */
typedef struct LinearAttention {
    Value *state;     /* [B, H, Dk, Dv] */
    Value *q;         /* [B, S, heads, Dk], scaled: H * G heads, or fewer than H */
    Value *k, *v;     /* [B, S, heads, Dk] and [B, S, H, Dv] */
    Value *log_decay; /* optional [B, S, heads, Dk or 1] */
    Value *beta;      /* optional [B, S, heads, 1]: the delta rule's rate */
    bool keeps_states;
} LinearAttention;

typedef struct LinearAttended {
    Value *y;      /* [B, S, H * G, Dv] */
    Value *state;  /* the last */
    Value *states; /* [B, S, H, Dk, Dv], if they are kept */
} LinearAttended;

LinearAttended build_linear_attention(Builder *b, const LinearAttention *layer);
