/* Writing one stage: declarations, and the head of its program. */
#include "base/arithmetic.h"
#include "gpu/families.h"
#include "gpu/types.h"
#include "gpu/variant.h"

#include <inttypes.h>

/* Half of what an i32 holds, which leaves kernels room to step past an end before they test for it. */
#define NARROW_REACH (INT64_C(1) << 30)

void stage_printf(Recipe *r, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    text_vprintf(&r->draft.body, format, arguments);
    va_end(arguments);
}

void stage_source(Recipe *r, const char *source) {
    for (int i = 0; i < r->draft.sources.count; i++)
        if (r->draft.sources.at[i] == source)
            return;
    recipe_check(r, VECTOR_PUSH(&r->draft.sources, source));
    text_add(&r->draft.body, source);
}

static void check_dim(Recipe *r, Dim dim) {
    if (r->error->status == FR_OK)
        (void)dim_status(dim, r->error);
}

static Dim magnitude(Dim dim) {
    return dim_lowest(dim) >= 0 ? dim : dim_max(dim, dim_sub(DIM(0), dim));
}

/* One condition for each reach, rather than their maximum, keeps the expressions shallow. */
static void need_reach(Recipe *r, Dim reach) {
    check_dim(r, reach);
    r->draft.wide = r->draft.wide || !recipe_now_at_most(r, reach, NARROW_REACH);
}

static int argument_slot(Recipe *r, ArgumentKind kind, Dim dim) {
    Stage *stage = &r->draft.stage;
    for (int i = 0; i < stage->arguments.count; i++)
        if (stage->arguments.at[i].kind == kind && dim_same(stage->arguments.at[i].dim, dim))
            return i;
    recipe_check(r, VECTOR_PUSH(&stage->arguments, (Argument){kind, dim}));
    return stage->arguments.count - 1;
}

Label stage_integer(Recipe *r, Dim dim) {
    check_dim(r, dim);
    if (dim_is_constant(dim))
        return dialect_literal(FR_I64, (Scalar){.integer = dim.value});
    return label_printf("env.a%d", argument_slot(r, ARGUMENT_VALUE, dim));
}

static Label index_text(Recipe *r, Dim dim) {
    if (dim_is_constant(dim) && dim.value >= -NARROW_REACH && dim.value <= NARROW_REACH)
        return label_printf("((index_t)%" PRId64 ")", dim.value);
    r->draft.wide = r->draft.wide || dim_is_constant(dim);
    return label_printf("((index_t)%s)", stage_integer(r, dim).chars);
}

static Label quotient_text(Recipe *r, const char *dividend, Dim divisor) {
    if (dim_is_constant(divisor))
        return label_printf("((index_t)((size_index_t)(%s) / (size_index_t)%s))", dividend,
                            index_text(r, DIM(max_i64(divisor.value, 1))).chars);
    Label value = index_text(r, divisor);
    return label_printf("QUOTIENT(%s, %s, env.a%d)", dividend, value.chars, argument_slot(r, ARGUMENT_MAGIC, divisor));
}

void stage_constant(Recipe *r, const char *name, int64_t value) {
    r->draft.wide = r->draft.wide || value > NARROW_REACH || value < -NARROW_REACH;
    stage_printf(r, value < 0 ? "#define %s (%" PRId64 ")\n" : "#define %s %" PRId64 "\n", name, value);
}

void stage_number(Recipe *r, const char *name, fr_type type, double value) {
    Scalar number = scalar_cast((Scalar){.real = value}, FR_F64, type);
    stage_printf(r, "#define %s %s\n", name, dialect_literal(type, number).chars);
}

void stage_real(Recipe *r, const char *name, double value) {
    stage_number(r, name, FR_F32, value);
}

void stage_type(Recipe *r, const char *name, fr_type type) {
    stage_printf(r, "#define %s %s\n", name, dialect_value(type));
}

void stage_list(Recipe *r, const char *name, const char *prefix, int count) {
    stage_printf(r, "#define %s(each)", name);
    for (int i = 0; i < count; i++)
        stage_printf(r, " each(%s%d)", prefix, i);
    stage_printf(r, "\n");
}

void stage_dim(Recipe *r, const char *name, Dim dim) {
    stage_printf(r, "#define %s %s\n", name, index_text(r, dim).chars);
}

void stage_divisor(Recipe *r, const char *name, Dim dim) {
    stage_dim(r, name, dim);
    stage_printf(r, "#define %s_div(x) %s\n", name, quotient_text(r, "x", dim).chars);
    stage_printf(r, "#define %s_mod(x) ((x) - %s_div(x) * %s)\n", name, name, name);
}

void stage_repeat(Recipe *r, const char *name, Dim times) {
    check_dim(r, times);
    r->draft.stage.repetitions = times;
    stage_printf(r, "#define %s ((index_t)env.a%d)\n", name, argument_slot(r, ARGUMENT_REPETITION, DIM(0)));
}

static int binding_slot(Recipe *r, const Operand *operand) {
    Stage *stage = &r->draft.stage;
    for (int i = 0; i < stage->bindings.count; i++) {
        const Binding *old = &stage->bindings.at[i];
        if (old->home == operand->home && old->index == operand->index && old->buffer == operand->buffer &&
            dim_same(old->shift, operand->shift))
            return i;
    }
    check_dim(r, operand->shift);
    bool pushed =
        VECTOR_PUSH(&stage->bindings, (Binding){operand->home, operand->index, operand->buffer, operand->shift});
    recipe_check(r, pushed);
    if (pushed)
        buffer_retain(operand->buffer);
    return stage->bindings.count - 1;
}

static void need_operand_reach(Recipe *r, const Operand *operand) {
    Operand merged = operand_merged(operand);
    Dim span = DIM(0);
    for (int axis = 0; axis < merged.shape.rank; axis++)
        span = dim_add(span, dim_mul(dim_sub(merged.shape.at[axis], DIM(1)), magnitude(merged.strides[axis])));
    need_reach(r, span);
    need_reach(r, shape_count(&merged.shape));
}

void stage_operand(Recipe *r, const char *name, const Operand *operand) {
    need_operand_reach(r, operand);
    fr_type type = operand->type;
    stage_printf(r, "#define %s_address ((GLOBAL %s *)env.b%d)\n", name, dialect_stored(type),
                 binding_slot(r, operand));
    stage_printf(r, "#define %s %s_address\n", name, name);
    stage_printf(r, "#define %s_type %s\n", name, dialect_stored(type));
    stage_printf(r, "#define %s_value %s\n", name, dialect_value(type));
    stage_printf(r, "#define %s_widen %s\n", name, dialect_widen(type));
    stage_printf(r, "#define %s_narrow %s\n", name, dialect_narrow(type));
    stage_printf(r, "#define %s_get(at) %s(%s[at])\n", name, dialect_widen(type), name);
    stage_printf(r, "#define %s_set(at, value) (%s[at] = %s(value))\n", name, name, dialect_narrow(type));
}

static const char *access_type(fr_type type, int width) {
    if (width == 1)
        return dialect_stored(type);
    return dialect_bits((size_t)min_i64((int64_t)type_size(type) * width, VECTOR_BYTES));
}

void stage_vectors(Recipe *r, const char *name, const Operand *operand, int width) {
    stage_operand(r, name, operand);
    stage_printf(r, "#define %s_WIDTH %d\n", name, width);
    stage_printf(r, "DEFINE_VECTORS(%s, %s)\n", name, access_type(operand->type, width));
    stage_printf(r, "#define %s_load_if(wanted, at, values) %s_load_from(wanted, %s + (at), values)\n", name, name,
                 name);
    stage_printf(r, "#define %s_load(at, values) %s_load_if(true, at, values)\n", name, name);
    stage_printf(r, "#define %s_store(at, values) %s_store_to(%s + (at), values)\n", name, name, name);
}

void stage_offsets(Recipe *r, const char *name, const Operand *operand, int first_axis, int end_axis) {
    Operand axes = operand_axes(operand, first_axis, end_axis), merged = operand_merged(&axes);
    stage_printf(r, "#define %s(position) %s_of(env, position)\n", name, name);
    stage_printf(r, "FUNCTION index_t %s_of(Env env, index_t at) {\n    index_t offset = 0, rest;\n", name);
    for (int axis = merged.shape.rank - 1; axis > 0; axis--) {
        stage_printf(r, "    rest = %s;\n", quotient_text(r, "at", merged.shape.at[axis]).chars);
        stage_printf(r, "    offset += (at - rest * %s)", index_text(r, merged.shape.at[axis]).chars);
        stage_printf(r, " * %s;\n    at = rest;\n", index_text(r, merged.strides[axis]).chars);
    }
    stage_printf(r, "    return offset + at * %s;\n}\n",
                 index_text(r, merged.shape.rank ? merged.strides[0] : DIM(0)).chars);
}

int recipe_pack_width(Recipe *r, const Operand *operand, int split, int most) {
    Operand merged = operand_merged_from(operand, split);
    if (merged.shape.rank == split)
        return 1;
    return recipe_vector_width(r, &merged, merged.shape.rank - 1, most);
}

/* Whether one stride leads from each column of a pack to the next. */
static bool has_column_step(Recipe *r, const Operand *operand, int split, int width, Dim *step) {
    Operand merged = operand_merged_from(operand, split);
    int axes = merged.shape.rank - split;
    *step = axes ? operand_stride(&merged, -1) : DIM(0);
    return axes <= 1 || recipe_multiple_of(r, operand_extent(&merged, -1), width);
}

void stage_places(Recipe *r, const char *name, const Operand *operand, int split, int width) {
    stage_offsets(r, label_printf("%s_row", name).chars, operand, 0, split);
    stage_offsets(r, label_printf("%s_column", name).chars, operand, split, operand->shape.rank);
    Dim step;
    stage_printf(r, "#define %s_place(i) (%s_row(row) + %s_column", name, name, name);
    if (has_column_step(r, operand, split, width, &step))
        stage_printf(r, "(column) + (i) * %s)\n", index_text(r, step).chars);
    else
        stage_printf(r, "(column + (i)))\n");
}

void stage_packs(Recipe *r, const char *name, const Operand *operand, int split, int width) {
    stage_operand(r, name, operand);
    stage_places(r, name, operand, split, width);
    int most = (int)min_i64(width, VECTOR_BYTES / (int64_t)type_size(operand->type));
    Dim step;
    bool repeats = has_column_step(r, operand, split, width, &step) && dim_is(step, 0);
    stage_printf(r, "DEFINE_PACKS(%s, %d, %s, %d)\n", name, width,
                 access_type(operand->type, recipe_pack_width(r, operand, split, most)), repeats);
}

static void write_index_type(const Draft *draft, Text *head) {
    if (draft->wide)
        text_add(head, "typedef i64 index_t;\ntypedef u64 size_index_t;\n"
                       "#define QUOTIENT(x, divisor, magic) ((index_t)((u64)(x) / (u64)MAX(divisor, 1)))\n");
    else
        text_add(head, "typedef i32 index_t;\ntypedef u32 size_index_t;\n"
                       "#define QUOTIENT(x, divisor, magic) QUICK_QUOTIENT(x, magic)\n");
}

static void write_environment(const Stage *stage, Text *head) {
    text_printf(head, "typedef struct {\n    i64 at[%d];\n} Arguments;\n", (int)max_i64(stage->arguments.count, 1));
    text_add(head, "typedef struct {\n    int thread_id;\n    index_t group_id;\n");
    for (int i = 0; i < stage->bindings.count; i++)
        text_printf(head, "    GLOBAL u8 *b%d;\n", i);
    for (int i = 0; i < stage->arguments.count; i++)
        text_printf(head, "    i64 a%d;\n", i);
    text_add(head, "} Env;\n#define PARAMETERS ");
    for (int i = 0; i < stage->bindings.count; i++)
        text_printf(head, "BUFFER_PARAMETER(%d), ", i);
    text_add(head, "LAST_PARAMETERS\n");
}

/* `group_count` is NULL unless the grid is folded, and so may hold a few groups too many. */
static void write_begin(const Stage *stage, const char *group_count, Text *head) {
    text_printf(head, "#define FOLDED_GRID %d\n", group_count != NULL);
    text_add(head, "#define BEGIN Env env; env.thread_id = (int)THREAD_ID; env.group_id = (index_t)GROUP_ID(x)");
    for (int i = 0; i < stage->bindings.count; i++)
        text_printf(head, "; env.b%d = BUFFER_ADDRESS(%d)", i, i);
    for (int i = 0; i < stage->arguments.count; i++)
        text_printf(head, "; env.a%d = arguments.at[%d]", i, i);
    if (group_count)
        text_printf(head,
                    "; env.group_id += (index_t)GROUP_COUNT(x) * (GROUP_ID(y) + (index_t)GROUP_COUNT(y) * GROUP_ID(z))"
                    "; if (env.group_id >= %s) return",
                    group_count);
    text_add(head, "\n");
}

static fr_status find_program(Recipe *r, const char *group_count) {
    Stage *stage = &r->draft.stage;
    if (stage->bindings.count > GPU_MAX_BUFFERS || stage->arguments.count > GPU_MAX_ARGUMENTS)
        return fail(r->error, FR_LIMIT_EXCEEDED, "a kernel needs %d buffers and %d arguments, but may have %d and %d",
                    stage->bindings.count, stage->arguments.count, GPU_MAX_BUFFERS, GPU_MAX_ARGUMENTS);
    TRY(text_status(&r->draft.body, r->error));
    if (r->draft.sources.count == 0 && stage->shape.launch)
        return FR_OK;
    Text text = {0};
    text_printf(&text, "#define THREADS %d\n", stage->shape.threads);
    write_index_type(&r->draft, &text);
    write_environment(stage, &text);
    write_begin(stage, group_count, &text);
    text_add(&text, text_view(&r->draft.body));
    fr_status status = text_status(&text, r->error);
    if (status == FR_OK)
        status = program_find(r->device, text.chars, &stage->program, r->error);
    text_free(&text);
    return status;
}

static void finish_stage(Recipe *r, const char *group_count) {
    Stage *stage = &r->draft.stage;
    bool never_runs = dim_is(stage->repetitions, 0);
    for (int axis = 0; axis < 3; axis++) {
        check_dim(r, stage->shape.groups[axis]);
        never_runs = never_runs || dim_is(stage->shape.groups[axis], 0);
    }
    if (r->error->status == FR_OK && !never_runs && find_program(r, group_count) == FR_OK) {
        bool pushed = VECTOR_PUSH(&r->variant->stages, *stage);
        recipe_check(r, pushed);
        if (pushed)
            *stage = (Stage){0};
    }
    draft_free(&r->draft);
}

void stage_end(Recipe *r, Dim groups, int threads) {
    Stage *stage = &r->draft.stage;
    stage->shape = (NativeStage){.groups = {groups, DIM(1), DIM(1)}, .threads = threads};
    int64_t most_unfolded = min_i64(r->device->limits.groups[0], NARROW_REACH / threads);
    stage->folded = r->draft.wide = r->draft.wide || !recipe_now_at_most(r, groups, most_unfolded);
    Label group_count = stage->folded ? stage_integer(r, groups) : (Label){{0}};
    finish_stage(r, stage->folded ? group_count.chars : NULL);
}

void stage_end_cover(Recipe *r, Cover cover) {
    stage_end(r, cover.groups, cover.threads);
}

void stage_end_each(Recipe *r, const char *source, Dim count, int width) {
    stage_dim(r, "COUNT", count);
    stage_source(r, source);
    Dim vectors = dim_div(count, DIM(width));
    stage_end_cover(r, cover_each(vectors, recipe_likely(r, vectors), &r->device->limits));
}

void stage_end_native(Recipe *r, const NativeStage *native) {
    r->draft.stage.shape = *native;
    for (int axis = r->draft.sources.count ? 1 : 0; axis < 3; axis++)
        if (dim_is(native->groups[axis], 0))
            r->draft.stage.shape.groups[axis] = DIM(1);
    finish_stage(r, NULL);
}
