#include "cpu/image.h"

static bool is_trivial(const WindowAxis *axis) {
    return axis->input == 1 && axis->output == 1 && axis->kernel == 1 && axis->before == 0;
}

Image image_of(const Call *call, const Window *window, const int64_t *kernel) {
    const Tensor *x = &call->in[0];
    Evaluation shapes = {.node = call->node, .in = call->in, .out = call->out, .symbols = call->symbols};
    Sweep sweep = sweep_of(&shapes, window, kernel);
    Image image = {.sweep = sweep, .batch_step = (ptrdiff_t)x->strides[0], .places = x->shape[0] * sweep.places};
    int kept = MAX_SPATIAL_AXES;
    for (int axis = AXIS_X; axis >= 0; axis--) {
        if (is_trivial(&sweep.axes[axis]))
            continue;
        image.sweep.axes[--kept] = sweep.axes[axis];
        image.steps[kept] = (ptrdiff_t)x->strides[axis + x->rank - 1 - MAX_SPATIAL_AXES];
    }
    while (kept > 0)
        image.sweep.axes[--kept] = (WindowAxis){1, 1, 1, 1, 1, 0, 0};
    return image;
}

bool image_takes_layout(const Node *node, int input) {
    return input == 0 ? value_is_unit_stride(node->inputs[0], -1) : input != 1 || node->inputs[1]->constant;
}

Stretch stretch_at(const Image *image, int64_t place, int64_t most) {
    Stretch stretch = {.item = place};
    for (int axis = AXIS_X; axis >= 0 && stretch.item > 0; axis--) {
        stretch.at[axis] = stretch.item % image->sweep.axes[axis].output;
        stretch.item /= image->sweep.axes[axis].output;
    }
    stretch.length = min_i64(most, image->sweep.axes[AXIS_X].output - stretch.at[AXIS_X]);
    return stretch;
}
