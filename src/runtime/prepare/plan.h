/* The inside of a plan: a model's programs, one for each way in which it was lowered. */
#pragma once

#include "base/os/mutex.h"
#include "ragged/ties.h"
#include "runtime/prepare/budget.h"

/* The model lowered for the inputs that match `key`. Most models have one variant, which pins nothing. */
typedef struct Variant {
    atomic_int references;
    Pool pool;
    Program *program;
    Charges charges;
    unsigned char *pins;
    Guesses guesses;
    Ties ties;
    Tensor *key; /* by port: FR_NO_TYPE where absent; with the shape, and the values, that its pin asks for */
    Fact *items; /* by port: the type and rank of what a pinned container held */
} Variant;

/* What a run has learnt from its failures about the variant that it needs. */
typedef struct Needs {
    Pin least_pin;
    Guesses guesses;
} Needs;

#define MAX_VARIANTS 32

struct Plan {
    atomic_int references;
    Pool pool;
    Source *source;
    PlanOptions options;
    Devices devices;
    Budget budget;
    Mutex lock; /* guards the rest */
    WeightStore weights;
    int64_t room;                    /* as in Capabilities */
    size_t weight_bytes;             /* what the budget is charged for them */
    Variant *variants[MAX_VARIANTS]; /* the most recently used first */
};

/* In both, an input that may be pinned by value must be on the host. */
bool variant_matches(const Plan *plan, const Variant *variant, const Tensor *const *inputs, Needs needs);

/* Finds or makes the variant for these inputs. The caller releases it. */
fr_status plan_variant(Plan *plan, const Tensor *const *inputs, Needs needs, Variant **variant, fr_error *error);
void variant_release(Variant *variant); /* takes NULL */
