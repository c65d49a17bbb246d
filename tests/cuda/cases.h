/* Random graphs of one op that CUDA has kernels of its own for, with inputs. Each prints what it is. */
#pragma once

#include "support/graphs.h"

typedef struct Case {
    Graph *graph;
    Tensor inputs[8];
    int input_count;
} Case;

/* `size` scales the extents: 1 suits the simulator, and 4 fills a GPU several times over. */
typedef Case CaseMaker(Random *random, fr_type type, int64_t size);

CaseMaker matmul_case, conv_case, stem_case, deconv_case, attention_case;

/* As above, but with the aligned and dense operands that NVIDIA's libraries take. */
CaseMaker plain_matmul_case, plain_conv_case;

void case_free(Case *c);
