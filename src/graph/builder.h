/* Makes a graph node by node. Each node is checked and typed as it is added, then simplified, merged with an equal
 * node, and folded if its result is small or a view, so a call may return an existing value or a constant.
 *
 * A failure sticks: it is recorded in `error`, the call returns NULL, and later calls do nothing. Calls therefore
 * nest freely, and the caller checks builder_failed before it looks inside a value. ops/build.h has a helper for
 * each op. */
#pragma once

#include "base/map.h"
#include "graph/op.h"
#include "graph/region.h"

typedef struct Lowering Lowering;

struct Builder {
    Graph *graph;
    fr_error *error;
    const char *name;    /* given to the nodes added next, and copied; set it for each node of the model */
    bool keep_constants; /* fold nothing but views and what builder_constant is asked for; false by default */
    Lowering *lowering;  /* source.h: set while a loader runs, inherited by subgraphs */
    Builder *parent;
    struct BuilderState *state;
};

/* Clears `error`. `symbols` may be NULL for a new table. Every begin is paired with a finish. */
void builder_begin(Builder *b, Symbols *symbols, fr_error *error);
void builder_begin_subgraph(Builder *b, Builder *parent);
Builder *builder_outermost(Builder *b);

/* Drops dead nodes and constants, numbers what is left, counts uses and returns the graph; or frees it and returns
 * NULL after a failure. Inputs and slots are never dropped. */
Graph *builder_finish(Builder *b);

static inline bool builder_failed(const Builder *b) {
    return b->error->status != FR_OK;
}

/* Keeps the first failure. Returns NULL, for `return builder_fail(...)`. */
void *builder_fail(Builder *b, fr_status status, const char *format, ...) PRINTF_LIKE(3);

/* Unless `condition` holds, fails with FR_INVALID_MODEL. True if the builder is still sound. */
#define BUILDER_CHECK(b, condition, ...)                                                                               \
    ((condition) ? !builder_failed(b) : (builder_fail(b, FR_INVALID_MODEL, __VA_ARGS__), false))

/* Zeroed memory that lasts as long as the graph. */
void *builder_allocate(Builder *b, size_t count, size_t size);

Value *builder_input(Builder *b, const char *name, const Fact *fact);
/* Retains its buffer, or copies it if it has none. A dense tensor in a buffer may be misaligned, as files leave them:
 * it is then copied too, and the copy lasts only as long as the graph. */
Value *builder_tensor(Builder *b, const Tensor *tensor);
void builder_output(Builder *b, const char *name, Value *value);
void builder_name(Builder *b, Value *value, const char *name); /* unless it has one */
void builder_property(Builder *b, const char *name, const Tensor *value);

/* Slots belong to the outermost graph. Until it is set, `next` is the slot's current value. */
Value *builder_slot(Builder *b, const char *name, const Fact *fact, Value *initial);
void builder_set_slot(Builder *b, const Value *current, Value *next);

/* In a subgraph, a value of an enclosing graph as a value of this one: constants and known `dims` are brought in, and
 * the rest become further inputs, listed in order by builder_captures (the list belongs to the parent's graph). So
 * declare the subgraph's own inputs first. A value of this graph comes back as it is. */
Value *builder_capture(Builder *b, Value *outer);
Value *const *builder_captures(Builder *b, int *count);

/* Adds a node and returns its results, in an array that lasts as long as the graph. */
Value *const *builder_node(Builder *b, const Op *op, const void *attrs, int input_count, Value *const *inputs);
Value *builder_op(Builder *b, const Op *op, const void *attrs, int input_count, Value *const *inputs); /* the first */
Value *builder_op_with_epilogue(Builder *b, const Op *op, const void *attrs, const Region *epilogue, int input_count,
                                Value *const *inputs);

/* The node as it would be typed and laid out, without adding it. NULL, with no failure, if its shape rule refuses. */
const Node *builder_probe(Builder *b, const Op *op, const void *attrs, int input_count, Value *const *inputs);

/* `BUILD(b, &op_softmax, &(SoftmaxAttrs){.axis = 1}, x)`; brace attributes that hold commas in parentheses. */
#define VALUE_LIST(...)                                                                                                \
    (int)(sizeof((Value *[]){__VA_ARGS__}) / sizeof(Value *)), (Value *[]) {                                           \
        __VA_ARGS__                                                                                                    \
    }
#define BUILD(b, op, attrs, ...) builder_op(b, op, attrs, VALUE_LIST(__VA_ARGS__))

/* The dense contents of a static value, folded now if need be; NULL, with no failure, if it is not static. They last
 * until builder_finish. */
const Tensor *builder_constant(Builder *b, Value *value);
const Tensor *builder_constant_within_limits(Builder *b, Value *value); /* past them, NULL and no failure */

/* Whether the model's allowance leaves room to compute the node by choice. */
bool builder_can_afford(Builder *b, const Node *node);
void builder_inherit_allowance(Builder *b, const Graph *old); /* for a graph that is made from `old` */

/* For shape rules: declares the node's next result. */
void builder_result(Builder *b, fr_type type, const Shape *shape);
void builder_result_fact(Builder *b, const Fact *fact, const Dim *dims); /* `dims` may be NULL */

/* Each fails now if it is known to be false, and otherwise leaves a Requirement for bind. `what` is static text that
 * completes the message, such as "the inner extents of a matmul must be equal". */
bool builder_require_equal(Builder *b, Dim x, Dim y, const char *what);
bool builder_require_at_most(Builder *b, Dim x, Dim y, const char *what);
Dim builder_unify(Builder *b, Dim x, Dim y, const char *what);        /* requires them equal; returns the simpler */
bool builder_broadcast(Builder *b, Shape *shape, const Shape *other); /* NumPy's rule, into `shape` */

Dim builder_fresh(Builder *b); /* a new symbol for an extent */
