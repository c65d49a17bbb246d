/* Every way in which the CPU runs an op. */
#pragma once

#include "cpu/kernel.h"

/* Counts a negative index from the end. False if it is out of range. */
static inline bool wrap_index(int64_t *index, int64_t extent) {
    *index += *index < 0 ? extent : 0;
    return (uint64_t)*index < (uint64_t)extent;
}

extern const CpuOp cpu_region, cpu_matmul, cpu_conv_slide, cpu_depthwise, cpu_conv_dots, cpu_winograd,
    cpu_byte_winograd, cpu_conv_direct, cpu_conv, cpu_depthwise_deconv, cpu_deconv_blocks, cpu_deconv, cpu_pool,
    cpu_copy, cpu_assign, cpu_concat, cpu_attention, cpu_ragged_attention, cpu_block_matmul, cpu_routed_matmul,
    cpu_reduce, cpu_arg_reduce, cpu_recurrent, cpu_resize, cpu_gather, cpu_gather_elements, cpu_gather_nd,
    cpu_diag_gather, cpu_pad, cpu_block_gather, cpu_paged_attention, cpu_gated_delta, cpu_top_k, cpu_scatter_elements,
    cpu_scatter_nd, cpu_matmul_f64, cpu_trees, cpu_lookup, cpu_match_strings, cpu_cumulate;
