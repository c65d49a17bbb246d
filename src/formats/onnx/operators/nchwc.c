/* What ONNX Runtime saves at its highest optimisation level: images and filters whose channels lie in blocks as wide as
 * the vectors of the CPU that saved them. The images stay plain here, with their channels padded to whole blocks, and
 * the filters are put back in order. */
#include "base/arithmetic.h"
#include "formats/layers/windows.h"
#include "formats/onnx/operators.h"

#include <math.h>
#include <string.h>

enum { NARROW = 8, WIDE = 16, ENOUGH_CHANNELS = 1024 };

static int64_t block_of(const OnnxCall *c) {
    return ((const OnnxModel *)c->b->lowering->source)->channel_block;
}

static void reorder_input(OnnxCall *c) {
    Value *x = attr_int(c, "channels_last", 0) ? build_channels_first(c->b, c->in[0]) : c->in[0];
    int64_t channels = lowering_demand_dim(c->b, extent_of(x, 1), "the number of channels");
    c->out[0] = build_pad_axis(c->b, x, 1, DIM(0), DIM(round_up(channels, block_of(c)) - channels), NULL);
}

static void reorder_output(OnnxCall *c) {
    Value *y = build_slice(c->b, c->in[0], 1, DIM(0), DIM(attr_count(c, "channels", 0)), 1);
    c->out[0] = attr_int(c, "channels_last", 0) ? build_channels_last(c->b, y) : y;
}

/* The filters are stored as [out / block, in / block, height, width, block of in, block of out]. Fewer input channels
 * than a block are not blocked. */
static void conv(OnnxCall *c) {
    Builder *b = c->b;
    if (!check_rank(b, c->in[1], 4, "the filters"))
        return;
    Shape plain = shape_of(c->in[1]);
    Dim block = DIM(block_of(c));
    Dim inner = lowering_demand_dim(b, plain.at[1], "the number of channels") < block_of(c) ? DIM(1) : block;
    Value *stored = build_reshape(
        b, c->in[1],
        SHAPE(dim_div(plain.at[0], block), dim_div(plain.at[1], inner), plain.at[2], plain.at[3], inner, block));
    c->in[1] = build_reshape(b, build_transpose(b, stored, ORDER(0, 5, 1, 4, 2, 3)), &plain);
    call_as(c, CONTRIBUTED, "FusedConv");
}

static void pool(OnnxCall *c) {
    call_as(c, "", c->node->op_type);
}

static void upsample(OnnxCall *c) {
    static const ResizeGrid grids[] = {GRID_ASYMMETRIC, GRID_ALIGN_CORNERS, GRID_HALF_PIXEL};
    Ints scales = attr_axis_ints(c, "scales", 4, 1);
    int grid =
        attr_choice(c, "coordinate_transformation_mode", 0, CHOICES("asymmetric", "align_corners", "half_pixel"));
    ResizeAttrs how = {.filter =
                           attr_choice(c, "mode", 0, CHOICES("nearest", "linear")) ? RESIZE_LINEAR : RESIZE_NEAREST,
                       .grid = grids[grid],
                       .rounding = NEAREST_FLOOR,
                       .crop_end = 1};
    Value *x = c->in[0];
    for (how.axis = 2; how.axis < 4; how.axis++) {
        how.extent = dim_mul(extent_of(x, (int)how.axis), DIM(scales.at[how.axis]));
        x = scales.at[how.axis] == 1 ? x : BUILD(c->b, &op_resize, &how, x);
    }
    c->out[0] = x;
}

static const OnnxOperator operators[] = {
    {"AveragePool", pool, 1, 0, ANY_DEVICE, WINDOW_ATTRIBUTES "ceil_mode count_include_pad"},
    {"Conv", conv, 2, 0, ANY_DEVICE, WINDOW_ATTRIBUTES "activation activation_params group"},
    {"GlobalAveragePool", pool, 1, 0, ANY_DEVICE, ""},
    {"GlobalMaxPool", pool, 1, 0, ANY_DEVICE, ""},
    {"MaxPool", pool, 1, 0, ANY_DEVICE, WINDOW_ATTRIBUTES "ceil_mode storage_order"},
    {"ReorderInput", reorder_input, 1, 0, ANY_DEVICE, "channels_last"},
    {"ReorderOutput", reorder_output, 1, 0, ANY_DEVICE, "channels channels_last"},
    {"Upsample", upsample, 1, 0, ANY_DEVICE, "coordinate_transformation_mode mode scales"},
};

const OnnxOperatorSet onnx_nchwc = OPERATOR_SET(CHANNEL_BLOCKS, operators);

/* The file does not state the width of its blocks, but its shapes often rule one out. Where they do not, its filters
 * tell: training gives each output channel a size of its own, which reading at the wrong width mixes up. */
typedef struct Survey {
    Map initializers;
    Map blocked;      /* the names of blocked images, to the filters that made them, or else to `no_filters` */
    int block;        /* 0 while either would do */
    double lead;      /* how much likelier the filters are in narrow blocks than in wide ones, as a logarithm */
    int64_t channels; /* that were weighed */
    bool out_of_memory;
} Survey;

static const Tensor no_filters;

static const char *input_name(const OnnxNode *node, int index) {
    return index < node->inputs.count ? node->inputs.at[index] : "";
}

static const Tensor *initializer_of(const Survey *s, const OnnxNode *node, int input, int rank) {
    const Tensor *tensor = map_get_text(&s->initializers, input_name(node, input));
    return tensor && tensor->rank == rank ? tensor : NULL;
}

static int64_t integer_of(const OnnxNode *node, const char *name, int64_t fallback) {
    for (const OnnxAttribute *at = node->attributes; at < node->attributes + node->attribute_count; at++)
        if (strcmp(at->name, name) == 0 && at->tensor.value.type == FR_I64 && tensor_count(&at->tensor.value) == 1)
            return max_i64(tensor_integer(&at->tensor.value, 0), 1);
    return fallback;
}

/* The log-likelihood, but for a constant, of the filters if each output channel is normal with its own variance. */
static double likelihood(const Tensor *filters, int block) {
    int64_t count = tensor_count(filters), each = count / filters->shape[0];
    double sum = 0;
    for (int64_t start = 0; start < count; start += each * block) {
        double squares[WIDE] = {0};
        for (int64_t i = 0; i < each * block; i++)
            squares[i % block] += pow(tensor_real(filters, start + i), 2);
        for (int channel = 0; channel < block; channel++)
            sum -= log(squares[channel] + 1e-60) * (double)each / 2;
    }
    return sum;
}

static void survey_conv(Survey *s, const OnnxNode *node, const Tensor *filters, bool takes_blocks) {
    int64_t out = filters->shape[0], in = filters->shape[1], groups = integer_of(node, "group", 1);
    bool depthwise = groups > 1 && in == 1;
    if (out % WIDE || (takes_blocks && !depthwise && (in % WIDE || out / groups % WIDE)))
        s->block = NARROW;
    else if (!takes_blocks && in >= NARROW)
        s->block = WIDE;
    if (s->block || filters->type != FR_F32 || !tensor_count(filters) || s->channels >= ENOUGH_CHANNELS)
        return;
    s->lead += likelihood(filters, NARROW) - likelihood(filters, WIDE);
    s->channels += out;
}

/* To broadcast between blocked images, the optimiser brings the block out as a fifth axis, and puts it back after.
 * Plain images broadcast as they are. */
static void survey_reshape(Survey *s, OnnxNode *node) {
    const Tensor *shape = initializer_of(s, node, 1, 1);
    int64_t last = shape && shape->type == FR_I64 && shape->shape[0] == 5 ? tensor_integer(shape, 4) : 0;
    s->block = last == NARROW || last == WIDE ? (int)last : s->block;
    node->known = onnx_operator("", "Identity");
}

static void survey_node(Survey *s, OnnxNode *node) {
    const Tensor *maker = map_get_text(&s->blocked, input_name(node, 0));
    void (*lower)(OnnxCall *) = node->known ? node->known->lower : NULL;
    if (lower == reorder_output) {
        if (maker && maker->rank && maker->shape[0] - integer_of(node, "channels", INT32_MAX) >= NARROW)
            s->block = WIDE;
        return;
    }
    const Tensor *filters = lower == conv ? initializer_of(s, node, 1, 4) : NULL;
    if (filters)
        survey_conv(s, node, filters, maker);
    if (maker && node->known == onnx_operator("", "Reshape"))
        survey_reshape(s, node);
    maker = filters ? filters : lower == reorder_input ? &no_filters : maker;
    if (maker && node->outputs.count && !map_put_text(&s->blocked, node->outputs.at[0], maker))
        s->out_of_memory = true;
}

static void survey_graph(Survey *s, const OnnxGraph *graph) {
    for (const OnnxTensor *at = graph->initializers; at < graph->initializers + graph->initializer_count; at++)
        if (!at->packed && !map_put_text(&s->initializers, at->name, &at->value))
            s->out_of_memory = true;
    for (int i = 0; i < graph->step_count; i++) {
        OnnxNode *node = graph->steps[i];
        survey_node(s, node);
        for (const OnnxAttribute *at = node->attributes; at < node->attributes + node->attribute_count; at++)
            if (at->graph)
                survey_graph(s, at->graph);
    }
}

fr_status onnx_find_channel_block(OnnxModel *model, fr_error *error) {
    Survey s = {0};
    for (int i = 0; i < model->opsets.count; i++) {
        if (strcmp(model->opsets.at[i].domain, CHANNEL_BLOCKS) == 0) {
            survey_graph(&s, &model->graph);
            break;
        }
    }
    // By chance alone, the lead is about the root of the number of channels.
    model->channel_block = s.block ? s.block : s.lead > 6 * sqrt((double)s.channels) ? NARROW : WIDE;
    map_free(&s.initializers);
    map_free(&s.blocked);
    return s.out_of_memory ? fail_memory(error) : FR_OK;
}
