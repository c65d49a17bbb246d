/* Writing one stage: declarations, and the head of its module. */
#include "base/arithmetic.h"
#include "gpu/codegen/sources.h"
#include "gpu/codegen/specialization.h"
#include "gpu/codegen/types.h"
#include "gpu/ops/writers.h"

#include <inttypes.h>
#include <string.h>

/* Half of what an i32 holds, which leaves kernels room to step past an end before they test for it. */
#define NARROW_REACH (INT64_C(1) << 30)

void stage_printf(Codegen *gen, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&gen->open.body, format, arguments);
    va_end(arguments);
}

void stage_source(Codegen *gen, const char *source) {
    for (int i = 0; i < gen->open.sources.count; i++)
        if (gen->open.sources.at[i] == source)
            return;
    codegen_check(gen, VECTOR_PUSH(&gen->open.sources, source));
    text_add(&gen->open.body, source);
}

static void check_dim(Codegen *gen, Dim dim) {
    if (gen->error->status == FR_OK)
        (void)dim_status(dim, gen->error);
}

static Dim magnitude(Dim dim) {
    return dim_lowest(dim) >= 0 ? dim : dim_max(dim, dim_sub(DIM(0), dim));
}

/* One condition for each reach, rather than their maximum, keeps the expressions shallow. */
static void need_reach(Codegen *gen, Dim reach) {
    check_dim(gen, reach);
    gen->open.wide = gen->open.wide || !codegen_now_at_most(gen, reach, NARROW_REACH);
}

static int argument_slot(Codegen *gen, ArgumentKind kind, Dim dim) {
    Stage *stage = &gen->open.stage;
    for (int i = 0; i < stage->arguments.count; i++)
        if (stage->arguments.at[i].kind == kind && dim_same(stage->arguments.at[i].dim, dim))
            return i;
    codegen_check(gen, VECTOR_PUSH(&stage->arguments, (Argument){kind, dim}));
    return stage->arguments.count - 1;
}

Label stage_integer(Codegen *gen, Dim dim) {
    check_dim(gen, dim);
    if (dim_is_constant(dim))
        return dialect_literal(FR_I64, (Scalar){.integer = dim.value});
    return label_printf("env.a%d", argument_slot(gen, ARGUMENT_VALUE, dim));
}

Label stage_real_argument(Codegen *gen, double value) {
    float real = (float)value;
    uint32_t bits;
    memcpy(&bits, &real, sizeof bits);
    return label_printf("bits_f32((u32)env.a%d)", argument_slot(gen, ARGUMENT_VALUE, DIM(bits)));
}

static Label index_text(Codegen *gen, Dim dim) {
    if (dim_is_constant(dim) && dim.value >= -NARROW_REACH && dim.value <= NARROW_REACH)
        return label_printf("((index_t)%" PRId64 ")", dim.value);
    gen->open.wide = gen->open.wide || dim_is_constant(dim);
    return label_printf("((index_t)%s)", stage_integer(gen, dim).chars);
}

static Label quotient_text(Codegen *gen, const char *dividend, Dim divisor) {
    if (dim_is_constant(divisor))
        return label_printf("((index_t)((size_index_t)(%s) / (size_index_t)%s))", dividend,
                            index_text(gen, DIM(max_i64(divisor.value, 1))).chars);
    Label value = index_text(gen, divisor);
    return label_printf("QUOTIENT(%s, %s, env.a%d)", dividend, value.chars,
                        argument_slot(gen, ARGUMENT_MAGIC, divisor));
}

void stage_constant(Codegen *gen, const char *name, int64_t value) {
    gen->open.wide = gen->open.wide || value > NARROW_REACH || value < -NARROW_REACH;
    stage_printf(gen, value < 0 ? "#define %s (%" PRId64 ")\n" : "#define %s %" PRId64 "\n", name, value);
}

void stage_number(Codegen *gen, const char *name, fr_type type, double value) {
    Scalar number = scalar_cast((Scalar){.real = value}, FR_F64, type);
    stage_printf(gen, "#define %s %s\n", name, dialect_literal(type, number).chars);
}

void stage_real(Codegen *gen, const char *name, double value) {
    stage_number(gen, name, FR_F32, value);
}

void stage_type(Codegen *gen, const char *name, fr_type type) {
    stage_printf(gen, "#define %s %s\n", name, dialect_value(type));
}

void stage_list(Codegen *gen, const char *name, const char *prefix, int count) {
    stage_printf(gen, "#define %s(each)", name);
    for (int i = 0; i < count; i++)
        stage_printf(gen, " each(%s%d)", prefix, i);
    stage_printf(gen, "\n");
}

void stage_dim(Codegen *gen, const char *name, Dim dim) {
    stage_printf(gen, "#define %s %s\n", name, index_text(gen, dim).chars);
}

void stage_divisor(Codegen *gen, const char *name, Dim dim) {
    stage_dim(gen, name, dim);
    stage_printf(gen, "#define %s_div(x) %s\n", name, quotient_text(gen, "x", dim).chars);
    stage_printf(gen, "#define %s_mod(x) ((x) - %s_div(x) * %s)\n", name, name, name);
}

void stage_repeat(Codegen *gen, const char *name, Dim times) {
    check_dim(gen, times);
    gen->open.stage.repetitions = times;
    stage_printf(gen, "#define %s ((index_t)env.a%d)\n", name, argument_slot(gen, ARGUMENT_REPETITION, DIM(0)));
}

static int binding_slot(Codegen *gen, const Operand *operand) {
    Stage *stage = &gen->open.stage;
    for (int i = 0; i < stage->buffers.count; i++) {
        const BufferArgument *old = &stage->buffers.at[i];
        if (old->home == operand->home && old->index == operand->index && old->buffer == operand->buffer &&
            dim_same(old->shift, operand->shift))
            return i;
    }
    check_dim(gen, operand->shift);
    bool pushed =
        VECTOR_PUSH(&stage->buffers, (BufferArgument){operand->home, operand->index, operand->buffer, operand->shift});
    codegen_check(gen, pushed);
    if (pushed)
        buffer_retain(operand->buffer);
    return stage->buffers.count - 1;
}

static void need_operand_reach(Codegen *gen, const Operand *operand) {
    Operand merged = operand_merged(operand);
    Dim span = DIM(0);
    for (int axis = 0; axis < merged.shape.rank; axis++)
        span = dim_add(span, dim_mul(dim_sub(merged.shape.at[axis], DIM(1)), magnitude(merged.strides[axis])));
    need_reach(gen, span);
    need_reach(gen, shape_count(&merged.shape));
}

void stage_operand(Codegen *gen, const char *name, const Operand *operand) {
    need_operand_reach(gen, operand);
    fr_type type = operand->type;
    stage_printf(gen, "#define %s_address ((GLOBAL %s *)env.b%d)\n", name, dialect_stored(type),
                 binding_slot(gen, operand));
    stage_printf(gen, "#define %s %s_address\n", name, name);
    stage_printf(gen, "#define %s_type %s\n", name, dialect_stored(type));
    stage_printf(gen, "#define %s_value %s\n", name, dialect_value(type));
    stage_printf(gen, "#define %s_widen %s\n", name, dialect_widen(type));
    stage_printf(gen, "#define %s_narrow %s\n", name, dialect_narrow(type));
    stage_printf(gen, "#define %s_get(at) %s(%s[at])\n", name, dialect_widen(type), name);
    stage_printf(gen, "#define %s_set(at, value) (%s[at] = %s(value))\n", name, name, dialect_narrow(type));
}

void stage_status(Codegen *gen, const Node *node) {
    Operand word = operand_dense(FR_I64, &(Shape){1, {DIM(sizeof(StatusWord) / sizeof(int64_t))}}, HOME_STATUS);
    int64_t site = 0;
    if (gen->error->status == FR_OK)
        (void)sites_number(gen->device->sites, node, &site, gen->error);
    stage_operand(gen, "STATUS", &word);
    /* An argument, so that nodes which differ only in name still share a module. */
    stage_printf(gen, "#define SITE env.a%d\n", argument_slot(gen, ARGUMENT_SITE, DIM(site)));
    STAGE_ENUM(gen, REFUSED_INDEX);
    STAGE_ENUM(gen, REFUSED_LENGTH);
    stage_source(gen, gpu_status_h);
}

static const char *access_type(fr_type type, int width) {
    if (width == 1)
        return dialect_stored(type);
    return dialect_bits((size_t)min_i64((int64_t)type_size(type) * width, VECTOR_BYTES));
}

void stage_vectors(Codegen *gen, const char *name, const Operand *operand, int width) {
    stage_operand(gen, name, operand);
    stage_printf(gen, "#define %s_WIDTH %d\n", name, width);
    stage_printf(gen, "DEFINE_VECTORS(%s, %s)\n", name, access_type(operand->type, width));
    stage_printf(gen, "#define %s_load_if(wanted, at, values) %s_load_from(wanted, %s + (at), values)\n", name, name,
                 name);
    stage_printf(gen, "#define %s_load(at, values) %s_load_if(true, at, values)\n", name, name);
    stage_printf(gen, "#define %s_store(at, values) %s_store_to(%s + (at), values)\n", name, name, name);
}

void stage_offsets(Codegen *gen, const char *name, const Operand *operand, int first_axis, int end_axis) {
    Operand axes = operand_axes(operand, first_axis, end_axis), merged = operand_merged(&axes);
    stage_printf(gen, "#define %s(position) %s_of(env, position)\n", name, name);
    stage_printf(gen, "FUNCTION index_t %s_of(Env env, index_t at) {\n    index_t offset = 0, rest;\n", name);
    for (int axis = merged.shape.rank - 1; axis > 0; axis--) {
        stage_printf(gen, "    rest = %s;\n", quotient_text(gen, "at", merged.shape.at[axis]).chars);
        stage_printf(gen, "    offset += (at - rest * %s)", index_text(gen, merged.shape.at[axis]).chars);
        stage_printf(gen, " * %s;\n    at = rest;\n", index_text(gen, merged.strides[axis]).chars);
    }
    stage_printf(gen, "    return offset + at * %s;\n}\n",
                 index_text(gen, merged.shape.rank ? merged.strides[0] : DIM(0)).chars);
}

int codegen_pack_width(Codegen *gen, const Operand *operand, int split, int most) {
    Operand merged = operand_merged_from(operand, split);
    if (merged.shape.rank == split)
        return 1;
    return codegen_vector_width(gen, &merged, merged.shape.rank - 1, most);
}

/* Whether one stride leads from each column of a pack to the next. */
static bool has_column_step(Codegen *gen, const Operand *operand, int split, int width, Dim *step) {
    Operand merged = operand_merged_from(operand, split);
    int axes = merged.shape.rank - split;
    *step = axes ? operand_stride(&merged, -1) : DIM(0);
    return axes <= 1 || codegen_multiple_of(gen, operand_extent(&merged, -1), width);
}

void stage_places(Codegen *gen, const char *name, const Operand *operand, int split, int width) {
    stage_offsets(gen, label_printf("%s_row", name).chars, operand, 0, split);
    stage_offsets(gen, label_printf("%s_column", name).chars, operand, split, operand->shape.rank);
    Dim step;
    stage_printf(gen, "#define %s_place(i) (%s_row(row) + %s_column", name, name, name);
    if (has_column_step(gen, operand, split, width, &step))
        stage_printf(gen, "(column) + (i) * %s)\n", index_text(gen, step).chars);
    else
        stage_printf(gen, "(column + (i)))\n");
}

void stage_packs(Codegen *gen, const char *name, const Operand *operand, int split, int width) {
    stage_operand(gen, name, operand);
    stage_places(gen, name, operand, split, width);
    int most = (int)min_i64(width, VECTOR_BYTES / (int64_t)type_size(operand->type));
    Dim step;
    bool repeats = has_column_step(gen, operand, split, width, &step) && dim_is(step, 0);
    stage_printf(gen, "DEFINE_PACKS(%s, %d, %s, %d)\n", name, width,
                 access_type(operand->type, codegen_pack_width(gen, operand, split, most)), repeats);
}

static void write_index_type(const OpenStage *open, Text *head) {
    if (open->wide)
        text_add(head, "typedef i64 index_t;\ntypedef u64 size_index_t;\n"
                       "#define QUOTIENT(x, divisor, magic) ((index_t)((u64)(x) / (u64)MAX(divisor, 1)))\n");
    else
        text_add(head, "typedef i32 index_t;\ntypedef u32 size_index_t;\n"
                       "#define QUOTIENT(x, divisor, magic) QUICK_QUOTIENT(x, magic)\n");
}

static void write_environment(const Stage *stage, Text *head) {
    text_printf(head, "typedef struct {\n    i64 at[%d];\n} Arguments;\n", (int)max_i64(stage->arguments.count, 1));
    text_add(head, "typedef struct {\n    int thread_id;\n    index_t group_id;\n");
    for (int i = 0; i < stage->buffers.count; i++)
        text_printf(head, "    GLOBAL u8 *b%d;\n", i);
    for (int i = 0; i < stage->arguments.count; i++)
        text_printf(head, "    i64 a%d;\n", i);
    text_add(head, "} Env;\n#define PARAMETERS ");
    for (int i = 0; i < stage->buffers.count; i++)
        text_printf(head, "BUFFER_PARAMETER(%d), ", i);
    text_add(head, stage->spills ? "SPILLED_PARAMETERS\n" : "LAST_PARAMETERS\n");
}

/* `group_count` is NULL unless the grid is folded, and so may hold a few groups too many. */
static void write_begin(const Stage *stage, const char *group_count, Text *head) {
    text_printf(head, "#define FOLDED_GRID %d\n", group_count != NULL);
    text_add(head, "#define BEGIN Env env; env.thread_id = (int)THREAD_ID; env.group_id = (index_t)GROUP_ID(x)");
    for (int i = 0; i < stage->buffers.count; i++)
        text_printf(head, "; env.b%d = BUFFER_ADDRESS(%d)", i, i);
    for (int i = 0; i < stage->arguments.count; i++)
        text_printf(head, "; env.a%d = arguments%sat[%d]", i, stage->spills ? "->" : ".", i);
    if (group_count)
        text_printf(head,
                    "; env.group_id += (index_t)GROUP_COUNT(x) * (GROUP_ID(y) + (index_t)GROUP_COUNT(y) * GROUP_ID(z))"
                    "; if (env.group_id >= %s) return",
                    group_count);
    text_add(head, "\n");
}

static fr_status find_module(Codegen *gen, const char *group_count) {
    Stage *stage = &gen->open.stage;
    if (stage->buffers.count > GPU_MAX_BUFFERS || stage->arguments.count > GPU_MAX_ARGUMENTS)
        return fail(gen->error, FR_LIMIT_EXCEEDED, "a kernel needs %d buffers and %d arguments, but may have %d and %d",
                    stage->buffers.count, stage->arguments.count, GPU_MAX_BUFFERS, GPU_MAX_ARGUMENTS);
    TRY(text_status(&gen->open.body, gen->error));
    if (gen->open.sources.count == 0 && stage->shape.launch)
        return FR_OK;
    int room = gen->device->limits.parameter_bytes;
    stage->spills = room && 16 * stage->buffers.count + 8 * stage->arguments.count > room;
    Text text = {0};
    text_printf(&text, "#define THREADS %d\n", stage->shape.threads);
    write_index_type(&gen->open, &text);
    write_environment(stage, &text);
    write_begin(stage, group_count, &text);
    text_add(&text, text_view(&gen->open.body));
    fr_status status = text_status(&text, gen->error);
    if (status == FR_OK)
        status = module_find(gen->device, text.chars, &stage->module, gen->error);
    text_free(&text);
    return status;
}

static void finish_stage(Codegen *gen, const char *group_count) {
    Stage *stage = &gen->open.stage;
    bool never_runs = dim_is(stage->repetitions, 0);
    for (int axis = 0; axis < 3; axis++) {
        check_dim(gen, stage->shape.groups[axis]);
        never_runs = never_runs || dim_is(stage->shape.groups[axis], 0);
    }
    if (gen->error->status == FR_OK && !never_runs && find_module(gen, group_count) == FR_OK) {
        bool pushed = VECTOR_PUSH(&gen->specialization->stages, *stage);
        codegen_check(gen, pushed);
        if (pushed)
            *stage = (Stage){0};
    }
    open_stage_free(&gen->open);
}

void stage_end(Codegen *gen, Dim groups, int threads) {
    Stage *stage = &gen->open.stage;
    stage->shape = (NativeStage){.groups = {groups, DIM(1), DIM(1)}, .threads = threads};
    int64_t most_unfolded = min_i64(gen->device->limits.groups[0], NARROW_REACH / threads);
    stage->folded = gen->open.wide = gen->open.wide || !codegen_now_at_most(gen, groups, most_unfolded);
    Label group_count = stage->folded ? stage_integer(gen, groups) : (Label){{0}};
    finish_stage(gen, stage->folded ? group_count.chars : NULL);
}

void stage_end_cover(Codegen *gen, Cover cover) {
    stage_end(gen, cover.groups, cover.threads);
}

void stage_end_each(Codegen *gen, const char *source, Dim count, int width) {
    stage_dim(gen, "COUNT", count);
    stage_source(gen, source);
    Dim vectors = dim_div(count, DIM(width));
    stage_end_cover(gen, cover_each(vectors, codegen_likely(gen, vectors), &gen->device->limits));
}

void stage_end_native(Codegen *gen, const NativeStage *native) {
    gen->open.stage.shape = *native;
    for (int axis = gen->open.sources.count ? 1 : 0; axis < 3; axis++)
        if (dim_is(native->groups[axis], 0))
            gen->open.stage.shape.groups[axis] = DIM(1);
    finish_stage(gen, NULL);
}
