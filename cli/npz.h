/* NumPy's archive: a zip file of NAME.npy entries. */
#pragma once

#include "arrays.h"

fr_status npz_read(const char *path, Arrays *arrays, fr_error *error);
fr_status npz_write(const char *path, const Arrays *arrays, fr_error *error);
