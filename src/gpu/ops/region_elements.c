/* Regions without reductions: element-wise work, copies and epilogues. */
#include "base/arithmetic.h"
#include "gpu/codegen/fused.h"
#include "gpu/codegen/sources.h"
#include "gpu/codegen/types.h"
#include "gpu/ops/writers.h"

#define SHORTEST_TURNED_AXIS 8 /* below this a tile would be mostly empty, and strided reads share their lines */
#define SHORTEST_RUN_PER_GAP 4
#define TILE_SIDE 64
#define TILE_BUDGET_BYTES 7 /* for each position of a tile: 64 x 64 of them, and their padding, fit in 32 KB */

static const char no_totals[] = "typedef struct {\n    int unused;\n} Totals;\n";

static void declare_elementwise(Codegen *gen, const Fused *fused) {
    stage_fused_operands(gen, fused);
    stage_source(gen, no_totals);
    stage_emit(gen, fused, "emit", false);
    stage_constant(gen, "WIDTH", fused->width);
}

static bool is_long(Dim extent) {
    return !dim_is_constant(extent) || extent.value >= SHORTEST_TURNED_AXIS;
}

/* The axis of a merged operand, other than its last, along which its elements are adjacent; or -1. */
static int turned_axis(const Operand *merged) {
    int last = merged->shape.rank - 1;
    if (last < 1 || dim_is(merged->strides[last], 0) || dim_is(merged->strides[last], 1) ||
        !is_long(merged->shape.at[last]))
        return -1;
    for (int axis = 0; axis < last; axis++) {
        if (dim_is(merged->strides[axis], 0))
            return -1; /* a broadcast operand stays in the cache */
    }
    for (int axis = 0; axis < last; axis++)
        if (dim_is(merged->strides[axis], 1) && is_long(merged->shape.at[axis]))
            return axis;
    return -1;
}

typedef struct Turn {
    Shape shape; /* the merged shape of the turned inputs */
    int axis, width, bytes;
} Turn;

/* Marks the inputs that are transposed in the way that the first such is. */
static Turn find_turn(Codegen *gen, Fused *fused) {
    Turn turn = {.width = VECTOR_BYTES};
    for (int i = 0; i <= FUSED_ANCHOR; i++) {
        if (!fused->inputs[i].type)
            continue;
        Operand merged = operand_merged(&fused->inputs[i]);
        int axis = turned_axis(&merged), size = (int)type_size(merged.type);
        if (axis < 0 || (fused->turned && (axis != turn.axis || !shape_same(&merged.shape, &turn.shape) ||
                                           turn.bytes + size > 2 * TILE_BUDGET_BYTES)))
            continue;
        fused->turned |= 1U << i;
        turn.width = codegen_vector_width(gen, &merged, axis, (int)min_i64(turn.width, VECTOR_BYTES / size));
        turn = (Turn){merged.shape, axis, turn.width, turn.bytes + size};
    }
    return turn;
}

static void declare_turned(Codegen *gen, const Fused *fused, const Turn *turn) {
    for (int i = 0; i <= FUSED_ANCHOR; i++) {
        if (!(fused->turned >> i & 1))
            continue;
        Operand bits = operand_as_bits(&fused->inputs[i]);
        stage_vectors(gen, label_printf("TURN%d", i).chars, &bits, turn->width);
        stage_offsets(gen, label_printf("TURN%d_offset", i).chars, &bits, 0, bits.shape.rank);
    }
    stage_printf(gen, "#define TURNED(each)");
    for (int i = 0; i <= FUSED_ANCHOR; i++)
        if (fused->turned >> i & 1)
            stage_printf(gen, " each(TURN%d, IN%d)", i, i);
    stage_printf(gen, "\n");
}

static void write_tiles(Codegen *gen, Fused *fused, Turn *turn) {
    int last = turn->shape.rank - 1;
    Dim across = turn->shape.at[turn->axis], along = turn->shape.at[last];
    Dim between = shape_product(&turn->shape, turn->axis + 1, last);
    int tile_across = turn->bytes > TILE_BUDGET_BYTES ? TILE_SIDE / 2 : TILE_SIDE;
    int per_thread = tile_across * TILE_SIDE / GROUP_THREADS;
    turn->width = (int)min_i64(turn->width, per_thread);
    while (fused->width > per_thread || (fused->width > 1 && !codegen_multiple_of(gen, along, fused->width)))
        fused->width /= 2;

    declare_elementwise(gen, fused);
    declare_turned(gen, fused, turn);
    stage_constant(gen, "TURNED_WIDTH", turn->width);
    stage_constant(gen, "TILE_ACROSS", tile_across);
    stage_constant(gen, "TILE_ALONG", TILE_SIDE);
    stage_dim(gen, "ACROSS", across);
    stage_dim(gen, "ALONG", along);
    stage_divisor(gen, "BETWEEN", between);
    stage_divisor(gen, "TILES_ACROSS", dim_ceil_div(across, DIM(tile_across)));
    stage_divisor(gen, "TILES_ALONG", dim_ceil_div(along, DIM(TILE_SIDE)));
    stage_source(gen, gpu_region_tiles_h);
    Dim matrices = dim_mul(shape_product(&turn->shape, 0, turn->axis), between);
    stage_end_cover(gen, cover_tiles(matrices, across, along, tile_across, TILE_SIDE));
}

/* Whether the result's rows are parted by short gaps. Threads then skip over those, so that neighbours write aligned
 * runs of memory: a sector that two groups each write a part of costs the device a read. */
static bool has_short_gaps(Codegen *gen, const Operand *merged) {
    if (merged->shape.rank != 2 || !dim_is(merged->strides[1], 1) || dim_lowest(merged->strides[0]) < 0)
        return false;
    Dim run = merged->shape.at[1], gap = dim_sub(merged->strides[0], run);
    return !codegen_at_most(gen, gap, 0) &&
           codegen_at_most(gen, dim_sub(dim_mul(gap, DIM(SHORTEST_RUN_PER_GAP)), run), 0);
}

static void write_vectors(Codegen *gen, const Fused *fused) {
    Operand result = operand_merged(&fused->outputs[0]);
    bool gapped = has_short_gaps(gen, &result);
    Dim count = shape_count(&fused->region->shape);
    Dim vectors = dim_div(gapped ? dim_mul(result.shape.at[0], result.strides[0]) : count, DIM(fused->width));
    int bytes = fused->width * (int)type_size(result.type) * (gapped ? 2 : 1);
    Cover cover = cover_vectors(vectors, codegen_likely(gen, vectors), bytes, &codegen_device(gen)->limits);
    declare_elementwise(gen, fused);
    stage_constant(gen, "ITEMS", cover.items);
    stage_dim(gen, "COUNT", count);
    if (gapped) {
        stage_divisor(gen, "PITCH", result.strides[0]);
        stage_dim(gen, "RUN", result.shape.at[1]);
    }
    stage_source(gen, gpu_region_vectors_h);
    stage_end_cover(gen, cover);
}

void write_fused_elements(Codegen *gen, Fused *fused) {
    fused->split = 0;
    fused->width = fused_width(gen, fused);
    Turn turn = find_turn(gen, fused);
    if (fused->turned)
        write_tiles(gen, fused, &turn);
    else
        write_vectors(gen, fused);
}

void write_converted(Codegen *gen, const Operand *to, const Operand *from) {
    Step steps[] = {{.kind = STEP_INPUT, .type = from->type}, {.kind = STEP_CAST, .type = to->type}};
    Region region = {.shape = to->shape, .input_count = 1, .step_count = 2, .output_count = 1, .steps = steps};
    region.outputs[0] = to->type != from->type;
    write_fused_elements(gen, &(Fused){.region = &region, .inputs = {*from}, .outputs = {*to}});
}

void write_copy(Codegen *gen, const Operand *to, const Operand *from) {
    Operand to_bits = operand_as_bits(to), from_bits = operand_as_bits(from);
    write_converted(gen, &to_bits, &from_bits);
}

void write_region(Codegen *gen, const Node *node) {
    Fused fused = {.region = ATTRS(node, RegionAttrs)->region};
    bool by_rows = region_has_reduction(fused.region);
    for (int i = 0; i < node->input_count; i++)
        fused.inputs[i] = operand_input(node, i);
    for (int i = 0; i < node->output_count; i++) {
        fused.outputs[i] = operand_output(node, i);
        by_rows = by_rows || fused.region->per_row[i];
    }
    fused.split = (int)max_i64(fused.region->shape.rank - 1, 0);
    if (by_rows)
        write_fused_rows(gen, &fused);
    else
        write_fused_elements(gen, &fused);
}
