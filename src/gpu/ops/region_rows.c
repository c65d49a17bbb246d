/* Regions with reductions along their rows. */
#include "base/arithmetic.h"
#include "gpu/codegen/fused.h"
#include "gpu/codegen/sources.h"
#include "gpu/codegen/types.h"
#include "gpu/ops/writers.h"

#define LONGEST_WHOLE_ROW 16384 /* that one group takes */
#define SHORTEST_PART 4096
#define LONGEST_NARROW_ROW 1024 /* of those whose length varies, for a small team */
#define NARROW_TEAM 32
#define MOST_HELD_ELEMENTS 32 /* of each input, in one thread's registers */
#define MOST_HELD_VECTORS 24  /* of all inputs */
#define LOOP_ITEMS 4
#define MOST_FOLDS 8 /* each takes a shared array, and a buffer if rows are split */

/* One launch. Its folds are the steps of each set. */
typedef struct RowPass {
    Cover cover;
    bool held, emits;
    Steps known, fresh;
    const Operand *partials; /* [folds, rows, parts] of 8 bytes each, if rows are split */
    Dim span, groups_per_row;
} RowPass;

static Dim row_count(const Fused *fused) {
    return shape_product(&fused->region->shape, 0, fused->split);
}

static Dim column_count(const Fused *fused) {
    return shape_product(&fused->region->shape, fused->split, fused->region->shape.rank);
}

static Steps folds_of(const Region *region) {
    Steps folds = 0;
    for (int i = 0; i < region->step_count; i++)
        folds |= (Steps)(region->steps[i].kind == STEP_REDUCE) << i;
    return folds;
}

bool region_has_kernel(const Node *node) {
    return __builtin_popcountll(folds_of(ATTRS(node, RegionAttrs)->region)) <= MOST_FOLDS;
}

static bool has_output(const Region *region, bool per_row) {
    for (int i = 0; i < region->output_count; i++)
        if (region->per_row[i] == per_row)
            return true;
    return false;
}

static void list_folds(Codegen *gen, const char *name, Steps folds) {
    stage_printf(gen, "#define %s(each)", name);
    for (int i = 0; i < REGION_MAX_STEPS; i++)
        if (folds >> i & 1)
            stage_printf(gen, " each(FOLD%d)", i);
    stage_printf(gen, "\n");
}

static void declare_totals(Codegen *gen, const Region *region) {
    stage_printf(gen, "typedef struct {\n    int unused;\n");
    for (int i = 0; i < region->step_count; i++)
        if (region->steps[i].kind == STEP_REDUCE)
            stage_printf(gen, "    %s FOLD%d_total;\n", dialect_value(region->steps[i].type), i);
    stage_printf(gen, "} Totals;\n");
}

/* A vector that is not wanted is computed on all the same, so that a later pass can reuse its steps. */
static void declare_fold(Codegen *gen, const Fused *fused, int number) {
    const Step *step = &fused->region->steps[number];
    Label name = label_printf("FOLD%d", number);
    const char *n = name.chars;
    stage_fold(gen, n, (ReduceFunction)step->index, fused->region->steps[step->args[0]].type);
    stage_printf(gen, "FUNCTION %s_type %s_add(Env env, Fetched fetched, Totals totals, index_t row, index_t column, ",
                 n, n);
    stage_printf(gen, "bool wanted, %s_type sum) {\n    %s_type part = %s_identity;\n    EACH(i, %d) {\n", n, n, n,
                 fused->width);
    stage_steps(gen, fused, (Steps)1 << step->args[0]);
    stage_printf(gen, "        const %s_type term = %s_term(s%d);\n", n, n, step->args[0]);
    stage_printf(gen, "        part = i ? %s_combine(part, term) : term;\n    }\n", n);
    stage_printf(gen, "    return wanted ? %s_combine(sum, part) : sum;\n}\n", n);
}

static void declare_folds(Codegen *gen, const Fused *fused, const RowPass *pass) {
    const Region *region = fused->region;
    declare_totals(gen, region);
    for (int i = 0, fold = 0; i < region->step_count; i++) {
        if (!((pass->known | pass->fresh) >> i & 1))
            continue;
        declare_fold(gen, fused, i);
        if (!pass->partials)
            continue;
        Operand partial = operand_slice(pass->partials, 0, DIM(fold++), DIM(1));
        partial.type = fold_type((ReduceFunction)region->steps[i].index, region->steps[i].type);
        stage_operand(gen, label_printf("FOLD%d_partial", i).chars, &partial);
    }
    list_folds(gen, "KNOWN_FOLDS", pass->known);
    list_folds(gen, "NEW_FOLDS", pass->fresh);
}

static void write_pass(Codegen *gen, const Fused *fused, const RowPass *pass) {
    stage_fused_operands(gen, fused);
    declare_folds(gen, fused, pass);
    stage_emit(gen, fused, "emit", false);
    stage_emit(gen, fused, "emit_row", true);
    stage_constant(gen, "WIDTH", fused->width);
    stage_constant(gen, "TEAM", pass->cover.team);
    stage_constant(gen, "ITEMS", pass->cover.items);
    stage_constant(gen, "HELD", pass->held);
    stage_constant(gen, "SPLIT", pass->partials != NULL);
    stage_constant(gen, "EMITS", pass->emits && has_output(fused->region, false));
    stage_constant(gen, "EMITS_ROWS", pass->emits && has_output(fused->region, true));
    stage_dim(gen, "ROWS", row_count(fused));
    stage_dim(gen, "COLUMNS", column_count(fused));
    if (pass->partials) {
        stage_dim(gen, "PARTS", operand_extent(pass->partials, 2));
        stage_dim(gen, "SPAN", pass->span);
        stage_divisor(gen, "GROUPS_PER_ROW", pass->groups_per_row);
    }
    stage_source(gen, gpu_team_h);
    stage_source(gen, gpu_region_rows_h);
    stage_end_cover(gen, pass->cover);
}

static void write_split_rows(Codegen *gen, const Fused *fused) {
    Dim rows = row_count(fused), columns = column_count(fused);
    Dim parts = parts_to_fill(rows, columns, SHORTEST_PART, &codegen_device(gen)->limits);
    Dim stride = DIM((int64_t)GROUP_THREADS * fused->width);
    Steps folds = folds_of(fused->region);
    Operand partials = codegen_scratch(gen, FR_U64, &(Shape){3, {DIM(__builtin_popcountll(folds)), rows, parts}});
    RowPass pass = {.cover = {dim_mul(rows, parts), GROUP_THREADS, LOOP_ITEMS, GROUP_THREADS},
                    .partials = &partials,
                    .span = dim_mul(dim_ceil_div(dim_ceil_div(columns, stride), parts), stride),
                    .groups_per_row = parts};
    for (; folds; folds &= folds - 1) {
        pass.fresh = folds & ~(folds - 1);
        write_pass(gen, fused, &pass);
        pass.known |= pass.fresh;
    }
    pass.fresh = 0;
    pass.emits = true;
    if (!has_output(fused->region, false)) {
        pass.groups_per_row = DIM(1);
        pass.cover.groups = rows;
    }
    write_pass(gen, fused, &pass);
}

static bool fits_registers(const Fused *fused, int items) {
    return items * (int64_t)fused->width <= MOST_HELD_ELEMENTS &&
           (items == 1 || items * (int64_t)fused->region->input_count <= MOST_HELD_VECTORS);
}

/* As an instance norm's rows are in a channels-last image. */
static bool lies_across_rows(const Fused *fused, const Operand *input) {
    Operand row = operand_axes(input, fused->split, input->shape.rank), merged = operand_merged(&row);
    if (merged.shape.rank != 1 || dim_is(merged.strides[0], 0) || dim_is(merged.strides[0], 1))
        return false;
    for (int axis = 0; axis < fused->split; axis++)
        if (dim_is(input->strides[axis], 1) && !dim_is(input->shape.at[axis], 1))
            return true;
    return false;
}

/* Each pass over a long row would fetch a whole sector for each element. A copy goes through tiles, once. */
static void gather_rows(Codegen *gen, Fused *fused) {
    for (int i = 0; i < fused->region->input_count; i++) {
        Operand *input = &fused->inputs[i];
        if (!lies_across_rows(fused, input))
            continue;
        Operand dense = codegen_scratch(gen, input->type, &input->shape);
        write_copy(gen, &dense, input);
        *input = dense;
    }
}

void write_fused_rows(Codegen *gen, Fused *fused) {
    Dim rows = row_count(fused), columns = column_count(fused);
    bool narrow = codegen_at_most(gen, columns, LONGEST_NARROW_ROW);
    if (!narrow)
        gather_rows(gen, fused);
    fused->width = fused_width(gen, fused);
    if (!narrow && !codegen_at_most(gen, columns, LONGEST_WHOLE_ROW)) {
        write_split_rows(gen, fused);
        return;
    }
    RowPass pass = {.emits = true, .fresh = folds_of(fused->region)};
    const GpuLimits *limits = &codegen_device(gen)->limits;
    if (dim_is_constant(columns)) {
        pass.cover = cover_rows(rows, codegen_likely(gen, rows), columns.value / fused->width, limits);
        pass.held = fits_registers(fused, pass.cover.items);
    } else {
        pass.cover = cover_rows(rows, 1, narrow ? NARROW_TEAM : GROUP_THREADS, limits);
    }
    if (!pass.held)
        pass.cover.items = LOOP_ITEMS;
    write_pass(gen, fused, &pass);
}
