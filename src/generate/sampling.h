/* Draws a token from logits. */
#pragma once

#include <stdint.h>

typedef struct Sampling {
    double temperature; /* above 0 */
    int64_t top_k;      /* 0 for all */
    double top_p;       /* in (0, 1]; it applies to what top_k leaves */
    uint64_t seed;
} Sampling;

typedef struct Candidate {
    float weight;
    int32_t token;
} Candidate;

/* The draw follows from the seed, the row and the position alone, so it does not matter how a generation is divided
 * into calls. `room` holds `count` candidates. Gives DECODER_NO_TOKEN where a greedy step would. */
int32_t sample_token(const Sampling *sampling, const float *logits, int32_t count, int row, int64_t position,
                     Candidate *room);
