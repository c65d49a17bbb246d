/* The typed graph. It is made by a Builder (builder.h) and never edited: a pass builds a new one (rewrite.h). */
#pragma once

#include "base/memory.h"
#include "graph/dim.h"
#include "tensor/tensor.h"

typedef struct Op Op;
typedef struct Node Node;
typedef struct Region Region;

typedef struct Fact {
    fr_type type;
    Shape shape;
    const struct Fact *item; /* of a sequence or optional: its items' type and rank; an extent of -1 varies */
} Fact;

/* Where a value's elements lie inside the dense storage of `base`, in elements. */
typedef struct Layout {
    struct Value *base; /* the value itself unless it is a view or an in-place result */
    Dim offset;
    Dim strides[FR_MAX_RANK];
} Layout;

typedef enum ValueKind { VALUE_COMPUTED, VALUE_INPUT, VALUE_CONSTANT, VALUE_SLOT } ValueKind;

#define MAX_SYMBOLIC_ELEMENTS 64

typedef struct Value {
    ValueKind kind;
    int id;           /* dense in its graph, for side tables */
    const char *name; /* the model's name for it, or NULL */
    Fact fact;
    Layout layout;          /* a constant is its own base, with its tensor's strides */
    Node *producer;         /* VALUE_COMPUTED */
    int index;              /* among the producer's outputs, the graph's slots or the source's inputs (in a subgraph:
                               the graph's inputs) */
    const Tensor *constant; /* VALUE_CONSTANT: on the host, with any strides */
    const Dim *dims;        /* the contents, row-major, of a small integer or bool tensor, where known */
    bool is_static;         /* depends on constants alone */
    int uses;               /* operands, outputs and slots that name it; set by builder_finish */
    Node *consumer;         /* the last node that takes it; set by builder_finish */
    /* A named view of all of this value, which passes may have dropped from the graph: only its name, fact and layout
     * may be read. It ties a result that was laid out anew to the model's tensor. */
    const struct Value *named_view;
} Value;

struct Node {
    const Op *op;
    int id;            /* its place in Graph.nodes */
    const char *name;  /* of the model's node that it came from; never NULL */
    const void *attrs; /* the op's attribute struct */
    int input_count, output_count;
    Value **inputs; /* an absent optional input is NULL */
    Value **outputs;
    /* Applied to the op's one result before it is stored. The region's inputs are this node's last inputs. */
    const Region *epilogue;
    int first_symbol, end_symbol; /* see node_binds; equal if it binds none */
};

/* Checked when shapes are bound: `holds` must not be zero, or else `a` and `b` are named as the extents at odds. */
typedef struct Requirement {
    Dim holds, a, b;
    const char *node, *what;
} Requirement;

/* A value that lasts from run to run: `current` is read during a run, and replaced by `next` once the run succeeds.
 * If `next` has another shape, the symbols in `current` that no input binds start at 0 and follow the stored value. */
typedef struct Slot {
    const char *name;
    Value *current, *next;
    Value *initial; /* a constant that broadcasts to the slot's shape, or NULL for zeros */
} Slot;

typedef struct Output {
    const char *name;
    Value *value;
} Output;

typedef struct Property {
    const char *name;
    Tensor value;
} Property;

/* For computing constants at load, in bytes. It passes from a graph to its rewrites. */
typedef struct Allowance {
    double spent, weight_bytes;
    bool is_weighed;
} Allowance;

/* A subgraph is closed: what it reads from outside arrives as inputs. It shares its parent's symbols. */
typedef struct Graph {
    atomic_int references;
    Symbols *symbols;
    Pool pool;
    int depth;            /* of the subgraphs inside it */
    VECTOR(Node *) nodes; /* producers come before consumers */
    VECTOR(Value *) values;
    VECTOR(Value *) inputs;
    VECTOR(Output) outputs;
    VECTOR(Slot) slots;
    VECTOR(Requirement) requirements;
    VECTOR(Property) properties;
    Allowance allowance;
} Graph;

Fact fact_of_tensor(const Tensor *tensor, Fact *item); /* `item` is room for the result to point to */

Graph *graph_retain(Graph *graph);
void graph_release(Graph *graph); /* takes NULL */

const Tensor *graph_property(const Graph *graph, const char *name); /* NULL if it has none */

#define ATTRS(node, type) ((const type *)(node)->attrs)

static inline int value_rank(const Value *value) {
    return value->fact.shape.rank;
}

static inline fr_type value_type(const Value *value) {
    return value->fact.type;
}

/* A negative axis counts from the end. */
static inline Dim value_extent(const Value *value, int axis) {
    return value->fact.shape.at[axis < 0 ? axis + value_rank(value) : axis];
}

/* The node that made it, if that is an `op`. Takes NULL. */
static inline Node *value_made_by(const Value *value, const Op *op) {
    return value && value->producer && value->producer->op == op ? value->producer : NULL;
}

bool value_is_dense(const Value *value); /* provably row-major without gaps, at any offset */

/* True if it is a constant, or a view of one, that holds one number throughout. */
bool value_uniform(const Value *value, double *number);

Value *node_input(const Node *node, int index);    /* the op's own inputs: NULL if absent or past them */
int node_own_input_count(const Node *node);        /* without the epilogue's */
Graph *node_subgraph(const Node *node, int index); /* in the order of its attributes; NULL past the last */

/* Whether `dim`, an extent or an element of one of the node's results, is a symbol that only running the node binds.
 * A node that binds any is never dropped as dead, and keeps its symbols when a pass copies it. */
bool node_binds(const Node *node, Dim dim);

Label fact_label(const Fact *fact);               /* "f32[batch,3]" */
Label node_label(const Node *node);               /* "node 'conv1' (conv)" */
void graph_print(const Graph *graph, Text *text); /* a line for each node, subgraphs indented */
