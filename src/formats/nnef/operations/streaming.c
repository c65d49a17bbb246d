/* Operations with state that lasts from run to run: NNEF's `update`, and tract's pulse and extra registries. */
#include "formats/nnef/operations/operations.h"

Value *nnef_named_state(const Call *call, const char *name, fr_type type, const Shape *shape, Value *initial) {
    Reader *reader = call->model->reader;
    while (map_get_text(&reader->state_names, name) && !builder_failed(call->b))
        name = reader_join(reader, name, label_printf("#%zu", reader->state_names.count).chars);
    reader_put(reader, &reader->state_names, name, name);
    return builder_slot(call->b, name, &(Fact){.type = type, .shape = *shape}, initial);
}

Value *nnef_state(const Call *call, const char *role, fr_type type, const Shape *shape, Value *initial) {
    Reader *reader = call->model->reader;
    return nnef_named_state(call, reader_join(reader, reader->statement, role), type, shape, initial);
}

Value *nnef_stream_positions(const Call *call, Dim count, Dim advance) {
    Builder *b = call->b;
    Value *start = nnef_state(call, ".position", FR_I64, &(Shape){0}, NULL);
    builder_set_slot(b, start, build_add(b, start, build_dim(b, FR_I64, advance)));
    return build_add(b, build_positions(b, FR_I64, count), start);
}

static Item lower_update(const Call *call) {
    Value *variable = arg_tensor(call, "variable"), *value = arg_as(call, "value", type_of(variable));
    builder_set_slot(call->b, variable, value);
    return item_of_tensor(value);
}

static Item lower_delay(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input");
    int axis = arg_axis(call, "axis", rank_of(x));
    Dim overlap = arg_dim(call, "overlap"), kept = dim_add(arg_dim(call, "delay"), overlap), pulse = extent_of(x, axis);
    if (dim_is(kept, 0))
        return item_of_tensor(x);
    if (call->model->reader->widened)
        return item_of_tensor(build_pad_axis(b, x, axis, kept, DIM(0), NULL));
    Shape shape = shape_of(x);
    shape.at[axis] = kept;
    Value *buffer = nnef_state(call, "", type_of(x), &shape, NULL);
    Value *joined = build_concat(b, axis, VALUE_LIST(buffer, x));
    builder_set_slot(b, buffer, build_slice(b, joined, axis, pulse, kept, 1));
    return item_of_tensor(build_slice(b, joined, axis, DIM(0), dim_add(pulse, overlap), 1));
}

static Value *end_of_stream(const Call *call, const char *name) {
    return build_dim(call->b, FR_I64, pulsed_position(call->model, arg_dim(call, name)));
}

static Value *is_outside(Builder *b, Value *positions, Value *begin, Value *end) {
    return build_binary(b, MAP_OR, build_binary(b, MAP_LESS, positions, begin),
                        build_binary(b, MAP_GREATER_EQUAL, positions, end));
}

static Item lower_mask(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input");
    int axis = arg_axis(call, "axis", rank_of(x));
    Value *positions =
        build_along(b, nnef_stream_positions(call, extent_of(x, axis), extent_of(x, axis)), axis, rank_of(x));
    Value *begin = arg_as(call, "begin", FR_I64),
          *outside = is_outside(b, positions, begin, end_of_stream(call, "end"));
    return item_of_tensor(build_select(b, outside, arg_as(call, "value", type_of(x)), x));
}

/* For each frame, the nearest one of the input: in this pulse, or else the last one that was seen. */
static Value *nearest_frames(const Call *call, Value *x, int axis, Value *positions, Value *begin, Value *end) {
    Builder *b = call->b;
    Shape shape = shape_of(x);
    Dim pulse = shape.at[axis];
    shape.at[axis] = DIM(1);
    Value *last = nnef_state(call, ".edge", type_of(x), &shape, NULL);
    Value *nearest = build_clamp(b, positions, begin, build_with(b, MAP_SUB, end, 1));
    Value *places = build_with(b, MAP_ADD, build_sub(b, nearest, build_index(b, positions, 0, DIM(0))), 1);
    places = build_clamp(b, places, build_integer(b, FR_I64, 0), build_dim(b, FR_I64, pulse));
    Value *frames = build_gather(b, build_concat(b, axis, VALUE_LIST(last, x)), places, axis);
    builder_set_slot(b, last, build_slice(b, frames, axis, dim_sub(pulse, DIM(1)), DIM(1), 1));
    return frames;
}

/* Like tract, this leaves alone a pulse that lies wholly before or after the padding. */
static Item lower_pulse_pad(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input");
    int axis = arg_axis(call, "axis", rank_of(x));
    Border border = arg_border(call);
    if (border != PAD_CONSTANT && border != PAD_EDGE)
        builder_fail(b, FR_UNSUPPORTED, "a stream is padded with a constant or with its edge");
    if (call->model->reader->widened)
        return item_of_tensor(build_pad_axis(b, x, axis, DIM(0), arg_dim(call, "after"), NULL));
    Dim pulse = extent_of(x, axis);
    Value *positions = nnef_stream_positions(call, pulse, dim_sub(pulse, arg_dim(call, "overlap")));
    Value *begin = arg_as(call, "begin_input", FR_I64), *end = end_of_stream(call, "end_input");
    Value *fill =
        border == PAD_EDGE ? nearest_frames(call, x, axis, positions, begin, end) : arg_as(call, "value", type_of(x));
    Value *padding_begin = build_sub(b, begin, arg_as(call, "before", FR_I64));
    Value *is_reached =
        build_binary(b, MAP_GREATER_EQUAL, build_index(b, positions, 0, dim_sub(pulse, DIM(1))), padding_begin);
    Value *is_unfinished = build_binary(b, MAP_LESS, build_index(b, positions, 0, DIM(0)),
                                        build_add(b, end, end_of_stream(call, "after")));
    Value *padded = build_binary(b, MAP_AND, is_outside(b, positions, begin, end),
                                 build_binary(b, MAP_AND, is_reached, is_unfinished));
    return item_of_tensor(build_select(b, build_along(b, padded, axis, rank_of(x)), fill, x));
}

static Item lower_cumsum(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input");
    int axis = arg_axis(call, "axis", rank_of(x));
    Value *positions =
        build_along(b, nnef_stream_positions(call, extent_of(x, axis), extent_of(x, axis)), axis, rank_of(x));
    x = build_select(b, build_binary(b, MAP_LESS, positions, arg_as(call, "skip", FR_I64)), build_like(b, x, 0), x);
    Value *sum = build_reduce_axis(b, REDUCE_SUM, x, axis);
    Shape shape = shape_of(sum);
    Value *total = nnef_state(call, "", type_of(x), &shape, NULL);
    builder_set_slot(b, total, build_add(b, total, sum));
    CumulateAttrs attrs = {.function = REDUCE_SUM, .axis = axis, .exclusive = arg_integer(call, "exclusive")};
    return item_of_tensor(build_add(b, BUILD(b, &op_cumulate, &attrs, x), total));
}

static void step_average(Builder *b, void *context, Value *const *inputs, Value **results) {
    double alpha = *(const double *)context;
    results[0] = results[1] = build_add(b, build_scaled(b, inputs[1], 1 - alpha), build_scaled(b, inputs[0], alpha));
}

/* The exponential moving average of `x` along `axis`, at each frame. */
static Value *moving_average(const Call *call, Value *x, int axis) {
    Builder *b = call->b;
    double alpha = arg_real(call, "alpha");
    Value *inputs[] = {arg_as(call, "state", type_of(x)), build_move_axis(b, x, axis, 0)};
    Scan scan = {1, 1, 1, inputs, step_average, &alpha, .persistent = !arg_integer(call, "stateless")};
    scan.skip = arg_integer(call, "skip");
    Value *const *results = nnef_scan(call, &scan);
    return results ? build_move_axis(b, results[1], 0, axis) : NULL;
}

static Item lower_exp_mean_norm(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input"), *mean = moving_average(call, x, arg_axis(call, "axis", rank_of(x)));
    return item_of_tensor(build_with(b, MAP_DIV, build_sub(b, x, mean), arg_real(call, "scaling_factor")));
}

static Item lower_exp_unit_norm(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input"), *size = build_unary(b, MAP_ABS, x);
    bool is_complex = arg_integer(call, "complex");
    if (is_complex)
        size = build_unary(b, MAP_SQRT,
                           build_squeeze(b, build_reduce_axis(b, REDUCE_SUM, build_unary(b, MAP_SQUARE, x), -1), -1));
    size = build_with(b, MAP_MAX, size, arg_real(call, "epsilon"));
    Value *root = build_unary(b, MAP_SQRT, moving_average(call, size, arg_axis(call, "axis", rank_of(size))));
    return item_of_tensor(build_div(b, x, is_complex ? build_unsqueeze(b, root, -1) : root));
}

const Primitive nnef_streaming[] = {
    OPERATION("update(variable, value)", lower_update),
    OPERATION("tract_pulse_delay(input, axis, delay, overlap)", lower_delay),
    WITH_SYMBOLS("tract_pulse_mask(input, axis, begin, end, value)", lower_mask),
    WITH_SYMBOLS("tract_pulse_pulse_pad(input, axis, before, after, begin_input, end_input, border, value = 0.0, "
                 "overlap = 0)",
                 lower_pulse_pad),
    OPERATION("tract_pulse_cumsum(input, axis, exclusive, skip)", lower_cumsum),
    OPERATION("tract_extra_exp_mean_norm(input, state, axis, alpha, skip = 0, stateless = false, scaling_factor)",
              lower_exp_mean_norm),
    OPERATION("tract_extra_exp_unit_norm(input, state, axis, alpha, skip = 0, stateless = false, complex = false, "
              "epsilon = 1e-14)",
              lower_exp_unit_norm),
    {0},
};
