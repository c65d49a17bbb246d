#include "formats/layers/containers.h"

#include "formats/layers/control.h"
#include "formats/layers/indexing.h"
#include "graph/source.h"
#include "tensor/boxed.h"

/* Past this, a sequence is left to the run: each change at load lists all of its items again. */
enum { MOST_KNOWN_ITEMS = 1024 };

Value *build_container(Builder *b, fr_type type, int count, Value *const *items) {
    return builder_op(b, &op_pack, &(PackAttrs){type}, count, items);
}

Value *const *known_items(Builder *b, Value *container, int *count) {
    const Node *pack = value_made_by(container, &op_pack);
    if (pack) {
        *count = pack->input_count;
        return pack->inputs;
    }
    bool is_list = (type_of(container) == FR_SEQUENCE || type_of(container) == FR_OPTIONAL) && !rank_of(container);
    const Tensor *constant = is_list ? builder_constant(b, container) : NULL;
    const Items *items = constant ? *(const Items **)constant->data : NULL;
    Value **values = items ? new_values(b, items->count) : NULL;
    for (*count = 0; values && *count < items->count; ++*count)
        values[*count] = builder_tensor(b, &items->at[*count]);
    return values;
}

/* From 0 to `last`; -1 if it is not known or out of range, which the run then reports. */
static int known_position(const Value *position, int count, int last) {
    if (!position)
        return last;
    if (!position->dims || !dim_is(count_of(position), 1) || !dim_is_constant(position->dims[0]))
        return -1;
    int64_t at = position->dims[0].value < 0 ? position->dims[0].value + count : position->dims[0].value;
    return at >= 0 && at <= last ? (int)at : -1;
}

/* A file may leave the items of an input undeclared. */
static void demand_item_rank(Builder *b, const Value *container) {
    if (container && !container->fact.item)
        lowering_demand_shapes(b, "the rank of a sequence's items");
}

Value *build_item(Builder *b, Value *container, Value *position) {
    int count = 0;
    Value *const *items = known_items(b, container, &count);
    int at = items ? known_position(position, count, count - 1) : -1;
    if (at >= 0)
        return items[at];
    demand_item_rank(b, container);
    return BUILD(b, &op_item, &(ItemAttrs){0}, container, position);
}

Value *build_item_count(Builder *b, Value *container) {
    int count = 0;
    return known_items(b, container, &count) ? build_integer(b, FR_I64, count)
                                             : BUILD(b, &op_item_count, NULL, container);
}

Value *build_splice(Builder *b, Value *sequence, Value *position, Value *item) {
    int count = 0, made = 0;
    Value *const *items = type_of(sequence) == FR_SEQUENCE ? known_items(b, sequence, &count) : NULL;
    int at = items && count < MOST_KNOWN_ITEMS ? known_position(position, count, count - !item) : -1;
    if (at < 0)
        return BUILD(b, &op_splice, NULL, sequence, position, item);
    Value **changed = new_values(b, count + 1);
    for (int i = 0; changed && i <= count; i++) {
        if (i == at && item)
            changed[made++] = item;
        if (i < count && (i != at || item))
            changed[made++] = items[i];
    }
    return build_container(b, FR_SEQUENCE, made, changed);
}

Value *build_split_items(Builder *b, Value *x, Value *lengths, int axis, bool squeeze) {
    Dim parts = count_of(lengths), start = DIM(0);
    if (!lengths || !(lengths->dims || lengths->is_static) || parts.value == 0 || parts.value > MOST_KNOWN_ITEMS)
        return BUILD(b, &op_split_items, (&(PartsAttrs){axis, squeeze}), x, lengths);
    int count;
    const Dim *sizes = build_read_dims(b, lengths, &count);
    Value **items = new_values(b, count);
    for (int i = 0; items && i < count; i++) {
        items[i] = squeeze ? build_index(b, x, axis, start) : build_slice(b, x, axis, start, sizes[i], 1);
        start = dim_add(start, sizes[i]);
    }
    builder_require_equal(b, start, extent_of(x, axis), "a split's sizes must add up to the axis");
    return build_container(b, FR_SEQUENCE, count, items);
}

Value *build_join_items(Builder *b, Value *sequence, int64_t axis, bool stack) {
    int count = 0;
    Value *const *items = known_items(b, sequence, &count);
    demand_item_rank(b, count ? NULL : sequence);
    const Fact *item = sequence ? sequence->fact.item : NULL;
    int along = item ? build_axis(b, axis, item->shape.rank + stack) : 0;
    if (items && count)
        return (stack ? build_stack : build_concat)(b, along, count, items);
    return BUILD(b, &op_join_items, (&(PartsAttrs){along, stack}), sequence);
}

Value *build_lookup_in(Builder *b, Value *keys, Value *table, Value *x) {
    Value *order = BUILD(b, &op_unique, &(UniqueAttrs){.sorted = true}, build_unsqueeze(b, keys, 1));
    Value *found = BUILD(b, &op_lookup, NULL, build_gather(b, keys, order, 0), x);
    Value *absent = build_flat(b, build_dim(b, FR_I64, count_of(keys)));
    Value *positions = build_concat(b, 0, VALUE_LIST(order, absent));
    return build_gather(b, table ? build_gather(b, table, positions, 0) : positions, found, 0);
}

Value *build_lookup(Builder *b, Value *keys, Value *x) {
    return build_lookup_in(b, keys, NULL, x);
}
