#include "generate/sampling.h"

#include "ops/decoder.h"

#include <math.h>
#include <stdbool.h>

/* SplitMix64's output function. */
static uint64_t scrambled(uint64_t x) {
    x += UINT64_C(0x9e3779b97f4a7c15);
    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

static bool is_likelier(Candidate a, Candidate b) {
    return a.weight > b.weight || (a.weight == b.weight && a.token < b.token);
}

static void sift_down(Candidate *heap, int64_t count, int64_t at) {
    Candidate moving = heap[at];
    for (int64_t child; (child = 2 * at + 1) < count; at = child) {
        child += child + 1 < count && is_likelier(heap[child + 1], heap[child]);
        if (!is_likelier(heap[child], moving))
            break;
        heap[at] = heap[child];
    }
    heap[at] = moving;
}

typedef struct Candidates {
    Candidate *at;
    int32_t count;
    double total;
} Candidates;

/* The likeliest, until there are `most` of them or they weigh `enough`. A heap spares sorting the rest. */
static Candidates likeliest(Candidates set, int64_t most, double enough) {
    for (int32_t at = set.count / 2; at-- > 0;)
        sift_down(set.at, set.count, at);
    Candidates kept = {set.at + set.count, 0, 0};
    do {
        Candidate best = set.at[0];
        set.at[0] = *--kept.at;
        sift_down(set.at, --set.count, 0);
        *kept.at = best;
        kept.count++;
        kept.total += best.weight;
    } while (set.count && kept.count < most && kept.total < enough);
    return kept;
}

int32_t sample_token(const Sampling *sampling, const float *logits, int32_t count, int row, int64_t position,
                     Candidate *room) {
    float peak = -INFINITY, sharpness = (float)(1 / sampling->temperature);
    bool has_nan = false;
    for (int32_t i = 0; i < count; i++) {
        peak = logits[i] > peak ? logits[i] : peak;
        has_nan |= isnan(logits[i]);
    }
    if (has_nan || peak == -INFINITY)
        return DECODER_NO_TOKEN;
    Candidates set = {room, 0, 0};
    for (int32_t i = 0; i < count; i++) {
        float weight = logits[i] == peak ? 1 : expf((logits[i] - peak) * sharpness);
        if (weight > 0) {
            set.at[set.count++] = (Candidate){weight, i};
            set.total += weight;
        }
    }
    if (sampling->top_k && sampling->top_k < set.count)
        set = likeliest(set, sampling->top_k, INFINITY);
    if (sampling->top_p < 1)
        set = likeliest(set, set.count, sampling->top_p * set.total);
    uint64_t bits = scrambled(scrambled(scrambled(sampling->seed) + (uint64_t)row) + (uint64_t)position);
    double left = (double)(bits >> 11) * 0x1p-53 * set.total;
    int32_t at = 0;
    while (at + 1 < set.count && (left -= set.at[at].weight) >= 0)
        at++;
    return set.at[at].token;
}
