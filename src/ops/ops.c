#include "ops/ops.h"

#include <string.h>

const Op *const all_ops[] = {
    &op_map,
    &op_cast,
    &op_region,
    &op_iota,
    &op_dims,
    &op_reshape,
    &op_broadcast,
    &op_transpose,
    &op_slice,
    &op_frames,
    &op_copy,
    &op_assign,
    &op_concat,
    &op_pad,
    &op_diag_gather,
    &op_gather,
    &op_gather_elements,
    &op_gather_nd,
    &op_scatter_elements,
    &op_scatter_nd,
    &op_reduce,
    &op_cumulate,
    &op_softmax,
    &op_norm,
    &op_top_k,
    &op_fft,
    &op_matmul,
    &op_conv,
    &op_deconv,
    &op_pool,
    &op_resize,
    &op_attention,
    &op_rotary,
    &op_recurrent,
    &op_quantize,
    &op_dequantize,
    &op_block_dequantize,
    &op_block_matmul,
    &op_block_gather,
    &op_if,
    &op_loop,
    &op_scan,
    &op_bind_dims,
    &op_nonzero,
    NULL,
};

const Op *op_named(const char *name) {
    for (const Op *const *op = all_ops; *op; op++)
        if (strcmp((*op)->name, name) == 0)
            return *op;
    return NULL;
}
