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

/* One constant's share of a budget, at its size before kernels pack it. */
typedef struct Charge {
    Digest identity;
    size_t bytes;
} Charge;

typedef VECTOR(Charge) Charges;

/* Lists the constants of a program and of its bodies. Both return false if out of memory. */
bool charges_list(const Program *program, WeightStore *weights, Charges *charges);

/* Adds to `*bytes` those that are not yet in `seen`, so that shared weights count once. */
bool charges_count(const Charges *charges, Map *seen, size_t *bytes);
