#include "ops/functions.h"
#include "ops/loops.h"
#include "ops/rules.h"
#include "ops/window.h"

static void infer_pool(Builder *b, const Node *node) {
    const PoolAttrs *attrs = node->attrs;
    const Value *x = node->inputs[0];
    int axes = value_rank(x) - 2;
    if (!check_number(b, x, "the image") || !check_window(b, &attrs->window, x) ||
        !BUILDER_CHECK(b, attrs->kernel.count == axes && (attrs->overhang.rank == 0 || attrs->overhang.rank == axes),
                       "the kernel and overhang need a value for each of the %d spatial axes", axes) ||
        !BUILDER_CHECK(b, !attrs->indices || attrs->function == POOL_MAX, "only a max pool gives indices"))
        return;
    Shape shape = x->fact.shape;
    int64_t taps = 1;
    for (int axis = 0; axis < axes; axis++) {
        Dim overhang = attrs->overhang.rank ? attrs->overhang.at[axis] : DIM(0), *extent = &shape.at[1 + axis];
        if (!check_offset(b, DIM(attrs->kernel.at[axis]), "the kernel") ||
            !check_offset(b, DIM(taps *= attrs->kernel.at[axis]), "the number of taps") ||
            !check_offset(b, overhang, "the overhang"))
            return;
        builder_require_at_most(b, DIM(0), overhang, "the overhang must not be negative");
        *extent = window_places(b, &attrs->window, axis, dim_add(*extent, overhang), DIM(attrs->kernel.at[axis]));
    }
    builder_result(b, value_type(x), &shape);
    if (attrs->indices)
        builder_result(b, FR_I64, &shape);
}

static Scalar average(const Reducer *sum, int64_t count) {
    if (count == 0)
        return (Scalar){0};
    if (sum->real)
        return (Scalar){.real = sum->value.real / (double)count};
    int64_t quotient = sum->value.integer / count, rest = sum->value.integer % count;
    return (Scalar){.integer = quotient + (2 * rest >= count) - (-2 * rest >= count)};
}

static void pool_place(const Evaluation *e, const Sweep *sweep, int64_t image, int64_t place, Tap *taps) {
    const PoolAttrs *attrs = e->node->attrs;
    const Tensor *x = &e->in[0];
    int64_t channels = x->shape[x->rank - 1], count = sweep_taps(sweep, place, taps);
    int64_t divisor = attrs->count_padding ? sweep_padded_taps(sweep, place) : count;
    Reducer fresh = reducer_begin(attrs->function == POOL_MAX ? REDUCE_MAX : REDUCE_SUM, x->type);
    for (int64_t channel = 0; channel < channels; channel++) {
        Reducer reducer = fresh;
        for (int64_t i = 0; i < count; i++) {
            Scalar value;
            load_run(x, (image * sweep->pixels + taps[i].pixel) * channels + channel, 1, 1, &value);
            reducer_add(&reducer, &value, 1);
        }
        int64_t offset = (image * sweep->places + place) * channels + channel;
        Scalar result = attrs->function == POOL_AVERAGE ? average(&reducer, divisor) : reducer.value;
        store_run(&e->out[0], offset, 1, 1, &result);
        if (attrs->indices)
            ((int64_t *)e->out[1].data)[offset] = count ? taps[reducer.best].pixel : 0;
    }
}

static fr_status evaluate_pool(Evaluation *e) {
    const PoolAttrs *attrs = e->node->attrs;
    if (tensor_count(&e->out[0]) == 0)
        return FR_OK;
    Sweep sweep = sweep_of(e, &attrs->window, attrs->kernel.at);
    Tap *taps = sweep_new_taps(&sweep);
    if (!taps)
        return fail_memory(e->error);
    for (int64_t image = 0; image < e->in[0].shape[0]; image++)
        for (int64_t place = 0; place < sweep.places; place++)
            pool_place(e, &sweep, image, place, taps);
    memory_free(taps);
    return FR_OK;
}

static Dim pool_flops(const Node *node) {
    const Ints *kernel = &ATTRS(node, PoolAttrs)->kernel;
    Shape taps = shape_of_extents(kernel->count, kernel->at);
    return dim_mul(shape_count(&taps), shape_count(result_shape(node)));
}

static const char *const function_names[] = {"max", "average", "sum", NULL};

const Op op_pool = {
    .name = "pool",
    .flags = OP_ARITHMETIC | OP_WANTS_ROW_MAJOR | OP_SLIDES_WINDOW,
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(PoolAttrs, ENUM_FIELD(PoolAttrs, function, function_names), FIELD(PoolAttrs, kernel, FIELD_INTS),
             WINDOW_FIELDS(PoolAttrs), FIELD(PoolAttrs, overhang, FIELD_SHAPE),
             FIELD(PoolAttrs, count_padding, FIELD_BOOL), FIELD(PoolAttrs, indices, FIELD_BOOL)),
    .infer = infer_pool,
    .evaluate = evaluate_pool,
    .flops = pool_flops,
};
