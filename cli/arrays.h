/* Named tensors, and the files that hold them. */
#pragma once

#include "support.h"

typedef struct Array {
    char *name;
    fr_tensor *tensor;
    bool is_raw;   /* saved as untyped bytes, as NumPy does with ml_dtypes: the tensor is unsigned, of that width */
    char *refusal; /* why an entry of an npz has no tensor, which matters only if it is asked for */
} Array;

typedef struct Arrays {
    Array *at;
    int count;
} Arrays;

void arrays_take(Arrays *arrays, Array array);
void arrays_free(Arrays *arrays);

/* Adds the arrays of an npz, npy, NNEF tensor or TensorProto file. Those that have no name get "". */
fr_status arrays_read(const char *path, Arrays *arrays, fr_error *error);

/* Adds a tensor under `name`, or a container's items as NAME/0, NAME/1... */
fr_status arrays_add_flattened(Arrays *arrays, const char *name, const fr_tensor *tensor, fr_error *error);

/* An npz file, or an npy file if the path ends so. */
fr_status arrays_write(const char *path, const Arrays *arrays, fr_error *error);

/* Row-major, in `type`; with FR_NO_TYPE, in its own. */
fr_status array_as(const Array *array, fr_type type, fr_tensor **tensor, fr_error *error);

fr_tensor **tensors_new(int count);
void tensors_clear(fr_tensor **tensors, int count);
void tensors_free(fr_tensor **tensors, int count);

char *shape_text(const fr_tensor *tensor, const char *separator); /* "2,3" */
bool type_is_real(fr_type type);
