/* Turns a region's steps into commands, and gives them registers. */
#include "cpu/interpreter/quantized_steps.h"
#include "cpu/interpreter/scalar_maps.h"
#include "cpu/interpreter/script.h"

#include <string.h>

enum { KERNEL_COST = 3, PLAIN_COST = 20, SCALAR_COST = 100 };

typedef union Setting {
    uint8_t table[TABLE_SIZE];
    Quantizer quantizer;
    CodedSum sum;
} Setting;

typedef struct Compiler {
    Script *script;
    int command_of[REGION_MAX_STEPS], packed_of[REGION_MAX_STEPS]; /* in lanes, and as dense bytes; -1 until needed */
    int anchor;
    Setting *next_setting; /* they follow the commands, with room for one for each step that gives bytes */
} Compiler;

static fr_type held_as(fr_type type) {
    static const fr_type lanes[TYPE_COUNT] = {[FR_F16] = FR_F32, [FR_BF16] = FR_F32, [FR_BOOL] = FR_I32,
                                              [FR_I8] = FR_I32,  [FR_U8] = FR_I32,   [FR_I16] = FR_I32};
    return lanes[type] ? lanes[type] : type;
}

static Command command_for(CommandKind kind, const Step *step) {
    return (Command){.kind = kind,
                     .step = step,
                     .type = step->type,
                     .held = held_as(step->type),
                     .operand = NO_OPERAND,
                     .output = NO_OPERAND};
}

static int emit(Script *script, Command command) {
    if (command.kind == DO_KERNEL && !command.kernel)
        command.kind = DO_SCALARS;
    script->cost += command.kind == DO_SCALARS || command.kind == DO_COUNT ? SCALAR_COST : KERNEL_COST;
    script->element_size = (int)max_i64(script->element_size, (int64_t)type_size(command.held));
    script->commands[script->count] = command;
    return script->count++;
}

/* For a command that has no SIMD kernel. `loop` may be NULL. */
static int emit_plain(Script *script, Command command, PlaneKernel *loop) {
    command.kernel = loop;
    script->cost += loop ? PLAIN_COST : 0;
    return emit(script, command);
}

static int emit_constant(Script *script, const Step *step, Scalar value) {
    Command command = command_for(DO_CONSTANT, step);
    size_t size = type_size(command.held);
    for (size_t at = 0; at < sizeof command.constant; at += size)
        scalar_store(command.held, (char *)&command.constant + at, value);
    return emit(script, command);
}

static int compile_step(Compiler *c, int index);

static Command with_arguments(Compiler *c, const Step *step, int arity) {
    Command command = command_for(DO_KERNEL, step);
    for (; command.arity < arity; command.arity++)
        command.args[command.arity] = compile_step(c, step->args[command.arity]);
    return command;
}

static fr_type argument_type(const Script *script, const Step *step, int argument) {
    return script->region->steps[step->args[argument]].type;
}

static int compile_cast(Compiler *c, const Step *step) {
    Command command = with_arguments(c, step, 1);
    fr_type from = held_as(argument_type(c->script, step, 0));
    if (from == step->type)
        return command.args[0];
    if (from == FR_F32 || from == FR_I32)
        command.kernel = (from == FR_F32 ? c->script->simd->from_float : c->script->simd->from_integer)[step->type];
    return command.kernel ? emit(c->script, command)
                          : emit_plain(c->script, command, scalar_cast_loop(from, step->type));
}

static bool may_leave_range(MapFunction function) {
    return function == MAP_ABS || function == MAP_NEG || function == MAP_NOT || function == MAP_ADD ||
           function == MAP_SUB || function == MAP_MUL;
}

/* Whether a step of floats is that function, and is not yet computed. */
static bool is_fresh(const Compiler *c, int index, MapFunction function) {
    const Step *step = &c->script->region->steps[index];
    return index > c->anchor && c->command_of[index] < 0 && step->kind == STEP_MAP && step->index == (int)function &&
           step->type == FR_F32;
}

static const Step *argument_of(const Compiler *c, const Step *step, int argument) {
    return &c->script->region->steps[step->args[argument]];
}

static bool is_step(const Step *step, StepKind kind, int function) {
    return step->kind == kind && step->index == function && step->type == FR_F32;
}

/* x * rsqrt(mean_square(x) + epsilon), where x may be y - mean(y). -1 if the step is something else. */
static int compile_norm(Compiler *c, const Step *step) {
    const Step *x = argument_of(c, step, 0), *root = argument_of(c, step, 1);
    const Step *sum = is_step(root, STEP_MAP, MAP_RSQRT) ? argument_of(c, root, 0) : NULL;
    const Step *variance = sum && is_step(sum, STEP_MAP, MAP_ADD) ? argument_of(c, sum, 0) : NULL;
    if (!variance || !is_step(variance, STEP_REDUCE, REDUCE_MEAN_SQUARE) || variance->args[0] != step->args[0] ||
        argument_of(c, sum, 1)->kind != STEP_CONSTANT)
        return -1;
    const bool centres = is_fresh(c, step->args[0], MAP_SUB) &&
                         is_step(argument_of(c, x, 1), STEP_REDUCE, REDUCE_MEAN) &&
                         argument_of(c, x, 1)->args[0] == x->args[0];
    Command command = command_for(DO_KERNEL, step);
    command.kernel = centres ? c->script->simd->normalize : c->script->simd->normalize_rms;
    command.args[command.arity++] = compile_step(c, (centres ? x : step)->args[0]);
    command.args[command.arity++] = compile_step(c, sum->args[1]);
    c->script->commands[command.args[0]].spread |= VARIES_BY_COLUMN;
    command.needs_rows = c->script->reduces = true;
    c->script->cost += 2 * KERNEL_COST;
    return emit(c->script, command);
}

static bool is_scaling(const Compiler *c, int index) {
    const Region *region = c->script->region;
    int zero, scale;
    return is_fresh(c, index, MAP_MUL) && match_dequantizing(region, index, &zero, &scale) == NO_STEP &&
           !is_step(argument_of(c, &region->steps[index], 1), STEP_MAP,
                    MAP_RSQRT); /* those have kernels of their own */
}

/* A product and a sum, perhaps under a ReLU, as a batch norm or a gated residual has them. Otherwise -1. */
static int compile_affine(Compiler *c, const Step *step) {
    const bool rectifies = is_step(step, STEP_MAP, MAP_RELU) && is_fresh(c, step->args[0], MAP_ADD);
    const Step *sum = rectifies ? argument_of(c, step, 0) : step;
    if (!is_step(sum, STEP_MAP, MAP_ADD) || !(is_scaling(c, sum->args[0]) || is_scaling(c, sum->args[1])))
        return -1;
    const int side = !is_scaling(c, sum->args[0]);
    Command command = with_arguments(c, argument_of(c, sum, side), 2);
    command.args[command.arity++] = compile_step(c, sum->args[!side]);
    command.kernel = c->script->simd->affines[rectifies];
    return emit(c->script, command);
}

static int compile_map(Compiler *c, const Step *step) {
    Script *script = c->script;
    MapFunction function = (MapFunction)step->index;
    const int joined = !HAS_ROOM || !script->simd->normalize ? -1
                       : function == MAP_MUL                 ? compile_norm(c, step)
                                                             : compile_affine(c, step);
    if (joined >= 0)
        return joined;
    if (HAS_ROOM && function == MAP_EXP && script->simd->exp_of_difference && is_fresh(c, step->args[0], MAP_SUB)) {
        Command both = with_arguments(c, &script->region->steps[step->args[0]], 2);
        both.kernel = script->simd->exp_of_difference;
        return emit(script, both);
    }
    Command command = with_arguments(c, step, map_info(function)->arity);
    fr_type type = argument_type(script, step, command.arity - 1), held = held_as(type);
    if (type == FR_BOOL && function == MAP_NOT) {
        function = MAP_XOR;
        command.args[command.arity++] = emit_constant(script, step, (Scalar){.integer = 1});
    }
    if (held == FR_F32 || held == FR_I32)
        command.kernel = (held == FR_F32 ? script->simd->float_maps : script->simd->integer_maps)[function];
    if (!command.kernel)
        return emit_plain(script, command, scalar_map_loop(function, held));
    int result = emit(script, command);
    if (held != FR_I32 || type == FR_I32 || !may_leave_range(function))
        return result;
    command.kernel = script->simd->from_integer[type];
    command.arity = 1;
    command.args[0] = result;
    return emit(script, command);
}

static int compile_reduction(Compiler *c, const Step *step) {
    Command command = with_arguments(c, step, 1);
    command.reduces = c->script->reduces = true;
    command.kernel = command.held == FR_F32 ? c->script->simd->reductions[step->index] : NULL;
    c->script->commands[command.args[0]].spread |= VARIES_BY_COLUMN;
    return command.kernel
               ? emit(c->script, command)
               : emit_plain(c->script, command, scalar_reduction_loop((ReduceFunction)step->index, command.held));
}

static int compile_source(Script *script, const Step *step) {
    if (step->kind == STEP_CONSTANT)
        return emit_constant(script, step, step->constant);
    Command command = command_for(step->kind == STEP_INPUT ? DO_LOAD : DO_COUNT, step);
    command.operand = step->kind == STEP_INPUT ? step->index : script->operand_count++;
    command.kernel = script->simd->widen[step->type];
    return emit(script, command);
}

static int compile_packed(Compiler *c, int index);

/* Adds an argument whose rows are dense, as kernels on packed bytes need. */
static void add_dense_argument(Compiler *c, Command *command, int argument) {
    c->script->commands[argument].spread |= VARIES_BY_COLUMN;
    command->args[command->arity++] = argument;
}

static int as_packed(Compiler *c, int index) {
    const Step *step = &c->script->region->steps[index];
    if (compile_packed(c, index) < 0) {
        Command command = command_for(step->kind == STEP_INPUT ? DO_LOAD : DO_KERNEL, step);
        command.held = step->type;
        if (step->kind == STEP_INPUT) {
            command.operand = step->index;
        } else {
            command.kernel = c->script->simd->narrow[step->type];
            add_dense_argument(c, &command, compile_step(c, index));
        }
        c->packed_of[index] = emit(c->script, command);
    }
    return c->packed_of[index];
}

/* A step of bytes as a kernel that packs them, or -1 if none gives it. Its run of steps must not reach past an anchor,
 * since those before that are not the script's to compute. */
static int compile_packed(Compiler *c, int index) {
    const Region *region = c->script->region;
    const Kernels *simd = c->script->simd;
    if (c->packed_of[index] >= 0 || c->command_of[index] >= 0 || index <= c->anchor)
        return c->packed_of[index];
    Command command = command_for(DO_KERNEL, &region->steps[index]);
    Setting *setting = c->next_setting;
    int sources[2], packed_count = 0;
    if ((sources[0] = match_table(region, index, setting->table)) > c->anchor) {
        command.kernel = simd->look_up;
        packed_count = 1;
    } else if (HAS_ROOM && simd->add_codes && match_coded_sum(region, index, &setting->sum, sources) &&
               min_i64(sources[0], sources[1]) > c->anchor) {
        command.kernel = simd->add_codes;
        packed_count = 2;
    } else if ((sources[0] = match_quantizing(region, index, &setting->quantizer)) != NO_STEP &&
               sources[0] >= c->anchor) {
        command.kernel = simd->quantize;
    } else {
        return -1;
    }
    command.held = command.type;
    command.setting = c->next_setting++;
    for (int i = 0; i < packed_count; i++)
        add_dense_argument(c, &command, as_packed(c, sources[i]));
    if (packed_count == 0)
        command.args[command.arity++] = compile_step(c, sources[0]);
    return c->packed_of[index] = emit(c->script, command);
}

static int compile_dequantizing(Compiler *c, const Step *step, int source, int zero, int scale) {
    Command command = command_for(DO_KERNEL, step);
    command.kernel = c->script->simd->dequantize;
    command.args[command.arity++] = compile_step(c, source);
    command.args[command.arity++] =
        zero == NO_STEP ? emit_constant(c->script, step, (Scalar){.real = 0}) : compile_step(c, zero);
    command.args[command.arity++] = compile_step(c, scale);
    return emit(c->script, command);
}

static int compile_function(Compiler *c, int index) {
    const Region *region = c->script->region;
    const Step *step = &region->steps[index];
    int source, zero, scale;
    if (type_is_byte(step->type) && (source = compile_packed(c, index)) >= 0) {
        Command widening = command_for(DO_KERNEL, step);
        widening.kernel = c->script->simd->widen[step->type];
        add_dense_argument(c, &widening, source);
        return emit(c->script, widening);
    }
    if ((source = match_dequantizing(region, index, &zero, &scale)) > c->anchor)
        return compile_dequantizing(c, step, source, zero, scale);
    return step->kind == STEP_CAST ? compile_cast(c, step) : compile_map(c, step);
}

/* Depth first from the outputs, which leaves out dead steps and keeps few values alive at once. */
static int compile_step(Compiler *c, int index) {
    const Step *step = &c->script->region->steps[index];
    if (c->command_of[index] < 0)
        c->command_of[index] = index == c->anchor          ? emit(c->script, command_for(DO_ANCHOR, step))
                               : step_is_elementwise(step) ? compile_function(c, index)
                               : step->kind == STEP_REDUCE ? compile_reduction(c, step)
                                                           : compile_source(c->script, step);
    return c->command_of[index];
}

/* A command writes straight to an output that holds its values as a register would. */
static void compile_output(Compiler *c, int index) {
    Script *script = c->script;
    const Region *region = script->region;
    const Step *step = &region->steps[region->outputs[index]];
    int value = type_is_byte(step->type) ? compile_packed(c, region->outputs[index]) : -1;
    value = value < 0 ? compile_step(c, region->outputs[index]) : value;
    Command *maker = &script->commands[value], store = command_for(DO_STORE, step);
    bool computes = (maker->kind == DO_KERNEL || maker->kind == DO_SCALARS) && !maker->reduces;
    if (computes && !region->per_row[index] && maker->output == NO_OPERAND && maker->held == step->type) {
        maker->output = region->input_count + index;
        maker->spread = VARIES_BY_ROW | VARIES_BY_COLUMN;
        return;
    }
    store.operand = region->input_count + index;
    store.kernel = maker->held == step->type ? NULL : script->simd->narrow[step->type];
    store.arity = 1;
    store.args[0] = value;
    emit(script, store);
}

/* A result never shares a register with its own arguments, whose rows may be laid out differently. */
static void assign_registers(Script *script) {
    int last_use[MAX_COMMANDS] = {0}, busy_until[MAX_COMMANDS] = {0};
    for (int i = 0; i < script->count; i++)
        for (int a = 0; a < script->commands[i].arity; a++)
            last_use[script->commands[i].args[a]] = i;
    for (int i = 0; i < script->count; i++) {
        Command *command = &script->commands[i];
        if (command->kind == DO_STORE || command->kind == DO_ANCHOR || command->output != NO_OPERAND)
            continue;
        while (command->place < script->register_count && busy_until[command->place] >= i)
            command->place++;
        script->register_count += command->place == script->register_count;
        busy_until[command->place] = last_use[i];
    }
}

Script *script_compile(const Kernels *simd, const Region *region, int first_input, int anchor) {
    size_t most = COMMANDS_PER_STEP * (size_t)region->step_count + (size_t)region->output_count;
    size_t size = sizeof(Script) + most * sizeof(Command);
    for (int i = 0; i < region->step_count; i++)
        size += type_is_byte(region->steps[i].type) ? sizeof(Setting) : 0;
    Compiler c = {.script = memory_zeroed(1, size), .anchor = anchor};
    if (!c.script)
        return NULL;
    c.next_setting = (Setting *)(c.script->commands + most);
    *c.script = (Script){.region = region,
                         .simd = simd,
                         .first_input = first_input,
                         .operand_count = region->input_count + region->output_count,
                         .element_size = sizeof(float)};
    memset(c.command_of, -1, sizeof c.command_of);
    memset(c.packed_of, -1, sizeof c.packed_of);
    for (int i = 0; i < region->output_count; i++)
        compile_output(&c, i);
    assign_registers(c.script);
    return c.script;
}
