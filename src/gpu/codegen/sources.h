/* The text of each file in kernels/, embedded by the build. */
#pragma once

extern const char gpu_dialect_h[], gpu_map_h[], gpu_team_h[], gpu_epilogue_h[], gpu_status_h[];
extern const char gpu_region_vectors_h[], gpu_region_tiles_h[], gpu_region_rows_h[], gpu_reduce_h[];
extern const char gpu_concat_h[], gpu_pad_h[], gpu_diag_gather_h[], gpu_indices_h[], gpu_gather_h[], gpu_scatter_h[];
extern const char gpu_factor_h[], gpu_factor_image_h[], gpu_factor_blocks_h[];
extern const char gpu_tile_h[], gpu_gemm_h[], gpu_gemm_tiles_h[], gpu_gemm_thin_h[], gpu_gemm_total_h[];
extern const char gpu_window_h[], gpu_conv_direct_h[], gpu_pool_h[], gpu_resize_h[];
extern const char gpu_attention_h[], gpu_attention_tiles_h[], gpu_attention_rows_h[], gpu_attention_merge_h[];
extern const char gpu_cumulate_h[], gpu_top_k_h[], gpu_fft_h[], gpu_recurrent_h[];
extern const char gpu_attention_heads_h[], gpu_attention_pages_h[], gpu_pages_h[], gpu_new_entries_h[];
extern const char gpu_append_entries_h[], gpu_gated_delta_h[], gpu_route_h[], gpu_sample_h[], gpu_packed_codes_h[],
    gpu_block_gather_h[];
