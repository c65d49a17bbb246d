/* Graph to better graph. Each call replaces `*graph`, which stays a valid graph for the caller to release if it fails.
 */
#pragma once

#include "base/progress.h"
#include "graph/rewrite.h"
#include "passes/capabilities.h"

typedef enum Precision { PRECISION_AS_SAVED, PRECISION_F32, PRECISION_TF32, PRECISION_F16, PRECISION_BF16 } Precision;

/* Of a model's float matrices. All but QUANTIZE_Q4_0 also let a CPU's products round the other operand to 8 bits. */
typedef enum Quantization {
    QUANTIZE_NONE,
    QUANTIZE_Q4_0,
    QUANTIZE_Q4_0_INT8,
    QUANTIZE_Q4_K_M,
    QUANTIZE_Q6_K,
    QUANTIZE_Q8_0,
    QUANTIZE_INT8, /* on every device: see int8.h */
    QUANTIZE_FP8   /* a GPU's products may round the other operand likewise, and a CPU's do not */
} Quantization;

/* Of a masked batch. PADDING_AUTO leaves it out where no result changes; PADDING_SKIP also where outputs hold it. */
typedef enum Padding { PADDING_AUTO, PADDING_SKIP, PADDING_COMPUTE } Padding;

typedef struct PortableOptions {
    Precision precision;         /* inputs and outputs keep their types */
    bool keep_constants;         /* no constant folding, so that a model of constants still exercises the device */
    const char *const *keep_f32; /* names of nodes that `precision` and int8 leave alone */
    int keep_f32_count;
    Quantization quantization;
    int threads;        /* that round; 0 for as many as the process may use */
    Progress *progress; /* or NULL */
} PortableOptions;

/* What a saved model holds: folding, merging of equal nodes, recognition, precision. */
fr_status passes_portable(Graph **graph, const PortableOptions *options, fr_error *error);

/* For one device: layout, merged siblings, expansion of the ops that it lacks, regions and epilogues. Softmax, norm and
 * rotary become regions too, unless the device supports them as they are. */
fr_status passes_device(Graph **graph, const Capabilities *capabilities, fr_error *error);
