/* Ops that work along lines in order: running totals and sorting. */
#include "base/arithmetic.h"
#include "gpu/codegen/fused.h"
#include "gpu/codegen/sources.h"
#include "gpu/codegen/types.h"
#include "gpu/ops/writers.h"

#define SCAN_ITEMS 8
#define LONGEST_SORTED_RUN 2048
#define FEWEST_SORTED_SLOTS (2 * GROUP_THREADS)

/* NAME, NAME_LINE(line), the offset of a line along `axis`, and NAME_PITCH between its elements. */
static void declare_lines(Codegen *gen, const char *name, const Operand *operand, int axis) {
    int last = operand->shape.rank - 1;
    Operand moved = operand_move_axis(operand, axis, last);
    stage_operand(gen, name, &moved);
    stage_offsets(gen, label_printf("%s_LINE", name).chars, &moved, 0, last);
    stage_dim(gen, label_printf("%s_PITCH", name).chars, moved.strides[last]);
}

static Dim line_count(const Shape *shape, int axis) {
    return dim_mul(shape_product(shape, 0, axis), shape_product(shape, axis + 1, shape->rank));
}

void write_cumulate(Codegen *gen, const Node *node) {
    const CumulateAttrs *attrs = node->attrs;
    Operand x = operand_input(node, 0), y = operand_output(node, 0);
    int axis = (int)attrs->axis;
    Dim lines = line_count(&y.shape, axis), length = y.shape.at[axis];
    /* Lines that lie side by side, and are enough to fill the device, get a thread each. */
    bool side_by_side = !dim_is(y.strides[axis], 1) &&
                        codegen_likely(gen, lines) >= (int64_t)codegen_device(gen)->limits.units * GROUP_THREADS / 4;
    int team = side_by_side ? 1 : power_of_two_above(dim_highest(length) / SCAN_ITEMS, GROUP_THREADS);
    stage_source(gen, gpu_map_h);
    stage_fold(gen, "FOLD", attrs->function, x.type);
    declare_lines(gen, "X", &x, axis);
    declare_lines(gen, "Y", &y, axis);
    stage_dim(gen, "LINES", lines);
    stage_dim(gen, "LENGTH", length);
    stage_constant(gen, "TEAM", team);
    stage_constant(gen, "ITEMS", SCAN_ITEMS);
    stage_constant(gen, "EXCLUSIVE", attrs->exclusive);
    stage_constant(gen, "REVERSE", attrs->reverse);
    stage_source(gen, gpu_cumulate_h);
    stage_end(gen, dim_ceil_div(lines, DIM(GROUP_THREADS / team)), GROUP_THREADS);
}

typedef struct Sorting {
    const Node *node;
    int run;
    Dim lines, runs, kept;
    Operand keys, places; /* of each run's best, if a line has several */
} Sorting;

static fr_type key_type(fr_type type) {
    return type_size(type) == sizeof(uint64_t) ? FR_U64 : FR_U32;
}

static void declare_sorting(Codegen *gen, const Sorting *sorting, bool ranks) {
    const TopKAttrs *attrs = sorting->node->attrs;
    Operand x = operand_input(sorting->node, 0), y = operand_output(sorting->node, 0);
    Operand found = operand_output(sorting->node, 1);
    stage_source(gen, gpu_map_h);
    declare_lines(gen, "X", &x, (int)attrs->axis);
    declare_lines(gen, "Y", &y, (int)attrs->axis);
    stage_operand(gen, "FOUND", &found);
    if (sorting->keys.type) {
        stage_operand(gen, "KEYS", &sorting->keys);
        stage_operand(gen, "PLACES", &sorting->places);
    }
    stage_type(gen, "key_t", key_type(x.type));
    stage_dim(gen, "LINES", sorting->lines);
    stage_dim(gen, "LENGTH", x.shape.at[attrs->axis]);
    stage_dim(gen, "BEST", attrs->k);
    stage_divisor(gen, "RUNS", sorting->runs);
    stage_divisor(gen, "KEPT", sorting->kept);
    stage_constant(gen, "RUN", sorting->run);
    stage_constant(gen, "INTEGERS", !type_is_float(x.type));
    stage_constant(gen, "LARGEST", attrs->largest);
    stage_constant(gen, "RANKS", ranks);
}

void write_top_k(Codegen *gen, const Node *node) {
    const TopKAttrs *attrs = node->attrs;
    const Fact *x = &node->inputs[0]->fact;
    Dim length = x->shape.at[attrs->axis];
    Sorting sorting = {node, power_of_two_above(dim_highest(length), LONGEST_SORTED_RUN),
                       line_count(&x->shape, (int)attrs->axis), DIM(1), .kept = attrs->k};
    if (!codegen_at_most(gen, length, LONGEST_SORTED_RUN)) {
        sorting.runs = dim_ceil_div(length, DIM(sorting.run));
        sorting.kept = dim_min(attrs->k, DIM(sorting.run));
        Shape best = {3, {sorting.lines, sorting.runs, sorting.kept}};
        sorting.keys = codegen_scratch(gen, key_type(x->type), &best);
        sorting.places = codegen_scratch(gen, FR_U16, &best);
    }
    int slots = sorting.run > FEWEST_SORTED_SLOTS ? sorting.run : FEWEST_SORTED_SLOTS;
    declare_sorting(gen, &sorting, false);
    stage_constant(gen, "SLOTS", slots);
    stage_source(gen, gpu_top_k_h);
    stage_end(gen, dim_ceil_div(dim_mul(sorting.lines, sorting.runs), DIM(slots / sorting.run)), GROUP_THREADS);
    if (!sorting.keys.type)
        return;
    declare_sorting(gen, &sorting, true);
    stage_end_each(gen, gpu_top_k_h, shape_count(&sorting.keys.shape), 1);
}
