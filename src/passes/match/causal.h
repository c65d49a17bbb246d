/* Proves that an attention mask is the causal one. */
#pragma once

#include "graph/graph.h"

/* Layers share their mask, so the last constant that was read through is remembered. Starts zeroed. */
typedef struct CausalMemo {
    const Value *constant;
    double hidden;
    bool is_causal;
} CausalMemo;

/* Whether a mask over [..., S, T] shows query i exactly the keys up to i + T - S. A bool mask shows a key by being
 * `shown`. A float mask shows it by being 0, and hides it with one number, which `*hidden` reports. */
bool mask_is_causal(const Value *mask, bool shown, Dim queries, Dim keys, double *hidden, CausalMemo *memo);
