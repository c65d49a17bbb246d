/* Writing a variant: its conditions and its memory. */
#include "gpu/variant.h"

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

bool variant_serves(const Variant *variant, const int64_t *symbols) {
    for (int i = 0; i < variant->guards.count; i++)
        if (!guard_holds(&variant->guards.at[i], symbols))
            return false;
    return true;
}

static void stage_free(Stage *stage) {
    for (int i = 0; i < stage->bindings.count; i++)
        buffer_release(stage->bindings.at[i].buffer);
    VECTOR_FREE(&stage->bindings);
    VECTOR_FREE(&stage->arguments);
}

void draft_free(Draft *draft) {
    stage_free(&draft->stage);
    text_free(&draft->body);
    VECTOR_FREE(&draft->sources);
    *draft = (Draft){.stage.repetitions = DIM(1)};
}

void variant_free(Variant *variant) {
    if (!variant)
        return;
    for (int i = 0; i < variant->stages.count; i++)
        stage_free(&variant->stages.at[i]);
    VECTOR_FREE(&variant->stages);
    VECTOR_FREE(&variant->guards);
    memory_free(variant);
}

fr_status recipe_write(Recipe *r, Writer writer, const Node *node, const void *choice, Variant **variant) {
    error_clear(r->error);
    r->variant = NEW(Variant);
    if (!r->variant)
        return fail_memory(r->error);
    r->draft = (Draft){.stage.repetitions = DIM(1)};
    writer(r, node, choice);
    draft_free(&r->draft);
    if (r->error->status != FR_OK) {
        variant_free(r->variant);
        r->variant = NULL;
    }
    *variant = r->variant;
    return r->error->status;
}

const GpuDevice *recipe_device(const Recipe *r) {
    return r->device;
}

void recipe_fail(Recipe *r, const char *why) {
    if (r->error->status == FR_OK)
        error_format(r->error, FR_UNSUPPORTED, "%s", why);
}

void recipe_check(Recipe *r, bool allocated) {
    if (!allocated && r->error->status == FR_OK)
        (void)fail_memory(r->error);
}

void recipe_name(Recipe *r, const char *name) {
    r->variant->name = name;
}

static void add_guard(Recipe *r, Guard guard) {
    for (int i = 0; i < r->variant->guards.count; i++) {
        const Guard *old = &r->variant->guards.at[i];
        if (old->kind == guard.kind && dim_same(old->dim, guard.dim) && old->number == guard.number)
            return;
    }
    recipe_check(r, VECTOR_PUSH(&r->variant->guards, guard));
}

/* Whether the symbols' bounds, or an earlier answer, settle the question. */
static bool is_settled(const Recipe *r, Dim dim, int64_t limit, bool *answer) {
    *answer = dim_highest(dim) <= limit;
    bool settled = *answer || dim_lowest(dim) > limit;
    for (int i = 0; !settled && i < r->variant->guards.count; i++) {
        const Guard *old = &r->variant->guards.at[i];
        if (!dim_same(old->dim, dim))
            continue;
        *answer = old->kind == GUARD_AT_MOST && old->number <= limit;
        settled = *answer || (old->kind == GUARD_ABOVE && old->number >= limit);
    }
    return settled;
}

static bool ask_at_most(Recipe *r, Dim dim, int64_t limit, bool exploring) {
    bool answer;
    if (is_settled(r, dim, limit, &answer))
        return answer;
    if (exploring) {
        answer = !(r->questions < 32 && r->answers >> r->questions & 1);
        r->questions++;
    } else {
        answer = value_at(dim, r->symbols) <= limit;
    }
    add_guard(r, (Guard){answer ? GUARD_AT_MOST : GUARD_ABOVE, dim, limit});
    return answer;
}

bool recipe_at_most(Recipe *r, Dim dim, int64_t limit) {
    return ask_at_most(r, dim, limit, r->exploring);
}

bool recipe_now_at_most(Recipe *r, Dim dim, int64_t limit) {
    return ask_at_most(r, dim, limit, false);
}

static bool always_multiple(Dim dim, int64_t factor) {
    return dim_known_factor(dim) % factor == 0;
}

static bool could_be_multiple(const Recipe *r, Dim dim, int64_t factor) {
    return always_multiple(dim, factor) || (r->may_assume && value_at(dim, r->symbols) % factor == 0);
}

bool recipe_multiple_of(Recipe *r, Dim dim, int64_t factor) {
    if (!could_be_multiple(r, dim, factor))
        return false;
    if (!always_multiple(dim, factor))
        add_guard(r, (Guard){GUARD_MULTIPLE, dim, factor});
    return true;
}

int64_t recipe_likely(const Recipe *r, Dim dim) {
    return value_at(dim, r->symbols);
}

int recipe_vector_width(Recipe *r, const Operand *operand, int axis, int most) {
    if (!dim_is(operand->strides[axis], 1))
        return 1;
    Dim start = dim_add(operand->misalignment, operand->shift);
    Dim multiples[FR_MAX_RANK + 1] = {operand->shape.at[axis], dim_div(start, DIM((int64_t)type_size(operand->type)))};
    int count = 2, width = most;
    for (int other = 0; other < operand->shape.rank; other++)
        if (other != axis && !dim_is(operand->shape.at[other], 1))
            multiples[count++] = operand->strides[other];
    for (int i = 0; i < count; i++)
        while (width > 1 && !could_be_multiple(r, multiples[i], width))
            width /= 2;
    for (int i = 0; i < count; i++)
        (void)recipe_multiple_of(r, multiples[i], width);
    return width;
}

Operand recipe_scratch(Recipe *r, fr_type type, const Shape *shape) {
    Operand scratch = operand_dense(type, shape, HOME_SCRATCH);
    scratch.shift = r->variant->scratch_bytes;
    Dim bytes = dim_mul(shape_count(shape), DIM((int64_t)type_size(type)));
    Dim rounded = dim_mul(dim_ceil_div(bytes, DIM(SCRATCH_ALIGNMENT)), DIM(SCRATCH_ALIGNMENT));
    r->variant->scratch_bytes = dim_add(scratch.shift, rounded);
    return scratch;
}

static fr_status upload_dense(Device *device, const Tensor *dense, Buffer **buffer, fr_error *error) {
    const Backend *backend = device->backend;
    Stream *stream;
    TRY(backend->open_stream(device, NULL, &stream, error));
    Buffer *made = NULL;
    fr_status status = backend->allocate(device, tensor_bytes(dense), MEMORY_DEVICE, &made, error);
    if (status == FR_OK)
        status = backend->upload(stream, made, 0, dense->data, tensor_bytes(dense), error);
    if (status == FR_OK)
        status = backend->finish(stream, error);
    backend->close_stream(stream);
    if (status == FR_OK)
        *buffer = made;
    else
        buffer_release(made);
    return status;
}

static fr_status upload_reordered(Device *device, const Tensor *constant, const Operand *order, Buffer **buffer,
                                  fr_error *error) {
    Tensor view = *constant, dense;
    for (int axis = 0; axis < view.rank; axis++) {
        view.shape[axis] = order->shape.at[axis].value;
        view.strides[axis] = order->strides[axis].value;
    }
    TRY(tensor_densify(&view, &dense, error));
    fr_status status = upload_dense(device, &dense, buffer, error);
    tensor_release(&dense);
    return status;
}

Operand recipe_repacked(Recipe *r, const Node *node, int index, int from, int to) {
    const Value *value = node->inputs[index];
    Operand input = operand_input(node, index), moved = operand_move_axis(&input, from, to);
    Repacked *kept = r->repacked;
    if (!kept->buffer && r->has_constants && value->kind == VALUE_CONSTANT && tensor_count(value->constant) > 0 &&
        r->error->status == FR_OK) {
        kept->index = index;
        (void)upload_reordered(&r->device->base, value->constant, &moved, &kept->buffer, r->error);
    }
    if (!kept->buffer || kept->index != index)
        return input;
    Operand packed = operand_of_buffer(input.type, &moved.shape, kept->buffer);
    return operand_move_axis(&packed, to, from);
}
