/* What the device stage is told about the device that it compiles for. */
#pragma once

#include "graph/graph.h"

/* Which of two equal forms a device runs faster. A back end sets these when it opens. */
typedef struct DeviceTraits {
    bool widens_halves;         /* computes f16 and bf16 graphs in f32 */
    bool computes_on_bytes;     /* quantised products run on integers, and values stay in bytes between them */
    bool pays_for_zero_points;  /* its fast integer products take none */
    bool runs_deconv_as_conv;   /* its convolution kernels beat its transposed ones */
    bool merges_gated_products; /* one launch for an MLP's gate and up is worth more than the gate's epilogue */
    bool fuses_projections;     /* is worth asking about op_projection */
    bool joins_convs;           /* and about op_joined_conv */
    bool adds_biases;           /* and about op_biased_attention */
    bool multiplies_fp8;        /* in a projection whose matrix has a scale for each row */
    bool narrows_caches;        /* keeps a KV cache in the `storage` type that its attention allows */
    bool has_ragged_attention;
    bool shares_host_memory;
    bool rebinds_cheaply; /* a shape that the data decides costs no wait and no new recording */
} DeviceTraits;

typedef struct Capabilities {
    /* Whether the device has a kernel for the node, its epilogue included, whatever the inputs' layouts. It may be
     * asked about a node that is in no graph, with outputs that hold facts alone. */
    bool (*supports)(const void *device, const Node *node);
    const void *device;
    DeviceTraits traits;
    int64_t room, host_room; /* bytes that a model may take on a GPU, and on the host; 0 where that is not known */
    bool fp8_caches;         /* the user asks for a KV cache of E4M3 */
    bool keep_constants;     /* as in PortableOptions */
} Capabilities;
