/* Turns a language model whose keys and values go in as a past and come out as a present into one that keeps them. */
#pragma once

#include "graph/source.h"

/* `tokens` is i32 [B, S], and `lengths` i32 [B] is how long each sequence is with them. So a row's tokens end together,
 * and those that come before its start are padding. A row of length 0 is left alone. */
enum { DECODER_TOKENS, DECODER_LENGTHS, DECODER_INPUTS };

/* After each row's last token: the logits [B, V], and the i32 [B, 1] place of the highest. */
enum { DECODER_LOGITS, DECODER_BEST, DECODER_OUTPUTS };

/* The caches are the graph's slots, each [B, context, heads, features]. Its properties are i64 scalars. */
#define DECODER_CONTEXT "decoder.context"
#define DECODER_FINGERPRINT "decoder.fingerprint" /* tells models of one shape apart, by a sample of their weights */

typedef struct DecoderOptions {
    int64_t context; /* the most tokens in a sequence; 0 for the default */
    const SymbolValue *fixed;
    int fixed_count;
} DecoderOptions;

fr_status decoder_source(Source *source, const DecoderOptions *options, Source **decoder, fr_error *error);
