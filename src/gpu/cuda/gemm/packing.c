/* The stages that put a product's operands into the forms that its kernels read. */
#include "gpu/cuda/gemm/gemm.h"

extern const char cuda_pack_columns_cu[], cuda_pack_rows_cu[], cuda_fold_image_cu[], cuda_taps_cu[];

enum { THREADS = 256 };

static void finish_packing(Codegen *gen, const CudaGemm *gemm, const Operand *from, const Operand *to,
                           const char *source, Dim chunks) {
    stage_operand(gen, "FROM", from);
    stage_operand(gen, "TO", to);
    stage_warp_functions(gen, gemm->arithmetic, ENGINE_FMA);
    stage_source(gen, source);
    stage_end(gen, dim_ceil_div(chunks, DIM(THREADS)), THREADS);
}

void stage_taps(Codegen *gen, const CudaGemm *gemm) {
    const Operand *b = &gemm->b;
    stage_dim(gen, "TAP_CHANNELS", operand_extent(b, -1));
    stage_constant(gen, "FOLD", gemm->fold);
    if (gemm->fold) {
        stage_constant(gen, "PIXEL", gemm->pixel);
        stage_dim(gen, "KERNEL_HEIGHT", b->shape.rank == 4 ? b->shape.at[1] : DIM(1));
    } else {
        stage_constant(gen, "COLUMNS_PER_GROUP", gemm->groups > 1 ? gemm->columns.value / gemm->groups : 1);
        stage_constant(gen, "MERGED_GROUPS", gemm->merged_groups);
    }
    stage_dim(gen, "KERNEL_WIDTH", operand_extent(b, -2));
    stage_constant(gen, "TWIN_COLUMNS", gemm->has_twins ? gemm->columns.value / 2 : 0);
    stage_constant(gen, "TWIN_SHIFT", gemm->twin_shift);
    stage_constant(gen, "TWIN_TAPS", gemm->axes[AXIS_X].taps);
    stage_source(gen, cuda_taps_cu);
}

void write_packed_columns(Codegen *gen, const CudaGemm *gemm, const Operand *to) {
    const Operand *b = &gemm->b;
    int column_axis = gemm->batch_axes, channel_axis = b->shape.rank - 1;
    stage_offsets(gen, "BATCH_OFFSET", b, 0, column_axis);
    stage_offsets(gen, "TAP_OFFSET", b, column_axis + 1, channel_axis);
    stage_dim(gen, "BATCHES", column_axis ? gemm->batches : DIM(1));
    stage_dim(gen, "COLUMNS", gemm->columns);
    stage_constant(gen, "PAIRS_HALVES", gemm->pairs_halves);
    stage_dim(gen, "COLUMN_STRIDE", b->strides[column_axis]);
    stage_dim(gen, "CHANNEL_STRIDE", b->strides[channel_axis]);
    stage_divisor(gen, "PADDED_COLUMNS", gemm_padded_columns(gemm));
    stage_divisor(gen, "BLOCKS", gemm->blocks);
    stage_divisor(gen, "BLOCKS_PER_TAP", gemm->blocks_per_tap);
    stage_taps(gen, gemm);
    finish_packing(gen, gemm, b, to, cuda_pack_columns_cu, dim_mul(gemm_packed_lines(gemm), DIM(8)));
}

static void write_padded_rows(Codegen *gen, const CudaGemm *gemm, const Operand *to) {
    const Operand *a = &gemm->a;
    Dim rows = shape_product(&a->shape, 0, a->shape.rank - 1);
    Dim chunks = dim_div(operand_extent(to, -1), DIM(gemm_chunk(gemm)));
    bool along_depth = dim_is(operand_stride(a, -1), 1) || dim_is(chunks, 1);
    stage_constant(gen, "ALONG_DEPTH", along_depth);
    stage_offsets(gen, "ROW_OFFSET", a, 0, a->shape.rank - 1);
    stage_divisor(gen, "ROWS", rows);
    stage_divisor(gen, "CHUNKS", chunks);
    stage_dim(gen, "DEPTH", operand_extent(a, -1));
    stage_dim(gen, "DEPTH_STRIDE", operand_stride(a, -1));
    Dim slots = along_depth ? chunks : dim_mul(dim_ceil_div(chunks, DIM(2)), DIM(2));
    finish_packing(gen, gemm, a, to, cuda_pack_rows_cu, dim_mul(rows, slots));
}

static void write_folded_image(Codegen *gen, const CudaGemm *gemm, const Operand *to) {
    const Operand *a = &gemm->a;
    bool has_height = a->shape.rank == 4;
    stage_constant(gen, "FOLD", gemm->fold);
    stage_constant(gen, "PIXEL", gemm->pixel);
    stage_constant(gen, "PIXELS", gemm_whole_pixels(gemm));
    stage_divisor(gen, "FOLDED_HEIGHT", to->shape.at[1]);
    stage_divisor(gen, "FOLDED_WIDTH", to->shape.at[2]);
    stage_dim(gen, "TOP", gemm->padding[0]);
    stage_dim(gen, "LEFT", gemm->padding[1]);
    stage_dim(gen, "IMAGES", a->shape.at[0]);
    stage_dim(gen, "IMAGE_STRIDE", a->strides[0]);
    stage_dim(gen, "HEIGHT", has_height ? a->shape.at[1] : DIM(1));
    stage_dim(gen, "Y_STRIDE", has_height ? a->strides[1] : DIM(0));
    stage_dim(gen, "WIDTH", operand_extent(a, -2));
    stage_dim(gen, "X_STRIDE", operand_stride(a, -2));
    stage_dim(gen, "CHANNELS", operand_extent(&gemm->b, -1));
    stage_dim(gen, "CHANNEL_STRIDE", operand_stride(a, -1));
    finish_packing(gen, gemm, a, to, cuda_fold_image_cu, dim_div(shape_count(&to->shape), DIM(gemm_chunk(gemm))));
}

Operand write_fed_rows(Codegen *gen, const CudaGemm *gemm) {
    if (gemm->feed == FEED_DIRECT)
        return gemm->a;
    Operand staged = codegen_scratch(gen, gemm->arithmetic.a, &gemm->staged);
    (gemm->feed == FEED_PADDED ? write_padded_rows : write_folded_image)(gen, gemm, &staged);
    return staged;
}
