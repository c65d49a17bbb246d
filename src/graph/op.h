/* The descriptor of a core op. The ops themselves are in src/ops. */
#pragma once

#include "graph/graph.h"

typedef struct Builder Builder;

typedef struct Ints {
    int count;
    int64_t at[FR_MAX_RANK];
} Ints;

/* Attributes are a plain struct, described field by field so that copying, comparing, printing, saving and setting
 * them by name are each written once. Anything large (a table, a vocabulary) is a constant input instead. */
typedef enum FieldKind {
    FIELD_INT,   /* int64_t */
    FIELD_BOOL,  /* bool */
    FIELD_REAL,  /* double */
    FIELD_ENUM,  /* a C enum, with `names` */
    FIELD_TYPE,  /* fr_type */
    FIELD_INTS,  /* Ints */
    FIELD_DIM,   /* Dim */
    FIELD_SHAPE, /* Shape */
    FIELD_GRAPH, /* Graph *: the node takes its own reference */
    FIELD_REGION /* const Region *: the node takes its own copy */
} FieldKind;

typedef struct Field {
    const char *name; /* NULL ends the list */
    FieldKind kind;
    size_t offset;
    const char *const *names; /* ends with NULL */
} Field;

#define FIELD(type, member, kind)                                                                                      \
    { #member, kind, offsetof(type, member), NULL }
#define ENUM_FIELD(type, member, names)                                                                                \
    { #member, FIELD_ENUM, offsetof(type, member), names }

/* One reference evaluation. Inputs and outputs are host tensors, dense unless the op has OP_ANY_STRIDES. */
typedef struct Evaluation {
    const Node *node;
    const Tensor *in; /* an absent input has FR_NO_TYPE */
    Tensor *out;      /* allocated, unless the op has OP_DYNAMIC */
    const int64_t *symbols;
    Pool *objects; /* for boxed results; lasts to the end of the run */
    fr_error *error;
    /* With OP_DYNAMIC: allocates out[index], of its fact's type and rank. */
    fr_status (*allocate)(struct Evaluation *evaluation, int index, const int64_t *shape);
    void *context; /* the caller's, for `allocate` */
} Evaluation;

enum {
    /* Its results' extents (or `dims`) hold fresh symbols that only running it binds. It runs on the host, is never
     * dropped as dead, and keeps its symbols when a pass copies it. */
    OP_DYNAMIC = 1 << 0,
    OP_IMPURE = 1 << 1,        /* never folded or merged with an equal node: random numbers */
    OP_KEEP_UNFOLDED = 1 << 2, /* folded only on demand, since passes look for it: dequantised weights */
    OP_ANY_STRIDES = 1 << 3,   /* `evaluate` takes strided inputs */
    OP_MOVES_DATA = 1 << 4,    /* each result element is a copy of an input element, so `dims` can flow through it */

    /* Traits that the passes read. An op with none of them is left where it is, in the type that it was saved in. */
    OP_ELEMENTWISE = 1 << 5,      /* each result element depends on the operands' elements at its own position */
    OP_PRODUCT = 1 << 6,          /* a GEMM or convolution: it may have an epilogue, and takes a requested precision */
    OP_SETS_PRECISION = 1 << 7,   /* no product, but it takes a requested precision too */
    OP_ARITHMETIC = 1 << 8,       /* computes in whichever float type its operands arrive in */
    OP_ACCUMULATES = 1 << 9,      /* its results may be far larger than its operands, so it never goes to 16 bits */
    OP_NORMALIZES = 1 << 10,      /* its results are small whatever its operands are */
    OP_ROW_WISE = 1 << 11,        /* expands into one region over its rows, once the layout pass has seen it whole */
    OP_ANY_AXIS_ORDER = 1 << 12,  /* names the axes that it works along, so it can run on a transposed operand */
    OP_WANTS_ROW_MAJOR = 1 << 13, /* is fastest with the axes of input 0 in order in memory */
    OP_SLIDES_WINDOW = 1 << 14,   /* over input 0, a channels-last image that is best dense */
    OP_PASSES_ORDER = 1 << 15,    /* wants its operands in the order of axes in which its readers want its result */
    OP_ALWAYS_EXPANDED = 1 << 16  /* into element-wise ops that fuse, whatever kernels the device has */
};

struct Op {
    const char *name;
    unsigned flags;
    int min_inputs, max_inputs; /* the first min_inputs are never absent; a max_inputs of -1 is any number */
    unsigned index_inputs;      /* with OP_MOVES_DATA: a bit for each input that holds positions, not data */
    size_t attrs_size;
    const Field *fields;

    /* The shape rule. Checks every attribute and input (they come from files), and declares each result with
     * builder_result. The node's outputs do not exist yet. Fails through the builder. */
    void (*infer)(Builder *b, const Node *node);

    /* An op has at least one of the next three, except control flow, which the runtime runs. */

    /* Plain loops with wide accumulators. */
    fr_status (*evaluate)(Evaluation *evaluation);
    /* For a view: turns input 0's layout into the result's. False if strides cannot express it. */
    bool (*view)(const Node *node, Layout *layout);
    /* The same results from simpler ops, for a device without a kernel for this one. `node` is read for its
     * attributes and output facts alone. */
    void (*expand)(Builder *b, const Node *node, Value *const *inputs, Value **results);

    /* Optional: an equal and simpler value for a node with one result, or NULL. Runs once outputs exist. */
    Value *(*simplify)(Builder *b, const Node *node);
    /* Optional: the contents of its one small integer result, from its inputs' `dims`. */
    bool (*evaluate_dims)(const Node *node, Dim *result);
    /* Optional: the input whose storage result `index` overwrites in place (a slot's value), or -1. */
    int (*in_place)(const Node *node, int index);
    /* Optional: arithmetic operations, where that is not about one for each result element. */
    Dim (*flops)(const Node *node);
};

/* Takes NULL. */
static inline bool node_is_view(const Node *node) {
    return node && node->op->view;
}

bool attrs_equal(const Op *op, const void *a, const void *b);
void attrs_print(const Op *op, const void *attrs, Text *text); /* "axis=1 log=false" */

/* Calls `visit` on each Dim in the node's attributes and regions, not in its subgraphs. */
void node_visit_dims(const Node *node, void (*visit)(void *context, Dim dim), void *context);

/* Sets one field from the text that attrs_print writes. Not for graphs and regions. */
void attrs_parse(Builder *b, const Op *op, void *attrs, const char *name, const char *text);
