/* tract's transformers registry. Its attention is [batch, heads, positions, features]. */
#include "formats/layers/linear_attention.h"
#include "formats/nnef/operations/operations.h"

#include <math.h>

static Item lower_rope(const Call *call) {
    Value *x = arg_tensor(call, "input");
    Value *cosine = arg_as(call, "cos", type_of(x)), *sine = arg_as(call, "sin", type_of(x));
    return item_of_tensor(BUILD(call->b, &op_rotary, &(RotaryAttrs){0}, x, cosine, sine));
}

static Item lower_masked_softmax(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input"), *mask = arg_tensor(call, "mask");
    x = build_scaled(b, x, arg_real(call, "scale"));
    if (type_of(mask) != FR_BOOL)
        return item_of_tensor(build_softmax(b, build_add(b, x, build_cast(b, mask, type_of(x))), -1, false));
    Value *y = build_softmax(b, build_select(b, mask, x, build_like(b, x, -INFINITY)), -1, false);
    return item_of_tensor(arg_integer(call, "post_softmax_mask") ? build_select(b, mask, y, build_like(b, y, 0)) : y);
}

/* Rank 3 has no axis for heads. */
static Value *positions_first(Builder *b, Value *x) {
    return rank_of(x) == 3 ? build_unsqueeze(b, x, 2) : build_swap_axes(b, x, 1, 2);
}

static Item attend(const Call *call, Value *const *qkv, Value *mask, AttentionAttrs attrs) {
    Builder *b = call->b;
    Value *q = qkv[0], *inputs[ATTENTION_BIAS + 1] = {0};
    if (!check_rank_between(b, q, 3, 4, "q"))
        return (Item){0};
    attrs.scale = item_is_absent(argument(call, "scale"))
                      ? 1 / sqrt((double)item_integer(b, item_of_dim(extent_of(q, -1))))
                      : arg_real(call, "scale");
    for (int i = ATTENTION_Q; i <= ATTENTION_V; i++)
        inputs[i] = positions_first(b, build_cast(b, qkv[i], type_of(q)));
    if (mask) {
        mask = build_to_rank(b, type_of(mask) == FR_BOOL ? mask : build_cast(b, mask, type_of(q)), rank_of(q));
        inputs[ATTENTION_BIAS] = build_broadcast(
            b, rank_of(q) == 3 ? build_unsqueeze(b, mask, 1) : mask,
            SHAPE(extent_of(q, 0), extent_of(inputs[ATTENTION_Q], 2), extent_of(q, -2), extent_of(qkv[1], -2)));
    }
    Value *y = builder_op(b, &op_attention, &attrs, ATTENTION_BIAS + (mask != NULL), inputs);
    return item_of_tensor(rank_of(q) == 3 ? build_squeeze(b, y, 2) : build_swap_axes(b, y, 1, 2));
}

/* Attention accumulates in f32 or wider whatever `acc_datum_type` says. */
static Item lower_sdpa(const Call *call) {
    Value *qkv[] = {arg_tensor(call, "q"), arg_tensor(call, "k"), arg_tensor(call, "v")};
    AttentionAttrs attrs = {.causal = arg_integer(call, "is_causal"), .zero_hidden_rows = call->mode};
    return attend(call, qkv, arg_optional(call, "mask"), attrs);
}

/* The stream so far along `axis`, ending with `x`, of which the last `most` are kept. `length` is a new symbol. */
static Value *appended(const Call *call, const char *name, Value *x, int axis, Dim length, Dim most) {
    Builder *b = call->b;
    Shape shape = shape_of(x);
    shape.at[axis] = length;
    Value *past = nnef_named_state(call, name, type_of(x), &shape, NULL);
    Value *all = build_concat(b, axis, VALUE_LIST(past, x));
    if (!dim_is(most, 0)) {
        Dim count = dim_min(extent_of(all, axis), most);
        all = build_slice(b, all, axis, dim_sub(extent_of(all, axis), count), count, 1);
    }
    builder_set_slot(b, past, all);
    return all;
}

/* The quantised caches are kept in the input's type, which is what tract approximates. */
static Item lower_cache(const Call *call) {
    Value *x = arg_tensor(call, "input");
    int axis = arg_axis(call, "axis", rank_of(x));
    Shape past = arg_shape(call, "past_sequence_shape");
    Dim length = past.rank == rank_of(x) && dim_symbol(past.at[axis]) >= 0 ? past.at[axis] : builder_fresh(call->b);
    return item_of_tensor(appended(call, arg_text(call, "name"), x, axis, length, DIM(0)));
}

static Item lower_cached_sdpa(const Call *call) {
    Reader *reader = call->model->reader;
    Value *q = arg_tensor(call, "q");
    int axis = arg_axis(call, "axis", rank_of(q));
    Dim length = builder_fresh(call->b), window = arg_dim(call, "window");
    Value *k =
        appended(call, reader_join(reader, reader->statement, ".keys"), arg_tensor(call, "k"), axis, length, window);
    Value *v =
        appended(call, reader_join(reader, reader->statement, ".values"), arg_tensor(call, "v"), axis, length, window);
    return attend(call, (Value *[]){q, k, v}, NULL, (AttentionAttrs){0});
}

static Value *unit_length(Builder *b, Value *x) {
    Value *squares = build_reduce_axis(b, REDUCE_SUM, build_unary(b, MAP_SQUARE, x), 3);
    return build_mul(b, x, build_unary(b, MAP_RSQRT, build_with(b, MAP_ADD, squares, 1e-6)));
}

/* As [B, S, heads, size]. */
static Value *heads_of(const Call *call, const char *name, Dim batch, Dim steps, Dim size) {
    Value *x = arg_as(call, name, FR_F32);
    return build_reshape(call->b, x,
                         SHAPE(batch, steps, dim_div(count_of(x), dim_mul(dim_mul(batch, steps), size)), size));
}

static Item lower_gated_delta(const Call *call) {
    Builder *b = call->b;
    Value *given = arg_tensor(call, "initial_state"), *value = arg_tensor(call, "value");
    check_rank_between(b, given, 3, 4, "the state");
    Value *state = build_to_rank(b, build_cast(b, given, FR_F32), 4);
    Dim batch = extent_of(state, 0), keys = extent_of(state, 2), values = extent_of(state, 3);
    Dim steps = dim_div(count_of(value), dim_mul(dim_mul(batch, extent_of(state, 1)), values));
    double scale = 1 / sqrt((double)item_integer(b, item_of_dim(keys)));
    LinearAttention layer = {.state = state,
                             .q = build_scaled(b, unit_length(b, heads_of(call, "query", batch, steps, keys)), scale),
                             .k = unit_length(b, heads_of(call, "key", batch, steps, keys)),
                             .v = heads_of(call, "value", batch, steps, values),
                             .log_decay = heads_of(call, "log_decay", batch, steps, DIM(1)),
                             .beta = heads_of(call, "beta", batch, steps, DIM(1))};
    LinearAttended results = build_linear_attention(b, &layer);
    Value *y = build_cast(b, build_reshape_like(b, results.y, value), type_of(value));
    Value *last = build_cast(b, build_reshape_like(b, results.state, given), type_of(given));
    return item_of_tensors(call, ITEM_TUPLE, 2, (Value *[]){y, last});
}

/* The state is [..., channels, taps] and the input [..., channels, steps], or one step in any shape. */
static Item lower_causal_conv(const Call *call) {
    Builder *b = call->b;
    Value *x = arg_tensor(call, "input"), *state = arg_tensor(call, "initial_state");
    Dim taps = extent_of(state, -1), channels = extent_of(state, -2);
    Dim batch = dim_div(count_of(state), dim_mul(channels, taps)),
        steps = dim_div(count_of(x), dim_mul(batch, channels));
    Value *weight = build_reshape(b, arg_as(call, "weight", FR_F32), SHAPE(channels, DIM(1), taps));
    Value *past = build_reshape(b, build_cast(b, state, type_of(x)), SHAPE(batch, channels, taps));
    Value *all = build_concat(b, 2, VALUE_LIST(past, build_reshape(b, x, SHAPE(batch, channels, steps))));
    FramesAttrs frames = {.axis = 2, .size = item_integer(b, item_of_dim(taps)), .step = 1};
    Value *windows =
        BUILD(b, &op_frames, &frames, build_slice(b, all, 2, DIM(1), dim_add(steps, dim_sub(taps, DIM(1))), 1));
    Value *sums = build_reduce_axis(b, REDUCE_SUM, build_mul(b, build_cast(b, windows, FR_F32), weight), 3);
    Value *y = build_cast(b, build_reshape_like(b, build_unary(b, MAP_SILU, sums), x), type_of(x));
    Value *last = build_cast(b, build_reshape_like(b, build_slice(b, all, 2, steps, taps, 1), state), type_of(state));
    return item_of_tensors(call, ITEM_TUPLE, 2, (Value *[]){y, last});
}

#define SDPA_PARAMETERS                                                                                                \
    "(q, k, v, mask = false, scale = false, datum_type = '', acc_datum_type = '', is_causal = false)"
#define CACHE_PARAMETERS "datum_type = '', past_sequence_shape, input_sequence_shape)"
#define DELTA_PARAMETERS "gdn_recurrent(query, key, value, log_decay, beta, initial_state)"
#define CONV_PARAMETERS "causal_conv1d_update(input, weight, initial_state)"

const Primitive nnef_transformers[] = {
    OPERATION("tract_transformers_apply_rope(input, cos, sin)", lower_rope),
    OPERATION("tract_transformers_scaled_masked_softmax(input, mask, scale, post_softmax_mask = false)",
              lower_masked_softmax),
    WITH_MODE("tract_transformers_sdpa" SDPA_PARAMETERS, lower_sdpa, false),
    WITH_MODE("ferrule_sdpa_or_zero" SDPA_PARAMETERS, lower_sdpa, true),
    WITH_SYMBOLS("tract_transformers_dyn_kv_cache(input, name, axis, " CACHE_PARAMETERS, lower_cache),
    WITH_SYMBOLS("tract_transformers_quantized_dyn_kv_cache(input, name, axis, bits, per_channel, " CACHE_PARAMETERS,
                 lower_cache),
    OPERATION("tract_transformers_window_kv_sdpa(q, k, v, axis, window, scale = false)", lower_cached_sdpa),
    OPERATION("tract_transformers_quantized_kv_sdpa(q, k, v, axis, scale = false, window = 0)", lower_cached_sdpa),
    OPERATION("tract_transformers_" DELTA_PARAMETERS, lower_gated_delta),
    OPERATION("tract_qwen35_" DELTA_PARAMETERS, lower_gated_delta),
    OPERATION("tract_transformers_" CONV_PARAMETERS, lower_causal_conv),
    OPERATION("tract_qwen35_" CONV_PARAMETERS, lower_causal_conv),
    {0},
};
