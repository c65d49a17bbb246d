#include "generate/sequence.h"

#include "base/arithmetic.h"

#include <string.h>

enum { SHORTEST_MATCH = 3, LONGEST_MATCH = 8, SEARCHED_TOKENS = 1 << 14 };

fr_status sequence_reserve(Sequence *s, int32_t length, fr_error *error) {
    if (length > s->room) {
        int32_t *tokens = memory_resize(s->tokens, (size_t)length + (size_t)s->room, sizeof *tokens);
        if (!tokens)
            return fail_memory(error);
        s->tokens = tokens;
        s->room += length;
    }
    return holding_reserve(&s->held, length, error);
}

fr_status sequence_append(const Cache *cache, Sequence *s, int64_t count, const int32_t *tokens, fr_error *error) {
    for (int64_t i = 0; i < count; i++)
        if (tokens[i] < 0 || tokens[i] >= cache->facts.vocabulary)
            return fail(error, FR_INVALID_INPUT, "token %d is outside the vocabulary of %d", tokens[i],
                        cache->facts.vocabulary);
    TRY(sequence_reserve(s, s->length + (int32_t)count, error));
    for (int64_t i = 0; i < count; i++)
        s->tokens[s->length++] = tokens[i];
    return FR_OK;
}

void sequence_free(Cache *cache, Sequence *s) {
    holding_free(cache, &s->held);
    holding_free(cache, &s->checkpoint);
    memory_free(s->tokens);
    memory_free(s->mask);
    *s = (Sequence){0};
}

/* The checkpoint stays, and is shared when the sequence next runs. */
void sequence_rewind(Cache *cache, Sequence *s, int32_t position) {
    if (s->checkpoint.cached > position)
        holding_clear(cache, &s->checkpoint);
    holding_rewind(cache, &s->held, holding_resumes_at(cache, &s->held, position, false));
}

void sequence_uncache(Cache *cache, Sequence *s) {
    sequence_rewind(cache, s, 0);
}

int sequence_draft(const Sequence *s, int most, int32_t *drafts) {
    if (s->shadow) {
        int count = s->guesses.after == s->length ? (int)min_i64(s->guesses.count, most) : 0;
        memcpy(drafts, s->guesses.tokens, (size_t)count * sizeof *drafts);
        return count;
    }
    const int32_t *end = s->tokens + s->length, *best = NULL;
    int longest = SHORTEST_MATCH - 1;
    for (const int32_t *at = end - 1; at > s->tokens && end - at < SEARCHED_TOKENS && longest < LONGEST_MATCH; at--) {
        int length = 0;
        while (length < LONGEST_MATCH && length < at - s->tokens && at[-1 - length] == end[-1 - length])
            length++;
        best = length > longest ? at : best;
        longest = (int)max_i64(longest, length);
    }
    for (int i = 0; best && i < most; i++)
        drafts[i] = best + i < end ? best[i] : drafts[best + i - end];
    return best ? most : 0;
}
