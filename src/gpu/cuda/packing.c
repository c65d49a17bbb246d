/* The stages that put a product's operands into the forms that its kernels read. */
#include "gpu/cuda/product.h"

extern const char cuda_pack_columns_cu[], cuda_pack_rows_cu[], cuda_fold_image_cu[];

enum { THREADS = 256 };

static void finish_packing(Recipe *r, const Product *product, const Operand *from, const Operand *to,
                           const char *source, Dim chunks) {
    stage_operand(r, "FROM", from);
    stage_operand(r, "TO", to);
    stage_warp_functions(r, product->type, product->exact ? ENGINE_FMA : ENGINE_MMA);
    stage_source(r, source);
    stage_end(r, dim_ceil_div(chunks, DIM(THREADS)), THREADS);
}

void write_packed_columns(Recipe *r, const Product *product, const Operand *to) {
    const Operand *b = &product->b;
    int column_axis = product->batch_axes, channel_axis = b->shape.rank - 1;
    stage_offsets(r, "BATCH_OFFSET", b, 0, column_axis);
    stage_offsets(r, "TAP_OFFSET", b, column_axis + 1, channel_axis);
    stage_dim(r, "BATCHES", column_axis ? product->batches : DIM(1));
    stage_dim(r, "COLUMNS", product->columns);
    stage_dim(r, "COLUMN_STRIDE", b->strides[column_axis]);
    stage_dim(r, "CHANNELS", b->shape.at[channel_axis]);
    stage_dim(r, "CHANNEL_STRIDE", b->strides[channel_axis]);
    stage_divisor(r, "PADDED_COLUMNS", product_padded_columns(product));
    stage_divisor(r, "BLOCKS", product->blocks);
    stage_divisor(r, "BLOCKS_PER_TAP", product->blocks_per_tap);
    stage_constant(r, "FOLD", product->fold);
    if (product->fold) {
        stage_constant(r, "PIXEL", product->pixel);
        stage_dim(r, "KERNEL_HEIGHT", b->shape.rank == 4 ? b->shape.at[1] : DIM(1));
        stage_dim(r, "KERNEL_WIDTH", operand_extent(b, -2));
    } else {
        stage_constant(r, "COLUMNS_PER_GROUP", product->groups > 1 ? product->columns.value / product->groups : 1);
        stage_constant(r, "MERGED_GROUPS", product->merged_groups);
    }
    finish_packing(r, product, b, to, cuda_pack_columns_cu, dim_mul(product_packed_lines(product), DIM(8)));
}

static void write_padded_rows(Recipe *r, const Product *product, const Operand *to) {
    const Operand *a = &product->a;
    Dim rows = shape_product(&a->shape, 0, a->shape.rank - 1);
    Dim chunks = dim_div(operand_extent(to, -1), DIM(product_chunk(product)));
    bool along_depth = dim_is(operand_stride(a, -1), 1) || dim_is(chunks, 1);
    stage_constant(r, "ALONG_DEPTH", along_depth);
    stage_offsets(r, "ROW_OFFSET", a, 0, a->shape.rank - 1);
    stage_divisor(r, "ROWS", rows);
    stage_divisor(r, "CHUNKS", chunks);
    stage_dim(r, "DEPTH", operand_extent(a, -1));
    stage_dim(r, "DEPTH_STRIDE", operand_stride(a, -1));
    Dim slots = along_depth ? chunks : dim_mul(dim_ceil_div(chunks, DIM(2)), DIM(2));
    finish_packing(r, product, a, to, cuda_pack_rows_cu, dim_mul(rows, slots));
}

static void write_folded_image(Recipe *r, const Product *product, const Operand *to) {
    const Operand *a = &product->a;
    bool has_height = a->shape.rank == 4;
    stage_constant(r, "FOLD", product->fold);
    stage_constant(r, "PIXEL", product->pixel);
    stage_divisor(r, "FOLDED_HEIGHT", to->shape.at[1]);
    stage_divisor(r, "FOLDED_WIDTH", to->shape.at[2]);
    stage_dim(r, "TOP", product->padding[0]);
    stage_dim(r, "LEFT", product->padding[1]);
    stage_dim(r, "IMAGES", a->shape.at[0]);
    stage_dim(r, "IMAGE_STRIDE", a->strides[0]);
    stage_dim(r, "HEIGHT", has_height ? a->shape.at[1] : DIM(1));
    stage_dim(r, "Y_STRIDE", has_height ? a->strides[1] : DIM(0));
    stage_dim(r, "WIDTH", operand_extent(a, -2));
    stage_dim(r, "X_STRIDE", operand_stride(a, -2));
    stage_dim(r, "CHANNELS", operand_extent(&product->b, -1));
    stage_dim(r, "CHANNEL_STRIDE", operand_stride(a, -1));
    finish_packing(r, product, a, to, cuda_fold_image_cu,
                   dim_div(shape_count(&to->shape), DIM(product_chunk(product))));
}

Operand write_fed_rows(Recipe *r, const Product *product) {
    if (product->feed == FEED_DIRECT)
        return product->a;
    Operand staged = recipe_scratch(r, product->type, &product->staged);
    (product->feed == FEED_PADDED ? write_padded_rows : write_folded_image)(r, product, &staged);
    return staged;
}
