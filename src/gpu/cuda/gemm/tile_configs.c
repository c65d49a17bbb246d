/* The tiles that a product can be cut into, what each needs, and a guess at its time. */
#include "base/arithmetic.h"
#include "gpu/cuda/projection/projection.h"

#include <math.h>

enum { BARRIER_BYTES = 320, MOST_STAGES = 12, PIECE_BYTES = 1024, SPLIT_ROW_REGISTERS = 32 };

/* The shorter a sum, the less plain float32 loses in it, while 3xTF32 loses the same. */
enum { SHALLOWEST_TF32X3 = 64 };

#define UNHIDDEN 0.4 /* of the shorter of an epilogue and the products that it overlaps */

#define WGMMA(rows_, columns_, parts, teams_, resident_)                                                               \
    { ENGINE_WGMMA, rows_, columns_, parts, 1, teams_, .pair = 1, .split = 1, .resident = (resident_) }

/* These leave room for the next kernel to start, and their depth may be split over a cluster. */
static const TileConfig small_wgmma_tiles[] = {
    WGMMA(64, 32, 1, 1, 2),  WGMMA(64, 64, 1, 1, 2),  WGMMA(64, 96, 1, 1, 2), WGMMA(64, 128, 1, 1, 2),
    WGMMA(128, 32, 2, 1, 2), WGMMA(128, 64, 2, 1, 2), WGMMA(128, 96, 2, 1, 2)};
/* Deep products with few results copy less as larger tiles, which are then always split. */
static const TileConfig deep_wgmma_tiles[] = {WGMMA(128, 96, 2, 1, 1), WGMMA(128, 128, 2, 1, 1),
                                              WGMMA(128, 192, 2, 1, 1)};
static const int cluster_splits[] = {1, 2, 3, 4, 6, 8};

/* These may run as pairs. */
static const TileConfig large_wgmma_tiles[] = {
    WGMMA(64, 64, 1, 1, 4),   WGMMA(64, 128, 1, 1, 3),  WGMMA(128, 96, 2, 1, 1),  WGMMA(128, 128, 2, 1, 1),
    WGMMA(128, 192, 2, 1, 1), WGMMA(128, 256, 2, 1, 1), WGMMA(256, 128, 2, 1, 1), WGMMA(192, 192, 3, 1, 1),
    WGMMA(192, 128, 3, 1, 1), WGMMA(128, 64, 1, 2, 1),  WGMMA(256, 64, 1, 2, 1),  WGMMA(128, 128, 1, 2, 1),
    WGMMA(128, 192, 1, 2, 1), WGMMA(64, 256, 1, 2, 1)};

/* float32 keeps three sets of sums, and one strip for each consumer. */
static const TileConfig tf32x3_tiles[] = {WGMMA(64, 32, 1, 1, 2),  WGMMA(64, 64, 1, 1, 2),  WGMMA(128, 32, 2, 1, 1),
                                          WGMMA(128, 64, 2, 1, 1), WGMMA(128, 96, 2, 1, 1), WGMMA(128, 128, 2, 1, 1)};

#define MMA(rows_, columns_, row_warps, column_warps, split_, resident_)                                               \
    { ENGINE_MMA, rows_, columns_, row_warps, column_warps, 1, .pair = 1, .split = (split_), .resident = (resident_) }

static const TileConfig mma_tiles[] = {MMA(16, 32, 1, 1, 4, 3),   MMA(32, 32, 1, 1, 4, 2),  MMA(32, 32, 2, 1, 4, 2),
                                       MMA(32, 64, 1, 2, 4, 2),   MMA(64, 32, 4, 1, 1, 3),  MMA(64, 32, 2, 1, 4, 2),
                                       MMA(64, 64, 2, 2, 1, 3),   MMA(64, 64, 2, 2, 2, 2),  MMA(128, 32, 4, 1, 1, 3),
                                       MMA(128, 64, 2, 2, 1, 2),  MMA(64, 128, 1, 4, 1, 2), MMA(128, 128, 2, 2, 1, 2),
                                       MMA(128, 128, 2, 4, 1, 1), MMA(256, 128, 4, 2, 1, 1)};

static bool splits_operands(const CudaGemm *gemm, const TileConfig *config) {
    return gemm->arithmetic.exact && config->engine != ENGINE_FMA;
}

static int stage_bytes(const CudaGemm *gemm, const TileConfig *config) {
    bool has_remainders = config->engine == ENGINE_WGMMA && splits_operands(gemm, config);
    return (config->rows + (1 + has_remainders) * config->columns) * BLOCK_BYTES;
}

static int sums_per_thread(const TileConfig *config) {
    return config->rows * config->columns /
           (config->row_parts * config->column_parts * (config->engine == ENGINE_WGMMA ? 128 : 32));
}

static int partial_bytes(const TileConfig *config) {
    int pieces = config->rows / 8 * config->columns / BAND_COLUMNS;
    if (config->split == 1)
        return 0;
    return (config->engine == ENGINE_WGMMA ? (int)round_up(pieces, config->split) : pieces * config->split) *
           PIECE_BYTES;
}

static Resources wgmma_resources(const CudaGemm *gemm, const TileConfig *config) {
    int consumers = config->row_parts * config->teams, sums = sums_per_thread(config);
    bool splits = splits_operands(gemm, config);
    if (splits)
        sums += sums + sums / gemm_panels(config) + SPLIT_ROW_REGISTERS;
    Resources resources = {.threads = consumers * 128 + 32,
                           .shared_bytes =
                               config->stages * stage_bytes(gemm, config) + partial_bytes(config) + BARRIER_BYTES};
    /* Each quarter of a multiprocessor has 512 registers a lane for its warps. */
    int registers = (int)min_i64(512 / ceil_div(resources.threads / 32 * config->resident, 4), 255);
    if (splits || (config->resident == 1 && consumers > 1 && sums + 80 > registers)) {
        static const int shares[] = {[1] = 216, [2] = 232, [3] = 160};
        resources.threads = (consumers + 1) * 128;
        resources.producer_registers = consumers < 3 ? 40 : 32;
        registers = resources.consumer_registers = shares[consumers];
    }
    resources.spare_registers = (int)clamp_i64(registers - sums - 40, 0, 64);
    return resources;
}

Resources gemm_resources(const CudaGemm *gemm, const TileConfig *config) {
    if (config->engine == ENGINE_WGMMA)
        return wgmma_resources(gemm, config);
    return (Resources){.threads = config->row_parts * config->column_parts * config->split * 32,
                       .shared_bytes =
                           (int)max_i64((int64_t)config->stages * stage_bytes(gemm, config), partial_bytes(config)),
                       .spare_registers = sums_per_thread(config) << splits_operands(gemm, config) > 64 ? 0 : 32};
}

typedef struct Problem {
    const Chip *chip;
    const CudaGemm *gemm;
    int64_t batches, rows, columns, blocks;
    double epilogue; /* cycles of a multiprocessor for each result */
    bool reads_much; /* more than a bias, in the epilogue */
} Problem;

static double group_count(const Problem *problem, const TileConfig *config) {
    return (double)problem->batches * (double)round_up(ceil_div(problem->rows, config->rows), config->pair) *
           (double)ceil_div(problem->columns, config->columns) * config->split;
}

/* As many as fit, but no more than will be used. False if two do not fit. */
static bool choose_stages(const Problem *problem, TileConfig *config) {
    const Chip *chip = problem->chip;
    bool is_wgmma = config->engine == ENGINE_WGMMA;
    int extra = is_wgmma ? partial_bytes(config) + BARRIER_BYTES : 0;
    int share = chip_shared_bytes(chip, config->resident);
    int64_t fitting = max_i64((share - extra) / stage_bytes(problem->gemm, config), 2), useful = problem->blocks + 1;
    if (is_wgmma)
        useful = config->split > 1 || group_count(problem, config) <= chip->units * config->resident
                     ? ceil_div(problem->blocks, config->split)
                     : 4 * problem->blocks;
    config->stages = (int)clamp_i64(useful, 2, min_i64(fitting, MOST_STAGES));
    return gemm_resources(problem->gemm, config).shared_bytes <= (is_wgmma ? share : chip->shared_bytes);
}

/* Cycles that the multipliers need for one block of a tile. */
static double multiply_cycles(const Problem *problem, const TileConfig *config) {
    double area = (double)config->rows * config->columns;
    bool splits = splits_operands(problem->gemm, config);
    if (config->engine == ENGINE_WGMMA && splits)
        return fmax(area * 3 / 32, area * 3 / 64 + 2 * config->rows + 3 * config->columns) + 150;
    if (config->engine == ENGINE_WGMMA) { /* the products' reads and the copies share the shared memory */
        double steps = config->rows / 64.0 * gemm_block_steps(problem->gemm), reading = 16 + config->columns / 4.0;
        double alone = steps * fmax(config->columns / 2.0, reading);
        return alone + fmax(steps * reading + config->rows + config->columns - alone, 0) / 4;
    }
    double loads = config->rows * config->column_parts + config->columns * config->row_parts;
    if (splits)
        return 250 + area / (chip_has_fast_tf32(problem->chip) ? 6 : 1.5) + loads;
    return config->engine == ENGINE_FMA ? area / 3.5 + 2 * loads : 250 + area / 22 + loads / 2;
}

/* The constants are fitted to the times of some 300 layers on an H100, where the cheapest guess is about 5% off the
 * best tile config. */
static double guess_cycles(const Problem *problem, const TileConfig *config) {
    bool is_wgmma = config->engine == ENGINE_WGMMA;
    int split = is_wgmma ? config->split : 1;
    /* Clusters do not straddle the chip's partitions, which leaves some multiprocessors idle. */
    double units = problem->chip->units * (split > 2 ? 0.86 : 1), area = (double)config->rows * config->columns;
    double groups = group_count(problem, config) / config->split * split, turns = ceil(groups / units);
    double bytes_per_cycle = fmin(63, 51 * units / fmin(groups, units));
    double copying = (config->rows + (double)config->columns / config->pair) * BLOCK_BYTES / bytes_per_cycle;
    double body = (double)ceil_div(problem->blocks, split) * fmax(multiply_cycles(problem, config), copying);
    double ending = area * problem->epilogue / split + (split > 1 ? 540 + area / 3.4 : 0);
    if (is_wgmma && problem->reads_much && gemm_resources(problem->gemm, config).spare_registers == 0)
        ending *= 4; /* it spills */
    double start = (config->pair > 1 ? 1150 : 0) + (config->resident == 1 ? 260 : 0) + (is_wgmma ? 0 : 30 * turns);
    if (config->teams > 1 || config->resident > 1)
        return start + turns * fmax(body, ending) + (1 + UNHIDDEN * (turns - 1)) * fmin(body, ending);
    return start + turns * (body + ending);
}

static void consider(const Problem *problem, TileConfig config, TileConfigs *configs) {
    int64_t group_columns = gemm_group_columns(problem->gemm);
    bool splits_cluster = config.engine == ENGINE_WGMMA && config.split > 1;
    if (group_columns % config.columns != 0 || (splits_cluster && dim_lowest(problem->gemm->blocks) < config.split) ||
        !choose_stages(problem, &config))
        return;
    config.cost = guess_cycles(problem, &config);
    configs_add(configs, &config);
}

static void consider_splits(const Problem *problem, TileConfig config, int first, TileConfigs *configs) {
    for (int i = first; i < COUNT_OF(cluster_splits); i++) {
        config.split = cluster_splits[i];
        consider(problem, config, configs);
    }
}

static void list_wgmma(const Problem *problem, TileConfigs *configs) {
    for (int i = 0; i < COUNT_OF(small_wgmma_tiles); i++)
        consider_splits(problem, small_wgmma_tiles[i], 0, configs);
    for (int i = 0; i < COUNT_OF(deep_wgmma_tiles); i++)
        consider_splits(problem, deep_wgmma_tiles[i], 1, configs);
    for (int i = 0; i < COUNT_OF(large_wgmma_tiles); i++)
        for (TileConfig config = large_wgmma_tiles[i]; config.pair <= (config.resident > 2 ? 1 : 2); config.pair++)
            consider(problem, config, configs);
}

static void list_tf32x3(const Problem *problem, TileConfigs *configs) {
    for (int i = 0; i < COUNT_OF(tf32x3_tiles); i++) {
        TileConfig paired = tf32x3_tiles[i];
        paired.pair = 2;
        consider_splits(problem, tf32x3_tiles[i], 0, configs);
        consider(problem, paired, configs);
    }
}

static void list_mma(const Problem *problem, Engine engine, TileConfigs *configs) {
    for (int i = 0; i < COUNT_OF(mma_tiles); i++) {
        TileConfig config = mma_tiles[i];
        config.engine = engine;
        if (!problem->gemm->arithmetic.exact || sums_per_thread(&config) <= 64)
            consider(problem, config, configs);
    }
}

bool gemm_is_deep(const CudaGemm *gemm) {
    Dim depth = shape_product(&gemm->b.shape, gemm->batch_axes + 1, gemm->b.shape.rank);
    return dim_highest(depth) >= SHALLOWEST_TF32X3;
}

static double epilogue_cycles(const Node *node) {
    return 0.06 + (node->epilogue ? 0.005 * node->epilogue->step_count : 0);
}

static bool reads_more_than_a_bias(const Node *node) {
    int count = node->epilogue ? node->epilogue->input_count : 0;
    return count > 1 || projection_is_fp8(node) ||
           (count == 1 && !node->inputs[node->input_count - 1]->layout.base->constant);
}

void gemm_list_configs(const Chip *chip, const CudaGemm *gemm, const Node *node, int64_t batches, int64_t rows,
                       const int64_t *hints, TileConfigs *configs) {
    Problem problem = {.chip = chip,
                       .gemm = gemm,
                       .batches = batches,
                       .rows = rows,
                       .columns = likely_size(gemm->columns, hints),
                       .blocks = likely_size(gemm->blocks, hints),
                       .epilogue = epilogue_cycles(node),
                       .reads_much = reads_more_than_a_bias(node)};
    bool exact = gemm->arithmetic.exact;
    if (gemm->part_count) {
        (exact ? list_tf32x3 : list_wgmma)(&problem, configs);
        return;
    }
    if (exact)
        list_mma(&problem, ENGINE_FMA, configs);
    if (exact && !(chip_multiplies(chip, FR_F32) && gemm_is_deep(gemm)))
        return;
    if (chip->has_wgmma && gemm_suits_tma(gemm))
        (exact ? list_tf32x3 : list_wgmma)(&problem, configs);
    list_mma(&problem, ENGINE_MMA, configs);
}
