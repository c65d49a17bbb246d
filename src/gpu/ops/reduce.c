/* op_reduce, over any set of axes. */
#include "base/arithmetic.h"
#include "gpu/codegen/fused.h"
#include "gpu/codegen/sources.h"
#include "gpu/codegen/types.h"
#include "gpu/ops/writers.h"

#define LONGEST_WHOLE_RUN 1024 /* of reduced elements, that one launch takes */
#define SHORTEST_PART 32
#define ITEMS_IN_FLIGHT 4
#define SECTOR_BYTES 32
#define LINE_BYTES 128

typedef struct Reduction {
    const ReduceAttrs *attrs;
    fr_type type; /* of the node's input */
    Dim count;    /* of the elements behind each result */
    Operand x;    /* the kept axes, then the reduced ones */
    int kept_axes;
    Operand y, found; /* of a launch that leaves partial results: [parts, kept] totals and their positions */
    Dim parts;
    bool first, last;
} Reduction;

static bool finds_positions(const ReduceAttrs *attrs) {
    return attrs->function == REDUCE_ARGMIN || attrs->function == REDUCE_ARGMAX;
}

static bool runs_along_memory(const Operand *x, int kept_axes) {
    Operand merged = operand_merged_from(x, kept_axes);
    return merged.shape.rank > kept_axes && dim_is(operand_stride(&merged, -1), 1);
}

static int kept_width(Codegen *gen, const Reduction *reduction) {
    Operand reduced_first = reduction->x;
    int rank = reduced_first.shape.rank, reduced_axes = rank - reduction->kept_axes;
    for (int i = 0; i < reduced_axes; i++)
        reduced_first = operand_move_axis(&reduced_first, rank - 1, 0);
    int most = (int)min_i64(VECTOR_BYTES / (int64_t)type_size(reduced_first.type), 8);
    return codegen_pack_width(gen, &reduced_first, reduced_axes, finds_positions(reduction->attrs) ? 1 : most);
}

/* Vectors of results for each group: a few cache lines of them, unless the reduced axis is the one to spread over. */
static int columns_of_group(Codegen *gen, const Reduction *reduction, int width) {
    const Operand *x = &reduction->x;
    int64_t kept = codegen_likely(gen, shape_product(&x->shape, 0, reduction->kept_axes));
    int64_t reduced = codegen_likely(gen, shape_product(&x->shape, reduction->kept_axes, x->shape.rank));
    int idle_if_fewer = GROUP_THREADS / power_of_two_above(ceil_div(reduced, ITEMS_IN_FLIGHT), GROUP_THREADS);
    if (runs_along_memory(x, reduction->kept_axes))
        return idle_if_fewer;
    int line = (int)min_i64(LINE_BYTES / (width * (int64_t)type_size(x->type)), 32);
    int64_t units = codegen_device(gen)->limits.units;
    bool plenty = kept / width / line > 2 * units || !reduction->last;
    if (kept / width / line < units / 4) /* then the time is that of one thread's loads, in turn */
        line = (int)ceil_div(line, LINE_BYTES / SECTOR_BYTES);
    return (int)max_i64(idle_if_fewer, power_of_two_above(kept / width, plenty ? 32 : line));
}

static void write_launch(Codegen *gen, const Reduction *reduction, int width, int columns) {
    const Operand *x = &reduction->x;
    Dim kept = shape_product(&x->shape, 0, reduction->kept_axes);
    Dim reduced = shape_product(&x->shape, reduction->kept_axes, x->shape.rank);
    Dim blocks = dim_ceil_div(kept, DIM((int64_t)columns * width));
    stage_source(gen, gpu_map_h);
    stage_fold(gen, "FOLD", reduction->attrs->function, reduction->type);
    stage_vectors(gen, "X", x, width);
    stage_operand(gen, "Y", &reduction->y);
    if (reduction->found.type)
        stage_operand(gen, "FOUND", &reduction->found);
    stage_offsets(gen, "KEPT_OFFSET", x, 0, reduction->kept_axes);
    stage_offsets(gen, "REDUCED_OFFSET", x, reduction->kept_axes, x->shape.rank);
    stage_dim(gen, "KEPT", kept);
    stage_dim(gen, "REDUCED", reduced);
    stage_printf(gen, "#define COUNT %s\n", stage_integer(gen, reduction->count).chars);
    stage_dim(gen, "SPAN", dim_ceil_div(reduced, reduction->parts));
    stage_divisor(gen, "BLOCKS", blocks);
    stage_constant(gen, "COLUMNS", columns);
    stage_constant(gen, "ITEMS", ITEMS_IN_FLIGHT);
    stage_constant(gen, "FIRST_LAUNCH", reduction->first);
    stage_constant(gen, "LAST_LAUNCH", reduction->last);
    stage_constant(gen, "POSITIONS", finds_positions(reduction->attrs));
    stage_constant(gen, "LARGEST", reduction->attrs->function == REDUCE_ARGMAX);
    stage_constant(gen, "LAST_INDEX", reduction->attrs->last_index);
    stage_source(gen, gpu_reduce_h);
    stage_end(gen, dim_mul(blocks, reduction->parts), GROUP_THREADS);
}

/* Leaves `reduction` as the launch that totals the parts. */
static void write_parts(Codegen *gen, Reduction *reduction) {
    Reduction first = *reduction;
    first.last = false;
    int width = kept_width(gen, &first), columns = columns_of_group(gen, &first, width);
    Dim kept = shape_product(&first.x.shape, 0, first.kept_axes);
    int64_t shortest = max_i64(SHORTEST_PART, ITEMS_IN_FLIGHT * GROUP_THREADS / columns);
    first.parts = parts_to_fill(dim_ceil_div(kept, DIM((int64_t)columns * width)), first.count, shortest,
                                &codegen_device(gen)->limits);
    if (dim_is(first.parts, 1))
        return;
    Shape partial = {2, {first.parts, kept}};
    first.y = codegen_scratch(gen, fold_type(first.attrs->function, first.type), &partial);
    if (finds_positions(first.attrs))
        first.found = codegen_scratch(gen, FR_I64, &partial);
    write_launch(gen, &first, width, columns);

    reduction->x = operand_move_axis(&first.y, 0, 1);
    reduction->kept_axes = 1;
    reduction->found = first.found;
    reduction->first = false;
}

static void write_as_rows(Codegen *gen, const Reduction *reduction) {
    Step steps[] = {{.kind = STEP_INPUT, .type = reduction->type},
                    {.kind = STEP_REDUCE, .type = reduction->type, .index = (int)reduction->attrs->function}};
    Region region = {reduction->x.shape, 1, COUNT_OF(steps), 1, .outputs = {1}, .per_row = {true}, .steps = steps};
    Operand kept = operand_axes(&reduction->x, 0, reduction->kept_axes);
    Fused fused = {&region,
                   {reduction->x},
                   {operand_dense(reduction->type, &kept.shape, HOME_OUTPUT)},
                   .split = reduction->kept_axes};
    write_fused_rows(gen, &fused);
}

void write_reduce(Codegen *gen, const Node *node) {
    Reduction reduction = {node->attrs,
                           value_type(node->inputs[0]),
                           .x = operand_input(node, 0),
                           .y = operand_output(node, 0),
                           .parts = DIM(1),
                           .first = true,
                           .last = true};
    int rank = reduction.x.shape.rank;
    for (int axis = 0; axis < rank; axis++)
        if (!(reduction.attrs->axes >> axis & 1))
            reduction.x = operand_move_axis(&reduction.x, axis, reduction.kept_axes++);
    reduction.count = shape_product(&reduction.x.shape, reduction.kept_axes, rank);

    if (!finds_positions(reduction.attrs) && runs_along_memory(&reduction.x, reduction.kept_axes)) {
        write_as_rows(gen, &reduction);
        return;
    }
    if (!codegen_at_most(gen, reduction.count, LONGEST_WHOLE_RUN))
        write_parts(gen, &reduction);
    int width = kept_width(gen, &reduction);
    write_launch(gen, &reduction, width, columns_of_group(gen, &reduction, width));
}
