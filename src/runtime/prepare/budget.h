/* The memory that a plan's weights and states hold together, and its cap. */
#pragma once

#include "runtime/prepare/program.h"

typedef struct Budget {
    size_t limit; /* 0 for none */
    atomic_size_t taken;
} Budget;

/* Both may be called from any thread. */
fr_status budget_take(Budget *budget, size_t bytes, fr_error *error);
void budget_give_back(Budget *budget, size_t bytes);

size_t program_weight_bytes(const Program *program); /* with its bodies', before kernels pack them */
