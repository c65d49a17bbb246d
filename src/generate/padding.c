/* The shapes to which a GPU's steps are rounded up. A new shape costs a bind, and a recording when it returns, each of
 * which takes about as long as a small step does. */
#include "base/arithmetic.h"
#include "generate/scheduler.h"

enum { MOST_PADDING_SEQUENCES = 32 };

static int64_t padded_rows(int64_t rows) {
    return round_up(rows, rows <= 8 ? 1 : rows <= 64 ? 8 : rows <= 256 ? 16 : MOST_PADDING_SEQUENCES);
}

/* It stays within the last tile of rows that a product computes anyway. */
static int64_t padded_tokens(int64_t tokens, int64_t chunk) {
    int64_t multiple = 16;
    while (multiple < MOST_PADDING_TOKENS && 8 * multiple < tokens)
        multiple *= 2;
    return tokens > chunk ? tokens : min_i64(round_up(tokens, multiple), chunk);
}

int64_t padded_budget(int64_t chunk, int64_t decoding) {
    return clamp_i64(chunk - MOST_PADDING_SEQUENCES, min_i64(decoding + 1, chunk), chunk);
}

StepShape padded_room(const Scheduler *scheduler, StepShape most) {
    return (StepShape){scheduler->options.chunk + MOST_PADDING_SEQUENCES, padded_rows(most.sequences + 1),
                       padded_rows(most.picks)};
}

/* Each sequence of padding has one token, and the last has the rest too. */
StepShape padded_shape(const Scheduler *scheduler, const StepPlan *step) {
    const DecoderFacts *facts = &scheduler->cache.facts;
    StepShape exact = {step->tokens, step->turns.count, step->picks};
    StepShape shape = {.sequences = padded_rows(exact.sequences), .picks = padded_rows(exact.picks)};
    shape.tokens = shape.sequences;
    if (exact.tokens > exact.sequences) {
        if (!step->is_busy)
            return exact;
        if (padded_tokens(exact.tokens, scheduler->options.chunk) > exact.tokens)
            shape.sequences = padded_rows(exact.sequences + 1);
        int64_t least = exact.tokens + shape.sequences - exact.sequences;
        shape.tokens = padded_tokens(least, scheduler->options.chunk);
        shape.tokens = shape.tokens - least < facts->context ? shape.tokens : least;
    }
    return shape.sequences <= facts->sequences ? shape : exact;
}
