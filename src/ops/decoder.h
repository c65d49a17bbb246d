/* The contract of a decoder: the graph that runs one step of a language model. The recogniser (generate/recognize) and
 * the families (formats/families) build it with the calls below, and only generate/ runs it.
 *
 * A step takes T tokens of B sequences, packed one sequence after another. All inputs are i32.
 *
 *   tokens, positions  [T]; a sequence's positions rise by one
 *   owners             [T]: each token's sequence
 *   starts             [B + 1]: each sequence's first token, and then T. If T is B, each has one token
 *   lengths            [B]: each sequence's whole length, with the tokens that later steps will bring
 *   cells              [B]: where each sequence's recurrent state is kept
 *   pages              [B, P]: the page that holds each run of PAGE_TOKENS positions
 *   window_pages       [B, P]: likewise for the layers with a window, which read no page that lies wholly before it
 *   picks              [R]: the tokens that want logits
 *
 * The one output is those logits, float [R, V]. Each slot is of a SlotKind, which says what its first axis counts.
 * Page 0 and cell 0 are for padding. Positions are data, so that every decode step of a batch has the same shapes. */
#pragma once

#include "graph/builder.h"
#include "ops/decoding.h"

enum {
    DECODER_TOKENS,
    DECODER_POSITIONS,
    DECODER_OWNERS,
    DECODER_STARTS,
    DECODER_LENGTHS,
    DECODER_CELLS,
    DECODER_PAGES,
    DECODER_WINDOW_PAGES,
    DECODER_PICKS,
    DECODER_INPUTS
};

extern const char *const decoder_input_names[DECODER_INPUTS];

typedef enum SlotKind { SLOT_PAGES, SLOT_WINDOW_PAGES, SLOT_CELLS, SLOT_KINDS } SlotKind;

/* Properties, each an i64 scalar. The first also marks a graph as a decoder, and the rest may be absent. */
#define DECODER_CONTEXT "decoder.context"         /* the most tokens in a sequence */
#define DECODER_LONGEST "decoder.longest"         /* the graph serves any context up to this */
#define DECODER_SWITCH "decoder.switch"           /* a sequence that grows past this length must be run anew */
#define DECODER_SEQUENCES "decoder.sequences"     /* the most in one step */
#define DECODER_FINGERPRINT "decoder.fingerprint" /* tells models of one shape apart, by a sample of their weights */
#define DECODER_DIGEST "decoder.digest" /* of every constant; the same model may get another from a later release */

enum { DEFAULT_CONTEXT = 4096, LONGEST_CONTEXT = 1 << 24 };

int64_t decoder_property(const Graph *graph, const char *name); /* 0 if there is none */
void decoder_set_property(Builder *b, const char *name, int64_t number);

typedef struct DecoderStep {
    Value *inputs[DECODER_INPUTS];
    Dim tokens; /* T */
    int64_t context;
    int layers; /* with slots, so far */
} DecoderStep;

void decoder_facts_of_inputs(Symbols *symbols, Fact facts[DECODER_INPUTS]);

/* Declares the inputs, as the ports of the source if a loader is running, and the context. */
DecoderStep decoder_begin(Builder *b, int64_t context);

/* Takes op_paged_attention's inputs, and fills in the step's. With new keys and values, it adds a layer to the KV
 * cache. It leaves the caches as they now are in `inputs`, where a later layer may read them again. */
Value *decoder_attention(Builder *b, DecoderStep *step, const PagedAttrs *attrs, Value *inputs[PAGED_INPUTS]);

/* Likewise for op_gated_delta. */
Value *decoder_recurrence(Builder *b, DecoderStep *step, const DeltaAttrs *attrs, const DeltaSizes *sizes,
                          Value *inputs[DELTA_INPUTS]);

/* Of a value with a row for each token, the rows that want logits. Work that goes row by row moves behind the choice,
 * back to the last norm, so that a prefill does not pay for the other tokens' logits. */
Value *decoder_pick(Builder *b, const DecoderStep *step, Value *rows, int axis);

void decoder_end(Builder *b, Value *logits);

typedef struct DecoderFacts {
    int32_t context, vocabulary;
    int32_t window;    /* the widest of the layers that have one; or 0 */
    int32_t switch_at; /* DECODER_SWITCH, or INT32_MAX */
    int32_t sequences; /* DECODER_SEQUENCES, or INT32_MAX */
    int64_t fingerprint, digest;
    int64_t bytes[SLOT_KINDS]; /* of one page or cell in all the layers; 0 if there are none of that kind */
    fr_type logits_type;
} DecoderFacts;

/* Checks a graph against the contract, since it may come from a file. Takes NULL, which is no decoder. */
fr_status decoder_describe(const Graph *graph, DecoderFacts *facts, fr_error *error);
SlotKind decoder_slot_kind(const Graph *graph, int slot); /* SLOT_KINDS if it is of none */
