#include "gpu/codegen/quantizing.h"

#include "ops/map.h"

#include <math.h>

static bool is_byte(fr_type type) {
    return type == FR_I8 || type == FR_U8;
}

static bool is_map(const Step *step, MapFunction function) {
    return step->kind == STEP_MAP && step->index == (int)function && step->type == FR_F32;
}

static double constant_of(const Step *step) {
    return step->kind == STEP_CONSTANT && step->type == FR_F32 ? step->constant.real : NAN;
}

static bool divides_by_scale(const Region *region, const Step *step) {
    double size = is_map(step, MAP_DIV) ? fabs(constant_of(&region->steps[step->args[1]])) : NAN;
    return size > 0x1p-64 && size < 0x1p64;
}

static bool is_rescaled(const Fused *fused, Steps before, const Step *step) {
    static const MapFunction tame[] = {MAP_ADD, MAP_SUB,   MAP_MUL,  MAP_MIN,
                                       MAP_MAX, MAP_CLAMP, MAP_RELU, MAP_ROUND_EVEN};
    if (type_is_integer(step->type) || isfinite(constant_of(step)))
        return true;
    if (step->kind == STEP_INPUT)
        return fused->inputs[step->index].is_constant;
    bool is_tame = divides_by_scale(fused->region, step);
    for (int i = 0; i < COUNT_OF(tame); i++)
        is_tame |= is_map(step, tame[i]);
    for (int i = 0; is_tame && i < map_info((MapFunction)step->index)->arity; i++)
        is_tame = before & STEP_BIT(step->args[i]);
    return is_tame || (step->kind == STEP_CAST && type_is_integer(fused->region->steps[step->args[0]].type));
}

Steps rescaled_steps(const Fused *fused) {
    const Region *region = fused->region;
    Steps steps = 0;
    bool follows_integers = false;
    for (int i = 0; i < region->step_count; i++) {
        follows_integers |= region->steps[i].kind == STEP_ANCHOR && region->steps[i].type == FR_I32;
        steps |= is_rescaled(fused, steps, &region->steps[i]) ? STEP_BIT(i) : 0;
    }
    return follows_integers ? steps : 0;
}

/* Passes over `x FUNCTION zero point`, if that is what the step is. */
static const Step *without_zero(const Region *region, const Step *step, MapFunction function, int *zero) {
    *zero = 0;
    for (int side = 1; is_map(step, function) && side >= (function == MAP_SUB); side--) {
        double number = constant_of(&region->steps[step->args[side]]);
        if (fabs(number) <= UINT8_MAX && number == rint(number)) {
            *zero = (int)number;
            return &region->steps[step->args[1 - side]];
        }
    }
    return step;
}

/* saturate(round_even(source) + zero), and the text that gives it less `zero` in the low bits of a float. */
typedef struct Code {
    int source, zero;
    Label shifted;
} Code;

static bool match_code(const Region *region, const Step *step, Code *code) {
    if (step->kind != STEP_CAST || !is_byte(step->type))
        return false;
    const Step *rounded = without_zero(region, &region->steps[step->args[0]], MAP_ADD, &code->zero);
    code->source = rounded->args[0];
    code->shifted = label_printf("shifted_code(s%d, %d, %d)", code->source, (int)type_lowest(step->type) - code->zero,
                                 (int)type_highest(step->type) - code->zero);
    return is_map(rounded, MAP_ROUND_EVEN);
}

Label quantizing_text(Codegen *gen, const Region *region, Steps rescaled, int number) {
    const Step *step = &region->steps[number];
    Code code;
    /* As other engines requantise. A tie stays one where the scale is a power of two. */
    if (rescaled & STEP_BIT(number) && divides_by_scale(region, step))
        return label_printf("s%d * %s", step->args[0],
                            stage_real_argument(gen, 1 / constant_of(&region->steps[step->args[1]])).chars);
    if (rescaled & STEP_BIT(number) && fabs(constant_of(step) - rint(constant_of(step))) > 0)
        return stage_real_argument(gen, constant_of(step));
    if (match_code(region, step, &code)) {
        if (code.zero == 0)
            return label_printf("nearest_%s(s%d)", type_name(step->type), code.source);
        Label guard = rescaled & STEP_BIT(code.source) ? (Label){0} : label_printf("isnan(s%d) ? 0 : ", code.source);
        return label_printf("(%s)(%s(i32)f32_bits(%s) + %d)", type_name(step->type), guard.chars, code.shifted.chars,
                            code.zero);
    }
    int zero;
    const Step *cast = without_zero(region, step, MAP_SUB, &zero);
    if (cast->kind != STEP_CAST || cast->type != FR_F32 || !is_byte(region->steps[cast->args[0]].type))
        return (Label){0};
    const Step *byte = &region->steps[cast->args[0]];
    if (match_code(region, byte, &code) && rescaled & STEP_BIT(code.source))
        return label_printf("%s - (CODE_SHIFT + %d)", code.shifted.chars, zero - code.zero);
    return label_printf("centred_%s(s%d, %d)", type_name(byte->type), cast->args[0], zero);
}
