/* Every way in which the CPU runs an op. */
#pragma once

#include "cpu/kernel.h"

extern const CpuOp cpu_region, cpu_matmul, cpu_depthwise_3x3, cpu_depthwise, cpu_conv_dots, cpu_winograd,
    cpu_conv_direct, cpu_conv, cpu_depthwise_deconv, cpu_deconv, cpu_pool, cpu_copy, cpu_assign, cpu_concat,
    cpu_attention, cpu_ragged_attention, cpu_block_matmul, cpu_routed_matmul, cpu_reduce, cpu_arg_reduce, cpu_recurrent,
    cpu_resize, cpu_gather, cpu_gather_elements, cpu_gather_nd, cpu_diag_gather, cpu_pad, cpu_block_gather,
    cpu_paged_attention, cpu_gated_delta, cpu_top_k, cpu_scatter_elements, cpu_scatter_nd, cpu_matmul_f64, cpu_trees,
    cpu_lookup;
