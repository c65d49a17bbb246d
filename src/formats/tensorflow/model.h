/* A TensorFlow model as it is kept between lowerings. Only the nodes that the outputs reach are read past their names.
 *
 * Opening it takes three steps for the graph and each function that it calls: parse.c indexes the nodes, trace.c links
 * those that are reached and finds the branches and loops that they lie in, and resolve.c matches those that must be
 * computed with their operators. Failures stick in the Loader's error. */
#pragma once

#include "formats/format.h"
#include "formats/tf_ops/call.h"

typedef struct TfNode TfNode;

typedef struct TfEdge {
    TfNode *node;
    int port; /* -1 for a control dependency */
} TfEdge;

typedef enum TfRole {
    ROLE_OPERATOR,
    ROLE_CONSTANT,
    ROLE_INPUT,         /* a placeholder, a fed tensor or a function's argument */
    ROLE_DEFAULT_INPUT, /* its input, unless the caller gives another */
    ROLE_VARIABLE,      /* of TensorFlow 1: its value */
    ROLE_HANDLE,        /* of a resource variable */
    ROLE_CALL,
    ROLE_IF,
    ROLE_CASE,
    ROLE_WHILE,
    ROLE_SWITCH,
    ROLE_MERGE, /* of the sides of a branch */
    ROLE_ENTER,
    ROLE_LOOP_VARIABLE, /* a Merge of an Enter and a NextIteration */
    ROLE_LOOP_CONDITION,
    ROLE_NEXT_ITERATION,
    ROLE_EXIT
} TfRole;

/* Nodes that are computed together, linked through `sibling`. */
typedef struct TfGroup {
    TfNode *first;
    int count;
} TfGroup;

/* One side of a Switch, or the frame of a loop. The graph's own region is NULL. */
typedef struct TfRegion {
    struct TfRegion *parent;
    int depth;
    bool is_loop;
    bool may_be_skipped;    /* it is, or lies in, a branch */
    TfEdge predicate;       /* of the Switch, or the loop's LoopCond */
    struct TfRegion *sides; /* of a branch: one for each of the Switch's outputs, this among them */
    int side_count;
    bool is_indexed; /* the predicate is a side's number, not a truth */
    TfGroup enters, variables, exits;
} TfRegion;

typedef enum TfProgress { UNSEEN, ENTERED, TRACED, RESOLVED } TfProgress;

struct TfNode {
    const char *name, *op_name;
    Bytes message;
    TfRole role;
    TfProgress progress;
    const TfOperator *op; /* NULL if it has another role, or is not supported */
    TfAttrs attrs;
    TfEdge *inputs; /* data first */
    int data_count, input_count;
    struct TfGraph **callees; /* the function; the branches; or the condition and the body */
    int callee_count;
    TfRegion *region; /* where it is computed */
    TfRegion *inner;  /* the branch that a Switch opens or a Merge closes; the loop that an Exit leaves */
    int level;        /* the most Merges on a path to it: those of one level cannot depend on each other */
    TfGroup *group;   /* the Merges that close one branch together */
    TfNode *sibling;
    TfNode *stand_in, *next_stand_in; /* the inputs that replace its fed outputs */
    int fed_port;                     /* of a stand-in */
    const char *input_name;           /* if the caller or a signature named it as an input */
    const char *checkpoint_key;
    Tensor constant; /* or a variable's saved value; its buffer is the model's */
    bool is_consumed;
};

typedef struct TfGraph {
    const char *name; /* of a function; NULL for the main graph */
    Bytes message;
    TfProgress progress;
    Map by_name;
    TfNode *nodes; /* a function's arguments come first */
    int node_count, arg_count;
    TfEdge *results; /* then the nodes that are run for their effects */
    int result_count, root_count;
    bool assigns;           /* to variables, so that its control dependencies matter */
    VECTOR(TfNode *) order; /* the traced nodes, each after its inputs but for a loop's back edges */
} TfGraph;

typedef struct TfModel {
    Source source;
    Pool pool;
    VECTOR(Buffer *) buffers; /* the file comes first */
    TfGraph graph;
    Map functions;
    TfNode **input_nodes; /* by port */
} TfModel;

/* A SavedModel's variables. */
typedef struct TfCheckpoint {
    const char *folder; /* the SavedModel's; NULL for one in memory */
    ModelFiles *files;
    Map entries; /* key to Bytes */
    Map shards;  /* number to Buffer */
    int64_t shard_count;
} TfCheckpoint;

typedef struct Loader {
    TfModel *model;
    Buffer *file;
    fr_error *error;
    int64_t producer; /* the GraphDef's version */
    int depth;
    Map regions, groups;
    TfCheckpoint checkpoint;
    TfMissing missing;
} Loader;

static inline bool loader_failed(const Loader *l) {
    return l->error->status != FR_OK;
}

/* parse.c */
void *loader_fail(Loader *l, fr_status status, const char *format, ...) PRINTF_LIKE(3); /* keeps the first; NULL */
void loader_stored(Loader *l, bool stored);  /* fails for lack of memory unless so */
bool loader_keep(Loader *l, Buffer *buffer); /* hands its reference to the model */
#define LOADER_ARRAY(l, type, count) ((type *)tf_pool_array(&(l)->model->pool, count, sizeof(type), (l)->error))

void tf_parse_graph(Loader *l, Bytes graph_def);
TfGraph *tf_parse_function(Loader *l, const char *name);
void tf_parse_callees(Loader *l, TfNode *node);
void tf_parse_node(Loader *l, TfGraph *graph, TfNode *node);   /* its inputs and attributes, once */
TfEdge tf_find_edge(const TfGraph *graph, const char *tensor); /* with no node, and no failure, if unknown */
void tf_mark_consumed(Loader *l, TfGraph *graph);
TfEdge tf_behind_identities(Loader *l, TfGraph *graph, TfEdge edge);

void tf_trace(Loader *l, TfGraph *graph);
TfRegion *tf_edge_region(TfEdge edge);

void tf_resolve(Loader *l, TfGraph *graph, bool may_be_skipped);
bool tf_computes_input(const TfGraph *graph, const TfNode *node, int input);

/* tensors.c: each gives a tensor with no type if its type is not supported. */
Tensor tf_read_tensor(Loader *l, Bytes tensor_proto);
Tensor tf_tensor_in_file(Loader *l, int64_t data_type, Bytes shape_proto, Buffer *file, Bytes data);

/* checkpoint.c */
bool tf_is_checkpoint_index(const Buffer *file);
Tensor tf_read_variable(Loader *l, const char *key);

/* saved_model.c */
typedef struct TfAlias {
    const char *name, *tensor;
} TfAlias;

typedef struct TfSignature {
    TfAlias *inputs, *outputs;
    int input_count, output_count;
} TfSignature;

/* Parses its graph, and gives each variable its key in the checkpoint. */
TfSignature tf_parse_saved_model(Loader *l, Bytes saved_model, const LoadRequest *request);

/* ports.c: chooses the inputs and outputs, then traces and resolves what lies between them. */
void tf_connect(Loader *l, const LoadRequest *request, TfSignature signature);

void tf_lower(const Source *source, Builder *b);
