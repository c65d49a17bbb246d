/* Matrix products, and the tiling that convolutions share with them. */
#include "base/arithmetic.h"
#include "gpu/codegen/sources.h"
#include "gpu/codegen/types.h"
#include "gpu/ops/factor.h"

#include <math.h>

#define MOST_THIN_ROWS 8
#define MOST_FEW_ROWS 1024 /* the size class in which tiles may be too few to fill a device */
#define THIN_THREADS 128
#define WIDEST_READ 8
#define WIDEST_BLOCK_READ 32 /* of codes, when one row meets them */
#define MOST_PARTS 16
#define SHORTEST_PART 128
#define LAUNCH_COST 3e5 /* of the launch that totals parts, in the products that one multiprocessor does meanwhile */

typedef struct Tiling {
    int rows, columns, depth;  /* of a group's tile */
    int own_rows, own_columns; /* of one thread's share */
    double speed;              /* relative to the first */
    int parts;
} Tiling;

static const Tiling tilings[] = {
    {128, 128, 8, 8, 8, .speed = 1},    {128, 64, 16, 8, 8, .speed = 0.95}, {64, 64, 16, 4, 4, .speed = 0.6},
    {128, 32, 16, 4, 4, .speed = 0.55}, {32, 32, 16, 4, 4, .speed = 0.4},
};

fr_type gemm_sum_type(const Node *node) {
    fr_type type = anchor_type(node);
    if (type_is_float(type))
        return type_widened(type);
    return type_size(type) == sizeof(uint64_t) ? FR_U64 : FR_U32; /* which wrap */
}

typedef struct Extents {
    double batches, rows, columns, depth;
} Extents;

static int thread_count(const Tiling *tiling) {
    return tiling->rows / tiling->own_rows * (tiling->columns / tiling->own_columns);
}

static double tile_count(const Tiling *tiling, const Extents *extents) {
    return extents->batches * ceil(extents->rows / tiling->rows) * ceil(extents->columns / tiling->columns);
}

/* The time of the busiest multiprocessor. One that holds few threads cannot hide its waits. */
static double estimate(const Tiling *tiling, const Extents *extents, int units) {
    double groups = ceil(tile_count(tiling, extents) * tiling->parts / units);
    double depth = extents->depth / tiling->parts + 2 * tiling->depth;
    double speed = tiling->speed * fmin(1, 0.4 + groups * thread_count(tiling) / 640);
    double totalling = LAUNCH_COST + 40 * tiling->parts * extents->batches * extents->rows * extents->columns / units;
    return groups * tiling->rows * tiling->columns * depth / speed + (tiling->parts > 1 ? totalling : 0);
}

static Tiling choose_tiling(const Extents *extents, fr_type sum_type, int units) {
    Tiling best = {0};
    double best_time = INFINITY;
    for (int i = 0; i < COUNT_OF(tilings); i++) {
        Tiling tiling = tilings[i];
        if (type_size(sum_type) > sizeof(float) && tiling.own_rows > 4)
            continue;
        for (tiling.parts = 1; tiling.parts <= MOST_PARTS; tiling.parts *= 2) {
            double time = estimate(&tiling, extents, units);
            if (time < best_time && (tiling.parts == 1 || extents->depth >= tiling.parts * SHORTEST_PART)) {
                best = tiling;
                best_time = time;
            }
        }
    }
    return best;
}

/* For kernels/gemm_thin.h. `depth` becomes what the slices take in one step. */
static Tiling thin_tiling(const Factor *b, const Extents *extents, int units) {
    int slices = b->along_depth ? power_of_two_above((int64_t)extents->depth / b->width, 32) : THIN_THREADS / 8;
    Tiling tiling = {.rows = power_of_two_above((int64_t)extents->rows, 4), .parts = 1};
    tiling.own_rows = tiling.rows;
    tiling.own_columns = !b->along_depth ? b->width : b->width > WIDEST_READ ? 4 : 2;
    tiling.columns = THIN_THREADS / slices * tiling.own_columns;
    tiling.depth = slices * (b->along_depth ? b->width : 1);
    while (tiling.parts < MOST_PARTS && tile_count(&tiling, extents) * tiling.parts < units &&
           extents->depth >= 16.0 * tiling.depth * tiling.parts)
        tiling.parts *= 2;
    return tiling;
}

static int result_width(Codegen *gen, const PortableGemm *gemm) {
    return codegen_multiple_of(gen, gemm->b.lines, 4) ? 4 : codegen_multiple_of(gen, gemm->b.lines, 2) ? 2 : 1;
}

static void declare_result(Codegen *gen, const Node *node, const Operand *partial, int parts, int width) {
    stage_constant(gen, "WIDTH", width);
    stage_constant(gen, "PARTS", parts);
    if (parts == 1)
        return;
    stage_vectors(gen, "PARTIAL", partial, width);
    stage_dim(gen, "RESULT_COUNT", partial->shape.at[1]);
    stage_divisor(gen, "RESULT_COLUMNS", value_extent(node->outputs[0], -1));
}

static void declare_tiling(Codegen *gen, const PortableGemm *gemm, const Tiling *tiling) {
    Dim steps = dim_ceil_div(gemm->depth, DIM((int64_t)tiling->depth * tiling->parts));
    stage_constant(gen, "TILE_ROWS", tiling->rows);
    stage_constant(gen, "TILE_COLUMNS", tiling->columns);
    stage_constant(gen, "TILE_DEPTH", tiling->depth);
    stage_constant(gen, "OWN_ROWS", tiling->own_rows);
    stage_constant(gen, "OWN_COLUMNS", tiling->own_columns);
    stage_constant(gen, "BATCH_IN_COLUMNS", gemm->batch_in_columns);
    stage_divisor(gen, "TILES_DOWN", dim_ceil_div(gemm->a.lines, DIM(tiling->rows)));
    stage_divisor(gen, "TILES_ACROSS", dim_ceil_div(gemm->b.lines, DIM(tiling->columns)));
    stage_dim(gen, "DEPTH", gemm->depth);
    stage_dim(gen, "SPAN", dim_mul(steps, DIM(tiling->depth)));
    stage_source(gen, gpu_gemm_h);
}

static void write_stages(Codegen *gen, const Node *node, const PortableGemm *gemm, const Tiling *tiling, bool thin) {
    fr_type sum_type = gemm_sum_type(node);
    Dim count = shape_count(&node->outputs[0]->fact.shape);
    int width = result_width(gen, gemm);
    Operand partial = {0};
    if (tiling->parts > 1)
        partial = codegen_scratch(gen, sum_type, &(Shape){2, {DIM(tiling->parts), count}});
    else
        stage_epilogue(gen, node, thin ? 1 : width);
    stage_type(gen, "sum_t", sum_type);
    stage_factor(gen, "A", &gemm->a);
    stage_factor(gen, "B", &gemm->b);
    declare_result(gen, node, &partial, tiling->parts, thin ? 1 : width);
    declare_tiling(gen, gemm, tiling);
    int threads = thin ? THIN_THREADS : thread_count(tiling);
    if (thin) {
        stage_constant(gen, "SLICES", THIN_THREADS / (tiling->columns / tiling->own_columns));
        stage_source(gen, gpu_gemm_thin_h);
    } else {
        size_t bytes = (size_t)tiling->depth * (size_t)(tiling->rows + tiling->columns + 8) * type_size(sum_type);
        stage_constant(gen, "BUFFERS", 2 * bytes <= GROUP_SHARED_BYTES ? 2 : 1);
        stage_source(gen, gpu_tile_h);
        stage_source(gen, gpu_gemm_tiles_h);
    }
    Dim matrices = dim_mul(gemm->batches, DIM(tiling->parts));
    stage_end(gen, cover_tiles(matrices, gemm->a.lines, gemm->b.lines, tiling->rows, tiling->columns).groups, threads);
    if (tiling->parts == 1)
        return;
    stage_epilogue(gen, node, width);
    declare_result(gen, node, &partial, tiling->parts, width);
    stage_end_each(gen, gpu_gemm_total_h, count, width);
}

static double likely_extent(const Codegen *gen, Dim dim) {
    return (double)clamp_i64(codegen_likely(gen, dim), 1, INT32_MAX);
}

void write_portable_gemm(Codegen *gen, const Node *node, PortableGemm *gemm) {
    int units = codegen_device(gen)->limits.units;
    Extents extents = {likely_extent(gen, gemm->batches), likely_extent(gen, gemm->a.lines),
                       likely_extent(gen, gemm->b.lines), likely_extent(gen, gemm->depth)};
    factor_read_best(gen, &gemm->b, WIDEST_READ);
    bool thin = codegen_at_most(gen, gemm->a.lines, MOST_THIN_ROWS);
    Tiling tiling;
    if (thin) {
        extents.rows = extents.rows > MOST_THIN_ROWS ? 1 : extents.rows;
        if (gemm->b.kind == FACTOR_BLOCKS && extents.rows == 1)
            factor_read_along_depth(gen, &gemm->b, WIDEST_BLOCK_READ);
        factor_read_along_depth(gen, &gemm->a, gemm->b.along_depth ? gemm->b.width : 1);
        tiling = thin_tiling(&gemm->b, &extents, units);
    } else {
        bool few = codegen_at_most(gen, gemm->a.lines, MOST_FEW_ROWS);
        if (extents.rows <= MOST_THIN_ROWS || few != (extents.rows <= MOST_FEW_ROWS))
            extents.rows = few ? MOST_FEW_ROWS / 4 : MOST_FEW_ROWS * 4; /* the hints are in another class */
        factor_read_best(gen, &gemm->a, WIDEST_READ);
        tiling = choose_tiling(&extents, gemm_sum_type(node), units);
    }
    codegen_name(gen, thin ? "thin product" : "tiled product");
    write_stages(gen, node, gemm, &tiling, thin);
}

/* Input `index` over the result's batch axes, with its lines before its depth. */
static Factor matmul_factor(const Node *node, int index) {
    Shape shape = node->outputs[0]->fact.shape;
    int last = shape.rank - 1, depth_axis = last - index;
    shape.at[depth_axis] = value_extent(node->inputs[index], -1 - index);
    Operand given = operand_input(node, index), whole = operand_broadcast(&given, &shape);
    Factor factor = {.operand = operand_move_axis(&whole, depth_axis, last), .split = last};
    factor.lines = factor.operand.shape.at[last - 1];
    if (node_input(node, 2 + index)) {
        given = operand_input(node, 2 + index);
        whole = operand_broadcast(&given, &shape);
        whole = operand_move_axis(&whole, depth_axis, last);
        factor.zeros = operand_axes(&whole, 0, last);
    }
    return factor;
}

static bool is_same_for_all(const Operand *operand, int batch_axes) {
    for (int axis = 0; operand->type && axis < batch_axes; axis++)
        if (!dim_is(operand->strides[axis], 0) && !dim_is(operand->shape.at[axis], 1))
            return false;
    return true;
}

void write_matmul(Codegen *gen, const Node *node) {
    const Shape *shape = &node->outputs[0]->fact.shape;
    int batch_axes = shape->rank - 2;
    PortableGemm gemm = {matmul_factor(node, 0), matmul_factor(node, 1), shape_product(shape, 0, batch_axes),
                         .depth = value_extent(node->inputs[0], -1)};
    if (is_same_for_all(&gemm.b.operand, batch_axes) && is_same_for_all(&gemm.b.zeros, batch_axes)) {
        gemm.a.lines = dim_mul(gemm.batches, gemm.a.lines);
        gemm.batches = DIM(1);
    }
    write_portable_gemm(gen, node, &gemm);
}
