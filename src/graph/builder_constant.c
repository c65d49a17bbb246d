/* Constants. Small ones with the same contents, and large ones over the same memory, are one value. */
#include "graph/builder_state.h"
#include "graph/source.h"
#include "tensor/boxed.h"

#include <string.h>

enum { MERGED_BYTES = MAX_SYMBOLIC_ELEMENTS * sizeof(int64_t) };

typedef struct ConstantKey {
    int64_t type, rank, place;
    int64_t shape[FR_MAX_RANK];
    int64_t rest[MAX_SYMBOLIC_ELEMENTS]; /* the contents, or with a `place`, the strides */
} ConstantKey;

/* Returns the key's size, or 0 if the tensor is not to be merged. */
static size_t make_key(const Tensor *tensor, ConstantKey *key) {
    bool by_contents = tensor_is_dense(tensor) && tensor_bytes(tensor) <= MERGED_BYTES;
    size_t extent_bytes = (size_t)tensor->rank * sizeof(int64_t);
    size_t rest_bytes = by_contents ? tensor_bytes(tensor) : extent_bytes;
    if (type_is_boxed(tensor->type) || (!by_contents && !tensor->buffer))
        return 0;
    *key = (ConstantKey){.type = tensor->type, .rank = tensor->rank, .place = by_contents ? 0 : (intptr_t)tensor->data};
    memcpy(key->shape, tensor->shape, extent_bytes);
    if (rest_bytes)
        memcpy(key->rest, by_contents ? tensor->data : tensor->strides, rest_bytes);
    return offsetof(ConstantKey, rest) + rest_bytes;
}

static const Dim *dims_of_tensor(Builder *b, const Fact *fact, const Tensor *tensor) {
    Dim dims[MAX_SYMBOLIC_ELEMENTS];
    int count = fact_symbolic_count(fact);
    for (int i = 0; i < count; i++) {
        dims[i] = DIM(tensor_integer(tensor, i));
        if (tensor->type == FR_U64 && dims[i].value < 0)
            return NULL;
    }
    return count < 0 ? NULL : builder_copy_dims(b, fact, dims);
}

Fact fact_of_tensor(const Tensor *tensor, Fact *item) {
    Fact fact = {tensor->type, shape_of_extents(tensor->rank, tensor->shape), NULL};
    bool has_items = (tensor->type == FR_SEQUENCE || tensor->type == FR_OPTIONAL) && tensor_count(tensor);
    const Items *items = has_items ? *(const Items *const *)tensor->data : NULL;
    if (items && items->count) {
        *item = (Fact){.type = items->at[0].type, .shape.rank = items->at[0].rank};
        for (int axis = 0; axis < item->shape.rank; axis++)
            item->shape.at[axis] = DIM(-1);
        fact.item = item;
    }
    return fact;
}

static Value *new_constant(Builder *b, const Tensor *tensor, const Fact *item) {
    Fact found, fact = fact_of_tensor(tensor, &found);
    fact.item = item ? item : fact.item;
    Tensor *kept = builder_allocate(b, 1, sizeof *kept);
    Value *value = builder_value(b, VALUE_CONSTANT, &fact);
    /* A compiled graph's small constants are still read, so they must not lie in a file. */
    bool copies =
        !tensor->buffer || (buffer_is_mapped(tensor->buffer) && tensor_count(tensor) <= MAX_SYMBOLIC_ELEMENTS);
    if (!value || (copies && tensor_clone(tensor, kept, b->error) != FR_OK))
        return NULL;
    if (!copies)
        *kept = tensor_retain(tensor);
    value->constant = kept;
    value->is_static = true;
    value->dims = dims_of_tensor(b, &fact, kept);
    for (int axis = 0; axis < kept->rank; axis++)
        value->layout.strides[axis] = DIM(kept->strides[axis]);
    return builder_failed(b) ? NULL : value;
}

/* A lowering copies each such constant once, however many branches and trips name it. */
static Value *aligned_constant(Builder *b, const Tensor *stored, size_t bytes) {
    Map *copies = b->lowering ? &b->lowering->aligned : NULL;
    uintptr_t key[] = {(uintptr_t)stored->data, bytes};
    Buffer *copy = copies ? buffer_retain(map_get(copies, key, sizeof key)) : NULL;
    if (!copy) {
        if (buffer_allocate(bytes, &copy, b->error) != FR_OK)
            return NULL;
        buffer_read(copy->host, stored->buffer, (size_t)stored->offset, bytes);
        if (copies && map_put(copies, key, sizeof key, copy))
            buffer_retain(copy);
        else if (copies)
            builder_fail_memory(b);
    }
    Tensor aligned = *stored;
    tensor_place(&aligned, copy, 0);
    Value *value = builder_tensor(b, &aligned);
    buffer_release(copy);
    return value;
}

Value *builder_tensor_like(Builder *b, const Tensor *tensor, const Fact *item) {
    size_t bytes;
    if (builder_failed(b) || tensor_measure(tensor->type, tensor->rank, tensor->shape, &bytes, b->error) != FR_OK)
        return NULL;
    if (bytes && !tensor->data)
        return builder_fail(b, FR_INVALID_ARGUMENT, "a constant must be in host memory");
    if (tensor->buffer && !tensor_is_aligned(tensor))
        return aligned_constant(b, tensor, bytes);
    ConstantKey key;
    size_t key_size = make_key(tensor, &key);
    Value *value = key_size ? map_get(&b->state->constants, &key, key_size) : NULL;
    if (value)
        return value;
    value = new_constant(b, tensor, item);
    return value && (!key_size || map_put(&b->state->constants, &key, key_size, value)) ? value
                                                                                        : builder_fail_memory(b);
}

Value *builder_tensor(Builder *b, const Tensor *tensor) {
    return builder_tensor_like(b, tensor, NULL);
}
