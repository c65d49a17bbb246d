/* A region's steps as source. */
#include "gpu/codegen/fused.h"

#include "base/arithmetic.h"
#include "gpu/codegen/quantizing.h"
#include "gpu/codegen/sources.h"
#include "gpu/codegen/types.h"
#include "ops/map.h"

#include <math.h>

static Steps arguments_of(const Step *step) {
    Steps steps = 0;
    for (int i = 0; i < step_argument_count(step); i++)
        steps |= STEP_BIT(step->args[i]);
    return steps;
}

/* A reduction's total is at hand, and needs no step. */
static Steps needed_for(const Region *region, Steps wanted) {
    for (int i = region->step_count - 1; i >= 0; i--)
        if (wanted & STEP_BIT(i) && region->steps[i].kind != STEP_REDUCE)
            wanted |= arguments_of(&region->steps[i]);
    return wanted;
}

/* Whether the smallest error in an operand can change the result by much. */
static bool is_discontinuous(const Step *step) {
    static const MapFunction functions[] = {MAP_SIGN,       MAP_CEIL,      MAP_FLOOR, MAP_TRUNC, MAP_ROUND,
                                            MAP_ROUND_EVEN, MAP_FLOOR_DIV, MAP_REM,   MAP_MOD,   MAP_POW};
    for (int i = 0; i < COUNT_OF(functions); i++)
        if (step->kind == STEP_MAP && step->index == (int)functions[i])
            return true;
    return !type_is_float(step->type);
}

/* The steps on which anything but a half depends. */
static Steps exact_steps(const Region *region) {
    Steps exact = 0;
    for (int i = 0; i < region->output_count; i++)
        if (!type_is_half(region->steps[region->outputs[i]].type))
            exact |= STEP_BIT(region->outputs[i]);
    for (int i = region->step_count - 1; i >= 0; i--)
        if (exact & STEP_BIT(i) || is_discontinuous(&region->steps[i]))
            exact |= arguments_of(&region->steps[i]);
    return exact;
}

static bool has_quick_form(MapFunction function) {
    return function == MAP_EXP || function == MAP_DIV || function == MAP_SIGMOID || function == MAP_SILU ||
           function == MAP_GELU || function == MAP_GELU_TANH;
}

/* The macro's name and its leading arguments, up to the first operand. */
static Label map_call(MapFunction function, fr_type type, bool exact) {
    const MapInfo *info = map_info(function);
    if (function == MAP_SELECT || (info->gives_bool && info->arity == 2))
        return label_printf("any_%s(", info->name);
    if (type == FR_BOOL && function == MAP_NOT)
        return label_printf("!(");
    if (!type_is_float(type))
        return label_printf("integer_%s(%s, %s, ", info->name, dialect_value(type),
                            type_size(type) == 8 ? "u64" : "u32");
    if (!exact && type != FR_F64 && has_quick_form(function))
        return label_printf("quick_%s(", info->name);
    return label_printf("real_%s(%s, ", info->name, dialect_value(type));
}

/* A quick division goes through the reciprocal, which not every f32 has. */
static bool may_lack_reciprocal(const Step *divisor) {
    return divisor->type != FR_F16 && !(divisor->kind == STEP_REDUCE && divisor->index == REDUCE_SUM);
}

static void write_map(Codegen *gen, const Region *region, const Step *step, bool exact) {
    int count = step_argument_count(step);
    exact = exact || (step->index == MAP_DIV && may_lack_reciprocal(&region->steps[step->args[1]]));
    stage_printf(gen, "%s", map_call((MapFunction)step->index, region->steps[step->args[count - 1]].type, exact).chars);
    for (int i = 0; i < count; i++)
        stage_printf(gen, "s%d%s", step->args[i], i + 1 < count ? ", " : ")");
}

static Label input_text(const Fused *fused, int input) {
    return label_printf("IN%d%s_widen(fetched.IN%d%s_part.at[i])", input, fused->suffix, input, fused->suffix);
}

static Label leaf_text(Codegen *gen, const Fused *fused, int number) {
    const Step *step = &fused->region->steps[number];
    switch (step->kind) {
    case STEP_INPUT:
        return input_text(fused, step->index);
    case STEP_ANCHOR:
        return fused->inputs[FUSED_ANCHOR].type ? input_text(fused, FUSED_ANCHOR) : label_printf("sums[i]");
    case STEP_CONSTANT:
        return dialect_literal(step->type, step->constant);
    case STEP_DIM:
        return dialect_cast(FR_I64, step->type, stage_integer(gen, step->dim).chars);
    case STEP_IOTA:
        return dialect_cast(FR_I64, step->type, label_printf("IOTA%d%s_place(i)", number, fused->suffix).chars);
    case STEP_REDUCE:
        return label_printf("totals.FOLD%d_total", number);
    default:
        return dialect_cast(fused->region->steps[step->args[0]].type, step->type,
                            label_printf("s%d", step->args[0]).chars);
    }
}

void stage_steps(Codegen *gen, const Fused *fused, Steps wanted) {
    const Region *region = fused->region;
    Steps needed = needed_for(region, wanted), exact = exact_steps(region), rescaled = rescaled_steps(fused);
    for (int i = 0; i < region->step_count; i++) {
        const Step *step = &region->steps[i];
        if (!(needed & STEP_BIT(i)))
            continue;
        stage_printf(gen, "        const %s s%d = ", dialect_value(step->type), i);
        Label quick = quantizing_text(gen, region, rescaled, i);
        if (step->kind == STEP_MAP && !quick.chars[0])
            write_map(gen, region, step, exact & STEP_BIT(i));
        else
            stage_printf(gen, "%s", quick.chars[0] ? quick.chars : leaf_text(gen, fused, i).chars);
        stage_printf(gen, ";\n");
    }
}

static bool varies_along_columns(const Operand *operand, int split) {
    Operand merged = operand_merged_from(operand, split);
    return merged.shape.rank > split && !dim_is(operand_stride(&merged, -1), 0);
}

int fused_width(Codegen *gen, const Fused *fused) {
    size_t largest = 1;
    for (int i = 0; i <= FUSED_ANCHOR; i++)
        if (fused->inputs[i].type && varies_along_columns(&fused->inputs[i], fused->split))
            largest = (size_t)max_i64((int64_t)largest, (int64_t)type_size(fused->inputs[i].type));
    for (int i = 0; i < fused->region->output_count; i++)
        if (!fused->region->per_row[i])
            largest = (size_t)max_i64((int64_t)largest, (int64_t)type_size(fused->outputs[i].type));

    /* Neighbouring threads that load single elements are served well enough, but those that store them are not. */
    int width = (int)(VECTOR_BYTES / largest);
    for (int i = 0; i < fused->region->output_count; i++)
        if (!fused->region->per_row[i])
            width = codegen_pack_width(gen, &fused->outputs[i], fused->split, width);
    const Shape *shape = &fused->region->shape;
    while (width > 1 && !codegen_multiple_of(gen, shape_product(shape, fused->split, shape->rank), width))
        width /= 2;
    return width;
}

void stage_fetch(Codegen *gen, const Fused *fused, const char *name, uint32_t inputs) {
    const char *suffix = fused->suffix;
    stage_printf(gen,
                 "FUNCTION void %s%s(Env env, index_t row, index_t column, bool wanted, PRIVATE Fetched%s *to) {\n",
                 name, suffix, suffix);
    for (int i = 0; i <= FUSED_ANCHOR; i++)
        if (fused->inputs[i].type && (inputs & ~fused->turned) >> i & 1)
            stage_printf(gen, "    to->IN%d%s_part = IN%d%s_fetch(env, row, column, wanted);\n", i, suffix, i, suffix);
    stage_printf(gen, "}\n");
}

/* A position along an axis is the offset into an operand that has a stride of 1 there and no other. */
static void declare_iotas(Codegen *gen, const Fused *fused) {
    for (int i = 0; i < fused->region->step_count; i++) {
        if (fused->region->steps[i].kind != STEP_IOTA)
            continue;
        Operand positions = {.type = FR_I64, .shape = fused->region->shape};
        positions.strides[fused->region->steps[i].index] = DIM(1);
        stage_places(gen, label_printf("IOTA%d%s", i, fused->suffix).chars, &positions, fused->split, fused->width);
    }
}

void stage_fused_operands(Codegen *gen, const Fused *fused) {
    const char *suffix = fused->suffix;
    stage_source(gen, gpu_map_h);
    for (int i = 0; i <= FUSED_ANCHOR; i++)
        if (fused->inputs[i].type)
            stage_packs(gen, label_printf("IN%d%s", i, suffix).chars, &fused->inputs[i], fused->split, fused->width);
    for (int i = 0; i < fused->region->output_count; i++)
        stage_packs(gen, label_printf("OUT%d%s", i, suffix).chars, &fused->outputs[i], fused->split,
                    fused->region->per_row[i] ? 1 : fused->width);
    declare_iotas(gen, fused);

    stage_printf(gen, "typedef struct {\n");
    for (int i = 0; i <= FUSED_ANCHOR; i++)
        if (fused->inputs[i].type)
            stage_printf(gen, "    IN%d%s_pack IN%d%s_part;\n", i, suffix, i, suffix);
    stage_printf(gen, "    int unused;\n} Fetched%s;\n", suffix);
    uint32_t constants = 0;
    for (int i = 0; i <= FUSED_ANCHOR; i++)
        constants |= (uint32_t)fused->inputs[i].is_constant << i;
    stage_fetch(gen, fused, "fetch_constants", constants);
    stage_fetch(gen, fused, "fetch_variables", ~constants);
}

void stage_emit(Codegen *gen, const Fused *fused, const char *name, bool per_row) {
    const Region *region = fused->region;
    int outputs[REGION_MAX_OUTPUTS], count = 0;
    Steps wanted = 0;
    stage_printf(gen, "FUNCTION void %s(Env env, Fetched fetched, Totals totals, index_t row, index_t column) {\n",
                 name);
    for (int i = 0; i < region->output_count; i++) {
        if (region->per_row[i] != per_row)
            continue;
        outputs[count++] = i;
        wanted |= STEP_BIT(region->outputs[i]);
        stage_printf(gen, "    OUT%d_pack out%d;\n", i, i);
    }
    stage_printf(gen, "    EACH(i, %d) {\n", per_row ? 1 : fused->width);
    stage_steps(gen, fused, wanted);
    for (int i = 0; i < count; i++)
        stage_printf(gen, "        out%d.at[i] = OUT%d_narrow(s%d);\n", outputs[i], outputs[i],
                     region->outputs[outputs[i]]);
    stage_printf(gen, "    }\n");
    for (int i = 0; i < count; i++)
        stage_printf(gen, "    OUT%d_put(env, row, column, out%d);\n", outputs[i], outputs[i]);
    stage_printf(gen, "}\n");
}

static bool is_mean(ReduceFunction function) {
    return function == REDUCE_MEAN || function == REDUCE_MEAN_SQUARE;
}

fr_type fold_type(ReduceFunction function, fr_type type) {
    if (type_is_float(type) || !is_mean(function))
        return type_widened(type);
    return type_is_signed(type) ? FR_I64 : FR_U64;
}

static Scalar fold_identity(MapFunction combine, fr_type type) {
    double number = combine == MAP_MUL ? 1 : combine == MAP_MIN ? INFINITY : combine == MAP_MAX ? -INFINITY : 0;
    if (type == FR_BOOL)
        return (Scalar){.integer = number > 0};
    return scalar_cast((Scalar){.real = number}, FR_F64, type);
}

void stage_fold(Codegen *gen, const char *name, ReduceFunction function, fr_type type) {
    static const MapFunction combiners[REDUCE_FUNCTION_COUNT] = {
        [REDUCE_SUM] = MAP_ADD,  [REDUCE_PRODUCT] = MAP_MUL,     [REDUCE_MIN] = MAP_MIN,    [REDUCE_MAX] = MAP_MAX,
        [REDUCE_MEAN] = MAP_ADD, [REDUCE_MEAN_SQUARE] = MAP_ADD, [REDUCE_ARGMIN] = MAP_MIN, [REDUCE_ARGMAX] = MAP_MAX};
    fr_type kept = fold_type(function, type);
    const char *kept_name = dialect_value(kept);
    MapFunction combine = type == FR_BOOL && function == REDUCE_SUM ? MAP_MAX : combiners[function];
    stage_printf(gen, "#define %s_type %s\n", name, kept_name);
    stage_printf(gen, "#define %s_identity %s\n", name, dialect_literal(kept, fold_identity(combine, kept)).chars);
    stage_printf(gen, "#define %s_combine(x, y) %sx, y)\n", name, map_call(combine, kept, true).chars);
    stage_printf(gen, "#define %s_term(x) %s(%s)(x))\n", name,
                 function == REDUCE_MEAN_SQUARE ? map_call(MAP_SQUARE, kept, true).chars : "(", kept_name);
    stage_printf(gen, "#define %s_result(total, count) ", name);
    if (!is_mean(function))
        stage_printf(gen, "(total)\n");
    else if (type_is_float(type))
        stage_printf(gen, "((total) / (%s)(count))\n", kept_name);
    else
        stage_printf(gen, "(%s)((total) / (%s)MAX(count, 1))\n", dialect_value(type), kept_name);
}
