/* The contract of a decoder: the graph that runs one step of a language model, prefill or decode. The recogniser
 * (generate/recognize) and loaders of checkpoints build it with the calls below, and the generator runs it.
 *
 *   Inputs    tokens   i32 [B, S]
 *             lengths  i32 [B]: each sequence's length, these tokens included. So a row's tokens end at its length, and
 *                      any that would lie before position 0 are padding. A row of length 0 is left alone.
 *   Outputs   logits   float [B, V], after each row's last token
 *             best     i32 [B, 1]: the token with the highest logit, or DECODER_NO_TOKEN
 *   Slots     the KV cache: the keys and then the values of each layer, float [B, context, heads, features]. A step
 *             writes positions [length - S, length) and reads none after them, so a shorter length rewinds a row.
 *   Property  DECODER_CONTEXT, an i64 scalar, which also marks the graph as a decoder
 *
 * Only B and S vary between runs. Positions are data, so that every decode step has the same shapes. */
#pragma once

#include "graph/builder.h"
#include "ops/decoding.h"

enum { DECODER_TOKENS, DECODER_LENGTHS, DECODER_INPUTS };
enum { DECODER_LOGITS, DECODER_BEST, DECODER_OUTPUTS };
enum { DECODER_NO_TOKEN = -1 }; /* a logit is NaN, or all are minus infinity */

#define DECODER_CONTEXT "decoder.context"

typedef struct DecoderStep {
    Dim batch, count; /* B and S. The maker sets these and the context; decoder_begin sets the rest */
    int64_t context;  /* the most tokens in a sequence */
    Value *tokens;
    Value *lengths;   /* clamped to the context */
    Value *positions; /* i32 [B, S]; 0 for padding */
} DecoderStep;

/* Declares the inputs and the property. */
void decoder_begin(Builder *b, DecoderStep *step);

typedef struct DecoderAttention {
    Value *queries;         /* [B, S, H, D] */
    Value *keys, *values;   /* [B, S, Hk, D], of the new tokens alone */
    Value *cosines, *sines; /* [B, S, 1, D], to rotate the queries and keys by; or NULL */
    bool interleaved;       /* as in RotaryAttrs */
    double scale, softcap;  /* as in AttentionAttrs */
    int64_t window;         /* likewise */
} DecoderAttention;

/* Adds a layer to the KV cache, and gives causal attention over it: [B, S, H, Dv]. */
Value *decoder_attention(Builder *b, const DecoderStep *step, const DecoderAttention *attention);

/* Declares the outputs, from logits [B, S, V] or those of the last token alone. The final norm and all after it are
 * moved to the last token, so a prefill does not pay for the others' logits. */
void decoder_end(Builder *b, const DecoderStep *step, Value *logits);

typedef struct DecoderFacts {
    int32_t context, vocabulary;
    int64_t batch; /* 0 if it may be any */
    fr_type logits_type;
} DecoderFacts;

/* Checks a graph against the contract, since it may come from a file. Takes NULL, which is no decoder. */
fr_status decoder_describe(const Graph *graph, DecoderFacts *facts, fr_error *error);
