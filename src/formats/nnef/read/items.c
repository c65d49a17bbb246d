#include "formats/nnef/read/items.h"

#include "formats/layers/indexing.h"
#include "formats/nnef/limits.h"
#include "graph/source.h"
#include "tensor/boxed.h"

#include <string.h>

const char *item_kind_name(Item item) {
    static const char *const names[] = {"nothing",  "an integer", "a real number", "a logical",
                                        "a string", "an array",   "a tuple",       "a tensor"};
    return names[item.kind];
}

static bool expect(Builder *b, bool holds, const char *wanted, Item item) {
    return BUILDER_CHECK(b, holds, "expected %s, not %s", wanted,
                         item.kind == ITEM_TENSOR ? fact_label(&item.tensor->fact).chars : item_kind_name(item));
}

static bool is_single_tensor(Item item) {
    return item.kind == ITEM_TENSOR && dim_is(count_of(item.tensor), 1);
}

static Value *as_integers(Builder *b, Value *x) {
    return type_is_float(type_of(x)) ? build_cast(b, x, FR_I64) : x;
}

Dim item_dim(Builder *b, Item item) {
    if (item.kind == ITEM_INTEGER || item.kind == ITEM_LOGICAL)
        return item.integer;
    if (item.kind == ITEM_REAL) {
        int64_t whole = scalar_cast((Scalar){.real = item.real}, FR_F64, FR_I64).integer;
        return expect(b, (double)whole == item.real, "an integer", item) ? DIM(whole) : DIM(1);
    }
    if (item.kind == ITEM_ARRAY && item.count == 1 && !item_is_list(item.at[0]))
        return item_dim(b, item.at[0]);
    return expect(b, is_single_tensor(item), "an integer", item) ? build_read_dim(b, as_integers(b, item.tensor))
                                                                 : DIM(1);
}

int64_t item_integer(Builder *b, Item item) {
    return lowering_demand_dim(b, item_dim(b, item), "it");
}

double item_real(Builder *b, Item item) {
    if (item.kind == ITEM_REAL)
        return item.real;
    if (item.kind == ITEM_INTEGER || item.kind == ITEM_LOGICAL)
        return (double)item_integer(b, item);
    Value *x = item.kind == ITEM_STRING ? NULL : item_tensor(b, item);
    if (!expect(b, x && dim_is(count_of(x), 1) && !type_is_boxed(type_of(x)), "a number", item))
        return 0;
    const Tensor *constant = lowering_demand(b, x, "it");
    return constant ? tensor_real(constant, 0) : 0;
}

const char *item_text(Builder *b, Item item) {
    if (item.kind == ITEM_STRING)
        return item.text;
    if (!expect(b, is_single_tensor(item) && type_of(item.tensor) == FR_STRING, "a string", item))
        return "";
    const Tensor *constant = lowering_demand(b, item.tensor, "it");
    return constant ? (*(const String *const *)constant->data)->chars : "";
}

Shape item_shape(Builder *b, Item item) {
    if (item.kind == ITEM_TENSOR)
        return build_read_shape(b, as_integers(b, item.tensor));
    Shape shape = {0};
    for (int i = 0; i < (item_is_list(item) ? item.count : 1) && !builder_failed(b); i++)
        shape_push(b, &shape, item_dim(b, item_is_list(item) ? item.at[i] : item));
    return shape;
}

Ints item_ints(Builder *b, Item item) {
    Shape shape = item_shape(b, item);
    Ints ints = {.count = shape.rank};
    for (int i = 0; i < shape.rank; i++)
        ints.at[i] = lowering_demand_dim(b, shape.at[i], "it");
    return ints;
}

Item item_list(Builder *b, Item item) {
    if (item_is_list(item))
        return item;
    Item *single = expect(b, item.kind == ITEM_TENSOR, "an array", item) ? builder_allocate(b, 1, sizeof item) : NULL;
    if (single)
        *single = item;
    return (Item){.kind = ITEM_ARRAY, .count = single != NULL, .at = single};
}

Item item_part(Builder *b, Item list, int64_t at) {
    if (list.kind == ITEM_TENSOR)
        return item_of_tensor(build_index(b, list.tensor, 0, dim_from_end(DIM(at), extent_of(list.tensor, 0))));
    bool sound = expect(b, item_is_list(list), "an array or a tuple", list) &&
                 BUILDER_CHECK(b, at >= 0 && at < list.count, "there is no item %lld in %s of %d", (long long)at,
                               item_kind_name(list), list.count);
    return sound ? list.at[at] : (Item){0};
}

/* Nested arrays as one tensor. */
typedef struct Literal {
    Builder *b;
    int rank;
    int64_t shape[FR_MAX_RANK];
    int64_t count; /* of the leaves that were visited */
    const Item **leaves;
} Literal;

static bool gather_leaves(Literal *literal, const Item *item, int axis) {
    bool is_regular = axis < literal->rank ? item_is_list(*item) && item->count == literal->shape[axis]
                                           : !item_is_list(*item) && item->kind != ITEM_NONE;
    if (!BUILDER_CHECK(literal->b, is_regular, "the rows of a tensor must have one length"))
        return false;
    if (axis == literal->rank)
        literal->leaves[literal->count++] = item;
    for (int i = 0; axis < literal->rank && i < item->count; i++)
        if (!gather_leaves(literal, &item->at[i], axis + 1))
            return false;
    return true;
}

static bool open_literal(Literal *literal, const Item *item) {
    int64_t count = 1;
    for (const Item *row = item; count && item_is_list(*row); row = row->at) {
        if (literal->rank == FR_MAX_RANK || (count *= row->count) > LIMIT_STEPS)
            return builder_fail(literal->b, FR_LIMIT_EXCEEDED, "a literal tensor has too many axes or elements");
        literal->shape[literal->rank++] = row->count;
    }
    literal->leaves = NEW_ARRAY(const Item *, count + 1);
    if (!literal->leaves)
        return builder_fail(literal->b, FR_OUT_OF_MEMORY, "out of host memory");
    return gather_leaves(literal, item, 0);
}

static fr_type own_type(const Item *leaf) {
    static const fr_type types[] = {
        [ITEM_INTEGER] = FR_I64, [ITEM_REAL] = FR_F32, [ITEM_LOGICAL] = FR_BOOL, [ITEM_STRING] = FR_STRING};
    return leaf->kind != ITEM_TENSOR ? types[leaf->kind] : leaf->quantization ? FR_F32 : type_of(leaf->tensor);
}

static fr_type wider_type(fr_type x, fr_type y) {
    if (x == FR_BOOL || y == FR_BOOL || !x)
        return x == FR_BOOL || !x ? y : x;
    if (type_is_float(x) != type_is_float(y))
        return type_is_float(x) ? x : y;
    if (x != y && type_size(x) == type_size(y) && type_is_float(x))
        return FR_F32;
    return type_size(x) > type_size(y) || (type_size(x) == type_size(y) && type_is_signed(x)) ? x : y;
}

static bool is_plain_leaf(const Item *leaf, fr_type type) {
    return leaf->kind != ITEM_TENSOR && (leaf->kind == ITEM_STRING) == (type == FR_STRING) &&
           (leaf->kind != ITEM_INTEGER || dim_is_constant(leaf->integer));
}

static Value *constant_of_leaves(const Literal *literal, fr_type type) {
    Builder *b = literal->b;
    Tensor tensor;
    Pool *pool = NULL;
    if (type == FR_STRING ? tensor_allocate_boxed(type, literal->rank, literal->shape, &tensor, &pool, b->error)
                          : tensor_allocate(type, literal->rank, literal->shape, &tensor, b->error))
        return NULL;
    for (int64_t i = 0; i < literal->count; i++) {
        const Item *leaf = literal->leaves[i];
        void *element = tensor_element(&tensor, i);
        if (leaf->kind == ITEM_REAL)
            element_set_real(type, element, leaf->real);
        else if (leaf->kind != ITEM_STRING)
            element_set_integer(type, element, leaf->integer.value);
        else if (!(*(const String **)element = string_new(pool, leaf->text, strlen(leaf->text))))
            builder_fail(b, FR_OUT_OF_MEMORY, "out of host memory");
    }
    Value *value = builder_tensor(b, &tensor);
    tensor_release(&tensor);
    return value;
}

static Value *stack_of_leaves(const Literal *literal, fr_type type) {
    Builder *b = literal->b;
    Value **parts = (Value **)builder_allocate(b, (size_t)literal->count, sizeof(Value *));
    for (int64_t i = 0; parts && i < literal->count; i++) {
        Item leaf = *literal->leaves[i];
        parts[i] =
            build_cast(b, leaf.kind == ITEM_INTEGER ? build_dim(b, FR_I64, leaf.integer) : item_tensor(b, leaf), type);
    }
    if (builder_failed(b) || !literal->rank)
        return parts ? parts[0] : NULL;
    Shape shape = shape_of_extents(literal->rank, literal->shape);
    for (int axis = 0; axis < rank_of(parts[0]); axis++)
        shape_push(b, &shape, extent_of(parts[0], axis));
    return build_reshape(b, build_stack(b, 0, (int)literal->count, parts), &shape);
}

static Value *build_literal(const Literal *literal, fr_type type) {
    fr_type widest = FR_NO_TYPE;
    for (int64_t i = 0; i < literal->count; i++)
        widest = wider_type(widest, own_type(literal->leaves[i]));
    if (!type || type_is_boxed(type) || type == FR_Q4_0)
        type = widest ? widest : FR_F32;
    bool is_plain = true;
    for (int64_t i = 0; i < literal->count; i++)
        is_plain &= is_plain_leaf(literal->leaves[i], type) && (type == FR_STRING || !type_is_boxed(type));
    return is_plain ? constant_of_leaves(literal, type) : stack_of_leaves(literal, type);
}

Value *item_stored(Builder *b, Item item, fr_type type) {
    if (!expect(b, item.kind != ITEM_NONE, "a tensor", item))
        return NULL;
    if (item.kind == ITEM_TENSOR)
        return builder_capture(b, item.tensor);
    Literal literal = {.b = b};
    Value *value = open_literal(&literal, &item) ? build_literal(&literal, type) : NULL;
    memory_free((void *)literal.leaves);
    return value;
}

Value *item_tensor(Builder *b, Item item) {
    Value *x = item_stored(b, item, FR_NO_TYPE);
    if (item.kind != ITEM_TENSOR || !item.quantization)
        return x;
    return BUILD(b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32}, x,
                 build_extended(b, item.quantization->scale, rank_of(x)),
                 build_extended(b, item.quantization->zero, rank_of(x)));
}

/* How firmly an operand holds to its type. Extents and truth values give way to any float. */
static int firmness(Item item, const Value *x) {
    if (type_of(x) == FR_BOOL)
        return 0;
    if (x->dims)
        return item.kind == ITEM_TENSOR ? 2 : 1;
    return item.kind != ITEM_TENSOR ? 3 : x->is_static ? 4 : 5;
}

void items_unify(Builder *b, int count, const Item *items, Value **tensors) {
    fr_type type = FR_NO_TYPE;
    int firmest = -1;
    for (int i = 0; i < count; i++) {
        tensors[i] = item_tensor(b, items[i]);
        int own = tensors[i] ? firmness(items[i], tensors[i]) : -1;
        if (own >= firmest)
            type = wider_type(own > firmest ? FR_NO_TYPE : type, type_of(tensors[i]));
        firmest = own > firmest ? own : firmest;
    }
    for (int i = 0; i < count; i++)
        tensors[i] = build_cast(b, items[i].kind == ITEM_TENSOR ? tensors[i] : item_stored(b, items[i], type), type);
}

Value *build_extended(Builder *b, Value *x, int rank) {
    Shape shape = shape_of(x);
    while (shape.rank && shape.rank < rank)
        shape.at[shape.rank++] = DIM(1);
    return build_reshape(b, x, &shape);
}
