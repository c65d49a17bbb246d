/* The strided N-D copy. Axes are sorted and merged, and the innermost two are copied as a plane. */
#include "tensor/tensor.h"

#include <string.h>

#define ALWAYS_INLINE static inline __attribute__((always_inline))

enum { TILE = 32, SHORT_ROW = 4 };

typedef struct Axis {
    ptrdiff_t extent, to, from; /* strides in bytes */
} Axis;

typedef struct Copy {
    Axis axes[FR_MAX_RANK + 2]; /* innermost first */
    int count;
    ptrdiff_t unit; /* bytes that are contiguous on both sides */
    bool tiled;
} Copy;

static ptrdiff_t distance(ptrdiff_t stride) {
    return stride < 0 ? -stride : stride;
}

/* In the target's memory order, so that stores are as sequential as they can be. */
static int sort_axes(const Tensor *to, const Tensor *from, Axis *axes) {
    int64_t size = (int64_t)type_size(to->type);
    int count = 0;
    for (int axis = to->rank - 1; axis >= 0; axis--) {
        if (to->shape[axis] == 1)
            continue;
        Axis next = {(ptrdiff_t)to->shape[axis], (ptrdiff_t)(to->strides[axis] * size),
                     (ptrdiff_t)(from->strides[axis] * size)};
        int at = count++;
        for (; at > 0 && distance(axes[at - 1].to) > distance(next.to); at--)
            axes[at] = axes[at - 1];
        axes[at] = next;
    }
    return count;
}

static void move_axis_down(Copy *copy, int from, int to) {
    Axis moved = copy->axes[from];
    memmove(&copy->axes[to + 1], &copy->axes[to], (size_t)(from - to) * sizeof moved);
    copy->axes[to] = moved;
}

static Copy plan_copy(const Tensor *to, const Tensor *from) {
    Axis sorted[FR_MAX_RANK];
    Copy copy = {.unit = (ptrdiff_t)type_size(to->type)};
    for (int i = 0, count = sort_axes(to, from, sorted); i < count; i++) {
        Axis axis = sorted[i], *inner = copy.count ? &copy.axes[copy.count - 1] : NULL;
        if (!inner && axis.to == copy.unit && axis.from == copy.unit)
            copy.unit *= axis.extent;
        else if (inner && axis.to == inner->to * inner->extent && axis.from == inner->from * inner->extent)
            inner->extent *= axis.extent;
        else
            copy.axes[copy.count++] = axis;
    }
    /* A transpose: the plane's other axis is the one along which the source is most nearly sequential. */
    int closest = 0;
    for (int i = 1; i < copy.count; i++)
        if (copy.axes[i].from && distance(copy.axes[i].from) < distance(copy.axes[closest].from))
            closest = i;
    copy.tiled = closest > 0;
    if (copy.tiled)
        move_axis_down(&copy, closest, 1);
    while (copy.count < 2)
        copy.axes[copy.count++] = (Axis){.extent = 1};
    if (copy.tiled && copy.axes[0].extent < SHORT_ROW)
        move_axis_down(&copy, 1, 0);
    return copy;
}

ALWAYS_INLINE void copy_rows(char *restrict to, const char *restrict from, Axis inner, Axis outer, size_t unit) {
    for (ptrdiff_t row = 0; row < outer.extent; row++) {
        char *target = to + row * outer.to;
        const char *source = from + row * outer.from;
#pragma GCC unroll 4
        for (ptrdiff_t i = 0; i < inner.extent; i++)
            memcpy(target + i * inner.to, source + i * inner.from, unit);
    }
}

typedef uint32_t Words __attribute__((vector_size(16), aligned(1), may_alias));

ALWAYS_INLINE void transpose_four_words(char *to, ptrdiff_t to_stride, const char *from, ptrdiff_t from_stride) {
    Words a = *(const Words *)from, b = *(const Words *)(from + from_stride);
    Words c = *(const Words *)(from + 2 * from_stride), d = *(const Words *)(from + 3 * from_stride);
    Words ac_low = {a[0], c[0], a[1], c[1]}, ac_high = {a[2], c[2], a[3], c[3]};
    Words bd_low = {b[0], d[0], b[1], d[1]}, bd_high = {b[2], d[2], b[3], d[3]};
    *(Words *)to = (Words){ac_low[0], bd_low[0], ac_low[1], bd_low[1]};
    *(Words *)(to + to_stride) = (Words){ac_low[2], bd_low[2], ac_low[3], bd_low[3]};
    *(Words *)(to + 2 * to_stride) = (Words){ac_high[0], bd_high[0], ac_high[1], bd_high[1]};
    *(Words *)(to + 3 * to_stride) = (Words){ac_high[2], bd_high[2], ac_high[3], bd_high[3]};
}

/* Each word twice, as when a channels-first image is enlarged. */
static void double_words(char *to, const char *from, ptrdiff_t count) {
    ptrdiff_t i = 0;
    for (; i + 4 <= count; i += 4) {
        Words x = *(const Words *)(from + i * 4);
        *(Words *)(to + i * 8) = (Words){x[0], x[0], x[1], x[1]};
        *(Words *)(to + i * 8 + 16) = (Words){x[2], x[2], x[3], x[3]};
    }
    copy_rows(to + i * 8, from + i * 4, (Axis){2, 4, 0}, (Axis){count - i, 8, 4}, 4);
}

static void copy_words(char *to, const char *from, Axis inner, Axis outer) {
    if (inner.extent == 2 && inner.to == 4 && !inner.from && outer.to == 8 && outer.from == 4) {
        double_words(to, from, outer.extent);
        return;
    }
    if (inner.to != 4 || outer.from != 4 || inner.extent % 4 || outer.extent % 4) {
        copy_rows(to, from, inner, outer, 4);
        return;
    }
    for (ptrdiff_t row = 0; row < outer.extent; row += 4)
        for (ptrdiff_t i = 0; i < inner.extent; i += 4)
            transpose_four_words(to + row * outer.to + i * 4, outer.to, from + i * inner.from + row * 4, inner.from);
}

/* One unit over and over: a broadcast. The filled part doubles, up to a size that stays in the cache. */
static void fill_rows(char *to, const char *from, Axis inner, Axis outer) {
    for (ptrdiff_t row = 0, bytes = inner.extent * inner.to; row < outer.extent; row++) {
        char *target = to + row * outer.to;
        memcpy(target, from + row * outer.from, (size_t)inner.to);
        for (ptrdiff_t done = inner.to, step = done; done < bytes; done += step) {
            step = done <= 16384 ? done : step;
            memcpy(target + done, target, (size_t)(step < bytes - done ? step : bytes - done));
        }
    }
}

static void copy_block(char *to, const char *from, Axis inner, Axis outer, ptrdiff_t unit) {
    if (!inner.from && inner.to == unit && inner.extent > TILE)
        fill_rows(to, from, inner, outer);
    else if (unit == 1)
        copy_rows(to, from, inner, outer, 1);
    else if (unit == 2)
        copy_rows(to, from, inner, outer, 2);
    else if (unit == 4)
        copy_words(to, from, inner, outer);
    else if (unit == 8)
        copy_rows(to, from, inner, outer, 8);
    else if (unit == 16)
        copy_rows(to, from, inner, outer, 16);
    else
        copy_rows(to, from, inner, outer, (size_t)unit);
}

static Axis tile_of(Axis axis, ptrdiff_t start, ptrdiff_t size) {
    axis.extent = axis.extent - start < size ? axis.extent - start : size;
    return axis;
}

static void copy_plane(char *to, const char *from, const Copy *copy) {
    Axis inner = copy->axes[0], outer = copy->axes[1];
    if (!copy->tiled) {
        copy_block(to, from, inner, outer, copy->unit);
        return;
    }
    ptrdiff_t width = outer.extent < SHORT_ROW ? TILE * TILE / SHORT_ROW : TILE;
    for (ptrdiff_t row = 0; row < outer.extent; row += TILE)
        for (ptrdiff_t i = 0; i < inner.extent; i += width)
            copy_block(to + row * outer.to + i * inner.to, from + row * outer.from + i * inner.from,
                       tile_of(inner, i, width), tile_of(outer, row, TILE), copy->unit);
}

void tensor_copy(const Tensor *to, const Tensor *from) {
    if (!tensor_count(to))
        return;
    Copy copy = plan_copy(to, from);
    if (to->data == from->data && !memcmp(to->strides, from->strides, (size_t)to->rank * sizeof *to->strides))
        return;
    ptrdiff_t position[FR_MAX_RANK + 2] = {0}, target = 0, source = 0;
    for (;;) {
        copy_plane((char *)to->data + target, (const char *)from->data + source, &copy);
        int axis = 2;
        for (; axis < copy.count && ++position[axis] == copy.axes[axis].extent; axis++) {
            position[axis] = 0;
            target -= (copy.axes[axis].extent - 1) * copy.axes[axis].to;
            source -= (copy.axes[axis].extent - 1) * copy.axes[axis].from;
        }
        if (axis == copy.count)
            return;
        target += copy.axes[axis].to;
        source += copy.axes[axis].from;
    }
}
