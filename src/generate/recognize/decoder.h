/* Turns a language model whose keys and values go in as a past and come out as a present into a decoder with a KV cache
 * (ops/decoder.h). */
#pragma once

#include "graph/source.h"
#include "ops/decoder.h"

#define DECODER_FINGERPRINT "decoder.fingerprint" /* tells models of one shape apart, by a sample of their weights */
#define DECODER_DIGEST "decoder.digest" /* of every constant; the same model may get another from a later release */

typedef struct DecoderOptions {
    int64_t context; /* the most tokens in a sequence; 0 for the default */
    const SymbolValue *fixed;
    int fixed_count;
} DecoderOptions;

fr_status decoder_source(Source *source, const DecoderOptions *options, Source **decoder, fr_error *error);
