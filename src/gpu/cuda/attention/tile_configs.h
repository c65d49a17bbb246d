/* The tiles that attention can be cut into, what each needs, and a guess at its time. See attention.cu. */
#pragma once

#include "base/arithmetic.h"
#include "gpu/cuda/tuning/tuned_op.h"

typedef struct Attention {
    Dim heads; /* of all batches */
    Dim queries, keys;
    int head_size, value_size, element_bytes;
    bool has_plain_scores;    /* as softmax.cu says */
    bool is_paged, is_ragged; /* of which tables decide the work, so that made-up operands leave nothing to time */
} Attention;

static inline int padded_head(int size) {
    return (int)round_up(size, 16);
}

void attention_list_configs(const Chip *chip, const Attention *attention, int64_t heads, int64_t queries, int64_t keys,
                            TileConfigs *configs);

/* Adds those of short_attention.cu, which take no more than `keys`. */
void attention_list_short_configs(const Chip *chip, const Attention *attention, int64_t heads, int64_t queries,
                                  int64_t keys, TileConfigs *configs);

static inline bool attention_is_short(const TileConfig *config) {
    return config->teams > 1;
}

typedef struct AttentionResources {
    int threads, strips, keys_at_once, worker_registers;
    int values_at, queries_at, stage_bytes, barriers_at, shared_bytes;
} AttentionResources;

AttentionResources attention_resources(const Attention *attention, const TileConfig *config);
