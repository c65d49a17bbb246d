/* What a writer leaves behind, and the state in which it writes. Private to the generator. */
#pragma once

#include "gpu/programs.h"
#include "gpu/recipe.h"

typedef enum GuardKind { GUARD_AT_MOST, GUARD_ABOVE, GUARD_MULTIPLE } GuardKind;

typedef struct Guard {
    GuardKind kind;
    Dim dim;
    int64_t number;
} Guard;

/* A launch gives a divisor's magic in the form that QUICK_QUOTIENT takes. */
typedef enum ArgumentKind { ARGUMENT_VALUE, ARGUMENT_MAGIC, ARGUMENT_REPETITION } ArgumentKind;

typedef struct Argument {
    ArgumentKind kind;
    Dim dim;
} Argument;

typedef struct Binding {
    Home home;
    int index;
    Buffer *buffer;
    Dim shift;
} Binding;

typedef struct Stage {
    Program *program; /* NULL for a call to a vendor's library */
    void *handle;     /* set with the variant's `built` */
    NativeStage shape;
    bool folded; /* shape.groups[0] counts all the groups, for grid_fold */
    Dim repetitions;
    VECTOR(Binding) bindings;
    VECTOR(Argument) arguments;
} Stage;

typedef struct Variant {
    const char *name;
    VECTOR(Guard) guards;
    VECTOR(Stage) stages;
    Dim scratch_bytes;
    bool built;
} Variant;

void variant_free(Variant *variant); /* takes NULL */
bool variant_serves(const Variant *variant, const int64_t *symbols);

/* A constant input in another order, kept by the kernel for all its variants. */
typedef struct Repacked {
    int index;
    Buffer *buffer;
} Repacked;

/* The stage being written. */
typedef struct Draft {
    Stage stage;
    Text body;
    VECTOR(const char *) sources;
    bool wide; /* it needs 64-bit indices */
} Draft;

struct Recipe {
    GpuDevice *device;
    const int64_t *symbols;
    bool may_assume;    /* alignments that hold at `symbols` */
    bool has_constants; /* the node's constants still have their data */
    Repacked *repacked;

    /* To write a size class that `symbols` is not in: the nth open question gets "no" if bit n is set. */
    bool exploring;
    unsigned answers;
    int questions;

    Variant *variant;
    Draft draft;
    fr_error *error;
};

fr_status recipe_write(Recipe *r, Writer writer, const Node *node, const void *choice, Variant **variant);

/* Records a condition that a probe of size classes takes as it is at the hints. */
bool recipe_now_at_most(Recipe *r, Dim dim, int64_t limit);
void recipe_check(Recipe *r, bool allocated);
void draft_free(Draft *draft);
