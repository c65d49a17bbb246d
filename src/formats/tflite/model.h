/* A TFLite model as it is kept between lowerings. Only what the outputs need is read in full. */
#pragma once

#include "formats/tf_ops/call.h"
#include "formats/wire/flatbuffers.h"

/* real = (code - zero) * scale. */
typedef struct LiteQuantization {
    int count; /* 0 if the tensor is not quantised, 1 for the whole tensor, or one for each place along `axis` */
    int axis;
    const float *scales;
    const int64_t *zeros;
} LiteQuantization;

typedef struct LiteTensor {
    FlatTable table; /* while the model is opened, as are a node's and a graph's */
    bool is_loaded;
    Port port;       /* its type is FR_NO_TYPE for a resource, a list or complex numbers */
    Ints shape;      /* as it was converted, without the extents that may vary */
    int packed_bits; /* 2 or 4 for a type narrower than the bytes that hold it here; otherwise 0 */
    LiteQuantization quantization;
    Tensor constant;     /* its buffer is the model's. Complex numbers are pairs along one more axis */
    Tensor block_scales; /* [rows, blocks] if it is quantised in blocks. `constant` is then as op_block_dequantize's
                            codes */
    bool is_complex, is_variable, is_fed, is_needed;
} LiteTensor;

/* Indices of a graph's tensors; -1 for an optional one that is absent. */
typedef struct LiteIndices {
    int count;
    int *at;
} LiteIndices;

typedef struct LiteNode {
    const char *op_name; /* NULL if the node is not needed */
    const struct LiteBuiltin *builtin;
    const TfOperator *op;
    TfAttrs attrs;
    LiteIndices inputs, outputs, intermediates;
} LiteNode;

typedef struct LiteGraph {
    FlatTable table;
    enum { LITE_UNSEEN, LITE_ENTERED, LITE_READ } progress;
    LiteTensor *tensors;
    LiteNode *nodes;
    int tensor_count, node_count;
    LiteIndices inputs, outputs;
} LiteGraph;

typedef struct LiteModel {
    Source source;
    Pool pool;
    VECTOR(Buffer *) buffers; /* the file comes first */
    LiteGraph *graphs;
    int graph_count;
    const LiteGraph *entry;
} LiteModel;

/* Failures stick in the file's error. */
typedef struct LiteReader {
    LiteModel *model;
    FlatFile file;
    FlatVector codes, buffers;
    TfMissing missing;
    int depth;
} LiteReader;

#define READER_ARRAY(r, type, count) ((type *)tf_pool_array(&(r)->model->pool, count, sizeof(type), (r)->file.error))

static inline bool reader_failed(const LiteReader *r) {
    return r->file.error->status != FR_OK;
}

/* parse.c */
bool reader_fail(LiteReader *r, fr_status status, const char *format, ...) PRINTF_LIKE(3); /* keeps the first; false */
LiteGraph *lite_open_graph(LiteReader *r, int64_t index); /* its tensors' names, inputs and outputs; or NULL */
void lite_read_graph(LiteReader *r, LiteGraph *graph);    /* what its outputs need, and the graphs that they call */

void lite_load_tensor(LiteReader *r, LiteGraph *graph, LiteTensor *tensor);

/* sparse.c: spreads the stored elements over `dense`, which starts as zeros. */
void lite_densify(LiteReader *r, FlatTable sparsity, Bytes stored, const Tensor *dense);

/* options.c */
TfAttrs lite_builtin_options(LiteReader *r, FlatTable options, const char *layout);
TfAttrs lite_custom_options(LiteReader *r, const char *op_name, Bytes options);

void lite_lower(const Source *source, Builder *b);
