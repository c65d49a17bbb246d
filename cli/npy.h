/* NumPy's format for one array. */
#pragma once

#include "arrays.h"

#define NPY_MAGIC "\x93NUMPY"

/* Sets all of the array but its name. Takes either byte order, and Fortran order. */
fr_status npy_decode(const Bytes *bytes, Array *array, fr_error *error);

/* Sets errno when it fails. */
typedef bool (*ByteSink)(void *context, const void *bytes, size_t size);

/* A type that NumPy lacks is widened to float32 or int8. */
fr_status npy_encode(const fr_tensor *tensor, ByteSink sink, void *context, fr_error *error);
