#include "gpu/cuda/attention/tile_configs.h"

#include <math.h>

enum {
    MOST_FED_STAGES = 4,
    MOST_SHORT_STAGES = 8,
    MOST_TEAMS = 4,
    BARRIER_BYTES = (3 * MOST_SHORT_STAGES + MOST_TEAMS) * 8,
    STRIP_QUERIES = 64,
    LONGEST_SHORT = 256, /* keys, which is wgmma's limit, and queries in a tile */
    OTHER_REGISTERS = 40 /* that a thread needs besides those for the products */
};

#define MMA(queries, warps, keys, split_)                                                                              \
    { ENGINE_MMA, queries, keys, warps, 1, 1, .pair = 1, .split = (split_), .resident = 1 }

#define WGMMA(queries, keys, split_, resident_)                                                                        \
    { ENGINE_WGMMA, queries, keys, (queries) / 64, 1, 1, .pair = 1, .split = (split_), .resident = (resident_) }

#define FED(queries, keys)                                                                                             \
    { ENGINE_WGMMA, queries, keys, (queries) / 64, 1, 1, .pair = 1, .feeders = 128, .split = 1, .resident = 1 }

static const TileConfig tiles[] = {
    MMA(16, 1, 32, 1),    MMA(16, 1, 32, 4),    MMA(16, 1, 32, 8),    MMA(32, 2, 32, 2),    MMA(32, 2, 32, 4),
    MMA(32, 2, 64, 4),    MMA(64, 4, 32, 1),    MMA(64, 4, 64, 1),    MMA(64, 4, 64, 2),    MMA(96, 3, 64, 4),
    MMA(96, 6, 64, 2),    MMA(112, 7, 32, 1),   MMA(128, 4, 32, 1),   MMA(128, 4, 64, 1),   MMA(128, 8, 64, 1),
    MMA(128, 4, 64, 2),   WGMMA(64, 64, 1, 4),  WGMMA(64, 64, 1, 3),  WGMMA(64, 64, 1, 2),  WGMMA(64, 128, 1, 3),
    WGMMA(64, 64, 2, 2),  WGMMA(64, 128, 2, 1), WGMMA(128, 64, 1, 2), WGMMA(128, 64, 1, 1), WGMMA(128, 128, 1, 1),
    WGMMA(128, 64, 2, 1), WGMMA(64, 224, 1, 2), FED(128, 128),        FED(128, 64),         FED(192, 128),
    FED(192, 64)};

static bool is_tf32x3(const Attention *attention) {
    return attention->element_bytes == sizeof(float);
}

static int pitch(const Attention *attention, int size) {
    return attention->element_bytes * padded_head(size) + 16;
}

static int set_warps(const TileConfig *config) {
    return config->engine == ENGINE_WGMMA ? 4 : 1;
}

static int strips_of(const TileConfig *config) {
    return attention_is_short(config) ? 1 : config->rows / config->row_parts / set_warps(config) / 16;
}

static int threads_of(const TileConfig *config) {
    return config->row_parts * config->teams * config->split * set_warps(config) * 32 + config->feeders;
}

/* With feeders, which keep 56 of the 480 to 512 that a lane has between all warp groups. */
static int worker_registers(const TileConfig *config) {
    int groups = config->row_parts * config->teams;
    return groups == 2 ? 224 : groups == 3 ? 152 : 104;
}

/* An instruction's sums must fit in the registers that a thread starts with, before the feeders give up theirs. */
static bool fits_one_instruction(const TileConfig *config, int columns) {
    return columns / 2 + OTHER_REGISTERS - 8 <= (1 << 16) / threads_of(config) / 8 * 8;
}

static int keys_at_once(const TileConfig *config) {
    return config->columns / (!attention_is_short(config) || fits_one_instruction(config, config->columns) ? 1 : 2);
}

/* Of one round's keys or values. */
static int round_bytes(const Attention *attention, const TileConfig *config, int size) {
    return config->split * config->columns *
           (config->engine == ENGINE_WGMMA ? 2 * (int)round_up(size, 64) : pitch(attention, size));
}

static int query_bytes(const Attention *attention, const TileConfig *config) {
    return config->rows * pitch(attention, attention->head_size);
}

static int stage_bytes(const Attention *attention, const TileConfig *config) {
    return round_bytes(attention, config, attention->head_size) +
           round_bytes(attention, config, attention->value_size) +
           (attention_is_short(config) ? query_bytes(attention, config) : 0);
}

static int queries_at(const Attention *attention, const TileConfig *config) {
    return attention_is_short(config) ? stage_bytes(attention, config) - query_bytes(attention, config)
                                      : config->stages * stage_bytes(attention, config);
}

static int shared_bytes_of(const Attention *attention, const TileConfig *config) {
    if (attention_is_short(config))
        return config->stages * stage_bytes(attention, config) + BARRIER_BYTES;
    int working = queries_at(attention, config) + query_bytes(attention, config);
    int lines = config->split * config->rows * (padded_head(attention->value_size) + 8) * 4;
    return (int)max_i64(working, lines) + (config->feeders ? BARRIER_BYTES : 0);
}

AttentionResources attention_resources(const Attention *attention, const TileConfig *config) {
    return (AttentionResources){.threads = threads_of(config),
                                .strips = strips_of(config),
                                .keys_at_once = keys_at_once(config),
                                .worker_registers = worker_registers(config),
                                .values_at = round_bytes(attention, config, attention->head_size),
                                .queries_at = queries_at(attention, config),
                                .stage_bytes = stage_bytes(attention, config),
                                .barriers_at = shared_bytes_of(attention, config) - BARRIER_BYTES,
                                .shared_bytes = shared_bytes_of(attention, config)};
}

static bool fits(const Chip *chip, const Attention *attention, const TileConfig *config) {
    int registers = strips_of(config) * (padded_head(attention->value_size) + config->columns) / 2 + OTHER_REGISTERS;
    int widest = padded_head((int)max_i64(attention->head_size, attention->value_size));
    if (is_tf32x3(attention)) {
        registers += strips_of(config) * (int)max_i64(padded_head(attention->value_size), config->columns) / 2;
        if (config->engine == ENGINE_WGMMA || widest / 4 > threads_of(config))
            return false;
    }
    if (config->engine == ENGINE_WGMMA)
        registers += (int)max_i64(padded_head(attention->head_size), config->columns) / 4;
    int available = (int)min_i64(is_tf32x3(attention) || config->columns > 128 ? 240 : 200,
                                 (1 << 16) / round_up((int64_t)threads_of(config) * config->resident, 128));
    if (config->feeders) /* whose workers may hold a little more than the estimate */
        available = worker_registers(config) + 16;
    return (chip->has_wgmma || config->engine != ENGINE_WGMMA) && registers <= available &&
           shared_bytes_of(attention, config) <= chip_shared_bytes(chip, config->resident);
}

static double guess_cycles(const Chip *chip, const Attention *attention, const TileConfig *config, int64_t heads,
                           int64_t queries, int64_t keys) {
    double turns = ceil((double)heads * (double)ceil_div(queries, config->rows) / chip->units);
    double round_keys = config->split * config->columns, rounds = ceil((double)keys / round_keys);
    double depth = padded_head(attention->head_size) + padded_head(attention->value_size);
    double key_work =
        config->engine == ENGINE_WGMMA ? 5 + depth / 40 : strips_of(config) * (3 + depth / 20) + depth / 30;
    if (is_tf32x3(attention))
        key_work = strips_of(config) * (3 + depth / 4) + depth / 8;
    double warp_work = config->columns * key_work;
    double copying = fmin(round_keys, (double)keys) * depth * attention->element_bytes / 28;
    double busy = turns * rounds * fmax(warp_work * (threads_of(config) - config->feeders) / 128, copying);
    /* Small groups hide each other's waits, while the warp groups of a large one all wait together. */
    busy *= config->engine == ENGINE_WGMMA && threads_of(config) > 128 && !config->feeders ? 1.4 : 1;
    double waves = ceil(turns / fmax(config->resident, floor(384.0 / threads_of(config))));
    if (config->feeders) /* nothing hides a group's start and end */
        return busy + turns * 7000;
    return busy + rounds * (warp_work + 150) +
           waves * (config->engine == ENGINE_WGMMA && config->resident == 1 ? 3500 : 1000) +
           turns * config->rows * config->split * 2;
}

void attention_list_configs(const Chip *chip, const Attention *attention, int64_t heads, int64_t queries, int64_t keys,
                            TileConfigs *configs) {
    for (int i = 0; i < COUNT_OF(tiles); i++) {
        TileConfig config = tiles[i];
        config.stages = dim_highest(attention->keys) <= (int64_t)config.split * config.columns ? 1 : 2;
        if (config.feeders)
            for (config.stages = MOST_FED_STAGES; config.stages > 2 && !fits(chip, attention, &config);)
                config.stages--;
        config.cost = guess_cycles(chip, attention, &config, heads, queries, keys);
        if (fits(chip, attention, &config))
            configs_add(configs, &config);
    }
}

/* With fewer stages, a team could come a whole lap of the ring ahead of the feeders, and mistake the phase. */
static bool fits_short(const Attention *attention, const TileConfig *config) {
    int depth = padded_head(attention->head_size), keys = config->columns;
    int scoring = keys / 2 + depth / 4 + (attention->has_plain_scores ? 0 : 16);
    int summing = keys / 4 + padded_head(attention->value_size) / 2;
    return config->stages >= 2 && config->stages * config->rows / STRIP_QUERIES >= config->teams &&
           fits_one_instruction(config, padded_head(attention->value_size)) &&
           max_i64(scoring, summing) + OTHER_REGISTERS / 2 <= worker_registers(config);
}

static double guess_short_cycles(const Chip *chip, const Attention *attention, const TileConfig *config, int64_t heads,
                                 int64_t queries) {
    double turns = ceil((double)heads * (double)ceil_div(queries, config->rows) / chip->units);
    double depth = padded_head(attention->head_size) + padded_head(attention->value_size);
    double strips = turns * config->rows / STRIP_QUERIES, strip = config->columns * (4 + depth / 64);
    double copying = stage_bytes(attention, config) / 40.0;
    return 2000 + copying +
           fmax(fmax(strips * strip, ceil(strips / config->teams) * (2 * strip + 600)), turns * copying);
}

void attention_list_short_configs(const Chip *chip, const Attention *attention, int64_t heads, int64_t queries,
                                  int64_t keys, TileConfigs *configs) {
    if (!chip->has_wgmma || is_tf32x3(attention) || attention->is_paged || attention->is_ragged ||
        keys > LONGEST_SHORT || attention->value_size % 8 || attention->value_size > padded_head(attention->head_size))
        return;
    TileConfig config = FED(STRIP_QUERIES, (int)round_up(keys, attention->has_plain_scores ? 16 : 32));
    int most_rows = (int)min_i64(round_up(queries, STRIP_QUERIES), LONGEST_SHORT);
    for (config.rows = most_rows; 2 * config.rows >= most_rows; config.rows -= STRIP_QUERIES) {
        for (config.teams = 2; config.teams <= MOST_TEAMS; config.teams++) {
            int fitting = (chip->shared_bytes - BARRIER_BYTES) / stage_bytes(attention, &config);
            config.stages = (int)min_i64(fitting, MOST_SHORT_STAGES);
            config.cost = guess_short_cycles(chip, attention, &config, heads, queries);
            if (fits_short(attention, &config))
                configs_add(configs, &config);
        }
    }
}
