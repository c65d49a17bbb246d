/* Checking a run's outputs against saved ones. */
#pragma once

#include "arrays.h"

/* Prints a line for each array in the file, but for the model's inputs and notes that cannot be read. A `tolerance` of
 * 0 picks one by the output's type. */
fr_status check_expected(const char *path, const fr_model *model, const Arrays *outputs, double tolerance,
                         bool *differs, fr_error *error);
