/* What the steps of the decoder pass share. */
#pragma once

#include "generate/recognize/decoder.h"
#include "graph/rewrite.h"
#include "passes/match/match.h"

#define NO_DECODER "the model cannot generate: "

/* The inputs of the graph that `ports.c` leaves. Every further one is a past. */
enum { GIVEN_TOKENS, GIVEN_MASK, GIVEN_POSITIONS, GIVEN_PASTS };

/* The step that the recogniser builds first: see packing.c. */
typedef struct RowStep {
    Dim batch, count; /* B and S */
    int64_t context;
    Value *tokens;
    Value *lengths;   /* i32 [B]: each row's, these tokens included */
    Value *positions; /* i32 [B, S] */
} RowStep;

typedef struct Decoding {
    RowStep step;
    Dim past; /* the tokens before the new ones */
    int64_t fingerprint, digest;
    int64_t *windows; /* by node id, for each attention: how many keys a query sees, or 0 for all up to its own */
} Decoding;

static inline bool mentions_past(const Decoding *d, Dim dim) {
    return dim_mentions(dim, dim_symbol(d->past));
}

/* ports.c: gives the graph the inputs above, in the symbols of `d`, with no slots and the logits as its one output. */
fr_status settle_ports(Graph **graph, Decoding *d, fr_error *error);

/* masks.c: fills in the windows, or refuses a mask that is anything else. */
fr_status find_windows(const Graph *graph, Decoding *d, fr_error *error);

/* caches.c */
Value *build_cached_attention(Rewrite *r, const Decoding *d, const Node *attention);
const Value *written_positions(const Decoding *d, const Node *node); /* if it writes a cache by them; else NULL */

/* positions.c */
int64_t position_limit(const Graph *graph, const Decoding *d, Pool *pool);  /* by its tables; -1 if out of memory */
Value *build_from_lengths(Rewrite *r, const Decoding *d, const Node *node); /* NULL if it need not, or cannot */
bool shape_mentions_past(const Decoding *d, const Shape *shape);

/* packing.c */
bool is_unpacked_step(const Graph *graph); /* of one that is marked as a decoder */
fr_status pack_step(Graph **graph, fr_error *error);
