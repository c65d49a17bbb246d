/* Writing a specialization: its conditions and its memory. */
#include "gpu/codegen/specialization.h"

#define SCRATCH_ALIGNMENT 256 /* what vendors' libraries ask for */

static int64_t value_at(Dim dim, const int64_t *symbols) {
    int64_t value;
    return dim_try_evaluate(dim, symbols, &value) ? value : INT64_MAX;
}

static bool guard_holds(const Guard *guard, const int64_t *symbols) {
    int64_t value = value_at(guard->dim, symbols);
    if (guard->kind == GUARD_MULTIPLE)
        return value % guard->number == 0;
    return (value <= guard->number) == (guard->kind == GUARD_AT_MOST);
}

bool specialization_serves(const Specialization *specialization, const int64_t *symbols) {
    for (int i = 0; i < specialization->guards.count; i++)
        if (!guard_holds(&specialization->guards.at[i], symbols))
            return false;
    return true;
}

static void stage_free(Stage *stage) {
    for (int i = 0; i < stage->buffers.count; i++)
        buffer_release(stage->buffers.at[i].buffer);
    VECTOR_FREE(&stage->buffers);
    VECTOR_FREE(&stage->arguments);
}

void open_stage_free(OpenStage *open) {
    stage_free(&open->stage);
    text_free(&open->body);
    VECTOR_FREE(&open->sources);
    *open = (OpenStage){.stage.repetitions = DIM(1)};
}

void specialization_free(Specialization *specialization) {
    if (!specialization)
        return;
    for (int i = 0; i < specialization->stages.count; i++)
        stage_free(&specialization->stages.at[i]);
    VECTOR_FREE(&specialization->stages);
    VECTOR_FREE(&specialization->guards);
    memory_free(specialization);
}

fr_status codegen_write(Codegen *gen, Writer writer, const Node *node, const void *choice,
                        Specialization **specialization) {
    error_clear(gen->error);
    gen->specialization = NEW(Specialization);
    if (!gen->specialization)
        return fail_memory(gen->error);
    gen->open = (OpenStage){.stage.repetitions = DIM(1)};
    writer(gen, node, choice);
    open_stage_free(&gen->open);
    if (gen->error->status != FR_OK) {
        specialization_free(gen->specialization);
        gen->specialization = NULL;
    }
    *specialization = gen->specialization;
    return gen->error->status;
}

const GpuDevice *codegen_device(const Codegen *gen) {
    return gen->device;
}

void codegen_fail(Codegen *gen, const char *why) {
    if (gen->error->status == FR_OK)
        error_format(gen->error, FR_UNSUPPORTED, "%s", why);
}

void codegen_check(Codegen *gen, bool allocated) {
    if (!allocated && gen->error->status == FR_OK)
        (void)fail_memory(gen->error);
}

void codegen_name(Codegen *gen, const char *name) {
    gen->specialization->name = name;
}

static void add_guard(Codegen *gen, Guard guard) {
    for (int i = 0; i < gen->specialization->guards.count; i++) {
        const Guard *old = &gen->specialization->guards.at[i];
        if (old->kind == guard.kind && dim_same(old->dim, guard.dim) && old->number == guard.number)
            return;
    }
    codegen_check(gen, VECTOR_PUSH(&gen->specialization->guards, guard));
}

/* Whether the symbols' bounds, or an earlier answer, settle the question. */
static bool is_settled(const Codegen *gen, Dim dim, int64_t limit, bool *answer) {
    *answer = dim_highest(dim) <= limit;
    bool settled = *answer || dim_lowest(dim) > limit;
    for (int i = 0; !settled && i < gen->specialization->guards.count; i++) {
        const Guard *old = &gen->specialization->guards.at[i];
        if (!dim_same(old->dim, dim))
            continue;
        *answer = old->kind == GUARD_AT_MOST && old->number <= limit;
        settled = *answer || (old->kind == GUARD_ABOVE && old->number >= limit);
    }
    return settled;
}

static bool ask_at_most(Codegen *gen, Dim dim, int64_t limit, bool exploring) {
    bool answer;
    if (is_settled(gen, dim, limit, &answer))
        return answer;
    if (exploring) {
        answer = !(gen->questions < 32 && gen->answers >> gen->questions & 1);
        gen->questions++;
    } else {
        answer = value_at(dim, gen->symbols) <= limit;
    }
    add_guard(gen, (Guard){answer ? GUARD_AT_MOST : GUARD_ABOVE, dim, limit});
    return answer;
}

bool codegen_at_most(Codegen *gen, Dim dim, int64_t limit) {
    return ask_at_most(gen, dim, limit, gen->exploring);
}

bool codegen_now_at_most(Codegen *gen, Dim dim, int64_t limit) {
    return ask_at_most(gen, dim, limit, false);
}

static bool always_multiple(Dim dim, int64_t factor) {
    return dim_known_factor(dim) % factor == 0;
}

static bool could_be_multiple(const Codegen *gen, Dim dim, int64_t factor) {
    return always_multiple(dim, factor) || (gen->may_assume && value_at(dim, gen->symbols) % factor == 0);
}

bool codegen_multiple_of(Codegen *gen, Dim dim, int64_t factor) {
    if (!could_be_multiple(gen, dim, factor))
        return false;
    if (!always_multiple(dim, factor))
        add_guard(gen, (Guard){GUARD_MULTIPLE, dim, factor});
    return true;
}

bool codegen_assumes_at_most(Codegen *gen, Dim dim, int64_t limit) {
    return dim_highest(dim) <= limit ||
           (gen->may_assume && value_at(dim, gen->symbols) <= limit && codegen_at_most(gen, dim, limit));
}

int64_t codegen_likely(const Codegen *gen, Dim dim) {
    return value_at(dim, gen->symbols);
}

int codegen_vector_width(Codegen *gen, const Operand *operand, int axis, int most) {
    if (!dim_is(operand->strides[axis], 1))
        return 1;
    Dim start = dim_add(operand->misalignment, operand->shift);
    Dim multiples[FR_MAX_RANK + 1] = {operand->shape.at[axis], dim_div(start, DIM((int64_t)type_size(operand->type)))};
    int count = 2, width = most;
    for (int other = 0; other < operand->shape.rank; other++)
        if (other != axis && !dim_is(operand->shape.at[other], 1))
            multiples[count++] = operand->strides[other];
    for (int i = 0; i < count; i++)
        while (width > 1 && !could_be_multiple(gen, multiples[i], width))
            width /= 2;
    for (int i = 0; i < count; i++)
        (void)codegen_multiple_of(gen, multiples[i], width);
    return width;
}

Operand codegen_scratch(Codegen *gen, fr_type type, const Shape *shape) {
    Operand scratch = operand_dense(type, shape, HOME_SCRATCH);
    scratch.shift = gen->specialization->scratch_bytes;
    Dim bytes = dim_mul(shape_count(shape), DIM((int64_t)type_size(type)));
    Dim rounded = dim_mul(dim_ceil_div(bytes, DIM(SCRATCH_ALIGNMENT)), DIM(SCRATCH_ALIGNMENT));
    gen->specialization->scratch_bytes = dim_add(scratch.shift, rounded);
    return scratch;
}
