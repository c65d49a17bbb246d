/* What an operator's lowering is given, and the tables of operators. docs/operators.md is made from those tables. */
#pragma once

#include "formats/layers/control.h"
#include "formats/onnx/model.h"

#define CALL_PADDING 20
#define CONTRIBUTED "com.microsoft"
#define CHANNEL_BLOCKS "com.microsoft.nchwc"
#define PREVIEW "ai.onnx.preview"
#define MACHINE_LEARNING "ai.onnx.ml"

/* The names that a graph's nodes can see. */
typedef struct Scope {
    Builder *b;
    const struct Scope *outer;     /* NULL in the main graph and at the top of a function */
    const struct OnnxCall *caller; /* of the function that this is in, or NULL */
    int depth;
    struct Expansion *expansion; /* of the whole model */
    Map values, initializers;
} Scope;

typedef struct OnnxCall {
    Builder *b;
    const Scope *scope;
    const OnnxNode *node;
    int version; /* of the operator's domain */
    int mode;    /* from the operator's entry */
    int input_count, output_count;
    /* At least CALL_PADDING long, so that an optional one is read or set without a look at the count. An absent input
     * is NULL. The lowering sets each output that the node names. */
    Value **in, **out;
} OnnxCall;

/* Where the core ops that it becomes can run. Nothing but the documentation reads this. */
typedef enum OnnxPlace { ANY_DEVICE, HOST_UNLESS_KNOWN, HOST_ONLY } OnnxPlace;

#define ALL_INPUTS (-1)

typedef struct OnnxOperator {
    const char *name;
    void (*lower)(OnnxCall *c);
    int required; /* how many leading inputs are never absent; ALL_INPUTS for one or more, none absent */
    int mode;     /* for a lowering that serves several operators */
    OnnxPlace place;
    /* Every attribute that the lowering honours, refuses, or can ignore without changing a result, with spaces between
     * them. A node with any other is refused, since it may mean something that the lowering has never heard of. */
    const char *attributes;
} OnnxOperator;

#define WINDOW_ATTRIBUTES "auto_pad dilations kernel_shape pads strides "

typedef struct OnnxOperatorSet {
    const char *domain;
    const OnnxOperator *at;
    int count;
} OnnxOperatorSet;

#define OPERATOR_SET(domain, table)                                                                                    \
    { domain, table, COUNT_OF(table) }

extern const OnnxOperatorSet onnx_attention, onnx_blocks, onnx_contributed_attention, onnx_contributed_quantized,
    onnx_contributed_recurrent, onnx_contributed_vision, onnx_control, onnx_elementwise, onnx_features, onnx_fused,
    onnx_indexing, onnx_linear, onnx_mixers, onnx_nchwc, onnx_norms, onnx_packing, onnx_predictors, onnx_previews,
    onnx_quantized, onnx_quantizers, onnx_random, onnx_recurrent, onnx_reductions, onnx_resize, onnx_retired,
    onnx_shapes, onnx_signal, onnx_text, onnx_tokenizer, onnx_utilities, onnx_vision;

const OnnxOperator *onnx_operator(const char *domain, const char *name); /* NULL if there is none */
/* Lowers the call, with its inputs as they now stand, as an operator of the tables. */
void call_as(OnnxCall *c, const char *domain, const char *name);

/* Lowers a graph attribute with `b`, which is the call's builder or a subgraph's. `inputs` has a value for each of the
 * graph's. Returns its outputs in an array that lasts as long as b's graph, or NULL after a failure. */
Value **call_graph(const OnnxCall *c, Builder *b, const OnnxGraph *graph, Value *const *inputs);

bool call_wants(const OnnxCall *c, int output);
void call_results(OnnxCall *c, Value *const *results, int count); /* as its outputs; takes NULL */

/* Attributes. One of the wrong kind, or a needed one that is missing, fails the builder and gives something harmless.
 */

typedef struct Integers {
    int count;
    const int64_t *at;
} Integers;

typedef struct Reals {
    int count;
    const float *at;
} Reals;

const OnnxAttribute *attr_find(const OnnxCall *c, const char *name); /* NULL if absent */
int64_t attr_int(const OnnxCall *c, const char *name, int64_t fallback);
int64_t attr_needed_int(const OnnxCall *c, const char *name);
int64_t attr_count(const OnnxCall *c, const char *name, int64_t fallback); /* from 1 to 2^30; a fallback of 0: needed */
int attr_axis(const OnnxCall *c, const char *name, int64_t fallback, int rank);
double attr_real(const OnnxCall *c, const char *name, double fallback);
const char *attr_text(const OnnxCall *c, const char *name, const char *fallback);
const char *attr_text_at(const OnnxCall *c, const char *name, int index, const char *fallback); /* of a list */
int attr_choice(const OnnxCall *c, const char *name, int fallback, const char *const *choices); /* ends with NULL */
fr_type attr_type(const OnnxCall *c, const char *name, fr_type fallback); /* a fallback of FR_NO_TYPE: needed */
Integers attr_ints(const OnnxCall *c, const char *name);                  /* empty if absent */
Reals attr_reals(const OnnxCall *c, const char *name);
Ints attr_axis_ints(const OnnxCall *c, const char *name, int count,
                    int64_t fallback);                                /* one for each of `count` axes */
const Tensor *attr_tensor(const OnnxCall *c, const char *name);       /* numbers, strings or a tensor; NULL if absent */
Value *attr_value(const OnnxCall *c, const char *name);               /* the same as a constant */
Value *attr_first_value(const OnnxCall *c, const char *const *names); /* one is needed that is not empty */
const OnnxGraph *attr_graph(const OnnxCall *c, const char *name);

#define CHOICES(...) ((const char *const[]){__VA_ARGS__, NULL})

/* Operands that moved from an attribute to an input in some version: whichever is there, or NULL. */
Value *call_operand(const OnnxCall *c, int input, const char *attribute);

/* Values that the lowering needs now: see lowering_demand. An absent one gives the fallback, or an empty list. */
Integers demand_ints(const OnnxCall *c, Value *value, const char *what);
int64_t demand_int(const OnnxCall *c, Value *value, int64_t fallback, const char *what);
double demand_real(const OnnxCall *c, Value *value, double fallback, const char *what);
Ints demand_axes(const OnnxCall *c, Value *value, int rank); /* from 0, and distinct; every axis if absent */
int64_t axis_bits(const Ints *axes);
