/* A TensorFlow node's attributes. TFLite's builtin options are turned into the same form. */
#pragma once

#include "formats/wire/protobuf.h"

typedef struct TfIntegers {
    int count;
    const int64_t *at;
} TfIntegers;

typedef struct TfReals {
    int64_t count;
    const float *at;
} TfReals;

/* The members that its kind does not use are zero. */
typedef struct TfAttr {
    const char *name;
    int64_t integer; /* also a bool, or TensorFlow's number for a type */
    double real;
    const char *text;    /* also a function's name */
    TfIntegers integers; /* also a shape, whose count is -1 if its rank is unknown */
    TfReals reals;
    Bytes tensor; /* a TensorProto */
    Bytes list;   /* an AttrValue.ListValue */
} TfAttr;

typedef struct TfAttrs {
    int count;
    const TfAttr *at;
} TfAttrs;

/* Failures stick in `error`, as a ProtoReader's do. */
TfAttrs tf_parse_attrs(Bytes node_def, Pool *pool, fr_error *error);
TfIntegers tf_parse_shape(Bytes shape_proto, Pool *pool, fr_error *error);
Bytes tf_field(Bytes message, uint32_t number, fr_error *error); /* its last occurrence; `at` is NULL if absent */
const char *tf_text_field(Bytes message, uint32_t number, Pool *pool, fr_error *error); /* "" if absent */
int64_t tf_integer_field(Bytes message, uint32_t number, fr_error *error);
void *tf_pool_array(Pool *pool, int64_t count, size_t size, fr_error *error);

const TfAttr *tf_attr(TfAttrs attrs, const char *name); /* a blank attribute, with no name, if absent */
fr_type tf_data_type(int64_t number);                   /* FR_NO_TYPE for one that no tensor here can have */
