/* Between a kernel that was compiled for the host and the simulated GPU that runs it. C and C++. */
#pragma once

/* An operand of an asm statement: an output has an address, and an input its bits. */
typedef struct AsmOperand {
    void *at;
    unsigned long long bits;
} AsmOperand;

typedef struct AsmSite {
    const char *text;
    struct Decoded *decoded; /* on first use */
} AsmSite;

typedef struct Index {
    unsigned x, y, z;
} Index;

/* The thread that is running. */
typedef struct Context {
    Index thread, group, groups;
    unsigned char *shared;
    unsigned shared_address; /* of that, with the group's rank in its cluster in the top byte */
} Context;

typedef struct Machine {
    const Context *context;
    void (*execute)(AsmSite *site, AsmOperand *operands, int count);
} Machine;

enum { MOST_PARAMETERS = 40 };

/* What a compiled kernel exports as `simulated_kernel`. */
typedef struct SimulatedKernel {
    const Machine **machine;
    void (*run)(void **parameters);
    int cluster, parameter_count;
    int parameter_sizes[MOST_PARAMETERS];
} SimulatedKernel;

/* The simulated compiler's output is this and then a shared library. */
typedef struct ImageHeader {
    unsigned long long magic, size;
} ImageHeader;

#define IMAGE_MAGIC 0x6c756d6973ULL
