/* Follows an epilogue from its anchor for as long as the kernels can do its steps themselves. */
#include "cpu/epilogue.h"

#include "cpu/interpreter/quantized_steps.h"
#include "passes/match/epilogue.h"

#include <math.h>
#include <string.h>

enum { MOST_ESTIMATED_COLUMNS = 1 << 20 };

/* A step on the way from the anchor, all of whose predecessors on that way are read just once. */
typedef struct Trail {
    const Node *node;
    const Step *at;
} Trail;

static const Step *argument(const Trail *trail, const Step *step, int index) {
    return &trail->node->epilogue->steps[step->args[index]];
}

static bool is_at_end(const Trail *trail) {
    return trail->at == &trail->node->epilogue->steps[trail->node->epilogue->outputs[0]];
}

/* The step that alone reads the current one, and only once; or NULL. */
static const Step *sole_reader(const Trail *trail) {
    const Region *region = trail->node->epilogue;
    const Step *reader = NULL;
    int uses = is_at_end(trail);
    for (const Step *step = trail->at; step < region->steps + region->step_count; step++)
        for (int a = 0; a < step_argument_count(step); a++)
            if (argument(trail, step, a) == trail->at)
                reader = step, uses++;
    return uses == 1 ? reader : NULL;
}

/* Each `take_` moves on only if it returns true, or something other than NULL. */

static bool take_cast(Trail *trail, fr_type type) {
    const Step *next = sole_reader(trail);
    bool matches = next && next->kind == STEP_CAST && next->type == type;
    trail->at = matches ? next : trail->at;
    return matches;
}

typedef bool Fits(const Trail *trail, const Step *term);

/* Sets `terms` to the function's other arguments, all of which must fit. */
static bool take_map(Trail *trail, MapFunction function, Fits *fits, const Step **terms) {
    const Step *next = sole_reader(trail);
    if (!next || next->kind != STEP_MAP || next->index != (int)function)
        return false;
    bool swapped = argument(trail, next, 0) != trail->at;
    if (swapped && !map_info(function)->commutes)
        return false;
    for (int a = 1; a < step_argument_count(next); a++)
        if (!fits(trail, terms[a - 1] = argument(trail, next, a - swapped)))
            return false;
    trail->at = next;
    return true;
}

static int input_of(const Trail *trail, const Step *term) {
    return term->kind == STEP_INPUT ? node_own_input_count(trail->node) + term->index : -1;
}

static bool is_bias(const Trail *trail, const Step *term) {
    const Value *value = term->kind == STEP_INPUT ? trail->node->inputs[input_of(trail, term)] : NULL;
    return value && value_is_per_column(value) && value_is_unit_stride(value, -1);
}

static bool is_dense(const Trail *trail, const Step *term) {
    return term->kind == STEP_INPUT && value_is_dense(trail->node->inputs[input_of(trail, term)]);
}

static bool is_number(const Trail *trail, const Step *term) {
    (void)trail;
    return term->kind == STEP_CONSTANT && (!type_is_float(term->type) || !isnan(term->constant.real));
}

/* The constant that an input repeats for each row, or NULL. */
static const float *constant_row(const Trail *trail, const Step *term) {
    const Layout *layout = is_bias(trail, term) ? &trail->node->inputs[input_of(trail, term)]->layout : NULL;
    if (!layout || !layout->base->constant || !dim_is_constant(layout->offset) ||
        !dim_is_constant(value_extent(trail->node->outputs[0], -1)))
        return NULL;
    return (const float *)layout->base->constant->data + layout->offset.value;
}

/* A number, or constant numbers for the columns. Floats must be finite. */
static bool is_parameter(const Trail *trail, const Step *term) {
    const float *each = constant_row(trail, term);
    for (int64_t i = 0; each && term->type == FR_F32 && i < value_extent(trail->node->outputs[0], -1).value; i++)
        if (!isfinite(each[i]))
            return false;
    return each || (term->kind == STEP_CONSTANT && (term->type == FR_I32 || isfinite(term->constant.real)));
}

static bool take_clamp(Trail *trail, float *low, float *high) {
    const Step *bounds[2];
    if (take_map(trail, MAP_RELU, is_number, bounds))
        *low = 0, *high = INFINITY;
    else if (take_map(trail, MAP_CLAMP, is_number, bounds))
        *low = (float)bounds[0]->constant.real, *high = (float)bounds[1]->constant.real;
    else
        return false;
    return true;
}

static Parameter parameter_of(const Trail *trail, const Step *term) {
    Parameter parameter = {0};
    if (term->kind == STEP_INPUT)
        parameter.each = constant_row(trail, term);
    else
        scalar_store(term->type, &parameter.all, term->constant);
    return parameter;
}

static bool is_byte_value(double number) {
    return number >= INT8_MIN && number <= UINT8_MAX && number == floor(number);
}

static bool is_within(Parameter parameter, int64_t count, int32_t low, int32_t high) {
    const int32_t *values = parameter.each ? parameter.each : &parameter.all;
    for (int64_t i = 0; i < (parameter.each ? count : 1); i++)
        if (values[i] < low || values[i] > high)
            return false;
    return true;
}

/* TensorFlow Lite's form: clamp(rescale(sum) + zero). */
static bool take_rescaling(Trail *trail, Requantizer *q) {
    const Step *terms[2];
    if (!take_map(trail, MAP_RESCALE, is_parameter, terms))
        return false;
    *q = (Requantizer){REQUANTIZE_RESCALED, parameter_of(trail, terms[0]), parameter_of(trail, terms[1]),
                       .low = INT32_MIN, .high = INT32_MAX};
    if (take_map(trail, MAP_ADD, is_number, terms))
        q->zero = (int32_t)terms[0]->constant.integer;
    if (take_map(trail, MAP_CLAMP, is_number, terms))
        q->low = (int32_t)terms[0]->constant.integer, q->high = (int32_t)terms[1]->constant.integer;
    int64_t columns = dim_lowest(value_extent(trail->node->outputs[0], -1));
    if (q->low >= q->zero && is_within(q->scale, columns, 0, INT32_MAX) && is_within(q->offset, columns, -22, -1))
        q->form = REQUANTIZE_RECTIFIED;
    return is_byte_value(q->zero);
}

/* ONNX's: round(clamp((sum + bias) * scale + offset) / divisor) + zero, saturated. */
static bool take_scaling(Trail *trail, fr_type type, Requantizer *q) {
    const Step *terms[2];
    float low = -INFINITY, high = INFINITY;
    *q = (Requantizer){.divisor = 1};
    if (!take_cast(trail, FR_F32))
        return false;
    if (take_map(trail, MAP_ADD, is_parameter, terms))
        q->bias = parameter_of(trail, terms[0]);
    if (!take_map(trail, MAP_MUL, is_parameter, terms))
        return false;
    q->scale = parameter_of(trail, terms[0]);
    if (take_map(trail, MAP_ADD, is_parameter, terms))
        q->offset = parameter_of(trail, terms[0]);
    take_clamp(trail, &low, &high);
    if (take_map(trail, MAP_DIV, is_number, terms))
        q->divisor = (float)terms[0]->constant.real;
    if (!is_usual_divisor(q->divisor) || !take_map(trail, MAP_ROUND_EVEN, is_number, terms))
        return false;
    double zero = take_map(trail, MAP_ADD, is_number, terms) ? terms[0]->constant.real : 0;
    if (!is_byte_value(zero))
        return false;
    q->zero = (int32_t)zero;
    q->low = (int32_t)fmin(fmax(nearbyintf(low / q->divisor) + zero, type_lowest(type)), type_highest(type));
    q->high = (int32_t)fmin(fmax(nearbyintf(high / q->divisor) + zero, type_lowest(type)), type_highest(type));
    return true;
}

static bool requantizes(Trail trail, Requantizer *q) {
    fr_type type = value_type(trail.node->outputs[0]);
    Trail other = trail;
    if (!type_is_byte(type))
        return false;
    if (take_rescaling(&trail, q))
        return take_cast(&trail, type) && is_at_end(&trail) && q->low >= type_lowest(type) && q->low <= q->high &&
               q->high <= type_highest(type);
    return take_scaling(&other, type, q) && take_cast(&other, type) && is_at_end(&other) && q->low <= q->high;
}

static void take_head(Trail *trail, Head *head) {
    const Step *term = NULL;
    if (take_map(trail, MAP_ADD, is_bias, &term))
        head->bias = input_of(trail, term);
    if (trail->at->type != FR_F32) {
        head->requantizes = requantizes(*trail, &head->requantizer);
        return;
    }
    if (result_holds_sums(trail->node) && take_map(trail, MAP_ADD, is_dense, &term))
        head->addend = input_of(trail, term);
    head->clamps = take_clamp(trail, &head->low, &head->high);
}

/* The constants that a requantizer was matched over do not outlast compiling. */
static bool copy_parameters(CpuKernel *kernel) {
    Requantizer *q = &kernel->head.requantizer;
    Parameter *parameters[] = {&q->scale, &q->offset, &q->bias};
    size_t bytes = (size_t)value_extent(kernel->node->outputs[0], -1).value * sizeof(int32_t);
    for (int i = 0; i < COUNT_OF(parameters); i++)
        if (parameters[i]->each && !(parameters[i]->each = pool_copy(&kernel->constants, parameters[i]->each, bytes)))
            return false;
    return true;
}

static double parameter_at(Parameter parameter, int64_t column) {
    float value;
    memcpy(&value, parameter.each ? (const int32_t *)parameter.each + column : &parameter.all, sizeof value);
    return value;
}

static bool add_estimator(CpuKernel *kernel) {
    Requantizer *q = &kernel->head.requantizer;
    const Dim extent = value_extent(kernel->node->outputs[0], -1);
    if (!kernel->simd->requantize_exactly || q->form != REQUANTIZE_SCALED || !dim_is_constant(extent) ||
        extent.value > MOST_ESTIMATED_COLUMNS)
        return true;
    double reach = 0;
    for (int64_t c = 0; c < extent.value; c++)
        reach =
            fmax(reach, fabs(parameter_at(q->bias, c) * parameter_at(q->scale, c)) + fabs(parameter_at(q->offset, c)));
    if (reach / q->divisor > FARTHEST_REACH)
        return true;
    const int64_t padded = round_up(extent.value, MAX_LANES) + MAX_PANEL;
    float *scales = POOL_ARRAY(&kernel->constants, float, 2 * padded + MAX_LANES);
    if (!scales)
        return false;
    scales += -(uintptr_t)scales % MEMORY_ALIGNMENT / sizeof *scales;
    q->estimator = (Estimator){scales, scales + padded, estimate_margin(reach / q->divisor, q->zero, q->low, q->high),
                               kernel->simd->requantize_exactly};
    for (int64_t c = 0; c < padded; c++) {
        const double scale = c < extent.value ? parameter_at(q->scale, c) : 0;
        const double start = c < extent.value ? parameter_at(q->bias, c) * scale + parameter_at(q->offset, c) : 0;
        scales[c] = (float)(scale / q->divisor * CODE_UNIT);
        scales[padded + c] = estimate_offset(start / q->divisor + q->zero, q->estimator.margin);
    }
    return true;
}

bool epilogue_compile(CpuKernel *kernel) {
    const Region *region = kernel->node->epilogue;
    if (!region)
        return true;
    Trail trail = {kernel->node, region->steps};
    while (trail.at < region->steps + region->step_count && trail.at->kind != STEP_ANCHOR)
        trail.at++;
    if (trail.at < region->steps + region->step_count)
        take_head(&trail, &kernel->head);
    if (kernel->head.requantizes)
        return copy_parameters(kernel) && (!HAS_ROOM || add_estimator(kernel));
    if (is_at_end(&trail))
        return true;
    kernel->script =
        script_compile(kernel->simd, region, node_own_input_count(kernel->node), (int)(trail.at - region->steps));
    return kernel->script;
}

size_t epilogue_bind(Call *call) {
    return cpu_kernel(call)->script ? script_bind(call)->register_bytes : 0;
}

void epilogue_requantize(const Call *call, const Area *area, const Plane *sums) {
    const CpuKernel *kernel = cpu_kernel(call);
    ptrdiff_t width = (ptrdiff_t)last_extent(&call->out[0]);
    Plane bytes = {(char *)call->out[0].data + area->row * width + area->column, width, 1};
    kernel->simd->requantize(&kernel->head.requantizer, &bytes, sums, area->rows, area->column, area->columns);
}

void epilogue_store(const Call *call, const Area *area, void *sums, ptrdiff_t step, char *registers) {
    const CpuKernel *kernel = cpu_kernel(call);
    const ptrdiff_t width = (ptrdiff_t)last_extent(&call->out[0]);
    if (kernel->script || kernel->head.requantizes)
        epilogue_run(call, area, sums, step, registers);
    else
        kernel->simd->copy(&(Plane){(float *)call->out[0].data + area->row * width + area->column, width * 4, 4},
                           &(Plane){sums, step * 4, 4}, area->rows, area->columns);
}
