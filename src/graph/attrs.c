#include "graph/attrs.h"

#include "base/map.h"

#include <string.h>

/* A field's meaning with no padding and no unused slots, which is what is compared and hashed. */
typedef struct Words {
    int count;
    int64_t at[2 * FR_MAX_RANK + 2 * REGION_MAX_OUTPUTS + 4];
} Words;

static void add_word(Words *words, int64_t word) {
    words->at[words->count++] = word;
}

static void add_dim(Words *words, Dim dim) {
    add_word(words, dim.value);
    add_word(words, (intptr_t)dim.expression);
}

static void add_shape(Words *words, const Shape *shape) {
    add_word(words, shape->rank);
    for (int axis = 0; axis < shape->rank; axis++)
        add_dim(words, shape->at[axis]);
}

static void add_region_outline(Words *words, const Region *region) {
    add_shape(words, &region->shape);
    add_word(words, region->input_count);
    add_word(words, region->step_count);
    for (int i = 0; i < region->output_count; i++) {
        add_word(words, region->outputs[i]);
        add_word(words, region->per_row[i]);
    }
}

static void field_words(const Field *field, const void *attrs, Words *words) {
    words->count = 0;
    switch (field->kind) {
    case FIELD_INT:
    case FIELD_REAL:
        memcpy(&words->at[words->count++], &FIELD_AT(attrs, field, char), sizeof(int64_t));
        break;
    case FIELD_BOOL:
        add_word(words, FIELD_AT(attrs, field, bool));
        break;
    case FIELD_ENUM:
    case FIELD_TYPE:
        add_word(words, FIELD_AT(attrs, field, int));
        break;
    case FIELD_INTS:
        for (int i = 0; i < FIELD_AT(attrs, field, Ints).count; i++)
            add_word(words, FIELD_AT(attrs, field, Ints).at[i]);
        break;
    case FIELD_DIM:
        add_dim(words, FIELD_AT(attrs, field, Dim));
        break;
    case FIELD_SHAPE:
        add_shape(words, &FIELD_AT(attrs, field, Shape));
        break;
    case FIELD_GRAPH:
        add_word(words, (intptr_t)FIELD_AT(attrs, field, Graph *));
        break;
    case FIELD_REGION:
        add_region_outline(words, FIELD_AT(attrs, field, const Region *));
        break;
    }
}

static bool words_equal(const Words *a, const Words *b) {
    return a->count == b->count && !memcmp(a->at, b->at, (size_t)a->count * sizeof *a->at);
}

static bool steps_equal(const Step *a, const Step *b) {
    return a->kind == b->kind && a->type == b->type && a->index == b->index &&
           !memcmp(a->args, b->args, sizeof a->args) && a->constant.integer == b->constant.integer &&
           dim_same(a->dim, b->dim);
}

bool region_equal(const Region *a, const Region *b) {
    if (!a || !b)
        return a == b;
    Words x = {0}, y = {0};
    add_region_outline(&x, a);
    add_region_outline(&y, b);
    bool equal = words_equal(&x, &y);
    for (int i = 0; equal && i < a->step_count; i++)
        equal = steps_equal(&a->steps[i], &b->steps[i]);
    return equal;
}

bool region_has_reduction(const Region *region) {
    for (int i = 0; i < region->step_count; i++)
        if (region->steps[i].kind == STEP_REDUCE)
            return true;
    return false;
}

bool attrs_equal(const Op *op, const void *a, const void *b) {
    FOR_EACH_FIELD(field, op) {
        Words x, y;
        field_words(field, a, &x);
        field_words(field, b, &y);
        if (!words_equal(&x, &y) || (field->kind == FIELD_REGION && !region_equal(FIELD_AT(a, field, const Region *),
                                                                                  FIELD_AT(b, field, const Region *))))
            return false;
    }
    return true;
}

uint64_t attrs_hash(const Op *op, const void *attrs, uint64_t seed) {
    FOR_EACH_FIELD(field, op) {
        Words words;
        field_words(field, attrs, &words);
        seed = hash_bytes(words.at, (size_t)words.count * sizeof *words.at, seed);
    }
    return seed;
}

static fr_status check_axis_count(int count, fr_error *error) {
    if (count < 0 || count > FR_MAX_RANK)
        return fail(error, count < 0 ? FR_INVALID_MODEL : FR_LIMIT_EXCEEDED, "a rank of %d is outside 0 to %d", count,
                    FR_MAX_RANK);
    return FR_OK;
}

fr_status shape_check(const Shape *shape, fr_error *error) {
    TRY(check_axis_count(shape->rank, error));
    for (int axis = 0; axis < shape->rank; axis++)
        TRY(dim_status(shape->at[axis], error));
    return FR_OK;
}

fr_status region_check(const Region *region, fr_error *error) {
    bool sound = region && (unsigned)region->input_count <= REGION_MAX_INPUTS &&
                 (unsigned)region->step_count <= REGION_MAX_STEPS && region->output_count > 0 &&
                 region->output_count <= REGION_MAX_OUTPUTS;
    for (int i = 0; sound && i < region->output_count; i++)
        sound = region->outputs[i] >= 0 && region->outputs[i] < region->step_count;
    if (!sound)
        return fail(error, FR_INVALID_MODEL, "a region is missing or has impossible counts");
    for (int i = 0; i < region->step_count; i++)
        TRY(dim_status(region->steps[i].dim, error));
    return shape_check(&region->shape, error);
}

static fr_status check_choice(int choice, int count, fr_error *error) {
    return choice >= 0 && choice < count ? FR_OK : fail(error, FR_INVALID_MODEL, "%d is not one of its values", choice);
}

static fr_status check_field(const Field *field, const void *attrs, fr_error *error) {
    int names = 0;
    switch (field->kind) {
    case FIELD_ENUM:
        while (field->names[names])
            names++;
        return check_choice(FIELD_AT(attrs, field, int), names, error);
    case FIELD_TYPE:
        return check_choice(FIELD_AT(attrs, field, int), TYPE_COUNT, error);
    case FIELD_INTS:
        return check_axis_count(FIELD_AT(attrs, field, Ints).count, error);
    case FIELD_DIM:
        return dim_status(FIELD_AT(attrs, field, Dim), error);
    case FIELD_SHAPE:
        return shape_check(&FIELD_AT(attrs, field, Shape), error);
    case FIELD_GRAPH:
        return FIELD_AT(attrs, field, Graph *) ? FR_OK : fail(error, FR_INVALID_MODEL, "the subgraph is missing");
    case FIELD_REGION:
        return region_check(FIELD_AT(attrs, field, const Region *), error);
    default:
        return FR_OK;
    }
}

fr_status attrs_check(const Op *op, const void *attrs, fr_error *error) {
    FOR_EACH_FIELD(field, op) {
        if (check_field(field, attrs, error) != FR_OK)
            return error_context(error, "attribute '%s'", field->name);
    }
    return FR_OK;
}

Region *region_copy(Pool *pool, const Region *region) {
    Region *copy = pool_copy(pool, region, sizeof *region);
    if (copy)
        copy->steps = pool_copy(pool, region->steps, (size_t)region->step_count * sizeof(Step));
    return copy && copy->steps ? copy : NULL;
}

void *attrs_copy(Pool *pool, const Op *op, const void *attrs) {
    if (!attrs)
        return pool_zeroed(pool, 1, op->attrs_size);
    void *copy = pool_copy(pool, attrs, op->attrs_size);
    FOR_EACH_FIELD(field, op) {
        if (!copy || field->kind != FIELD_REGION)
            continue;
        const Region **region = &FIELD_AT(copy, field, const Region *);
        *region = region_copy(pool, *region);
        copy = *region ? copy : NULL;
    }
    return copy;
}

static void edit_shape(const Shape *shape, void (*edit)(void *context, Dim *dim), void *context) {
    for (int axis = 0; axis < shape->rank; axis++)
        edit(context, (Dim *)&shape->at[axis]);
}

static void edit_region(const Region *region, void (*edit)(void *context, Dim *dim), void *context) {
    edit_shape(&region->shape, edit, context);
    for (int i = 0; i < region->step_count; i++)
        if (region->steps[i].kind == STEP_DIM)
            edit(context, (Dim *)&region->steps[i].dim);
}

void node_edit_dims(const Node *node, void (*edit)(void *context, Dim *dim), void *context) {
    FOR_EACH_FIELD(field, node->op) {
        if (field->kind == FIELD_DIM)
            edit(context, &FIELD_AT(node->attrs, field, Dim));
        else if (field->kind == FIELD_SHAPE)
            edit_shape(&FIELD_AT(node->attrs, field, Shape), edit, context);
        else if (field->kind == FIELD_REGION)
            edit_region(FIELD_AT(node->attrs, field, const Region *), edit, context);
    }
    if (node->epilogue)
        edit_region(node->epilogue, edit, context);
}

typedef struct DimVisitor {
    void (*visit)(void *context, Dim dim);
    void *context;
} DimVisitor;

static void only_read(void *context, Dim *dim) {
    const DimVisitor *visitor = context;
    visitor->visit(visitor->context, *dim);
}

void node_visit_dims(const Node *node, void (*visit)(void *context, Dim dim), void *context) {
    node_edit_dims(node, only_read, &(DimVisitor){visit, context});
}

Graph *node_subgraph(const Node *node, int index) {
    FOR_EACH_FIELD(field, node->op) {
        if (field->kind == FIELD_GRAPH && index-- == 0)
            return FIELD_AT(node->attrs, field, Graph *);
    }
    return NULL;
}
