/* TensorFlow's operators, which the GraphDef and TFLite loaders share: what a lowering is given, and the tables. */
#pragma once

#include "formats/layers/expansion.h"
#include "formats/layers/indexing.h"
#include "formats/tf_ops/attributes.h"
#include "graph/source.h"

typedef enum TfKind {
    TF_TENSOR,
    TF_COMPLEX,     /* `tensor` is the real part and `second` the imaginary */
    TF_LIST,        /* a tensor list or array: `tensor` is its items, stacked */
    TF_RAGGED_LIST, /* `tensor` is its items joined along their first axis, `second` their i64 lengths */
    TF_BLANK_LIST,  /* its items' shape is not known yet: `tensor` is a vector of the list's length */
    TF_VARIABLE
} TfKind;

/* What flows along an edge. A zeroed one is absent. */
typedef struct TfValue {
    TfKind kind;
    Value *tensor, *second;
    const struct TfWrite *writes;  /* to a list, not yet applied to `tensor` */
    bool grows;                    /* a write past the list's end extends it */
    const struct TfBlocks *blocks; /* see blocks.h */
    struct TfVariable *variable;
} TfValue;

/* One lowering of a model. */
typedef struct TfSession {
    Builder *root;
    Pool pool;
    Expansion expansion;
    int depth;
    int loops; /* that are being lowered */
    Map variables;
    bool initialising; /* an assignment sets a variable's initial value */
    bool found_state;  /* a variable that was taken for a constant has been assigned */
} TfSession;

#define TF_CALL_PADDING 48

typedef struct TfCall {
    Builder *b;
    TfSession *session;
    const char *op_name; /* as the file has it */
    TfAttrs attrs;
    int mode; /* from the operator's entry */
    int input_count, output_count;
    const TfValue *args;
    TfValue *results;
    /* The tensors of `args` and `results`, which is all that most lowerings touch. `in` is at least TF_CALL_PADDING
     * long, and NULL where an input is absent. */
    Value **in, **out;
} TfCall;

enum {
    TF_LINEAR = 1,     /* on complex operands it is applied to each part */
    TF_ANY_VALUES = 2, /* it takes lists, variables or complex numbers, through `args` */
    TF_INERT = 4,      /* it has no effect here, so its inputs are not computed */
    TF_ASSIGNS = 8     /* it changes a variable */
};

typedef struct TfOperator {
    const char *name;
    void (*lower)(TfCall *c);
    int required; /* how many leading inputs are never absent */
    int mode;     /* for a lowering that serves several operators */
    unsigned flags;
    const char *outputs; /* their names, if there are several: functions refer to them so */
} TfOperator;

#define TF_OP(...)                                                                                                     \
    { .name = __VA_ARGS__ } /* a row that leaves out its last members */

/* Each ends with a row that has no name. */
extern const TfOperator tf_block_ops[], tf_colour_ops[], tf_complex_ops[], tf_filter_ops[], tf_ragged_ops[],
    tf_convolution_ops[], tf_detection_ops[], tf_elementwise_ops[], tf_image_ops[], tf_indexing_ops[], tf_layer_ops[],
    tf_list_ops[], tf_matrix_ops[], tf_random_ops[], tf_recurrent_ops[], tf_reduction_ops[], tf_segment_ops[],
    tf_shape_ops[], tf_signal_ops[], tf_slicing_ops[], tf_variable_ops[];

const TfOperator *tf_registered_operator(const char *name);
const TfOperator *tf_find_operator(const char *name); /* NULL if there is none */

/* Lowers a call whose builder, session, attributes and `args` are set, and fills in `results`. */
void tf_invoke(TfCall *c, const TfOperator *op);

void tf_output(Builder *b, const char *name, const TfValue *value); /* of the model */

void tf_session_end(TfSession *session);
bool tf_session_enter(TfSession *session, Builder *b); /* one level of nesting; always paired with a leave */
void tf_session_leave(TfSession *session);
bool tf_session_count(TfSession *session, Builder *b, int64_t work);

/* Zeroed memory that lasts to the end of the lowering; NULL after a failure. */
void *tf_allocate(TfSession *session, int64_t count, size_t size);
#define TF_ARRAY(session, type, count) ((type *)tf_allocate(session, count, sizeof(type)))

/* For an operator with more than eight outputs, or with a number that its attributes give. */
bool tf_reserve_outputs(TfCall *c, int64_t count);

int64_t tf_int(const TfCall *c, const char *name, int64_t fallback);
double tf_real(const TfCall *c, const char *name, double fallback);
bool tf_text_is(const TfCall *c, const char *name, const char *text);
fr_type tf_type(const TfCall *c, const char *name, fr_type fallback);
int tf_axis(const TfCall *c, const char *name, int64_t fallback, int rank); /* from 0 */

/* Operands that the lowering needs now: see lowering_demand. */
TfIntegers tf_demand_ints(const TfCall *c, Value *value, const char *what);
int64_t tf_demand_int(const TfCall *c, Value *value, const char *what);
double tf_demand_real(const TfCall *c, Value *value, const char *what);
int tf_demand_axis(const TfCall *c, Value *value, int rank);
int64_t tf_demand_axis_bits(const TfCall *c, Value *value, int rank);

/* A [count, 2] operand as amounts before and after. */
void tf_read_pairs(const TfCall *c, Value *pairs, Shape *before, Shape *after);

/* The operators that a model lacks, gathered for one message. A zeroed one is empty. */
typedef struct TfMissing {
    Map seen;
    Text list;
    int count;
} TfMissing;

void tf_missing_add(TfMissing *missing, const char *op, const char *node);
fr_status tf_missing_end(TfMissing *missing, const char *advice, fr_error *error); /* keeps an earlier failure */
