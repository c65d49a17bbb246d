/* The stages around many_rows.cu, and the size of its tiles. */
#include "base/arithmetic.h"
#include "gpu/cuda/projection/projection.h"
#include "gpu/ops/writers.h"
#include "ops/decoding.h"

extern const char cuda_many_rows_cu[], cuda_route_cu[], cuda_total_parts_cu[];

enum { MOST_STAGES = 6, MOST_SPLIT = 8, ROUTE_THREADS = 1024 };

typedef struct Tiling {
    int rows, warps, stages, stage_bytes, split;
} Tiling;

/* An expert's rows vary about their mean, so its tile has room for twice that. */
static int tile_rows(Codegen *gen, const Projection *p) {
    int64_t each = p->node->inputs[PROJECTION_EXPERTS] ? max_i64(p->packed.experts / 2, 1) : 1;
    if (codegen_at_most(gen, p->rows, 32 * each))
        return codegen_at_most(gen, p->rows, 16 * each) ? 16 : 32;
    return codegen_at_most(gen, p->rows, 64 * each) ? 64 : 128;
}

/* The wider a tile, the fewer times the rows come from the cache. */
static Tiling choose_tiling(const Projection *p, int rows) {
    int wanted = p->chip->has_wgmma ? 4 : 3;
    Tiling t = {.rows = rows, .warps = 16};
    for (;;) {
        t.stage_bytes = (int)round_up(t.rows * 256 + t.warps * p->step_bytes, 1024);
        t.stages = (int)min_i64(p->chip->shared_bytes / t.stage_bytes, MOST_STAGES);
        if (t.stages >= wanted || (t.rows == 16 && t.warps == 4))
            break;
        if (t.warps > 4 && t.warps * p->step_bytes >= t.rows * 128)
            t.warps /= 2;
        else
            t.rows /= 2;
    }
    int64_t spare = p->chip->units / ceil_div(p->strips, t.warps);
    t.split = p->node->inputs[PROJECTION_EXPERTS] ? 1 : (int)clamp_i64(min_i64(spare, p->steps / 2), 1, MOST_SPLIT);
    return t;
}

typedef struct Routes {
    Operand order, tiles;
} Routes;

static Routes write_routes(Codegen *gen, const Projection *p, int rows) {
    Dim most = dim_add(dim_div(p->rows, DIM(rows)), dim_min(p->rows, DIM(p->packed.experts)));
    Routes routes;
    routes.order = codegen_scratch(gen, FR_I32, &(Shape){1, {p->rows}});
    routes.tiles = codegen_scratch(gen, FR_I32, &(Shape){2, {most, DIM(4)}});
    stage_projection_experts(gen, p->node);
    stage_constant(gen, "EXPERT_COUNT", p->packed.experts);
    stage_operand(gen, "ORDER", &routes.order);
    stage_operand(gen, "TILES", &routes.tiles);
    stage_dim(gen, "PAIRS", p->rows);
    stage_dim(gen, "MOST_TILES", most);
    stage_constant(gen, "TILE_ROWS", rows);
    stage_source(gen, cuda_route_cu);
    stage_end(gen, DIM(1), ROUTE_THREADS);
    return routes;
}

static void declare_partial(Codegen *gen, const Projection *p, const Operand *partial, int split) {
    stage_constant(gen, "SPLIT", split);
    stage_dim(gen, "ROWS", p->rows);
    if (split > 1)
        stage_operand(gen, "PARTIAL", partial);
}

static void write_total(Codegen *gen, const Projection *p, const Operand *partial, int split) {
    const Value *result = p->node->outputs[0];
    int width = value_extent(result, -1).value % 4 ? 1 : ATTRS(p->node, ProjectionAttrs)->gates ? 2 : 4;
    declare_partial(gen, p, partial, split);
    stage_constant(gen, "STRIPS", p->strips);
    stage_constant(gen, "COLUMNS", p->gemm->columns.value);
    stage_constant(gen, "WIDTH", width);
    stage_epilogue(gen, p->node, width);
    stage_projection_gate(gen, p->node);
    stage_end_each(gen, cuda_total_parts_cu, shape_count(&result->fact.shape), width);
}

void write_many_rows(Codegen *gen, const Projection *p) {
    Tiling t = choose_tiling(p, tile_rows(gen, p));
    Routes routes = p->node->inputs[PROJECTION_EXPERTS] ? write_routes(gen, p, t.rows) : (Routes){0};
    Operand row_factors, a = write_prologue_rows(gen, p, ORDER_FRAGMENTS, &row_factors), partial = {0};
    if (t.split > 1) {
        partial = codegen_scratch(gen, FR_F32, &(Shape){3, {DIM(t.split), p->rows, DIM(p->strips * STRIP_COLUMNS)}});
    } else {
        stage_epilogue(gen, p->node, 1);
        stage_projection_gate(gen, p->node);
    }
    if (routes.order.type) {
        stage_operand(gen, "ORDER", &routes.order);
        stage_operand(gen, "TILES", &routes.tiles);
    }
    stage_operand(gen, "A", &a);
    stage_operand(gen, "ROW_FACTORS", &row_factors);
    declare_partial(gen, p, &partial, t.split);
    stage_constant(gen, "REPEATS", p->repeats);
    stage_constant(gen, "TILE_ROWS", t.rows);
    stage_constant(gen, "STAGES", t.stages);
    stage_constant(gen, "STAGE_BYTES", t.stage_bytes);
    bool uses_wgmma = p->chip->has_wgmma;
    stage_constant(gen, "USES_WGMMA", uses_wgmma);
    stage_projection_weights(gen, p, uses_wgmma ? ENGINE_WGMMA : ENGINE_MMA);
    if (uses_wgmma)
        stage_wgmma(gen, "multiply_rows", p->gemm->arithmetic, t.rows, WGMMA_REGISTERS);
    stage_source(gen, cuda_many_rows_cu);
    codegen_name(gen, "many rows");
    Dim tiles = routes.order.type ? routes.tiles.shape.at[0] : dim_ceil_div(p->rows, DIM(t.rows));
    stage_end_native(gen, &(NativeStage){{DIM(ceil_div(p->strips, t.warps)), DIM(t.split), tiles},
                                         t.warps * 32,
                                         t.stages * t.stage_bytes,
                                         NULL});
    if (t.split > 1)
        write_total(gen, p, &partial, t.split);
}
