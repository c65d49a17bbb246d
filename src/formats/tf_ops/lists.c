#include "formats/tf_ops/lists.h"

#include "formats/tf_ops/indexing.h"

/* Writes at known positions wait in a chain, newest first, so that an unrolled loop copies each item once. */
typedef struct TfWrite {
    const struct TfWrite *earlier;
    int64_t index;
    Value *item;
} TfWrite;

enum { LONGEST_WAITING_LIST = 4096 };

static Dim list_length(const TfValue *list) {
    return extent_of(list->kind == TF_RAGGED_LIST ? list->second : list->tensor, 0);
}

static TfValue with_contents(const TfValue *list, TfKind kind, Value *tensor, Value *lengths) {
    return (TfValue){.kind = kind, tensor, lengths, .grows = list->grows};
}

static TfValue zero_items(Builder *b, const TfValue *list, const Value *like, int first_axis) {
    Shape shape = tf_shape_of_rows(b, list_length(list), like, first_axis);
    return with_contents(list, TF_LIST, build_full(b, type_of(like), &shape, 0), NULL);
}

/* The items of a blank list become empty, and otherwise like `joined`. */
static TfValue as_ragged(Builder *b, const TfValue *list, const Value *joined) {
    if (list->kind == TF_RAGGED_LIST)
        return *list;
    bool blank = list->kind == TF_BLANK_LIST;
    Shape empty = tf_shape_of_rows(b, DIM(0), joined, 1);
    Value *length = build_dim(b, FR_I64, blank ? DIM(0) : extent_of(list->tensor, 1));
    return with_contents(list, TF_RAGGED_LIST,
                         blank ? build_full(b, type_of(joined), &empty, 0) : build_merge_axes(b, list->tensor, 0, 2),
                         build_broadcast(b, length, SHAPE(list_length(list))));
}

TfValue tf_list_in_form(Builder *b, TfValue list, const TfValue *like) {
    if (like->kind == TF_RAGGED_LIST)
        return as_ragged(b, &list, like->tensor);
    return like->kind == TF_LIST && list.kind == TF_BLANK_LIST ? zero_items(b, &list, like->tensor, 1) : list;
}

static Dim ragged_start(Builder *b, const TfValue *list, Dim index) {
    return build_read_dim(b, build_reduce_axis(b, REDUCE_SUM, build_slice(b, list->second, 0, DIM(0), index, 1), 0));
}

static Value *stored_item(Builder *b, const TfValue *list, Value *index) {
    if (list->kind == TF_BLANK_LIST)
        return builder_fail(b, FR_UNSUPPORTED, "an item of unknown shape is read before it is written");
    if (list->kind == TF_LIST)
        return index && index->dims ? build_index(b, list->tensor, 0, index->dims[0])
                                    : build_gather(b, list->tensor, index, 0);
    Dim length = build_read_dim(b, build_gather(b, list->second, index, 0));
    return build_slice(b, list->tensor, 0, ragged_start(b, list, build_read_dim(b, index)), length, 1);
}

static TfValue list_of_items(TfSession *session, Builder *b, const TfValue *list, int count, Value *const *items) {
    Dim *lengths = TF_ARRAY(session, Dim, count);
    bool regular = true;
    for (int i = 0; lengths && i < count; i++) {
        lengths[i] = extent_of(items[i], 0);
        regular &= dim_same(lengths[i], lengths[0]);
    }
    if (regular)
        return with_contents(list, TF_LIST, build_stack(b, 0, count, items), NULL);
    return with_contents(list, TF_RAGGED_LIST, build_concat(b, 0, count, items), build_dims(b, FR_I64, count, lengths));
}

TfValue tf_list_settled(TfSession *session, Builder *b, TfValue list) {
    if (!list.writes)
        return list;
    int count = (int)list_length(&list).value;
    Value **items = tf_session_count(session, b, count) ? TF_ARRAY(session, Value *, count) : NULL;
    if (!items)
        return (TfValue){0};
    for (const TfWrite *write = list.writes; write; write = write->earlier)
        items[write->index] = items[write->index] ? items[write->index] : write->item;
    TfValue base = list.kind == TF_BLANK_LIST ? zero_items(b, &list, list.writes->item, 0) : list;
    for (int i = 0; i < count; i++)
        items[i] = items[i] ? items[i] : stored_item(b, &base, build_integer(b, FR_I32, i));
    return list_of_items(session, b, &list, count, items);
}

static TfValue resized(Builder *b, TfValue list, Dim length) {
    Value **per_item = list.kind == TF_RAGGED_LIST ? &list.second : &list.tensor;
    if (!dim_same(length, list_length(&list)))
        *per_item = build_pad_axis(b, *per_item, 0, DIM(0), dim_sub(length, list_length(&list)), NULL);
    return list;
}

/* The position if it is known and the list's length is too, or else -1. */
static int64_t known_position(Builder *b, const TfValue *list, Value *index) {
    const Tensor *position = builder_constant(b, index);
    Dim length = list_length(list);
    bool known = position && type_is_integer(position->type) && dim_is_constant(length) &&
                 length.value <= LONGEST_WAITING_LIST && tensor_integer(position, 0) < LONGEST_WAITING_LIST;
    return known ? tensor_integer(position, 0) : -1;
}

static TfValue write_ragged(Builder *b, const TfValue *list, Value *index, Value *item) {
    Dim start = ragged_start(b, list, build_read_dim(b, index));
    Dim end = dim_add(start, build_read_dim(b, build_gather(b, list->second, index, 0)));
    Value *head = build_slice(b, list->tensor, 0, DIM(0), start, 1);
    Value *tail = build_slice(b, list->tensor, 0, end, dim_sub(extent_of(list->tensor, 0), end), 1);
    Value *length = build_dim(b, FR_I64, extent_of(item, 0));
    return with_contents(list, TF_RAGGED_LIST, build_concat(b, 0, VALUE_LIST(head, item, tail)),
                         tf_build_scatter_rows(b, list->second, index, length, SCATTER_REPLACE));
}

static TfValue written(const TfCall *c, TfValue list, Value *index, Value *item) {
    Builder *b = c->b;
    index = build_scalar(b, index);
    int64_t position = known_position(b, &list, index);
    if (position < 0)
        list = tf_list_settled(c->session, b, list);
    if (list.grows)
        list = resized(b, list, dim_max(list_length(&list), dim_add(build_read_dim(b, index), DIM(1))));
    TfWrite *write = position >= 0 && position < list_length(&list).value ? TF_ARRAY(c->session, TfWrite, 1) : NULL;
    if (write) {
        *write = (TfWrite){list.writes, position, item};
        list.writes = write;
        return list;
    }
    list = list.kind == TF_BLANK_LIST && !list.writes ? zero_items(b, &list, item, 0)
                                                      : tf_list_settled(c->session, b, list);
    if (list.kind == TF_LIST && (rank_of(item) == 0 || dim_same(extent_of(item, 0), extent_of(list.tensor, 1))))
        return with_contents(&list, TF_LIST, tf_build_scatter_rows(b, list.tensor, index, item, SCATTER_REPLACE), NULL);
    list = as_ragged(b, &list, item);
    return write_ragged(b, &list, index, item);
}

static Value *read_item(const TfCall *c, TfValue list, Value *index) {
    index = build_scalar(c->b, index);
    int64_t position = known_position(c->b, &list, index);
    for (const TfWrite *write = list.writes; write; write = write->earlier)
        if (write->index == position)
            return write->item;
    list = tf_list_settled(c->session, c->b, list);
    return stored_item(c->b, &list, index);
}

static Value *stacked(const TfCall *c, TfValue list) {
    list = tf_list_settled(c->session, c->b, list);
    if (list.kind == TF_BLANK_LIST && !dim_is(list_length(&list), 0))
        return stored_item(c->b, &list, NULL);
    if (list.kind != TF_RAGGED_LIST)
        return list.tensor;
    Dim count = list_length(&list);
    return build_split_axis(c->b, list.tensor, 0, count, dim_div(extent_of(list.tensor, 0), dim_max(count, DIM(1))));
}

/* 0, 1, 2, ... */
static bool counts_up(Builder *b, Value *indices) {
    const Tensor *known = rank_of(indices) == 1 ? builder_constant(b, indices) : NULL;
    for (int64_t i = 0; known && i < tensor_count(known); i++)
        if (!type_is_integer(known->type) || tensor_integer(known, i) != i)
            return false;
    return known || (rank_of(indices) == 1 && value_made_by(indices, &op_iota));
}

/* TensorArray operators take a handle first and the contents, their "flow", last. TensorList ones take the list first.
 * Their other operands are in the same places. */
enum { LIST, ARRAY };

static TfValue list_operand(const TfCall *c) {
    const TfValue *list = &c->args[c->mode == ARRAY ? c->input_count - 1 : 0];
    return BUILDER_CHECK(c->b, tf_is_list(list), "it takes a tensor list") ? *list : (TfValue){.kind = TF_BLANK_LIST};
}

static TfValue new_list(const TfCall *c, Dim length, Shape item, bool item_known, const char *type_attr) {
    Shape shape = {1, {length}};
    for (int axis = 0; axis < item.rank; axis++)
        item_known &= dim_lowest(item.at[axis]) >= 0;
    for (int axis = 0; item_known && axis < item.rank; axis++)
        shape_push(c->b, &shape, item.at[axis]);
    return (TfValue){.kind = item_known ? TF_LIST : TF_BLANK_LIST,
                     build_full(c->b, tf_type(c, type_attr, FR_F32), &shape, 0)};
}

static void new_array(TfCall *c) {
    const TfAttr *declared = tf_attr(c->attrs, "element_shape");
    bool known = declared->name && declared->integers.count >= 0 && declared->integers.count < FR_MAX_RANK;
    Shape item = shape_of_extents(known ? declared->integers.count : 0, declared->integers.at);
    c->out[0] = build_integer(c->b, FR_I32, 0);
    c->results[1] = new_list(c, build_read_dim(c->b, c->in[0]), item, known, "dtype");
    c->results[1].grows = tf_int(c, "dynamic_size", 0);
}

/* With `variant` it starts empty. An unknown rank is written as the scalar -1. */
static void reserve(TfCall *c) {
    c->results[0] = new_list(c, c->mode ? DIM(0) : build_read_dim(c->b, c->in[1]), build_read_shape(c->b, c->in[0]),
                             rank_of(c->in[0]) == 1, "element_dtype");
}

static void from_tensor(TfCall *c) {
    if (check_rank_between(c->b, c->in[0], 1, FR_MAX_RANK, "the tensor"))
        c->results[0] = (TfValue){.kind = TF_LIST, c->in[0]};
}

static void get_item(TfCall *c) {
    c->out[0] = read_item(c, list_operand(c), c->in[1]);
}

static void set_item(TfCall *c) {
    TfValue list = list_operand(c);
    list.grows |= tf_int(c, "resize_if_index_out_of_bounds", 0) != 0;
    c->results[0] = written(c, list, c->in[1], c->in[2]);
}

static void push_back(TfCall *c) {
    TfValue list = list_operand(c);
    list.grows = true;
    c->results[0] = written(c, list, build_dim(c->b, FR_I32, list_length(&list)), c->in[1]);
}

static void resize_list(TfCall *c) {
    TfValue list = tf_list_settled(c->session, c->b, list_operand(c));
    c->results[0] = resized(c->b, list, build_read_dim(c->b, c->in[1]));
}

static void length(TfCall *c) {
    TfValue list = list_operand(c);
    c->out[0] = build_dim(c->b, FR_I32, list_length(&list));
}

static void stack(TfCall *c) {
    c->out[0] = stacked(c, list_operand(c));
}

static void gather(TfCall *c) {
    Value *items = stacked(c, list_operand(c));
    c->out[0] = counts_up(c->b, c->in[1]) ? build_slice(c->b, items, 0, DIM(0), count_of(c->in[1]), 1)
                                          : build_gather(c->b, items, c->in[1], 0);
}

static void scatter(TfCall *c) {
    Builder *b = c->b;
    TfValue list = tf_list_settled(c->session, b, list_operand(c)),
            rows = with_contents(&list, TF_LIST, c->in[2], NULL);
    bool in_order = counts_up(b, c->in[1]);
    if (list.grows) {
        Dim reach = in_order ? count_of(c->in[1])
                             : dim_add(build_read_dim(b, build_reduce_axis(b, REDUCE_MAX, c->in[1], 0)), DIM(1));
        list = resized(b, list, dim_max(list_length(&list), reach));
    }
    if (!in_order || !dim_same(count_of(c->in[1]), list_length(&list)))
        rows.tensor =
            tf_build_scatter_rows(b, stacked(c, tf_list_in_form(b, list, &rows)), c->in[1], c->in[2], SCATTER_REPLACE);
    c->results[0] = rows;
}

static void scatter_into_list(TfCall *c) {
    Value *items = c->in[1];
    c->in[1] = c->in[2];
    c->in[2] = items;
    scatter(c);
}

static void concat(TfCall *c) {
    TfValue list = tf_list_settled(c->session, c->b, list_operand(c));
    if (list.kind == TF_BLANK_LIST)
        stored_item(c->b, &list, NULL);
    list = as_ragged(c->b, &list, NULL);
    c->out[0] = list.tensor;
    c->out[1] = list.second;
}

static void split_into_array(TfCall *c) {
    TfValue list = list_operand(c);
    c->results[0] = with_contents(&list, TF_RAGGED_LIST, c->in[1], build_cast(c->b, c->in[2], FR_I64));
}

static void split_into_list(TfCall *c) {
    c->results[0] = with_contents(&(TfValue){0}, TF_RAGGED_LIST, c->in[0], build_cast(c->b, c->in[2], FR_I64));
}

const TfOperator tf_list_ops[] = {
    TF_OP("EmptyTensorList", reserve, 2, true),
    TF_OP("TensorArrayConcatV3", concat, 2, ARRAY, TF_ANY_VALUES, "value lengths"),
    TF_OP("TensorArrayGatherV3", gather, 3, ARRAY, TF_ANY_VALUES),
    TF_OP("TensorArrayReadV3", get_item, 3, ARRAY, TF_ANY_VALUES),
    TF_OP("TensorArrayScatterV3", scatter, 4, ARRAY, TF_ANY_VALUES),
    TF_OP("TensorArraySizeV3", length, 2, ARRAY, TF_ANY_VALUES),
    TF_OP("TensorArraySplitV3", split_into_array, 4, ARRAY, TF_ANY_VALUES),
    TF_OP("TensorArrayV3", new_array, 1, .outputs = "handle flow"),
    TF_OP("TensorArrayWriteV3", set_item, 4, ARRAY, TF_ANY_VALUES),
    TF_OP("TensorListConcatV2", concat, 1, LIST, TF_ANY_VALUES, "tensor lengths"),
    TF_OP("TensorListFromTensor", from_tensor, 1),
    TF_OP("TensorListGather", gather, 2, LIST, TF_ANY_VALUES),
    TF_OP("TensorListGetItem", get_item, 2, LIST, TF_ANY_VALUES),
    TF_OP("TensorListLength", length, 1, LIST, TF_ANY_VALUES),
    TF_OP("TensorListPushBack", push_back, 2, LIST, TF_ANY_VALUES),
    TF_OP("TensorListReserve", reserve, 2, false),
    TF_OP("TensorListResize", resize_list, 2, LIST, TF_ANY_VALUES),
    TF_OP("TensorListScatterIntoExistingList", scatter_into_list, 3, LIST, TF_ANY_VALUES),
    TF_OP("TensorListSetItem", set_item, 3, LIST, TF_ANY_VALUES),
    TF_OP("TensorListSplit", split_into_list, 3),
    TF_OP("TensorListStack", stack, 1, LIST, TF_ANY_VALUES),
    {0},
};
