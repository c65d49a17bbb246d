#include "ops/sampling.h"

#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>

static void infer_sample(Builder *b, const Node *node) {
    const Value *logits = node->inputs[SAMPLE_LOGITS];
    if (!check_float(b, logits, "the logits") || !check_ranks(b, logits, 2, 2, "the logits") ||
        !check_type(b, node->inputs[SAMPLE_SETTINGS], FR_F32, "the settings") ||
        !check_type(b, node->inputs[SAMPLE_KEYS], FR_U32, "the keys"))
        return;
    Dim rows = value_extent(logits, 0), tokens = value_extent(logits, 1);
    BUILDER_CHECK(b, dim_is_constant(tokens) && tokens.value > 0 && tokens.value <= INT32_MAX / 2,
                  "the vocabulary must be fixed");
    require_shape(b, node->inputs[SAMPLE_SETTINGS], &(Shape){2, {rows, DIM(SAMPLE_SETTING_COUNT)}},
                  "each row must have its settings");
    require_shape(b, node->inputs[SAMPLE_KEYS], &(Shape){2, {rows, DIM(2)}}, "each row must have its key");
    builder_result(b, FR_I32, &(Shape){1, {rows}});
}

typedef struct Row {
    const float *logits, *settings;
    const uint32_t *key;
    int32_t count;
    float peak;
    float *weights; /* each token's probability over the likeliest one's */
} Row;

static uint32_t scrambled(uint32_t x) {
    x = (x ^ x >> 16) * 0x85ebca6bU;
    x = (x ^ x >> 13) * 0xc2b2ae35U;
    return x ^ x >> 16;
}

/* Of the tokens with a logit of at least `floor`. Exponential noise over a weight is Gumbel noise on its logarithm. */
static int32_t race(const Row *row, float floor) {
    int32_t winner = SAMPLE_NO_TOKEN;
    double least = INFINITY;
    for (int32_t i = 0; i < row->count; i++) {
        if (row->logits[i] < floor || row->weights[i] == 0)
            continue;
        double uniform = (scrambled(scrambled((uint32_t)i ^ row->key[0]) + row->key[1]) + 0.5) * 0x1p-32;
        double time = uniform < least * row->weights[i] ? -log1p(-uniform) / row->weights[i] : INFINITY;
        winner = time < least ? i : winner;
        least = time < least ? time : least;
    }
    return winner;
}

static double mass_from(const Row *row, float floor) {
    double mass = 0;
    for (int32_t i = 0; i < row->count; i++)
        mass += row->logits[i] >= floor ? row->weights[i] : 0;
    return mass;
}

/* By a heap of the k largest, with the least on top. */
static float kth_largest(const Row *row, int32_t k, float *heap) {
    for (int32_t i = 0; i < k; i++)
        heap[i] = -INFINITY;
    for (int32_t i = 0; i < row->count; i++) {
        if (row->logits[i] <= heap[0])
            continue;
        int32_t at = 0;
        for (int32_t child; (child = 2 * at + 1) < k; at = child) {
            child += child + 1 < k && heap[child + 1] < heap[child];
            if (heap[child] >= row->logits[i])
                break;
            heap[at] = heap[child];
        }
        heap[at] = row->logits[i];
    }
    return heap[0];
}

/* A winner that top-p drops leaves only likelier tokens in the race. */
static int32_t draw(const Row *row) {
    const float temperature = row->settings[SAMPLE_TEMPERATURE], top_k = row->settings[SAMPLE_TOP_K];
    const float top_p = row->settings[SAMPLE_TOP_P];
    float floor = top_k >= 1 && top_k < (float)row->count ? kth_largest(row, (int32_t)top_k, row->weights) : -INFINITY;
    for (int32_t i = 0; i < row->count; i++) {
        float x = row->logits[i];
        row->weights[i] = x == row->peak ? 1 : x < floor ? 0 : expf((x - row->peak) / temperature);
    }
    double enough = top_p < 1 ? top_p * mass_from(row, floor) : 0;
    floor = fmaxf(floor, fminf(row->peak + temperature * logf(row->settings[SAMPLE_MIN_P]), row->peak));
    for (;;) {
        int32_t winner = race(row, floor);
        if (winner < 0 || !(top_p < 1) || row->logits[winner] == row->peak)
            return winner;
        floor = nextafterf(row->logits[winner], INFINITY);
        if (mass_from(row, floor) < enough)
            return winner;
    }
}

static int32_t sample_row(Row *row) {
    int32_t best = SAMPLE_NO_TOKEN;
    row->peak = -INFINITY;
    for (int32_t i = 0; i < row->count; i++) {
        if (row->logits[i] <= row->peak)
            continue;
        if (isnan(row->logits[i]))
            return SAMPLE_NO_TOKEN;
        row->peak = row->logits[best = i];
    }
    return best < 0 || !(row->settings[SAMPLE_TEMPERATURE] > 0) ? best : draw(row);
}

static fr_status evaluate_sample(Evaluation *e) {
    Tensor logits;
    TRY(tensor_cast(&e->in[SAMPLE_LOGITS], FR_F32, &logits, e->error));
    float *weights = memory_aligned((size_t)logits.shape[1] * sizeof(float));
    for (int64_t r = 0; weights && r < logits.shape[0]; r++)
        ((int32_t *)e->out[0].data)[r] =
            sample_row(&(Row){.logits = (const float *)logits.data + r * logits.shape[1],
                              .settings = (const float *)e->in[SAMPLE_SETTINGS].data + r * SAMPLE_SETTING_COUNT,
                              .key = (const uint32_t *)e->in[SAMPLE_KEYS].data + 2 * r,
                              .count = (int32_t)logits.shape[1],
                              .weights = weights});
    tensor_release(&logits);
    memory_free_aligned(weights);
    return weights ? FR_OK : fail_memory(e->error);
}

const Op op_sample = {
    .name = "sample",
    .min_inputs = SAMPLE_INPUTS,
    .max_inputs = SAMPLE_INPUTS,
    .infer = infer_sample,
    .evaluate = evaluate_sample,
};
