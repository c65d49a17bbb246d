/* Ops that work along lines in order: running totals and sorting. */
#include "base/arithmetic.h"
#include "gpu/families.h"
#include "gpu/fused.h"
#include "gpu/sources.h"
#include "gpu/types.h"

#define SCAN_ITEMS 8
#define LONGEST_SORTED_RUN 2048
#define FEWEST_SORTED_SLOTS (2 * GROUP_THREADS)

/* NAME, NAME_LINE(line), the offset of a line along `axis`, and NAME_PITCH between its elements. */
static void declare_lines(Recipe *r, const char *name, const Operand *operand, int axis) {
    int last = operand->shape.rank - 1;
    Operand moved = operand_move_axis(operand, axis, last);
    stage_operand(r, name, &moved);
    stage_offsets(r, label_printf("%s_LINE", name).chars, &moved, 0, last);
    stage_dim(r, label_printf("%s_PITCH", name).chars, moved.strides[last]);
}

static Dim line_count(const Shape *shape, int axis) {
    return dim_mul(shape_product(shape, 0, axis), shape_product(shape, axis + 1, shape->rank));
}

void write_cumulate(Recipe *r, const Node *node) {
    const CumulateAttrs *attrs = node->attrs;
    Operand x = operand_input(node, 0), y = operand_output(node, 0);
    int axis = (int)attrs->axis;
    Dim lines = line_count(&y.shape, axis), length = y.shape.at[axis];
    /* Lines that lie side by side, and are enough to fill the device, get a thread each. */
    bool side_by_side = !dim_is(y.strides[axis], 1) &&
                        recipe_likely(r, lines) >= (int64_t)recipe_device(r)->limits.units * GROUP_THREADS / 4;
    int team = side_by_side ? 1 : power_of_two_above(dim_highest(length) / SCAN_ITEMS, GROUP_THREADS);
    stage_source(r, gpu_map_h);
    stage_fold(r, "FOLD", attrs->function, x.type);
    declare_lines(r, "X", &x, axis);
    declare_lines(r, "Y", &y, axis);
    stage_dim(r, "LINES", lines);
    stage_dim(r, "LENGTH", length);
    stage_constant(r, "TEAM", team);
    stage_constant(r, "ITEMS", SCAN_ITEMS);
    stage_constant(r, "EXCLUSIVE", attrs->exclusive);
    stage_constant(r, "REVERSE", attrs->reverse);
    stage_source(r, gpu_cumulate_h);
    stage_end(r, dim_ceil_div(lines, DIM(GROUP_THREADS / team)), GROUP_THREADS);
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

static void declare_sorting(Recipe *r, const Sorting *sorting, bool ranks) {
    const TopKAttrs *attrs = sorting->node->attrs;
    Operand x = operand_input(sorting->node, 0), y = operand_output(sorting->node, 0);
    Operand found = operand_output(sorting->node, 1);
    stage_source(r, gpu_map_h);
    declare_lines(r, "X", &x, (int)attrs->axis);
    declare_lines(r, "Y", &y, (int)attrs->axis);
    stage_operand(r, "FOUND", &found);
    if (sorting->keys.type) {
        stage_operand(r, "KEYS", &sorting->keys);
        stage_operand(r, "PLACES", &sorting->places);
    }
    stage_type(r, "key_t", key_type(x.type));
    stage_dim(r, "LINES", sorting->lines);
    stage_dim(r, "LENGTH", x.shape.at[attrs->axis]);
    stage_dim(r, "BEST", attrs->k);
    stage_divisor(r, "RUNS", sorting->runs);
    stage_divisor(r, "KEPT", sorting->kept);
    stage_constant(r, "RUN", sorting->run);
    stage_constant(r, "INTEGERS", !type_is_float(x.type));
    stage_constant(r, "LARGEST", attrs->largest);
    stage_constant(r, "RANKS", ranks);
}

void write_top_k(Recipe *r, const Node *node) {
    const TopKAttrs *attrs = node->attrs;
    const Fact *x = &node->inputs[0]->fact;
    Dim length = x->shape.at[attrs->axis];
    Sorting sorting = {node, power_of_two_above(dim_highest(length), LONGEST_SORTED_RUN),
                       line_count(&x->shape, (int)attrs->axis), DIM(1), .kept = attrs->k};
    if (!recipe_at_most(r, length, LONGEST_SORTED_RUN)) {
        sorting.runs = dim_ceil_div(length, DIM(sorting.run));
        sorting.kept = dim_min(attrs->k, DIM(sorting.run));
        Shape best = {3, {sorting.lines, sorting.runs, sorting.kept}};
        sorting.keys = recipe_scratch(r, key_type(x->type), &best);
        sorting.places = recipe_scratch(r, FR_U16, &best);
    }
    int slots = sorting.run > FEWEST_SORTED_SLOTS ? sorting.run : FEWEST_SORTED_SLOTS;
    declare_sorting(r, &sorting, false);
    stage_constant(r, "SLOTS", slots);
    stage_source(r, gpu_top_k_h);
    stage_end(r, dim_ceil_div(dim_mul(sorting.lines, sorting.runs), DIM(slots / sorting.run)), GROUP_THREADS);
    if (!sorting.keys.type)
        return;
    declare_sorting(r, &sorting, true);
    stage_end_each(r, gpu_top_k_h, shape_count(&sorting.keys.shape), 1);
}
