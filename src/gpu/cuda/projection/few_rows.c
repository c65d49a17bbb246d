/* How few_rows.cu divides its work and its shared memory. */
#include "base/arithmetic.h"
#include "gpu/cuda/projection/projection.h"
#include "ops/decoding.h"

extern const char cuda_few_rows_cu[];

enum { FINISHERS = 128, FACTOR_BYTES = 128 };

typedef struct GroupLayout {
    int warps, slots, groups;
    int row_pitch, partials_at, ring_at, shared_bytes;
} GroupLayout;

static bool follows_norm(const Projection *p) {
    Prologue prologue = ATTRS(p->node, ProjectionAttrs)->prologue;
    return prologue == PROLOGUE_RMS_NORM || prologue == PROLOGUE_LAYER_NORM;
}

/* Two kernels share a multiprocessor, so that one fetches its weights while the other works. But two groups of one
 * kernel must not, or they finish long after the rest. So a projection after a norm takes more than half of the shared
 * memory of every multiprocessor, and leaves room on each for just one group of the projection that follows it. */
static int shared_memory_share(const Projection *p) {
    int half = chip_shared_bytes(p->chip, 2), excess = half / 10;
    return p->node->inputs[PROJECTION_EXPERTS] ? half : follows_norm(p) ? half + excess : half - excess;
}

static GroupLayout lay_out(const Projection *p, int rows, int warps) {
    const Value *experts = p->node->inputs[PROJECTION_EXPERTS];
    int64_t groups = experts ? max_i64(2 * p->chip->units / value_extent(experts, 1).value, 1) : p->chip->units;
    bool takes_every_unit = follows_norm(p) && !experts;
    GroupLayout layout = {.warps = warps,
                          .groups = (int)(takes_every_unit ? min_i64(p->strips, groups)
                                                           : ceil_div(p->strips, ceil_div(p->strips, groups)))};
    /* Each spreads its reads over the banks. */
    layout.row_pitch =
        (int)p->padded_depth * (projection_is_fp8(p->node) ? 1 : 2) + (projection_has_steps(p->node) ? 64 : 16);
    layout.partials_at = (int)round_up((int64_t)rows * layout.row_pitch, 128) + FACTOR_BYTES;
    layout.ring_at = layout.partials_at + warps * FINISHERS * 4;
    int share = shared_memory_share(p), round_bytes = warps * p->step_bytes;
    int64_t all_steps = ceil_div(p->strips, layout.groups) * ceil_div(p->steps, warps);
    layout.slots = (int)min_i64(max_i64((share - layout.ring_at) / round_bytes, 2), all_steps);
    layout.shared_bytes = (int)max_i64(layout.ring_at + layout.slots * round_bytes, takes_every_unit ? share : 0);
    return layout;
}

static GroupLayout plan_layout(const Projection *p, int rows) {
    GroupLayout wide = lay_out(p, rows, 16);
    int room = rows == 1 ? shared_memory_share(p) : p->chip->shared_bytes;
    return p->steps > 8 && wide.shared_bytes <= room ? wide : lay_out(p, rows, 8);
}

bool few_rows_fit(const Projection *p, int rows) {
    return plan_layout(p, rows).shared_bytes <= p->chip->shared_bytes;
}

void write_few_rows(Codegen *gen, const Projection *p, int rows) {
    while (!few_rows_fit(p, rows))
        rows /= 2;
    GroupLayout layout = plan_layout(p, rows);
    stage_constant(gen, "GROUPS", layout.groups);
    stage_constant(gen, "SLOTS", layout.slots);
    stage_constant(gen, "ROW_PITCH", layout.row_pitch);
    stage_constant(gen, "PARTIALS_AT", layout.partials_at);
    stage_constant(gen, "RING_AT", layout.ring_at);
    stage_constant(gen, "REPEATS", p->repeats);
    stage_dim(gen, "RESULT_ROWS", p->rows);
    if (p->node->inputs[PROJECTION_EXPERTS])
        stage_projection_experts(gen, p->node);
    stage_projection_weights(gen, p, p->chip->has_wgmma ? ENGINE_WGMMA : ENGINE_MMA);
    stage_epilogue(gen, p->node, 1);
    stage_projection_gate(gen, p->node);
    stage_prologue(gen, p, rows, projection_has_steps(p->node) ? ORDER_LANES : ORDER_NATURAL);
    stage_source(gen, cuda_few_rows_cu);
    codegen_name(gen, rows == 1 ? "one row" : "few rows");
    stage_end_native(gen, &(NativeStage){{DIM(layout.groups), dim_ceil_div(p->rows, DIM(rows)), DIM(1)},
                                         layout.warps * 32,
                                         layout.shared_bytes,
                                         NULL});
}
