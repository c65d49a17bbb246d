/* Convolution and its transpose, which differ only in the pixels that their taps read. */
#include "ops/loops.h"
#include "ops/rules.h"
#include "ops/window.h"

static void require_channels(Builder *b, const Node *node) {
    const Value *x = node->inputs[0], *weights = node->inputs[1];
    const Value *x_zero = node_input(node, 2), *weight_zeros = node_input(node, 3);
    Dim groups = DIM(ATTRS(node, ConvAttrs)->groups), channels = value_extent(weights, 0);
    builder_require_equal(b, value_extent(x, -1), dim_mul(value_extent(weights, -1), groups),
                          "the image's channels must be the weights' input channels times the groups");
    builder_require_equal(b, dim_mod(channels, groups), DIM(0), "the groups must divide the output channels");
    if (x_zero)
        check_ranks(b, x_zero, 0, 0, "the image's zero point");
    if (weight_zeros)
        require_broadcasts_to(b, weight_zeros, &(Shape){1, {channels}},
                              "the weights need one zero point, or one for each output channel");
}

static Dim transposed_extent(Builder *b, const Window *window, int axis, Dim extent, Dim kernel) {
    Dim spread = dim_mul(dim_sub(extent, DIM(1)), DIM(window->strides.at[axis]));
    Dim full = dim_add(spread, window_span(b, window, axis, kernel));
    return dim_sub(full, dim_add(window->before.at[axis], window->after.at[axis]));
}

static void infer_conv(Builder *b, const Node *node) {
    const ConvAttrs *attrs = node->attrs;
    const Value *x = node->inputs[0], *weights = node->inputs[1];
    fr_type type = product_type(b, node);
    int rank = value_rank(x);
    if (!check_window(b, &attrs->window, x) || !check_ranks(b, weights, rank, rank, "the weights") ||
        !BUILDER_CHECK(b, attrs->groups > 0, "the number of groups must be positive"))
        return;
    require_channels(b, node);
    Shape shape = x->fact.shape;
    for (int axis = 1; axis < rank - 1; axis++)
        shape.at[axis] = (node->op == &op_deconv ? transposed_extent : window_places)(
            b, &attrs->window, axis - 1, shape.at[axis], value_extent(weights, axis));
    shape.at[rank - 1] = value_extent(weights, 0);
    builder_result(b, type, &shape);
}

/* Widened, less its zero points: one, or one for each position along the first axis. */
static Scalar *widen_operand(const Tensor *tensor, const Tensor *zeros) {
    Scalar *values = scalars_of(tensor);
    int64_t count = tensor_count(tensor);
    if (!values || !zeros || count == 0)
        return values;
    int64_t each = count / tensor_count(zeros);
    for (int64_t first = 0; first < count; first += each) {
        int64_t zero = tensor_integer(zeros, first / each);
        for (int64_t i = first; i < first + each; i++)
            values[i].integer -= zero;
    }
    return values;
}

typedef struct Convolution {
    Sweep sweep;
    int64_t groups, depth, channels; /* the input channels of a group; all output channels */
    bool real;
    Scalar *weights, *image, *sums;
    Tap *taps;
} Convolution;

static void convolve_place(const Convolution *c, int64_t place) {
    int64_t count = sweep_taps(&c->sweep, place, c->taps), group_channels = c->channels / c->groups;
    for (int64_t channel = 0; channel < c->channels; channel++) {
        const Scalar *group = c->image + channel / group_channels * c->depth;
        const Scalar *kernel = c->weights + channel * c->sweep.taps * c->depth;
        Scalar sum = {0};
        for (const Tap *tap = c->taps; tap < c->taps + count; tap++)
            sum = add_dot(c->real, sum, group + tap->pixel * c->groups * c->depth, kernel + tap->tap * c->depth,
                          c->depth);
        c->sums[channel] = sum;
    }
}

static bool convolve_image(const Evaluation *e, Convolution *c, int64_t index) {
    Tensor image = slice_view(&e->in[0], 0, index, 1);
    c->image = widen_operand(&image, optional_input(e, 2));
    if (!c->image)
        return false;
    for (int64_t place = 0; place < c->sweep.places; place++) {
        if (c->depth > 0)
            convolve_place(c, place);
        store_run(&e->out[0], (index * c->sweep.places + place) * c->channels, 1, c->channels, c->sums);
    }
    memory_free(c->image);
    return true;
}

static fr_status evaluate_conv(Evaluation *e) {
    const ConvAttrs *attrs = e->node->attrs;
    const Tensor *weights = &e->in[1];
    if (tensor_count(&e->out[0]) == 0)
        return FR_OK;
    Convolution c = {.sweep = sweep_of(e, &attrs->window, weights->shape + 1),
                     .groups = attrs->groups,
                     .depth = weights->shape[weights->rank - 1],
                     .channels = weights->shape[0],
                     .real = type_is_float(weights->type),
                     .weights = widen_operand(weights, optional_input(e, 3)),
                     .sums = scalars_new(weights->shape[0])};
    c.taps = sweep_new_taps(&c.sweep);
    bool sound = c.weights && c.sums && c.taps;
    for (int64_t index = 0; sound && index < e->in[0].shape[0]; index++)
        sound = convolve_image(e, &c, index);
    memory_free(c.weights);
    memory_free(c.sums);
    memory_free(c.taps);
    return sound ? FR_OK : fail_memory(e->error);
}

/* Every weight meets every pixel: of the result, or for the transpose, of the input. */
static Dim conv_flops(const Node *node) {
    const Shape *images = node->op == &op_deconv ? &node->inputs[0]->fact.shape : result_shape(node);
    Dim pixels = shape_product(images, 0, images->rank - 1);
    return dim_mul(dim_mul(DIM(2), pixels), shape_count(&node->inputs[1]->fact.shape));
}

#define CONV_OP                                                                                                        \
    .flags = OP_ANY_STRIDES | OP_PRODUCT | OP_WANTS_ROW_MAJOR | OP_SLIDES_WINDOW, .min_inputs = 2, .max_inputs = 4,    \
    OP_ATTRS(ConvAttrs, WINDOW_FIELDS(ConvAttrs), FIELD(ConvAttrs, groups, FIELD_INT)), .infer = infer_conv,           \
    .evaluate = evaluate_conv, .flops = conv_flops

const Op op_conv = {.name = "conv", CONV_OP};
const Op op_deconv = {.name = "deconv", CONV_OP};
