/* The result has the forms that quantised ONNX files have, so each device's passes for those take it from here. */
#include "passes/int8.h"

#include "passes/match/match.h"
#include "passes/stages.h"

#include <float.h>
#include <math.h>

/* Small layers gain nothing. They are a network's first and last, too, where rounding costs the most. */
enum { LEAST_DEPTH = 32, LEAST_COLUMNS = 16, LEAST_CHANNELS = 8, MOST_DEPTH = INT32_MAX / (255 * 255) };

typedef struct Rounding {
    const Int8Layer *layers;
    const PortableOptions *options;
    const Int8Layer **ranges; /* by value id: that of a convolution which reads it */
} Rounding;

bool int8_suits(const Node *node, const PortableOptions *options) {
    if ((node->op != &op_matmul && node->op != &op_conv) || options_keep_f32(options, node))
        return false;
    const Value *x = node->inputs[0], *weights = node->inputs[1];
    const Tensor *w = weights->constant;
    if (!w || x->is_static || !tensor_count(w) || (w->type != FR_F32 && w->type != FR_F16 && w->type != FR_BF16))
        return false;
    if (node->op == &op_conv)
        return dim_lowest(value_extent(x, -1)) >= LEAST_CHANNELS && tensor_count(w) / w->shape[0] <= MOST_DEPTH;
    return w->rank == 2 && w->shape[0] >= LEAST_DEPTH && w->shape[0] <= MOST_DEPTH && w->shape[1] >= LEAST_COLUMNS;
}

static bool round_rows(const Tensor *floats, const Tensor *codes, float *scales) {
    const int64_t depth = tensor_count(floats) / floats->shape[0];
    bool finite = true;
    for (int64_t row = 0; finite && row < floats->shape[0]; row++) {
        const float *from = (const float *)floats->data + row * depth;
        float largest = 0;
        for (int64_t i = 0; i < depth; i++) {
            largest = fabsf(from[i]) > largest ? fabsf(from[i]) : largest;
            finite &= isfinite(from[i]) != 0;
        }
        const float scale = scales[row] = largest > 0 ? fmaxf(largest / INT8_MAX, FLT_MIN) : 1;
        for (int64_t i = 0; finite && i < depth; i++)
            ((int8_t *)codes->data)[row * depth + i] = (int8_t)(from[i] / scale + copysignf(0.5F, from[i]));
    }
    return finite;
}

/* What rounding the weights takes from each channel of the result, on average. Activations are seldom centred, so this
 * is often most of a layer's error. */
static void find_biases(const Tensor *floats, const Tensor *codes, const float *scales, const double *means,
                        int64_t groups, float *biases) {
    const int64_t rows = floats->shape[0], depth = tensor_count(floats) / rows, width = floats->shape[floats->rank - 1];
    for (int64_t row = 0; row < rows; row++) {
        const double *of_group = means + row / (rows / groups) * width;
        double sum = 0;
        for (int64_t tap = row * depth; tap < (row + 1) * depth; tap += width)
            for (int64_t i = 0; i < width; i++)
                sum += (((const float *)floats->data)[tap + i] -
                        (double)scales[row] * ((const int8_t *)codes->data)[tap + i]) *
                       of_group[i];
        biases[row] = (float)sum;
    }
}

typedef struct Weights {
    Value *codes, *scales, *biases; /* the last is NULL without means */
} Weights;

/* `given` has the result's channels along its first axis. */
static Weights round_weights(Builder *b, const Value *given, const double *means, int64_t groups) {
    Tensor floats = {0}, codes = {0}, scales = {0}, biases = {0};
    Weights weights = {0};
    if (given && tensor_cast(given->constant, FR_F32, &floats, b->error) == FR_OK &&
        tensor_allocate(FR_I8, floats.rank, floats.shape, &codes, b->error) == FR_OK &&
        tensor_allocate(FR_F32, 1, floats.shape, &scales, b->error) == FR_OK &&
        tensor_allocate(FR_F32, 1, floats.shape, &biases, b->error) == FR_OK) {
        if (!round_rows(&floats, &codes, scales.data))
            builder_fail(b, FR_UNSUPPORTED, "int8 cannot hold a weight that is infinite, or not a number");
        else if (means)
            find_biases(&floats, &codes, scales.data, means, groups, biases.data);
        weights =
            (Weights){builder_tensor(b, &codes), builder_tensor(b, &scales), means ? builder_tensor(b, &biases) : NULL};
    }
    tensor_release(&floats);
    tensor_release(&codes);
    tensor_release(&scales);
    tensor_release(&biases);
    return weights;
}

static Value *build_dequantized(Builder *b, Value *codes, Value *scale, Value *zero) {
    return BUILD(b, &op_dequantize, &(QuantizeAttrs){.type = FR_F32}, codes, scale, zero);
}

static Value *build_clipped(Builder *b, Value *x, const Int8Layer *layer) {
    const float step = (float)(((double)layer->high - layer->low) / UINT8_MAX), scale = fmaxf(step, FLT_MIN);
    Value *size = build_real(b, FR_F32, scale), *zero = build_real(b, FR_U8, rintf(-layer->low / scale));
    Value *codes = BUILD(b, &op_quantize, &(QuantizeAttrs){.type = FR_U8}, build_cast(b, x, FR_F32), size, zero);
    return build_dequantized(b, codes, size, zero);
}

static bool only_reorders(const Value *value) {
    return value_made_by(value, &op_transpose) || value_made_by(value, &op_reshape);
}

/* Rounded before its views, so that the layer which makes it can store bytes. */
static Value *clipped_at_source(Rewrite *r, const Value *old, const Int8Layer *layer) {
    if (!only_reorders(old))
        return build_clipped(r->b, rewrite_get(r, old), layer);
    const Node *view = old->producer;
    return BUILD(r->b, view->op, view->attrs, clipped_at_source(r, view->inputs[0], layer));
}

/* A scale for each row keeps one item's outliers, and its padding, from the other items of a batch. */
static Value *product_by_row(Builder *b, Value *x, Value *codes, Value *scales) {
    Value *largest = build_reduce_axis(b, REDUCE_MAX, build_unary(b, MAP_ABS, x), -1);
    Value *scale = build_with(b, MAP_MAX, build_with(b, MAP_MUL, largest, 1.0 / INT8_MAX), FLT_MIN);
    Value *sums = build_matmul(b, BUILD(b, &op_quantize, &(QuantizeAttrs){.type = FR_I8}, x, scale), codes);
    return build_mul(b, build_mul(b, build_cast(b, sums, FR_F32), scales), scale);
}

static Value *build_layer(Rewrite *r, const Node *node, Value *const *inputs, const Int8Layer *layer) {
    Builder *b = r->b;
    const bool multiplies = node->op == &op_matmul;
    const Weights w = multiplies ? round_weights(b, build_swap_axes(b, inputs[1], 0, 1), layer->means, 1)
                                 : round_weights(b, inputs[1], layer->means, ATTRS(node, ConvAttrs)->groups);
    Value *codes = multiplies ? build_swap_axes(b, w.codes, 0, 1) : w.codes;
    Value *scales = multiplies ? w.scales : build_along(b, w.scales, 0, value_rank(inputs[1]));
    Value *y = layer->form == INT8_BY_ROW
                   ? product_by_row(b, build_cast(b, inputs[0], FR_F32), codes, scales)
                   : BUILD(b, node->op, node->attrs, clipped_at_source(r, node->inputs[0], layer),
                           build_dequantized(b, codes, scales, NULL));
    return layer->means ? build_add(b, y, w.biases) : y;
}

/* A residual sum reads the same bytes as the convolution beside it, so that no floats are stored between blocks. */
static bool add_residual(Rewrite *r, const Node *node, Value *const *inputs) {
    const Rounding *rounding = r->context;
    for (int i = 0; rounding->ranges && node->op == &op_map && match_map(node->outputs[0], MAP_ADD) && i < 2; i++) {
        const Int8Layer *layer = rounding->ranges[node->inputs[i]->id];
        if (!layer || value_type(inputs[i]) != FR_F32)
            continue;
        rewrite_set(r, node->outputs[0], build_add(r->b, build_clipped(r->b, inputs[i], layer), inputs[1 - i]));
        return true;
    }
    return false;
}

static bool visit(Rewrite *r, const Node *node, Value *const *inputs) {
    const Rounding *rounding = r->context;
    Int8Layer layer = rounding->layers ? rounding->layers[node->id]
                                       : (Int8Layer){.form = node->op == &op_matmul ? INT8_BY_ROW : INT8_NONE};
    if (layer.form == INT8_NONE || !int8_suits(node, rounding->options))
        return add_residual(r, node, inputs);
    rewrite_set(r, node->outputs[0], build_cast(r->b, build_layer(r, node, inputs, &layer), value_type(inputs[0])));
    if (builder_failed(r->b))
        error_context(r->b->error, "%s", node_label(node).chars);
    return true;
}

static void find_ranges(Rewrite *r) {
    Rounding *rounding = r->context;
    rounding->ranges = builder_allocate(r->b, (size_t)r->old->values.count, sizeof(const Int8Layer *));
    for (int i = 0; rounding->ranges && i < r->old->nodes.count; i++) {
        if (r->old->nodes.at[i]->op != &op_conv || rounding->layers[i].form != INT8_FIXED)
            continue;
        const Value *source = r->old->nodes.at[i]->inputs[0];
        while (only_reorders(source))
            source = source->producer->inputs[0];
        rounding->ranges[source->id] = &rounding->layers[i];
    }
}

fr_status graph_to_int8(Graph **graph, const Int8Layer *layers, const PortableOptions *options, fr_error *error) {
    Pass pass = {.visit = visit,
                 .begin = layers ? find_ranges : NULL,
                 .skip_subgraphs = layers != NULL,
                 .keep_constants = options->keep_constants};
    return graph_rewrite(graph, &pass, &(Rounding){layers, options, NULL}, error);
}

fr_status pass_int8(Graph **graph, const PortableOptions *options, fr_error *error) {
    if (options->quantization != QUANTIZE_INT8)
        return FR_OK;
#ifdef FERRULE_HAS_CALIBRATE
    return graph_to_int8(graph, NULL, options, error);
#else
    (void)graph;
    return fail(error, FR_UNSUPPORTED, "this build leaves quantising to int8 out");
#endif
}
