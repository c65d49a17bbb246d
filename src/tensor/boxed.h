/* Elements that are pointers to immutable objects. Views, copies and gathers move the pointers alone, so an object
 * must outlive the run: it belongs to a constant's buffer, an input's buffer or the run's pool. */
#pragma once

#include "base/memory.h"
#include "tensor/tensor.h"

/* An FR_STRING element is a `const String *`. */
typedef struct String {
    size_t length;
    char chars[]; /* terminated */
} String;

/* An FR_SEQUENCE, FR_OPTIONAL or FR_MAP value is a scalar tensor whose element is a `const Items *`. */
typedef struct Items {
    int count;
    Tensor *at;        /* dense, on the host, with no buffer: their data lives as long as this object */
    struct Room *room; /* if `at` is the start of an array that longer lists may share */
} Items;

/* Each returns NULL if out of memory. */
const String *string_new(Pool *pool, const char *chars, size_t length);
Items *items_new(Pool *pool, int count);

/* `items` and one more, for the caller to fill in. A chain of these in one pool takes linear time and memory. */
Items *items_grown(Pool *pool, const Items *items);

/* A dense copy in the pool. With `deep`, the objects that its elements point to are copied there too. */
fr_status tensor_copy_to_pool(const Tensor *from, Pool *pool, bool deep, Tensor *to, fr_error *error);

/* A tensor of a boxed type whose buffer owns `*pool`, from which the caller then fills in every element. */
fr_status tensor_allocate_boxed(fr_type type, int rank, const int64_t *shape, Tensor *tensor, Pool **pool,
                                fr_error *error);

/* A dense host copy of any type that depends on nothing else. */
fr_status tensor_clone(const Tensor *from, Tensor *to, fr_error *error);
