#include "cpu/interpreter/quantized_steps.h"

#include "base/arithmetic.h"

#include <math.h>

enum { CONSTANT = -2, FEWEST_TABULATED_STEPS = 3 };

/* For each step up to `last`: the earliest byte that alone decides it, CONSTANT, or NO_STEP. */
static void find_sources(const Region *region, int last, int *sources) {
    for (int i = 0; i <= last; i++) {
        const Step *step = &region->steps[i];
        int source = step->kind == STEP_CONSTANT || step_is_elementwise(step) ? CONSTANT : NO_STEP;
        for (int a = 0; source != NO_STEP && a < step_argument_count(step); a++) {
            int other = sources[step->args[a]];
            source = source == CONSTANT || source == other ? other : other == CONSTANT ? source : NO_STEP;
        }
        sources[i] = source == NO_STEP && type_is_byte(step->type) ? i : source;
    }
}

static Scalar evaluate_step(const Region *region, const Step *step, const Scalar *values) {
    Scalar operands[3] = {step->constant};
    fr_type type = step->type;
    for (int a = 0; a < step_argument_count(step); a++) {
        operands[a] = values[step->args[a]];
        type = region->steps[step->args[a]].type;
    }
    if (step->kind != STEP_MAP)
        return scalar_cast(operands[0], type, step->type);
    return scalar_cast(map_apply((MapFunction)step->index, type, operands), step->type, step->type);
}

int match_table(const Region *region, int index, uint8_t table[TABLE_SIZE]) {
    int sources[REGION_MAX_STEPS], count = 0;
    find_sources(region, index, sources);
    const int source = sources[index];
    for (int i = source + 1; source >= 0 && i <= index; i++)
        count += sources[i] == source;
    if (count < FEWEST_TABULATED_STEPS)
        return NO_STEP;
    Scalar values[REGION_MAX_STEPS];
    for (int code = 0; code < TABLE_SIZE; code++) {
        values[source] = scalar_load(region->steps[source].type, &(uint8_t){(uint8_t)code});
        for (int i = 0; i <= index; i++)
            if (i != source && (sources[i] == source || sources[i] == CONSTANT))
                values[i] = evaluate_step(region, &region->steps[i], values);
        table[code] = (uint8_t)values[index].integer;
    }
    return source;
}

static bool is_float_map(const Step *step, MapFunction function) {
    return step->kind == STEP_MAP && step->index == (int)function && step->type == FR_F32;
}

/* Steps back from `x FUNCTION number` to x. */
static bool take_number(const Region *region, const Step **step, MapFunction function, float *number) {
    if (!is_float_map(*step, function) || region->steps[(*step)->args[1]].kind != STEP_CONSTANT)
        return false;
    *number = (float)region->steps[(*step)->args[1]].constant.real;
    *step = &region->steps[(*step)->args[0]];
    return true;
}

int match_quantizing(const Region *region, int index, Quantizer *how) {
    const Step *step = &region->steps[index];
    if (step->kind != STEP_CAST)
        return NO_STEP;
    *how = (Quantizer){.low = (int32_t)type_lowest(step->type), .high = (int32_t)type_highest(step->type)};
    step = &region->steps[step->args[0]];
    float zero = 0;
    take_number(region, &step, MAP_ADD, &zero);
    if (!is_float_map(step, MAP_ROUND_EVEN) || !(fabsf(zero) <= TABLE_SIZE) || zero != (float)(int32_t)zero)
        return NO_STEP;
    how->zero = (int32_t)zero;
    step = &region->steps[step->args[0]];
    bool matches = take_number(region, &step, MAP_DIV, &how->scale) && is_usual_divisor(how->scale);
    return matches ? (int)(step - region->steps) : NO_STEP;
}

int match_dequantizing(const Region *region, int index, int *zero, int *scale) {
    const Step *step = &region->steps[index];
    if (!is_float_map(step, MAP_MUL))
        return NO_STEP;
    *scale = step->args[1];
    step = &region->steps[step->args[0]];
    *zero = is_float_map(step, MAP_SUB) ? step->args[1] : NO_STEP;
    if (*zero != NO_STEP)
        step = &region->steps[step->args[0]];
    return step->kind == STEP_CAST && type_is_byte(region->steps[step->args[0]].type) ? step->args[0] : NO_STEP;
}

static bool is_small_number(const Region *region, int index, float *number) {
    const Step *step = &region->steps[index];
    *number = step->kind == STEP_CONSTANT ? (float)step->constant.real : NAN;
    return fabsf(*number) <= 0x1p60f;
}

static int match_coding(const Region *region, int index, Scaling *coding) {
    int zero, scale, source = match_dequantizing(region, index, &zero, &scale);
    coding->zero = 0;
    bool matches = source != NO_STEP && is_small_number(region, scale, &coding->scale) &&
                   (zero == NO_STEP || is_small_number(region, zero, &coding->zero));
    return matches ? source : NO_STEP;
}

bool match_coded_sum(const Region *region, int index, CodedSum *sum, int terms[2]) {
    const int source = match_quantizing(region, index, &sum->result);
    if (source == NO_STEP)
        return false;
    const Step *step = &region->steps[source];
    if (is_float_map(step, MAP_RELU)) {
        sum->result.low = (int32_t)clamp_i64(sum->result.zero, sum->result.low, sum->result.high);
        step = &region->steps[step->args[0]];
    }
    if (!is_float_map(step, MAP_ADD))
        return false;
    for (int i = 0; i < 2; i++)
        if ((terms[i] = match_coding(region, step->args[i], &sum->terms[i])) == NO_STEP)
            return false;
    sum->is_signed = region->steps[terms[0]].type == FR_I8;
    return region->steps[terms[0]].type == region->steps[terms[1]].type;
}
