#include "arrays.h"

#include "dat.h"
#include "npy.h"
#include "npz.h"
#include "system.h"
#include "tensor_proto.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

void arrays_take(Arrays *arrays, Array array) {
    arrays->at = reallocate(arrays->at, (size_t)arrays->count + 1, sizeof array);
    arrays->at[arrays->count++] = array;
}

void arrays_free(Arrays *arrays) {
    for (int i = 0; i < arrays->count; i++) {
        free(arrays->at[i].name);
        free(arrays->at[i].refusal);
        fr_tensor_free(arrays->at[i].tensor);
    }
    free(arrays->at);
    *arrays = (Arrays){0};
}

static fr_status read_single(const Bytes *bytes, Arrays *arrays, fr_error *error) {
    Array array = {0};
    TRY(bytes_start_with(bytes, NPY_MAGIC)   ? npy_decode(bytes, &array, error)
        : bytes_start_with(bytes, DAT_MAGIC) ? dat_decode(bytes, &array.tensor, error)
                                             : tensor_proto_decode(bytes, &array.tensor, error));
    array.name = format_text("%s", "");
    arrays_take(arrays, array);
    return FR_OK;
}

fr_status arrays_read(const char *path, Arrays *arrays, fr_error *error) {
    Bytes bytes;
    TRY(read_file(path, &bytes, error));
    fr_status status =
        bytes_start_with(&bytes, "PK") ? npz_read(path, arrays, error) : read_single(&bytes, arrays, error);
    free(bytes.at);
    return status == FR_OK ? FR_OK : fail_within(error, path);
}

/* Containers nest three deep at most */
fr_status arrays_add_flattened(Arrays *arrays, const char *name, const fr_tensor *tensor, fr_error *error) {
    if (fr_tensor_type(tensor) <= FR_STRING) {
        fr_tensor *view;
        TRY(fr_tensor_broadcast(tensor, fr_tensor_rank(tensor), fr_tensor_shape(tensor), &view, error));
        arrays_take(arrays, (Array){.name = format_text("%s", name), .tensor = view});
    }
    for (int i = 0; i < fr_tensor_item_count(tensor); i++) {
        fr_tensor *item;
        TRY(fr_tensor_item(tensor, i, &item, error));
        char *item_name = format_text("%s/%d", name, i);
        fr_status status = arrays_add_flattened(arrays, item_name, item, error);
        free(item_name);
        fr_tensor_free(item);
        TRY(status);
    }
    return FR_OK;
}

static bool write_to_stream(void *stream, const void *bytes, size_t size) {
    return fwrite(bytes, 1, size, stream) == size;
}

static fr_status write_npy(const char *path, const void *tensor, fr_error *error) {
    FILE *stream = fopen(path, "wb");
    if (!stream)
        return fail(error, FR_FILE_ERROR, "%s", strerror(errno));
    fr_status status = npy_encode(tensor, write_to_stream, stream, error);
    if (fclose(stream) != 0 && status == FR_OK)
        return fail(error, FR_FILE_ERROR, "%s", strerror(errno));
    return status;
}

static fr_status write_npz(const char *path, const void *arrays, fr_error *error) {
    return npz_write(path, arrays, error);
}

fr_status arrays_write(const char *path, const Arrays *arrays, fr_error *error) {
    const char *suffix = strrchr(path, '.');
    if (!suffix || strcmp(suffix, ".npy") != 0)
        return write_whole_file(path, write_npz, arrays, error);
    if (arrays->count != 1)
        return fail(error, FR_INVALID_ARGUMENT, "%s can hold one array, not %d: save to an npz file, or use --select",
                    path, arrays->count);
    return write_whole_file(path, write_npy, arrays->at[0].tensor, error);
}

static fr_status retype(const fr_tensor *raw, fr_type type, fr_tensor **tensor, fr_error *error) {
    size_t size = fr_type_size(fr_tensor_type(raw));
    if (size == 2)
        type = FR_BF16; /* the only two-byte type that NumPy lacks */
    else if (size != fr_type_size(type) || type < FR_I4)
        return fail(error, FR_INVALID_INPUT, "the file does not say what type its %zu-byte elements have", size);
    return fr_tensor_restride(raw, 0, type, fr_tensor_rank(raw), fr_tensor_shape(raw), fr_tensor_strides(raw), tensor,
                              error);
}

fr_status array_as(const Array *array, fr_type type, fr_tensor **tensor, fr_error *error) {
    if (array->refusal)
        return fail(error, FR_INVALID_INPUT, "array '%s': %s", array->name, array->refusal);
    fr_tensor *retyped = NULL;
    if (array->is_raw)
        TRY(retype(array->tensor, type, &retyped, error));
    const fr_tensor *typed = retyped ? retyped : array->tensor;
    fr_status status = fr_tensor_convert(typed, type == FR_NO_TYPE ? fr_tensor_type(typed) : type, tensor, error);
    fr_tensor_free(retyped);
    return status;
}

fr_tensor **tensors_new(int count) {
    return allocate((size_t)count, sizeof(fr_tensor *));
}

void tensors_clear(fr_tensor **tensors, int count) {
    for (int i = 0; i < count; i++) {
        fr_tensor_free(tensors[i]);
        tensors[i] = NULL;
    }
}

void tensors_free(fr_tensor **tensors, int count) {
    tensors_clear(tensors, count);
    free(tensors);
}

char *shape_text(const fr_tensor *tensor, const char *separator) {
    Strings extents = {0};
    for (int axis = 0; axis < fr_tensor_rank(tensor); axis++)
        strings_take(&extents, format_text("%lld", (long long)fr_tensor_shape(tensor)[axis]));
    char *text = strings_join(&extents, separator);
    strings_free(&extents);
    return text;
}

bool type_is_real(fr_type type) {
    return (type >= FR_F16 && type <= FR_F64) || (type >= FR_F8E4M3FN && type <= FR_F4E2M1);
}
