/* Turns a language model whose keys and values go in as a past and come out as a present into a decoder with a KV cache
 * (ops/decoder.h). */
#pragma once

#include "graph/source.h"
#include "ops/decoder.h"

typedef struct DecoderOptions {
    int64_t context; /* the most tokens in a sequence; 0 for the default */
    const SymbolValue *fixed;
    int fixed_count;
} DecoderOptions;

fr_status decoder_source(Source *source, const DecoderOptions *options, Source **decoder, fr_error *error);

/* Replaces a saved decoder of version 1 by today's form of it, and leaves any other source as it is. */
fr_status decoder_migrate(Source **source, fr_error *error);
