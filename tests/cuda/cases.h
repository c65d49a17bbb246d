/* Random graphs of one op that CUDA has kernels of its own for, with inputs. Each prints what it is. */
#pragma once

#include "support/cases.h"

/* Gives the result. `size` scales the extents: 1 suits the simulator, and 4 fills a GPU several times over.
 * A product of FR_I8 has bytes of either sign. */
typedef Value *CaseMaker(Case *c, fr_type type, int64_t size);

CaseMaker matmul_case, gated_case, fp8_case, conv_case, stem_case, narrow_conv_case, infinite_conv_case, deconv_case,
    attention_case, short_attention_case, biased_attention_case, normed_case, joined_conv_case;

/* As above, but with the aligned and dense operands that NVIDIA's libraries take. */
CaseMaker plain_matmul_case, plain_conv_case;
