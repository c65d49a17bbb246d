/* An ONNX file as plain structs. Everything lives in the model's pool, and no name is NULL. */
#pragma once

#include "base/map.h"
#include "formats/format.h"
#include "formats/wire/protobuf.h"

typedef struct OnnxTensor {
    const char *name;
    Bytes message; /* a TensorProto, or a SparseTensorProto; empty for an attribute's plain numbers and strings */
    bool sparse;
    /* Set by onnx_load_tensor, which only tensors in use go through. */
    Tensor value;
    bool packed; /* `value.data` holds several elements to the byte: see onnx_tensor_value */
} OnnxTensor;

/* A declared type. An optional or sequence has an item; a map's is its values. */
typedef struct OnnxType {
    Port port;
    const struct OnnxType *item;
    int64_t unknown_element; /* the file's code for an element type that Ferrule lacks, or 0 */
} OnnxType;

typedef struct OnnxAttribute {
    const char *name;
    const char *reference; /* in a function: the caller's attribute that it stands for, or NULL */
    OnnxTensor tensor;     /* numbers and strings too, as a scalar or vector of i64, f32 or string */
    struct OnnxGraph *graph;
    const OnnxType *type;
} OnnxAttribute;

typedef struct OnnxNames {
    int count;
    const char **at; /* an absent optional value is "" */
} OnnxNames;

typedef struct OnnxNode {
    const char *name, *op_type, *domain, *overload;
    OnnxNames inputs, outputs;
    int attribute_count;
    OnnxAttribute *attributes;
    /* Set by onnx_resolve: one of the first three, and the version of its domain. */
    const struct OnnxOperator *known;
    struct OnnxFunction *function;
    const struct CustomOperator *custom;
    int version;
} OnnxNode;

typedef struct OnnxGraph {
    int node_count, initializer_count, input_count, output_count;
    OnnxNode *nodes;
    OnnxTensor *initializers;
    OnnxType *inputs, *outputs;
    /* Set by onnx_schedule. */
    int step_count;
    OnnxNode **steps; /* the nodes that the outputs need, producers first */
    OnnxNames free;   /* what they and the outputs read that no node of this graph makes */
} OnnxGraph;

typedef struct OnnxOpset {
    const char *domain; /* "" for the default one */
    int64_t version;
} OnnxOpset;

typedef struct OnnxOpsets {
    int count;
    OnnxOpset *at;
} OnnxOpsets;

typedef struct OnnxFunction {
    const char *name, *domain, *overload;
    OnnxGraph body;
    OnnxOpsets opsets;
    int default_count;
    OnnxAttribute *defaults;
    enum { FUNCTION_UNSEEN, FUNCTION_ENTERED, FUNCTION_RESOLVED } progress;
} OnnxFunction;

typedef struct OnnxProperty {
    const char *name;
    Bytes value;
} OnnxProperty;

typedef struct OnnxModel {
    Source source;
    Pool pool;
    Buffer *file;
    const char *path;             /* NULL for a model in memory */
    struct ModelFiles *files;     /* while it is being opened */
    Map data_files;               /* external data, by location */
    VECTOR(Buffer *) buffers;     /* those files, and decoded tensors */
    size_t sparse_bytes;          /* of the sparse ones, made dense */
    const OnnxType **input_types; /* by port */
    OnnxGraph graph;
    OnnxOpsets opsets;
    int function_count, property_count;
    OnnxFunction *functions;
    OnnxProperty *properties;
    OnnxProperty notes[5]; /* its producer, domain and description, and its graph's name and description */
    int64_t version;
    int channel_block; /* for the operators of com.microsoft.nchwc */
} OnnxModel;

/* The steps of opening a file, in order. */
fr_status onnx_parse(OnnxModel *model, fr_error *error);
/* Names in `fed` (which may be NULL) count as given, whatever node makes them. Schedules subgraphs too. */
fr_status onnx_schedule(OnnxGraph *graph, const Map *fed, Pool *pool, fr_error *error);
/* Finds each scheduled node's operator or function, and loads the tensors in use. */
fr_status onnx_resolve(OnnxModel *model, fr_error *error);
fr_status onnx_find_channel_block(OnnxModel *model, fr_error *error); /* its last step */

void onnx_lower(const Source *source, Builder *b);
void onnx_describe(const Source *source, Builder *b);

fr_type onnx_element_type(int64_t code); /* FR_NO_TYPE for one that Ferrule lacks */
fr_status onnx_load_tensor(OnnxModel *model, OnnxTensor *tensor, fr_error *error);
Value *onnx_tensor_value(Builder *b, const OnnxTensor *tensor);

/* The bytes of a tensor that is stored outside the model, as its TensorProto describes them. */
fr_status onnx_external_data(OnnxModel *model, Bytes tensor, size_t size, Buffer **file, size_t *offset,
                             fr_error *error);
fr_status onnx_keep_buffer(OnnxModel *model, Buffer *buffer,
                           fr_error *error); /* takes the reference, even on failure */
