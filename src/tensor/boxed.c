#include "tensor/boxed.h"

#include <string.h>

const String *string_new(Pool *pool, const char *chars, size_t length) {
    String *string = length < PTRDIFF_MAX ? pool_zeroed(pool, 1, sizeof(String) + length + 1) : NULL;
    if (string && length) {
        string->length = length;
        memcpy(string->chars, chars, length);
    }
    return string;
}

typedef struct Room {
    const Pool *pool; /* whose user alone may write there */
    int used, capacity;
} Room;

Items *items_new(Pool *pool, int count) {
    Items *items = count >= 0 ? pool_zeroed(pool, 1, sizeof *items) : NULL;
    if (!items)
        return NULL;
    *items = (Items){.count = count, .at = pool_zeroed(pool, (size_t)count, sizeof(Tensor))};
    return items->at ? items : NULL;
}

Items *items_grown(Pool *pool, const Items *items) {
    Room *room = items->room;
    Items *grown;
    if (room && room->pool == pool && room->used == items->count && room->used < room->capacity) {
        grown = pool_copy(pool, items, sizeof *items);
    } else {
        room = items->count < INT32_MAX / 2 ? pool_zeroed(pool, 1, sizeof *room) : NULL;
        grown = room ? items_new(pool, 2 * items->count + 1) : NULL;
        if (grown) {
            *room = (Room){.pool = pool, .capacity = grown->count};
            memcpy(grown->at, items->at, (size_t)items->count * sizeof(Tensor));
            grown->room = room;
        }
    }
    if (grown)
        room->used = grown->count = items->count + 1;
    return grown;
}

static fr_status copy_object(fr_type type, const void **object, Pool *pool, fr_error *error) {
    if (type == FR_STRING) {
        const String *string = *object;
        *object = string_new(pool, string->chars, string->length);
        return *object ? FR_OK : fail_memory(error);
    }
    const Items *items = *object;
    Items *copy = items_new(pool, items->count);
    if (!copy)
        return fail_memory(error);
    *object = copy;
    for (int i = 0; i < items->count; i++)
        TRY(tensor_copy_to_pool(&items->at[i], pool, true, &copy->at[i], error));
    return FR_OK;
}

/* Points each element of a dense boxed tensor at a copy of its object. */
static fr_status copy_objects(const Tensor *tensor, Pool *pool, fr_error *error) {
    const void **objects = tensor->data;
    for (int64_t i = 0, count = tensor_count(tensor); i < count; i++)
        if (objects[i])
            TRY(copy_object(tensor->type, &objects[i], pool, error));
    return FR_OK;
}

fr_status tensor_copy_to_pool(const Tensor *from, Pool *pool, bool deep, Tensor *to, fr_error *error) {
    size_t bytes;
    TRY(tensor_measure(from->type, from->rank, from->shape, &bytes, error));
    Tensor copy = tensor_over(from->type, from->rank, from->shape, pool_zeroed(pool, 1, bytes));
    if (!copy.data)
        return fail_memory(error);
    tensor_copy(&copy, from);
    if (deep && type_is_boxed(copy.type))
        TRY(copy_objects(&copy, pool, error));
    *to = copy;
    return FR_OK;
}

static void release_pool(void *pool) {
    pool_free(pool);
    memory_free(pool);
}

fr_status tensor_allocate_boxed(fr_type type, int rank, const int64_t *shape, Tensor *tensor, Pool **pool,
                                fr_error *error) {
    size_t bytes;
    TRY(tensor_measure(type, rank, shape, &bytes, error));
    Pool *owned = NEW(Pool);
    if (!owned)
        return fail_memory(error);
    Buffer *buffer = NULL;
    void *elements = pool_zeroed(owned, 1, bytes);
    fr_status status =
        elements ? buffer_borrow(elements, bytes, release_pool, owned, &buffer, error) : fail_memory(error);
    if (status != FR_OK) {
        release_pool(owned);
        return status;
    }
    *tensor = tensor_over(type, rank, shape, NULL);
    tensor_place(tensor, buffer, 0);
    *pool = owned;
    return FR_OK;
}

fr_status tensor_clone(const Tensor *from, Tensor *to, fr_error *error) {
    Tensor copy;
    Pool *pool = NULL;
    TRY(type_is_boxed(from->type) ? tensor_allocate_boxed(from->type, from->rank, from->shape, &copy, &pool, error)
                                  : tensor_allocate(from->type, from->rank, from->shape, &copy, error));
    tensor_copy(&copy, from);
    fr_status status = pool ? copy_objects(&copy, pool, error) : FR_OK;
    if (status == FR_OK)
        *to = copy;
    else
        tensor_release(&copy);
    return status;
}
