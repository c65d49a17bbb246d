/* A classifier's best classes. */
#pragma once

#include "support.h"

/* Prints the `count` highest scores of each row. `labels_path` may be NULL. */
fr_status print_top(const fr_tensor *scores, int64_t count, const char *labels_path, fr_error *error);
