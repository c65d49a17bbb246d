#include "cpu/tiling.h"

bool is_plain_3x3(const Node *node) {
    const Window *window = &ATTRS(node, ConvAttrs)->window;
    const Tensor *w = node->inputs[1]->constant;
    for (int axis = 0; w && w->rank == 4 && axis < 2; axis++)
        if (w->shape[1 + axis] != 3 || window->strides.at[axis] != 1 || window->dilations.at[axis] != 1)
            return false;
    return w && w->rank == 4;
}

double likely_tiles(const Node *node, const int64_t *hints, int size) {
    double tiles = 1;
    for (int axis = 0; axis < 3; axis++) {
        int64_t extent = 1;
        if (dim_try_evaluate(value_extent(node->outputs[0], axis), hints, &extent))
            tiles *= (double)ceil_div(max_i64(extent, 1), axis ? size : 1);
    }
    return tiles;
}

Tiling tiling_of(const Call *call, int64_t size) {
    const Window *window = &ATTRS(call->node, ConvAttrs)->window;
    const int64_t *shape = call->out[0].shape, down = ceil_div(shape[1], size), across = ceil_div(shape[2], size);
    return (Tiling){size,
                    dim_evaluate(window->before.at[0], call->symbols),
                    dim_evaluate(window->before.at[1], call->symbols),
                    across,
                    down,
                    .tiles = shape[0] * down * across};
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

void find_pixels(const Tiling *t, const Tensor *x, int64_t tile, const void *padding, const void **pixels) {
    const Corner corner = corner_of(t, tile);
    const int64_t side = t->size + 2, top = corner.y - t->top, left = corner.x - t->left;
    const int64_t size = x->type == FR_F32 ? 4 : 1, step = x->strides[2] * size, width = x->shape[2];
    for (int64_t row = top; row < top + side; row++) {
        const uint64_t inside = (uint64_t)row < (uint64_t)x->shape[1] ? (uint64_t)width : 0;
        const int64_t line = (corner.item * x->strides[0] + row * x->strides[1]) * size;
        for (int64_t column = left; column < left + side; column++)
            *pixels++ = (uint64_t)column < inside ? (const char *)x->data + (line + column * step) : padding;
    }
}
