/* The tiles that a product can be cut into, what each needs, and a guess at its time. */
#include "base/arithmetic.h"
#include "gpu/cuda/product.h"

#include <math.h>

enum { BARRIER_BYTES = 256, MOST_STAGES = 12, PIECE_BYTES = 1024 };

#define WGMMA(rows_, columns_, parts, teams_, resident_)                                                               \
    { ENGINE_WGMMA, rows_, columns_, parts, 1, teams_, .pair = 1, .split = 1, .resident = (resident_) }

/* These leave room for the next kernel to start, and their depth may be split over a cluster. */
static const Way small_wgmma_tiles[] = {WGMMA(64, 32, 1, 1, 2),  WGMMA(64, 64, 1, 1, 2),  WGMMA(64, 96, 1, 1, 2),
                                        WGMMA(64, 128, 1, 1, 2), WGMMA(128, 32, 2, 1, 2), WGMMA(128, 64, 2, 1, 2),
                                        WGMMA(128, 96, 2, 1, 2)};
/* Deep products with few results copy less as larger tiles, which are then always split. */
static const Way deep_wgmma_tiles[] = {WGMMA(128, 96, 2, 1, 1), WGMMA(128, 128, 2, 1, 1), WGMMA(128, 192, 2, 1, 1)};
static const int cluster_splits[] = {1, 2, 3, 4, 6, 8};

/* These may run as pairs. */
static const Way large_wgmma_tiles[] = {WGMMA(64, 64, 1, 1, 4),   WGMMA(64, 128, 1, 1, 3),  WGMMA(128, 128, 1, 1, 2),
                                        WGMMA(128, 96, 2, 1, 1),  WGMMA(128, 128, 2, 1, 1), WGMMA(128, 192, 2, 1, 1),
                                        WGMMA(128, 256, 2, 1, 1), WGMMA(256, 128, 2, 1, 1), WGMMA(192, 192, 3, 1, 1),
                                        WGMMA(192, 128, 3, 1, 1), WGMMA(128, 64, 1, 2, 1),  WGMMA(256, 64, 1, 2, 1),
                                        WGMMA(128, 128, 1, 2, 1), WGMMA(128, 192, 1, 2, 1), WGMMA(64, 256, 1, 2, 1)};

#define MMA(rows_, columns_, row_warps, column_warps, split_, resident_)                                               \
    { ENGINE_MMA, rows_, columns_, row_warps, column_warps, 1, .pair = 1, .split = (split_), .resident = (resident_) }

static const Way mma_tiles[] = {MMA(16, 32, 1, 1, 4, 3),   MMA(32, 32, 1, 1, 4, 2),  MMA(32, 32, 2, 1, 4, 2),
                                MMA(32, 64, 1, 2, 4, 2),   MMA(64, 32, 4, 1, 1, 3),  MMA(64, 32, 2, 1, 4, 2),
                                MMA(64, 64, 2, 2, 1, 3),   MMA(64, 64, 2, 2, 2, 2),  MMA(128, 32, 4, 1, 1, 3),
                                MMA(128, 64, 2, 2, 1, 2),  MMA(64, 128, 1, 4, 1, 2), MMA(128, 128, 2, 2, 1, 2),
                                MMA(128, 128, 2, 4, 1, 1), MMA(256, 128, 4, 2, 1, 1)};

static int stage_bytes(const Way *way) {
    return (way->rows + way->columns) * BLOCK_BYTES;
}

static int sums_per_thread(const Way *way) {
    return way->rows * way->columns / (way->row_parts * way->column_parts * (way->engine == ENGINE_WGMMA ? 128 : 32));
}

static int partial_bytes(const Way *way) {
    int pieces = way->rows / 8 * way->columns / BAND_COLUMNS;
    if (way->split == 1)
        return 0;
    return (way->engine == ENGINE_WGMMA ? (int)round_up(pieces, way->split) : pieces * way->split) * PIECE_BYTES;
}

static Resources wgmma_resources(const Way *way) {
    int crews = way->row_parts * way->teams, sums = sums_per_thread(way);
    Resources resources = {.threads = crews * 128 + 32,
                           .shared_bytes = way->stages * stage_bytes(way) + partial_bytes(way) + BARRIER_BYTES};
    /* Each quarter of a multiprocessor has 512 registers a lane for its warps. */
    int registers = (int)min_i64(512 / ceil_div(resources.threads / 32 * way->resident, 4), 255);
    if (way->resident == 1 && crews > 1 && sums + 72 > registers) {
        resources.threads = (crews + 1) * 128;
        resources.feeder_registers = crews == 2 ? 40 : 32;
        registers = resources.crew_registers = crews == 2 ? 232 : 160;
    }
    resources.spare_registers = (int)clamp_i64(registers - sums - 40, 0, 64);
    return resources;
}

Resources product_resources(const Way *way) {
    if (way->engine == ENGINE_WGMMA)
        return wgmma_resources(way);
    return (Resources){.threads = way->row_parts * way->column_parts * way->split * 32,
                       .shared_bytes = (int)max_i64((int64_t)way->stages * stage_bytes(way), partial_bytes(way)),
                       .spare_registers = sums_per_thread(way) > 64 ? 0 : 32};
}

typedef struct Problem {
    const Chip *chip;
    const Product *product;
    int64_t batches, rows, columns, blocks;
    double epilogue; /* cycles of a multiprocessor for each result */
} Problem;

static double group_count(const Problem *problem, const Way *way) {
    return (double)problem->batches * (double)round_up(ceil_div(problem->rows, way->rows), way->pair) *
           (double)ceil_div(problem->columns, way->columns) * way->split;
}

/* As many as fit, but no more than will be used. False if two do not fit. */
static bool choose_stages(const Problem *problem, Way *way) {
    const Chip *chip = problem->chip;
    bool is_wgmma = way->engine == ENGINE_WGMMA;
    int extra = is_wgmma ? partial_bytes(way) + BARRIER_BYTES : 0;
    int share = chip_shared_bytes(chip, way->resident);
    int64_t fitting = max_i64((share - extra) / stage_bytes(way), 2), useful = problem->blocks + 1;
    if (is_wgmma)
        useful = way->split > 1 || group_count(problem, way) <= chip->units * way->resident
                     ? ceil_div(problem->blocks, way->split)
                     : 4 * problem->blocks;
    way->stages = (int)clamp_i64(useful, 2, min_i64(fitting, MOST_STAGES));
    return product_resources(way).shared_bytes <= (is_wgmma ? share : chip->shared_bytes);
}

/* Cycles that the multipliers need for one block of a tile. */
static double multiply_cycles(const Way *way) {
    double area = (double)way->rows * way->columns;
    if (way->engine == ENGINE_WGMMA)
        return way->rows / 16.0 * fmax(way->columns / 2.0, 16 + way->columns / 4.0);
    double loads = way->rows * way->column_parts + way->columns * way->row_parts;
    return way->engine == ENGINE_FMA ? area / 3.5 + 2 * loads : 250 + area / 22 + loads / 2;
}

/* The constants are fitted to the times of 175 layers on an H100, where the cheapest guess is 5% off the best way. */
static double guess_cycles(const Problem *problem, const Way *way) {
    bool is_wgmma = way->engine == ENGINE_WGMMA;
    int split = is_wgmma ? way->split : 1;
    /* Clusters do not straddle the chip's partitions, which leaves some multiprocessors idle. */
    double units = problem->chip->units * (split > 2 ? 0.86 : 1), area = (double)way->rows * way->columns;
    double groups = group_count(problem, way) / way->split * split, turns = ceil(groups / units);
    double bytes_per_cycle = fmin(63, 51 * units / fmin(groups, units));
    double copying = (way->rows + (double)way->columns / way->pair) * BLOCK_BYTES / bytes_per_cycle;
    double body = (double)ceil_div(problem->blocks, split) * fmax(multiply_cycles(way), copying);
    double ending = area * problem->epilogue / split + (split > 1 ? 540 + area / 3.4 : 0);
    double start = (way->pair > 1 ? 1150 : 0) + (way->resident == 1 ? 260 : 0) + (is_wgmma ? 0 : 30 * turns);
    if (way->teams > 1 || way->resident > 1)
        return start + turns * fmax(body, ending) + fmin(body, ending);
    return start + turns * (body + ending);
}

static void consider(const Problem *problem, Way way, Ways *ways) {
    int64_t group_columns = product_group_columns(problem->product);
    bool splits_cluster = way.engine == ENGINE_WGMMA && way.split > 1;
    if (group_columns % way.columns != 0 || (splits_cluster && dim_lowest(problem->product->blocks) < way.split) ||
        !choose_stages(problem, &way))
        return;
    way.cost = guess_cycles(problem, &way);
    ways_add(ways, &way);
}

static void consider_splits(const Problem *problem, Way way, int first, Ways *ways) {
    for (int i = first; i < COUNT_OF(cluster_splits); i++) {
        way.split = cluster_splits[i];
        consider(problem, way, ways);
    }
}

static void list_wgmma(const Problem *problem, Ways *ways) {
    for (int i = 0; i < COUNT_OF(small_wgmma_tiles); i++)
        consider_splits(problem, small_wgmma_tiles[i], 0, ways);
    for (int i = 0; i < COUNT_OF(deep_wgmma_tiles); i++)
        consider_splits(problem, deep_wgmma_tiles[i], 1, ways);
    for (int i = 0; i < COUNT_OF(large_wgmma_tiles); i++)
        for (Way way = large_wgmma_tiles[i]; way.pair <= (way.resident > 2 ? 1 : 2); way.pair++)
            consider(problem, way, ways);
}

static void list_mma(const Problem *problem, Ways *ways) {
    for (int i = 0; i < COUNT_OF(mma_tiles); i++) {
        Way way = mma_tiles[i];
        way.engine = problem->product->exact ? ENGINE_FMA : ENGINE_MMA;
        if (way.engine == ENGINE_MMA || sums_per_thread(&way) <= 64)
            consider(problem, way, ways);
    }
}

static double epilogue_cycles(const Node *node) {
    return 0.06 + (node->epilogue ? 0.009 * node->epilogue->step_count : 0);
}

void product_list_ways(const Chip *chip, const Product *product, const Node *node, int64_t batches, int64_t rows,
                       const int64_t *hints, Ways *ways) {
    Problem problem = {.chip = chip,
                       .product = product,
                       .batches = batches,
                       .rows = rows,
                       .columns = likely_size(product->columns, hints),
                       .blocks = likely_size(product->blocks, hints),
                       .epilogue = epilogue_cycles(node)};
    if (chip->has_wgmma && !product->exact && product_suits_copy_engine(product))
        list_wgmma(&problem, ways);
    list_mma(&problem, ways);
}
