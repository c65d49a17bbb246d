#include "cpu/tiling.h"

Picture picture_of(const Tensor *tensor) {
    Picture picture = {{0, 1}, {0}};
    for (int axis = 0; axis < tensor->rank; axis++) {
        picture.shape[axis ? axis + 4 - tensor->rank : 0] = tensor->shape[axis];
        picture.strides[axis ? axis + 4 - tensor->rank : 0] = tensor->strides[axis];
    }
    return picture;
}

bool fits_tiles(const Node *node, const WinogradAxis axes[2]) {
    const Window *window = &ATTRS(node, ConvAttrs)->window;
    const Tensor *w = node->inputs[1]->constant;
    if (!w || !(w->rank == 4 || (w->rank == 3 && axes[0].taps == 1)))
        return false;
    for (int axis = 0; axis < w->rank - 2; axis++) {
        const WinogradAxis *wanted = &axes[axis + 4 - w->rank];
        if (w->shape[1 + axis] != wanted->taps || window->strides.at[axis] != wanted->stride ||
            window->dilations.at[axis] != 1)
            return false;
    }
    return true;
}

double likely_tiles(const Node *node, const int64_t *hints, const WinogradAxis *axes) {
    double tiles = 1;
    for (int axis = 0, rank = value_rank(node->outputs[0]); axis < rank - 1; axis++) {
        int64_t extent = 1;
        if (dim_try_evaluate(value_extent(node->outputs[0], axis), hints, &extent))
            tiles *= (double)ceil_div(max_i64(extent, 1), axis && axes ? axes[axis + 3 - rank].size : 1);
    }
    return tiles;
}

void tiling_bind(const Call *call, const WinogradAxis axes[2], Tiling *t) {
    const Shape *before = &ATTRS(call->node, ConvAttrs)->window.before;
    t->axes = axes;
    t->image = picture_of(&call->in[0]);
    t->result = picture_of(&call->out[0]);
    t->top = before->rank == 2 ? dim_evaluate(before->at[0], call->symbols) : 0;
    t->left = dim_evaluate(before->at[before->rank - 1], call->symbols);
    t->down = ceil_div(t->result.shape[1], axes[0].size);
    t->across = ceil_div(t->result.shape[2], axes[1].size);
    t->tiles = t->result.shape[0] * t->down * t->across;
}

void tiling_share(Tiling *t, int64_t threads, int64_t tallest, int64_t panels) {
    t->tile_parts = max_i64(1, (t->tiles + tallest / 2) / tallest);
    t->column_parts = t->tile_parts % threads && t->tile_parts < 2 * threads ? min_i64(panels, threads) : 1;
    while (t->tile_parts * t->column_parts % threads)
        t->tile_parts++;
    t->tile_parts = min_i64(t->tile_parts, ceil_div(t->tiles, TILE_ROWS));
    t->block = ceil_div(ceil_div(t->tiles, TILE_ROWS), t->tile_parts) * TILE_ROWS;
}

int64_t tiles_of_task(const Tiling *t, int64_t task, int64_t *first) {
    int64_t end;
    task_range(task % t->tile_parts, t->tile_parts, ceil_div(t->tiles, TILE_ROWS), first, &end);
    *first *= TILE_ROWS;
    return min_i64(end * TILE_ROWS, t->tiles) - *first;
}

Corner corner_of(const Tiling *t, int64_t tile) {
    const int64_t line = tile / t->across;
    return (Corner){line / t->down, line % t->down * t->axes[0].size, tile % t->across * t->axes[1].size};
}

void find_pixels(const Tiling *t, const Tensor *image, int64_t tile, const void *padding, const void **pixels) {
    const Picture *x = &t->image;
    const Corner corner = corner_of(t, tile);
    const int64_t top = corner.y * t->axes[0].stride - t->top, left = corner.x * t->axes[1].stride - t->left;
    const int64_t size = image->type == FR_F32 ? 4 : 1, step = x->strides[2] * size, end = left + t->axes[1].side;
    const char *data = image->data;
    for (int64_t row = top; row < top + t->axes[0].side; row++) {
        const uint64_t inside = (uint64_t)row < (uint64_t)x->shape[1] ? (uint64_t)x->shape[2] : 0;
        const int64_t line = (corner.item * x->strides[0] + row * x->strides[1]) * size;
        for (int64_t column = left; column < end; column++)
            *pixels++ = (uint64_t)column < inside ? data + (line + column * step) : padding;
    }
}
