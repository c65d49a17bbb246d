/* Regions and epilogues, interpreted: each command runs a SIMD kernel over a piece that stays in the cache. */
#pragma once

#include "cpu/kernel.h"

/* A step may need a second command, to wrap a narrow integer or for a constant, and a third to pack its lanes into
 * bytes. Each output may need a store. */
enum {
    COMMANDS_PER_STEP = 3,
    MAX_COMMANDS = COMMANDS_PER_STEP * REGION_MAX_STEPS + REGION_MAX_OUTPUTS,
    NO_OPERAND = -1
};

typedef enum CommandKind {
    DO_KERNEL,
    DO_CONSTANT,
    DO_ANCHOR,
    DO_LOAD,
    DO_COUNT,   /* a position or an extent */
    DO_SCALARS, /* a map, cast or reduction that has no kernel */
    DO_STORE
} CommandKind;

/* Operands are the region's inputs, then its outputs, then one for each DO_COUNT. */
typedef struct Command {
    CommandKind kind;
    const Step *step;
    PlaneKernel *kernel; /* also what widens a load or narrows a store, if anything does */
    const void *setting; /* what a kernel with up to two arguments may take as one more plane */
    fr_type type;        /* of its result; of the operand, in a store */
    fr_type held;        /* what its register holds that as */
    int operand;         /* that it reads or stores */
    int output;          /* the operand that serves as its register */
    int arity, args[3];  /* earlier commands */
    int place;           /* its register */
    bool reduces;
    bool needs_rows;      /* whole and apart, though it gives a value for each element */
    unsigned char spread; /* VARIES_ bits that it must have, whatever its arguments do */
    union {
        int32_t lanes[MAX_LANES];
        Scalar wide;
    } constant;
} Command;

enum { VARIES_BY_ROW = 1, VARIES_BY_COLUMN = 2 };

struct Script {
    const Region *region;
    const Kernels *simd;
    int first_input; /* of the region, among the node's */
    int count, operand_count, register_count;
    int element_size; /* the widest in any register */
    int cost;         /* roughly, in cycles for each vector */
    bool reduces;
    Command commands[];
};

/* `anchor` is the step whose values the caller supplies, or -1; steps that only it needs are left out. NULL if out of
 * memory. */
Script *script_compile(const Kernels *simd, const Region *region, int first_input, int anchor);

/* A script at concrete shapes, with axes merged. Rows are numbered in row-major order over all axes but the last. */
typedef struct Walk {
    int rank; /* at least 2 */
    int64_t shape[FR_MAX_RANK + 1];
    int64_t rows, columns;
    int64_t piece_columns, capacity; /* the second is a register's, in elements */
    bool joins_rows;                 /* they are short, so a piece's registers hold them end to end, as one */
    size_t register_bytes;           /* of all of them */
    unsigned char varies[MAX_COMMANDS];
    ptrdiff_t strides[][FR_MAX_RANK + 1]; /* by operand: in bytes, or for a position, in steps */
} Walk;

/* From one row of a register to the next, in elements. */
static inline int64_t walk_pitch(const Walk *walk, int64_t columns) {
    return walk->joins_rows ? columns : round_up(columns, MAX_LANES);
}

/* A call's Walk follows its op's own parameters. */
static inline size_t walk_offset(const CpuOp *op) {
    return (op->params_size + 15) / 16 * 16;
}

static inline size_t walk_size(const Script *script) {
    return sizeof(Walk) + (size_t)script->operand_count * sizeof(ptrdiff_t[FR_MAX_RANK + 1]);
}

static inline Walk *walk_of(const Call *call) {
    return (Walk *)((char *)call->params + walk_offset(cpu_kernel(call)->op));
}

/* An epilogue keeps the rows and columns of its op's result. A region's axes are also reordered as suits it. */
const Walk *script_bind(Call *call);

typedef struct Area {
    int64_t row, rows, column, columns;
} Area;

/* `anchor` holds an epilogue's area, and may be the area's place in the result. */
void script_run(const Call *call, const Area *area, const Plane *anchor, char *registers);
