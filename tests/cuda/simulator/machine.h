/* A GPU on the host, for testing kernels where there is none. Each thread is a coroutine, and clusters run one at a
 * time. Work that the hardware does asynchronously happens at the moment most likely to show a missing wait: bulk
 * copies at once, and other copies and warp-group products only when they are waited for. It follows the PTX manual,
 * and says nothing of speed. */
#pragma once

#include "interface.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <ucontext.h>

enum { LANES = 32, MOST_THREADS = 1024, LARGEST_CLUSTER = 8, NAMED_BARRIERS = 16, MOST_OPERANDS = 140 };

/* Where threads wait for each other. */
typedef struct Gate {
    int members, arrived;
    unsigned openings;
} Gate;

typedef struct Instruction {
    const char *text;              /* this statement alone */
    AsmOperand *at[MOST_OPERANDS]; /* in the order in which the text names them */
    int count;
    AsmOperand *all; /* of the whole asm statement */
    int all_count;
} Instruction;

typedef struct Warp {
    Gate gate;
    const Instruction *lanes[LANES];
} Warp;

typedef struct Group {
    unsigned char *shared;
    Gate gates[NAMED_BARRIERS];
    Warp warps[MOST_THREADS / LANES];
} Group;

/* Asynchronous work, in the batches that commit instructions make. */
typedef struct Deferred {
    void (*run)(const void *work);
    void *work; /* from malloc */
    int batch;
    struct Deferred *next;
} Deferred;

typedef struct Queue {
    Deferred *first, *last;
    int batches;
} Queue;

typedef struct Thread {
    Context context;
    Group *group;
    ucontext_t registers;
    const unsigned *watched; /* it sleeps while that holds `seen` */
    unsigned seen;
    bool has_ended;
    Queue copies, products;
} Thread;

/* machine.c. A launch gives false after a fault or a deadlock, which it prints. */
bool machine_launch(const SimulatedKernel *kernel, Index groups, int threads, size_t shared_bytes, void **parameters);
Thread *this_thread(void);
_Noreturn void fault(const char *why);
void sleep_while(const unsigned *word, unsigned value);
void gate_pass(Gate *gate);
Gate *cluster_gate(void);
void as_warp(const Instruction *instruction, void (*run)(const Instruction *const *lanes)); /* once all have come */
void *shared_at(uint64_t address, size_t size, size_t alignment);
void queue_add(Queue *queue, void (*run)(const void *work), const void *work, size_t size);
void queue_await(Queue *queue, int pending);

typedef struct Opcode {
    const char *prefix; /* NULL ends a list */
    void (*run)(const Instruction *instruction);
} Opcode;

/* instructions.c and hopper.c. A NULL `run` does nothing. */
extern const Opcode common_opcodes[], hopper_opcodes[];
void execute(AsmSite *site, AsmOperand *operands, int count);

typedef enum Element { ELEMENT_F16, ELEMENT_BF16, ELEMENT_TF32, ELEMENT_S8, ELEMENT_U8, ELEMENT_E4M3 } Element;
Element element_named(const char *text, int which); /* the first or second such type that the instruction names */
int element_bytes(Element element);
float element_at(Element element, const void *elements, int index);
/* Adds a product's terms, whose total is exact, to a sum of its type, as the tensor cores do: floats are truncated. */
void accumulate(Element element, void *sum, double terms);
uint32_t rounded_to_tf32(uint32_t bits);
uint32_t word_of(const AsmOperand *operand); /* an input's bits, or what an output holds now */

/* What the driver writes into a CUtensorMap. Axes run from the innermost out. */
typedef struct TensorMap {
    const unsigned char *address;
    int64_t strides[5];
    int32_t extents[5];
    int16_t box[5], steps[5], lower[3], upper[3]; /* im2col: the box is channels by pixels */
    uint8_t rank, element_bytes;
    bool rounds; /* to tf32 */
} TensorMap;
