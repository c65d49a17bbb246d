/* Sequences, optionals and maps. */
#include "ops/loops.h"
#include "ops/rules.h"
#include "tensor/boxed.h"

#include <inttypes.h>
#include <string.h>

static const Items *items_of(const Tensor *container) {
    return *(const Items **)container->data;
}

static fr_status new_items(Evaluation *e, int64_t count, Items **items) {
    *items = count <= INT32_MAX ? items_new(e->objects, (int)count) : NULL;
    *(const Items **)e->out[0].data = *items;
    return *items ? FR_OK : fail_memory(e->error);
}

static bool check_container(Builder *b, const Value *x, bool only_sequence) {
    fr_type type = value_type(x);
    bool fits = type == FR_SEQUENCE || (!only_sequence && (type == FR_OPTIONAL || type == FR_MAP));
    return BUILDER_CHECK(b, fits && value_rank(x) == 0, "expected a sequence, not %s", fact_label(&x->fact).chars);
}

static bool check_position(Builder *b, const Value *position) {
    return check_indices(b, position) &&
           builder_require_equal(b, shape_count(&position->fact.shape), DIM(1), "a position must be one number");
}

/* Reads a position from 0 to `last`. */
static fr_status read_position(const Evaluation *e, int64_t count, int64_t last, int64_t *position) {
    int64_t given = optional_input(e, 1) ? tensor_integer(&e->in[1], 0) : last;
    *position = given < 0 ? given + count : given;
    if (*position < 0 || *position > last)
        return fail(e->error, FR_INVALID_INPUT, "position %" PRId64 " is out of range for %" PRId64 " items", given,
                    count);
    return FR_OK;
}

const Fact *join_items(Builder *b, const Fact *x, const Fact *y) {
    if (!x && !y)
        return NULL;
    x = x ? x : y;
    y = y ? y : x;
    Fact *joined = builder_allocate(b, 1, sizeof *joined);
    if (!joined || !BUILDER_CHECK(b, x->type == y->type, "a sequence cannot hold both %s and %s", type_name(x->type),
                                  type_name(y->type)))
        return NULL;
    *joined = x->shape.rank >= y->shape.rank ? *x : *y;
    for (int axis = 0; axis < joined->shape.rank; axis++)
        if (x->shape.rank != y->shape.rank || !dim_is_constant(x->shape.at[axis]) ||
            !dim_same(x->shape.at[axis], y->shape.at[axis]))
            joined->shape.at[axis] = DIM(-1);
    joined->item = join_items(b, x->item, y->item);
    return joined;
}

static void infer_pack(Builder *b, const Node *node) {
    Fact fact = {.type = ATTRS(node, PackAttrs)->type};
    bool fits = fact.type == FR_SEQUENCE || (fact.type == FR_OPTIONAL && node->input_count <= 1);
    if (!BUILDER_CHECK(b, fits, "%d items cannot make a %s", node->input_count, type_name(fact.type)) ||
        !check_present(b, node, 0, node->input_count))
        return;
    for (int i = 0; i < node->input_count; i++)
        fact.item = join_items(b, fact.item, &node->inputs[i]->fact);
    builder_result_fact(b, &fact, NULL);
}

static fr_status evaluate_pack(Evaluation *e) {
    Items *items;
    TRY(new_items(e, e->node->input_count, &items));
    for (int i = 0; i < items->count; i++)
        TRY(tensor_copy_to_pool(&e->in[i], e->objects, false, &items->at[i], e->error));
    return FR_OK;
}

const Op op_pack = {
    .name = "pack",
    .flags = OP_ANY_STRIDES,
    .max_inputs = -1,
    OP_ATTRS(PackAttrs, FIELD(PackAttrs, type, FIELD_TYPE)),
    .infer = infer_pack,
    .evaluate = evaluate_pack,
};

static const Fact *known_item(Builder *b, const Value *container) {
    if (!container->fact.item)
        builder_fail(b, FR_UNSUPPORTED, "the type and rank of the items are not known");
    return container->fact.item;
}

static void result_of_varying(Builder *b, Fact fact) {
    for (int axis = 0; axis < fact.shape.rank; axis++)
        if (dim_is(fact.shape.at[axis], -1))
            fact.shape.at[axis] = builder_fresh(b);
    builder_result_fact(b, &fact, NULL);
}

static void infer_item(Builder *b, const Node *node) {
    Fact vector = {.type = ATTRS(node, ItemAttrs)->type, .shape = {1, {DIM(-1)}}};
    if (!check_container(b, node->inputs[0], false) || !check_position(b, node->inputs[1]))
        return;
    const Fact *item = vector.type ? &vector : known_item(b, node->inputs[0]);
    if (item)
        result_of_varying(b, *item);
}

static fr_status check_item(const Evaluation *e, const Tensor *item, int rank) {
    fr_type type = result_type(e->node);
    if (item->type != type || item->rank != rank)
        return fail(e->error, FR_INVALID_INPUT, "an item is %s, but must be %s of rank %d", tensor_label(item).chars,
                    type_name(type), rank);
    return FR_OK;
}

static fr_status evaluate_item(Evaluation *e) {
    const Items *items = items_of(&e->in[0]);
    int64_t position;
    TRY(read_position(e, items->count, items->count - 1, &position));
    TRY(check_item(e, &items->at[position], result_shape(e->node)->rank));
    TRY(e->allocate(e, 0, items->at[position].shape));
    tensor_copy(&e->out[0], &items->at[position]);
    return FR_OK;
}

const Op op_item = {
    .name = "item",
    .flags = OP_DYNAMIC | OP_ANY_STRIDES,
    .min_inputs = 2,
    .max_inputs = 2,
    OP_ATTRS(ItemAttrs, FIELD(ItemAttrs, type, FIELD_TYPE)),
    .infer = infer_item,
    .evaluate = evaluate_item,
};

static void infer_item_count(Builder *b, const Node *node) {
    if (check_container(b, node->inputs[0], false))
        builder_result(b, FR_I64, &(Shape){0});
}

static fr_status evaluate_item_count(Evaluation *e) {
    *(int64_t *)e->out[0].data = items_of(&e->in[0])->count;
    return FR_OK;
}

const Op op_item_count = {
    .name = "item_count",
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_item_count,
    .evaluate = evaluate_item_count,
};

static void infer_splice(Builder *b, const Node *node) {
    const Value *position = node_input(node, 1), *item = node_input(node, 2);
    Fact fact = node->inputs[0]->fact;
    if (!check_container(b, node->inputs[0], true) || (position && !check_position(b, position)))
        return;
    fact.item = join_items(b, fact.item, item ? &item->fact : NULL);
    builder_result_fact(b, &fact, NULL);
}

static fr_status evaluate_splice(Evaluation *e) {
    const Items *old = items_of(&e->in[0]);
    const Tensor *item = optional_input(e, 2);
    int64_t position;
    Items *items;
    TRY(read_position(e, old->count, old->count - !item, &position));
    if (item && position == old->count) {
        *(const Items **)e->out[0].data = items = items_grown(e->objects, old);
        return items ? tensor_copy_to_pool(item, e->objects, false, &items->at[position], e->error)
                     : fail_memory(e->error);
    }
    TRY(new_items(e, (int64_t)old->count + (item ? 1 : -1), &items));
    int64_t rest = old->count - position - !item;
    memcpy(items->at, old->at, (size_t)position * sizeof(Tensor));
    memcpy(items->at + items->count - rest, old->at + old->count - rest, (size_t)rest * sizeof(Tensor));
    return item ? tensor_copy_to_pool(item, e->objects, false, &items->at[position], e->error) : FR_OK;
}

const Op op_splice = {
    .name = "splice",
    .flags = OP_ANY_STRIDES,
    .min_inputs = 1,
    .max_inputs = 3,
    .infer = infer_splice,
    .evaluate = evaluate_splice,
};

#define PARTS_ATTRS OP_ATTRS(PartsAttrs, FIELD(PartsAttrs, axis, FIELD_INT), FIELD(PartsAttrs, squeeze, FIELD_BOOL))

static void infer_split_items(Builder *b, const Node *node) {
    const PartsAttrs *attrs = node->attrs;
    const Value *x = node->inputs[0];
    if (!check_axis(b, attrs->axis, x) || !check_type(b, node->inputs[1], FR_I64, "the lengths"))
        return;
    Fact item = {.type = value_type(x)};
    for (int axis = 0; axis < value_rank(x); axis++)
        if (axis != attrs->axis || !attrs->squeeze)
            item.shape.at[item.shape.rank++] = axis == attrs->axis ? DIM(-1) : value_extent(x, axis);
    builder_result_fact(b, &(Fact){.type = FR_SEQUENCE, .item = join_items(b, &item, NULL)}, NULL);
}

static Tensor without_axis(Tensor tensor, int axis) {
    for (tensor.rank--; axis < tensor.rank; axis++) {
        tensor.shape[axis] = tensor.shape[axis + 1];
        tensor.strides[axis] = tensor.strides[axis + 1];
    }
    return tensor;
}

static fr_status evaluate_split_items(Evaluation *e) {
    const PartsAttrs *attrs = e->node->attrs;
    int axis = (int)attrs->axis;
    int64_t start = 0, extent = e->in[0].shape[axis];
    Items *items;
    TRY(new_items(e, tensor_count(&e->in[1]), &items));
    int done = 0;
    for (; done < items->count; done++) {
        int64_t length = tensor_integer(&e->in[1], done);
        if (length < 0 || length > extent - start || (attrs->squeeze && length != 1))
            break;
        Tensor part = slice_view(&e->in[0], axis, start, length);
        part = attrs->squeeze ? without_axis(part, axis) : part;
        TRY(tensor_copy_to_pool(&part, e->objects, false, &items->at[done], e->error));
        start += length;
    }
    if (done < items->count || start != extent)
        return fail(e->error, FR_INVALID_INPUT, "the lengths do not divide up an axis of extent %" PRId64, extent);
    return FR_OK;
}

const Op op_split_items = {
    .name = "split_items",
    .flags = OP_ANY_STRIDES,
    .min_inputs = 2,
    .max_inputs = 2,
    PARTS_ATTRS,
    .infer = infer_split_items,
    .evaluate = evaluate_split_items,
};

static void infer_join_items(Builder *b, const Node *node) {
    const PartsAttrs *attrs = node->attrs;
    const Fact *item = check_container(b, node->inputs[0], true) ? known_item(b, node->inputs[0]) : NULL;
    int rank = item ? item->shape.rank + attrs->squeeze : 0;
    if (!item || !check_result_rank(b, rank) ||
        !BUILDER_CHECK(b, attrs->axis >= 0 && attrs->axis < rank, "the axis is out of range for rank %d", rank))
        return;
    Fact fact = {.type = item->type, .item = item->item};
    shape_append(&fact.shape, &item->shape, 0, (int)attrs->axis);
    fact.shape.at[fact.shape.rank++] = DIM(-1);
    shape_append(&fact.shape, &item->shape, (int)attrs->axis + !attrs->squeeze, item->shape.rank);
    result_of_varying(b, fact);
}

static fr_status evaluate_join_items(Evaluation *e) {
    const PartsAttrs *attrs = e->node->attrs;
    const Items *items = items_of(&e->in[0]);
    int axis = (int)attrs->axis, rank = result_shape(e->node)->rank;
    if (items->count == 0)
        return fail(e->error, FR_INVALID_INPUT, "an empty sequence cannot be joined");
    int64_t shape[FR_MAX_RANK] = {0};
    for (int i = 0; i < items->count; i++) {
        TRY(check_item(e, &items->at[i], rank - attrs->squeeze));
        shape[axis] += attrs->squeeze ? 1 : items->at[i].shape[axis];
    }
    for (int other = 0; other < rank; other++)
        if (other != axis)
            shape[other] = items->at[0].shape[other - (attrs->squeeze && other > axis)];
    TRY(e->allocate(e, 0, shape));
    int64_t start = 0;
    for (const Tensor *item = items->at; item < items->at + items->count; item++) {
        Tensor part = slice_view(&e->out[0], axis, start, attrs->squeeze ? 1 : item->shape[axis]);
        start += part.shape[axis];
        part = attrs->squeeze ? without_axis(part, axis) : part;
        if (!tensor_same_shape(&part, item))
            return fail(e->error, FR_INVALID_INPUT, "the items %s and %s cannot be joined",
                        tensor_label(items->at).chars, tensor_label(item).chars);
        tensor_copy(&part, item);
    }
    return FR_OK;
}

const Op op_join_items = {
    .name = "join_items",
    .flags = OP_DYNAMIC,
    .min_inputs = 1,
    .max_inputs = 1,
    PARTS_ATTRS,
    .infer = infer_join_items,
    .evaluate = evaluate_join_items,
};

static void infer_zip_maps(Builder *b, const Node *node) {
    const Value *keys = node->inputs[0], *values = node->inputs[1];
    if (check_ranks(b, keys, 1, 1, "the keys") && check_ranks(b, values, 2, 2, "the values") &&
        builder_require_equal(b, value_extent(keys, 0), value_extent(values, 1), "there must be a value for each key"))
        builder_result_fact(b, &(Fact){.type = FR_SEQUENCE, .item = &(Fact){.type = FR_MAP}}, NULL);
}

static fr_status evaluate_zip_maps(Evaluation *e) {
    Items *maps;
    Tensor keys;
    TRY(new_items(e, e->in[1].shape[0], &maps));
    TRY(tensor_copy_to_pool(&e->in[0], e->objects, false, &keys, e->error));
    for (int i = 0; i < maps->count; i++) {
        Items *pair = items_new(e->objects, 2);
        if (!pair)
            return fail_memory(e->error);
        Tensor row = without_axis(slice_view(&e->in[1], 0, i, 1), 0), map = tensor_over(FR_MAP, 0, NULL, (void *)&pair);
        pair->at[0] = keys;
        TRY(tensor_copy_to_pool(&row, e->objects, false, &pair->at[1], e->error));
        TRY(tensor_copy_to_pool(&map, e->objects, false, &maps->at[i], e->error));
    }
    return FR_OK;
}

const Op op_zip_maps = {
    .name = "zip_maps",
    .flags = OP_ANY_STRIDES,
    .min_inputs = 2,
    .max_inputs = 2,
    .infer = infer_zip_maps,
    .evaluate = evaluate_zip_maps,
};
