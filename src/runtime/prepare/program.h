/* A graph scheduled for its devices: a list of instructions over numbered storages, cut into phases. Immutable once
 * compiled, and free of concrete shapes. */
#pragma once

#include "runtime/prepare/placement.h"

typedef struct Program Program;

typedef enum StorageKind {
    STORAGE_ARENA,    /* laid out by lifetimes in its phase's arena */
    STORAGE_CONSTANT, /* the program's */
    STORAGE_HELD      /* found anew in each run: an input, output, slot, or the result of a phase's last instruction */
} StorageKind;

#define NO_STORAGE (-1)

/* The memory of one value in one place. */
typedef struct Storage {
    StorageKind kind;
    Place place;
    const Value *value;
    int phase;       /* that makes it */
    int last_use;    /* an instruction */
    int next_freed;  /* among the storages with that last use */
    Tensor constant; /* owned; FR_NO_TYPE if every kernel that reads it has absorbed it */
} Storage;

typedef struct StorageRef {
    const Value *value; /* NULL if absent */
    int storage;
} StorageRef;

typedef enum InstructionKind {
    RUN_KERNEL,
    RUN_TRANSFER, /* of one storage to the other place */
    RUN_DYNAMIC,  /* this kind and the next end a phase */
    RUN_CONTROL
} InstructionKind;

typedef struct Instruction {
    InstructionKind kind;
    Executor executor;
    const Node *node;
    Kernel *kernel;
    int input_count, output_count;
    StorageRef *operands;     /* inputs, then outputs */
    int first_made, made_end; /* the storages that it is the first to write */
    int first_freed;
    Program *bodies[2]; /* an if's branches, or a loop's body */
} Instruction;

typedef VECTOR(int) Numbers;

/* Instructions whose shapes are all known when the first begins. */
typedef struct Phase {
    int first, end;
    Numbers symbols;      /* that its shapes depend on */
    Numbers requirements; /* of the graph, checked when it is bound */
} Phase;

/* A graph output, or the next value of a slot whose shape changes. */
typedef struct Result {
    StorageRef operand;
    int phase;      /* the first that knows its shape */
    bool by_kernel; /* written where the run points it, rather than left in place by the end of a phase */
} Result;

typedef struct SlotPlan {
    int storage;
    int result; /* -1 if it is updated in place */
} SlotPlan;

struct Program {
    Graph *graph;
    Pool pool;
    VECTOR(Instruction) instructions;
    VECTOR(Storage) storages;
    VECTOR(Phase) phases;
    VECTOR(Result) results;  /* the outputs first */
    Assignment *assignments; /* by node id */
    int *inputs;             /* a storage for each */
    SlotPlan *slots;
    Numbers own_symbols; /* bound by this graph, not by an enclosing one */
    int symbol_count;
    bool uses[EXECUTOR_COUNT]; /* subgraphs included */
};

/* Schedules a legalized graph, which it retains. */
fr_status program_schedule(Graph *graph, const Devices *devices, bool strict, Program **program, fr_error *error);

/* Compiles its kernels and puts the constants that they read where they run. Call it between weights_begin and
 * weights_end. */
fr_status program_compile(Program *program, const Devices *devices, const int64_t *hints, WeightStore *weights,
                          fr_error *error);
void program_free(Program *program); /* takes NULL */

static inline bool instruction_ends_phase(const Instruction *instruction) {
    return instruction->kind >= RUN_DYNAMIC;
}

static inline bool instruction_absorbed(const Instruction *instruction, int input) {
    return instruction->kernel && input < instruction->input_count &&
           kernel_absorbs(instruction->kernel, instruction->node, input);
}

/* Fills in the symbols and requirements. `outer` marks those that enclosing graphs bind, and may be NULL. */
fr_status program_find_symbols(Program *program, const bool *outer, fr_error *error);
