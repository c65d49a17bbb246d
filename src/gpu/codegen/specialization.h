/* What a writer leaves behind, and the state in which it writes. Private to the generator. */
#pragma once

#include "gpu/codegen/codegen.h"
#include "gpu/codegen/modules.h"

typedef enum GuardKind { GUARD_AT_MOST, GUARD_ABOVE, GUARD_MULTIPLE } GuardKind;

typedef struct Guard {
    GuardKind kind;
    Dim dim;
    int64_t number;
} Guard;

/* A launch gives a divisor's magic in the form that QUICK_QUOTIENT takes. */
typedef enum ArgumentKind { ARGUMENT_VALUE, ARGUMENT_MAGIC, ARGUMENT_REPETITION, ARGUMENT_SITE } ArgumentKind;

typedef struct Argument {
    ArgumentKind kind;
    Dim dim;
} Argument;

typedef struct BufferArgument {
    Home home;
    int index;
    Buffer *buffer;
    Dim shift;
} BufferArgument;

typedef struct Stage {
    Module *module; /* NULL for a call to a vendor's library */
    void *handle;   /* set with the specialization's `built` */
    NativeStage shape;
    bool folded; /* shape.groups[0] counts all the groups, for grid_fold */
    bool spills; /* see Launch */
    Dim repetitions;
    VECTOR(BufferArgument) buffers;
    VECTOR(Argument) arguments;
} Stage;

typedef struct Specialization {
    const char *name;
    VECTOR(Guard) guards;
    VECTOR(Stage) stages;
    Dim scratch_bytes;
    bool built;
} Specialization;

void specialization_free(Specialization *specialization); /* takes NULL */
bool specialization_serves(const Specialization *specialization, const int64_t *symbols);

/* A constant input in another order, kept by the kernel for all its specializations. */
typedef struct Repacked {
    int index;
    Buffer *buffer;
    PackedCodes codes; /* if it is a block op's matrix, which the kernel then absorbs */
} Repacked;

/* The stage being written. */
typedef struct OpenStage {
    Stage stage;
    Text body;
    VECTOR(const char *) sources;
    bool wide; /* it needs 64-bit indices */
} OpenStage;

struct Codegen {
    GpuDevice *device;
    const int64_t *symbols;
    bool may_assume;    /* alignments that hold at `symbols` */
    bool has_constants; /* the node's constants still have their data */
    Repacked *repacked;

    /* To write a size class that `symbols` is not in: the nth open question gets "no" if bit n is set. */
    bool exploring;
    unsigned answers;
    int questions;

    Specialization *specialization;
    OpenStage open;
    fr_error *error;
};

fr_status codegen_write(Codegen *gen, Writer writer, const Node *node, const void *choice,
                        Specialization **specialization);

/* Records a condition that a probe of size classes takes as it is at the hints. */
bool codegen_now_at_most(Codegen *gen, Dim dim, int64_t limit);
void codegen_check(Codegen *gen, bool allocated);
void open_stage_free(OpenStage *open);
