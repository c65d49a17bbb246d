/* Branches and loops over TensorFlow's values, whichever way a file spells them. */
#pragma once

#include "formats/tf_ops/call.h"

/* A function, a subgraph or a part of a graph. It may be lowered many times, with the caller's builder or with a
 * subgraph's, and fills in `result_count` results. */
typedef struct TfBody {
    void (*lower)(const struct TfBody *body, Builder *b, const TfValue *args, TfValue *results);
    void *context;
    const void *code;
    int arg_count, result_count;
} TfBody;

/* Each returns the results, or NULL after a failure. */
TfValue *tf_build_call(TfSession *session, Builder *b, const TfBody *body, int count, const TfValue *args);

/* `branches` are for true and for false. If the condition is known, only its branch is lowered. */
TfValue *tf_build_if(TfSession *session, Builder *b, Value *condition, const TfBody branches[2], int count,
                     const TfValue *args);

/* The last branch also serves an index that is out of range. */
TfValue *tf_build_case(TfSession *session, Builder *b, Value *index, const TfBody *branches, int branch_count,
                       int count, const TfValue *args);

/* A short loop whose trips can be counted now is unrolled. */
TfValue *tf_build_while(TfSession *session, Builder *b, const TfBody *condition, const TfBody *body, int count,
                        const TfValue *initial);

/* For control.c and loops.c. */
typedef VECTOR(Value *) TfOperands;
void tf_push_operand(Builder *b, TfOperands *operands, Value *value);
Graph *tf_finish_subgraph(Builder *inner, TfOperands *operands); /* appends what it captured */
Value *tf_build_truth(Builder *b, Value *condition);             /* a bool scalar */
int tf_known_truth(Builder *b, Value *truth);                    /* 0 or 1, or -1 if only a run can tell */
