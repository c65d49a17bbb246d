/* Flash attention on tensor cores. See kernels/softmax.cu. */
#include "base/arithmetic.h"
#include "gpu/cuda/family.h"
#include "ops/sequential.h"

#include <math.h>

extern const char cuda_softmax_cu[], cuda_attention_mma_cu[];

enum {
    LARGEST_HEAD = 256,
    MOST_SUMS = 160,      /* that a thread holds, scores and results together */
    QUERIES_PER_SIZE = 32 /* so that the size classes, made for rows of products, span the useful range */
};

#define MMA(queries, warps, keys, split_)                                                                              \
    { ENGINE_MMA, queries, keys, warps, 1, 1, .pair = 1, .split = (split_), .resident = 1 }

static const Way tiles[] = {MMA(16, 1, 32, 1),  MMA(16, 1, 32, 4),  MMA(16, 1, 32, 8),  MMA(32, 2, 32, 2),
                            MMA(32, 2, 32, 4),  MMA(32, 2, 64, 4),  MMA(64, 4, 32, 1),  MMA(64, 4, 64, 1),
                            MMA(64, 4, 64, 2),  MMA(96, 3, 64, 4),  MMA(96, 6, 64, 2),  MMA(112, 7, 32, 1),
                            MMA(128, 4, 32, 1), MMA(128, 4, 64, 1), MMA(128, 8, 64, 1), MMA(128, 4, 64, 2)};

typedef struct Attention {
    Dim heads; /* of all batches */
    Dim queries, keys;
    int head_size, value_size;
} Attention;

static Attention describe(const Node *node) {
    const Value *q = node->inputs[ATTENTION_Q], *v = node->inputs[ATTENTION_V];
    return (Attention){.heads = dim_mul(value_extent(q, 0), value_extent(q, 2)),
                       .queries = value_extent(q, 1),
                       .keys = value_extent(v, 1),
                       .head_size = (int)value_extent(q, 3).value,
                       .value_size = (int)value_extent(v, 3).value};
}

static int padded(int size) {
    return (int)round_up(size, 16);
}

static int strips_of(const Way *way) {
    return way->rows / way->row_parts / 16;
}

static int threads_of(const Way *way) {
    return way->row_parts * way->split * 32;
}

static int shared_bytes_of(const Attention *attention, const Way *way) {
    int pitch = 2 * padded(attention->head_size) + 16, value_pitch = 2 * padded(attention->value_size) + 16;
    int working = way->rows * pitch + way->stages * way->split * way->columns * (pitch + value_pitch);
    return (int)max_i64(working, (int64_t)way->split * way->rows * (padded(attention->value_size) + 8) * 4);
}

static double guess_cycles(const Chip *chip, const Attention *attention, const Way *way, int64_t heads, int64_t queries,
                           int64_t keys) {
    double turns = ceil((double)heads * (double)ceil_div(queries, way->rows) / chip->units);
    double round_keys = way->split * way->columns, rounds = ceil((double)keys / round_keys);
    double depth = padded(attention->head_size) + padded(attention->value_size);
    double warp_work = strips_of(way) * way->columns * (3 + depth / 20) + way->columns * depth / 30;
    double copying = fmin(round_keys, (double)keys) * depth * 2 / 45;
    double busy = turns * rounds * fmax(warp_work * threads_of(way) / 128, copying);
    return busy + rounds * (warp_work + 150) + turns * way->rows * way->split * 2;
}

static void list_sized(const Chip *chip, const Attention *attention, int64_t heads, int64_t queries, int64_t keys,
                       Ways *ways) {
    for (int i = 0; i < COUNT_OF(tiles); i++) {
        Way way = tiles[i];
        way.stages = dim_highest(attention->keys) <= (int64_t)way.split * way.columns ? 1 : 2;
        int sums = strips_of(&way) * (padded(attention->value_size) + way.columns) / 2;
        if (sums > (threads_of(&way) > 256 ? 128 : MOST_SUMS) || shared_bytes_of(attention, &way) > chip->shared_bytes)
            continue;
        way.cost = guess_cycles(chip, attention, &way, heads, queries, keys);
        ways_add(ways, &way);
    }
}

static void list_attention(const CudaDevice *device, const Node *node, const int64_t *hints, Ways *ways) {
    Attention attention = describe(node);
    list_sized(&device->chip, &attention, likely_size(attention.heads, hints), likely_size(attention.queries, hints),
               likely_size(attention.keys, hints), ways);
}

static bool is_head_size(Dim size) {
    return dim_is_constant(size) && size.value >= 1 && size.value <= LARGEST_HEAD;
}

static bool takes_attention(const CudaDevice *device, const Node *node) {
    if (node->op != &op_attention || node->epilogue || !chip_multiplies(&device->chip, value_type(node->inputs[0])) ||
        !is_head_size(value_extent(node->inputs[ATTENTION_Q], 3)) ||
        !is_head_size(value_extent(node->inputs[ATTENTION_V], 3)))
        return false;
    Attention attention = describe(node);
    Ways ways = {0};
    list_sized(&device->chip, &attention, 1, 1, 1, &ways);
    return ways.count > 0;
}

typedef struct AttentionChoice {
    Dim size;
    Way ways[SIZE_CLASSES];
} AttentionChoice;

/* `axes` names the strides, in the operand's order. */
static Operand declare_operand(Recipe *r, const Node *node, int index, const char *name, const char *const axes[4]) {
    Operand operand = operand_input(node, index);
    stage_operand(r, name, &operand);
    for (int axis = 0; axis < 4; axis++)
        stage_dim(r, label_printf("%s_%s", name, axes[axis]).chars,
                  dim_is(operand.shape.at[axis], 1) ? DIM(0) : operand.strides[axis]);
    return operand;
}

static void declare_sequences(Recipe *r, const Node *node) {
    static const char *const names[] = {"Q", "K", "V"}, *const axes[] = {"BATCH", "ROW", "HEAD", "COLUMN"};
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++) {
        Operand operand = declare_operand(r, node, i, names[i], axes);
        stage_constant(r, label_printf("%s_IS_ALIGNED", names[i]).chars, recipe_vector_width(r, &operand, 3, 8) == 8);
    }
    Operand out = operand_output(node, 0);
    stage_operand(r, "OUT", &out);
    Dim heads = value_extent(node->inputs[ATTENTION_Q], 2);
    stage_divisor(r, "HEADS", heads);
    stage_divisor(r, "SHARING", dim_div(heads, value_extent(node->inputs[ATTENTION_K], 2)));
}

static void declare_terms(Recipe *r, const Node *node) {
    static const char *const axes[] = {"BATCH", "HEAD", "ROW", "COLUMN"};
    const AttentionAttrs *attrs = ATTRS(node, AttentionAttrs);
    const Value *bias = node_input(node, ATTENTION_BIAS), *relative = node_input(node, ATTENTION_RELATIVE);
    const Value *lengths = node_input(node, ATTENTION_LENGTHS);
    stage_real(r, "SCALE", attrs->scale);
    stage_real(r, "SOFTCAP", attrs->softcap);
    stage_constant(r, "SCALE_IS_POSITIVE", (float)attrs->scale > 0);
    stage_constant(r, "HAS_SOFTCAP", attrs->softcap != 0);
    stage_constant(r, "CAUSAL", attrs->causal);
    stage_constant(r, "WINDOW", min_i64(attrs->window, 1 << 30));
    stage_constant(r, "HAS_BIAS", bias != NULL);
    stage_constant(r, "BIAS_IS_MASK", bias && value_type(bias) == FR_BOOL);
    stage_constant(r, "HAS_RELATIVE", relative != NULL);
    stage_constant(r, "HAS_LENGTHS", lengths != NULL);
    if (bias)
        declare_operand(r, node, ATTENTION_BIAS, "BIAS", axes);
    if (relative) {
        declare_operand(r, node, ATTENTION_RELATIVE, "RELATIVE", axes);
        stage_real(r, "RELATIVE_SCALE", attrs->relative_scale);
        stage_dim(r, "RELATIVE_OFFSET", attrs->relative_offset);
        stage_dim(r, "RELATIVE_LENGTH", value_extent(relative, 3));
    }
    if (lengths) {
        Operand operand = operand_input(node, ATTENTION_LENGTHS);
        stage_operand(r, "LENGTHS", &operand);
        stage_dim(r, "LENGTHS_STRIDE", operand.strides[0]);
    }
}

static void write_attention(Recipe *r, const Node *node, const void *context) {
    const AttentionChoice *choice = context;
    const Way *way = &choice->ways[recipe_size_class(r, choice->size)];
    Attention attention = describe(node);
    Dim tiles_per_head = dim_ceil_div(attention.queries, DIM(way->rows));
    declare_sequences(r, node);
    declare_terms(r, node);
    stage_dim(r, "QUERIES", attention.queries);
    stage_dim(r, "KEYS", attention.keys);
    stage_divisor(r, "TILES", tiles_per_head);
    stage_constant(r, "HEAD_SIZE", attention.head_size);
    stage_constant(r, "VALUE_SIZE", attention.value_size);
    stage_constant(r, "DEPTH", padded(attention.head_size));
    stage_constant(r, "VALUE_DEPTH", padded(attention.value_size));
    stage_constant(r, "TILE_QUERIES", way->rows);
    stage_constant(r, "WARP_KEYS", way->columns);
    stage_constant(r, "STRIPS", strips_of(way));
    stage_constant(r, "SPLIT", way->split);
    stage_warp_functions(r, value_type(node->inputs[0]), way->engine);
    stage_source(r, cuda_softmax_cu);
    stage_source(r, cuda_attention_mma_cu);
    recipe_name(r, way->name);
    stage_end_native(r, &(NativeStage){.groups = {dim_mul(attention.heads, tiles_per_head), DIM(1), DIM(1)},
                                       .threads = threads_of(way),
                                       .shared_bytes = shared_bytes_of(&attention, way)});
}

static Way guess_way(const Chip *chip, const Attention *attention, int number) {
    int64_t all_queries = size_class_typical(number) * QUERIES_PER_SIZE, length = number ? 256 : 128;
    int64_t queries = dim_is_constant(attention->queries) ? max_i64(attention->queries.value, 1) : length;
    int64_t keys = dim_is_constant(attention->keys) ? max_i64(attention->keys.value, 1) : length;
    Ways ways = {0};
    list_sized(chip, attention, ceil_div(all_queries, queries), queries, keys, &ways);
    return ways.at[0];
}

static fr_status make_attention(CudaDevice *device, const Job *job, const int64_t *hints, bool every_size,
                                Kernel **kernel, fr_error *error) {
    Attention attention = describe(job->node);
    AttentionChoice choice = {.size = dim_div(dim_mul(attention.heads, attention.queries), DIM(QUERIES_PER_SIZE))};
    int hinted = size_class(likely_size(choice.size, hints));
    for (int i = 0; i < SIZE_CLASSES; i++)
        choice.ways[i] = i == hinted || !every_size ? job->way : guess_way(&device->chip, &attention, i);
    KernelOrder order = {"attention", write_attention, &choice, sizeof choice, every_size};
    return gpu_kernel_new(&device->gpu, job->node, &order, hints, kernel, error);
}

const Family attention_family = {takes_attention, list_attention, make_attention};
