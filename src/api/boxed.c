/* Strings and containers. */
#include "tensor/boxed.h"
#include "api/handles.h"

#include <string.h>

static fr_status adopt_if_filled(fr_status status, Tensor *core, fr_tensor **tensor, fr_error *error) {
    if (status == FR_OK)
        return api_tensor_adopt(core, NULL, tensor, error);
    tensor_release(core);
    return status;
}

static fr_status fill_strings(const Tensor *core, Pool *pool, const char *const *strings, const size_t *lengths,
                              fr_error *error) {
    const String **elements = core->data;
    for (int64_t i = 0; i < tensor_count(core); i++) {
        if (!strings || !strings[i])
            return fail(error, FR_INVALID_ARGUMENT, "string %lld is NULL", (long long)i);
        if (!(elements[i] = string_new(pool, strings[i], lengths ? lengths[i] : strlen(strings[i]))))
            return fail_memory(error);
    }
    return FR_OK;
}

fr_status fr_tensor_new_strings(int rank, const int64_t *shape, const char *const *strings, const size_t *lengths,
                                fr_tensor **tensor, fr_error *error) {
    ENTER_STORING(tensor);
    REQUIRE(shape || rank == 0);
    Tensor core;
    Pool *pool;
    TRY(tensor_allocate_boxed(FR_STRING, rank, shape, &core, &pool, error));
    return adopt_if_filled(fill_strings(&core, pool, strings, lengths, error), &core, tensor, error);
}

const char *fr_tensor_string(const fr_tensor *tensor, int64_t index, size_t *length) {
    if (fr_tensor_type(tensor) != FR_STRING || index < 0 || index >= tensor_count(&tensor->core))
        return NULL;
    const String *string = *(const String **)tensor_element(&tensor->core, index);
    if (length)
        *length = string->length;
    return string->chars;
}

static bool is_container(fr_type type) {
    return type == FR_SEQUENCE || type == FR_OPTIONAL || type == FR_MAP;
}

static fr_status check_items(fr_type type, int count, const fr_tensor *const *items, fr_error *error) {
    for (int i = 0; i < count; i++) {
        if (!items[i] || items[i]->device)
            return fail(error, FR_INVALID_ARGUMENT, "item %d is not a tensor on the host", i);
        /* An optional may hold a sequence, and a sequence maps: that bounds the nesting. */
        fr_type item = items[i]->core.type;
        if (is_container(item) && (type == FR_MAP || item == type || item == FR_OPTIONAL))
            return fail(error, FR_INVALID_INPUT, "a %s cannot hold a %s", type_name(type), type_name(item));
        if (type == FR_SEQUENCE && item != items[0]->core.type)
            return fail(error, FR_INVALID_INPUT, "a sequence holds one type, not both %s and %s",
                        type_name(items[0]->core.type), type_name(item));
    }
    if (type == FR_OPTIONAL && count > 1)
        return fail(error, FR_INVALID_INPUT, "an optional holds one item or none, not %d", count);
    if (type == FR_MAP &&
        (count != 2 || items[0]->core.rank != 1 || !tensor_same_shape(&items[0]->core, &items[1]->core)))
        return fail(error, FR_INVALID_INPUT, "a map holds two vectors of one length: its keys and its values");
    return FR_OK;
}

static fr_status fill_items(const Tensor *core, Pool *pool, int count, const fr_tensor *const *items, fr_error *error) {
    Items *box = items_new(pool, count);
    if (!box)
        return fail_memory(error);
    *(const Items **)core->data = box;
    for (int i = 0; i < count; i++)
        TRY(tensor_copy_to_pool(&items[i]->core, pool, true, &box->at[i], error));
    return FR_OK;
}

fr_status fr_tensor_new_container(fr_type type, int count, const fr_tensor *const *items, fr_tensor **tensor,
                                  fr_error *error) {
    ENTER_STORING(tensor);
    REQUIRE(is_container(type));
    REQUIRE(count == 0 || (count > 0 && items));
    TRY(check_items(type, count, items, error));
    Tensor core;
    Pool *pool;
    TRY(tensor_allocate_boxed(type, 0, NULL, &core, &pool, error));
    return adopt_if_filled(fill_items(&core, pool, count, items, error), &core, tensor, error);
}

static const Items *items_of(const fr_tensor *tensor) {
    return *(const Items **)tensor->core.data;
}

int fr_tensor_item_count(const fr_tensor *tensor) {
    return is_container(fr_tensor_type(tensor)) ? items_of(tensor)->count : 0;
}

fr_status fr_tensor_item(const fr_tensor *tensor, int index, fr_tensor **item, fr_error *error) {
    ENTER_STORING(item);
    REQUIRE(index >= 0 && index < fr_tensor_item_count(tensor));
    return api_tensor_view(tensor, &items_of(tensor)->at[index], item, error);
}
