/* Operators that read or write by indices or masks. */
#include "formats/layers/indexing.h"
#include "formats/onnx/operators.h"

static void gather(OnnxCall *c) {
    c->out[0] = build_gather(c->b, c->in[0], c->in[1], attr_axis(c, "axis", 0, rank_of(c->in[0])));
}

static void gather_elements(OnnxCall *c) {
    AxisAttrs attrs = {attr_axis(c, "axis", 0, rank_of(c->in[0]))};
    c->out[0] = BUILD(c->b, &op_gather_elements, &attrs, c->in[0], c->in[1]);
}

static void gather_nd(OnnxCall *c) {
    c->out[0] = BUILD(c->b, &op_gather_nd, &(GatherNdAttrs){attr_int(c, "batch_dims", 0)}, c->in[0], c->in[1]);
}

static void scatter(OnnxCall *c) {
    enum { SCATTER_MEAN = SCATTER_MAX + 1 };
    Builder *b = c->b;
    const Op *op = c->mode ? &op_scatter_elements : &op_scatter_nd;
    int mode = attr_choice(c, "reduction", SCATTER_REPLACE, CHOICES("none", "add", "mul", "min", "max", "mean"));
    ScatterAttrs attrs = {.axis = c->mode ? attr_axis(c, "axis", 0, rank_of(c->in[0])) : 0,
                          .mode = mode == SCATTER_MEAN ? SCATTER_ADD : (ScatterMode)mode};
    if (mode != SCATTER_MEAN) {
        c->out[0] = BUILD(b, op, &attrs, c->in[0], c->in[1], c->in[2]);
        return;
    }
    fr_type type = type_of(c->in[0]), wide = type_is_float(type) ? type_of(build_widened(b, c->in[0])) : FR_I64;
    Shape shape = shape_of(c->in[0]), updates = shape_of(c->in[2]);
    Value *sums = BUILD(b, op, &attrs, build_cast(b, c->in[0], wide), c->in[1], build_cast(b, c->in[2], wide));
    Value *counts = BUILD(b, op, &attrs, build_full(b, wide, &shape, 1), c->in[1], build_full(b, wide, &updates, 1));
    c->out[0] = build_cast(b, build_binary(b, type_is_float(type) ? MAP_DIV : MAP_FLOOR_DIV, sums, counts), type);
}

static void tensor_scatter(OnnxCall *c) {
    Builder *b = c->b;
    Value *cache = c->in[0], *update = c->in[1];
    int rank = rank_of(cache), axis = attr_axis(c, "axis", -2, rank);
    Value *positions = build_along(b, build_positions(b, FR_I64, extent_of(update, axis)), axis, rank);
    if (c->in[2])
        positions = build_add(b, positions, build_along(b, c->in[2], 0, rank));
    if (attr_choice(c, "mode", 0, CHOICES("linear", "circular")))
        positions = build_binary(b, MAP_MOD, positions, build_dim(b, FR_I64, extent_of(cache, axis)));
    positions = build_broadcast_like(b, positions, update);
    c->out[0] = BUILD(b, &op_scatter_elements, &(ScatterAttrs){.axis = axis}, cache, positions, update);
}

static void one_hot(OnnxCall *c) {
    Builder *b = c->b;
    Dim depth = build_read_dim(b, build_cast(b, c->in[1], FR_I64));
    Value *indices = build_cast(b, c->in[0], FR_I64), *values = build_flat(b, c->in[2]);
    if (c->version >= 11)
        indices = build_select(b, build_with(b, MAP_LESS, indices, 0),
                               build_add(b, indices, build_dim(b, FR_I64, depth)), indices);
    c->out[0] = build_one_hot(b, indices, depth, attr_axis(c, "axis", -1, rank_of(indices) + 1),
                              build_index(b, values, 0, DIM(1)), build_index(b, values, 0, DIM(0)));
}

static void triangle(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = c->in[0], *diagonal = c->in[1] ? build_scalar(b, c->in[1]) : build_integer(b, FR_I64, 0);
    check_rank_between(b, x, 2, FR_MAX_RANK, "the input");
    MapFunction side = attr_int(c, "upper", 1) ? MAP_GREATER_EQUAL : MAP_LESS_EQUAL;
    Value *kept = build_diagonal_mask(b, side, extent_of(x, -2), extent_of(x, -1), diagonal);
    c->out[0] = build_select(b, kept, x, build_like(b, x, 0));
}

static void reverse_sequence(OnnxCall *c) {
    c->out[0] = build_reverse_sequences(c->b, c->in[0], c->in[1], attr_axis(c, "time_axis", 0, 2),
                                        attr_axis(c, "batch_axis", 1, 2));
}

static void nonzero(OnnxCall *c) {
    Value *x = rank_of(c->in[0]) ? c->in[0] : build_flat(c->b, c->in[0]);
    c->out[0] = build_swap_axes(c->b, BUILD(c->b, &op_nonzero, NULL, x), 0, 1);
}

static void compress(OnnxCall *c) {
    Value *x = attr_find(c, "axis") ? c->in[0] : build_flat(c->b, c->in[0]);
    Value *positions = build_flat(c->b, BUILD(c->b, &op_nonzero, NULL, build_flat(c->b, c->in[1])));
    c->out[0] = build_gather(c->b, x, positions, attr_axis(c, "axis", 0, rank_of(x)));
}

static void unique(OnnxCall *c) {
    Builder *b = c->b;
    Value *x = attr_find(c, "axis") ? c->in[0] : build_flat(b, c->in[0]);
    int axis = attr_axis(c, "axis", 0, rank_of(x));
    Value *rows = build_merge_axes(b, build_move_axis(b, x, axis, 0), 1, rank_of(x) - 1);
    Value *const *results = builder_node(b, &op_unique, &(UniqueAttrs){attr_int(c, "sorted", 1)}, 1, &rows);
    for (int i = 0; results && i < 3; i++)
        c->out[i + 1] = results[i];
    c->out[0] = build_gather(b, x, c->out[1], axis);
}

static const OnnxOperator operators[] = {
    {"Compress", compress, 2, 0, HOST_ONLY, "axis"},
    {"Gather", gather, 2, 0, ANY_DEVICE, "axis"},
    {"GatherElements", gather_elements, 2, 0, ANY_DEVICE, "axis"},
    {"GatherND", gather_nd, 2, 0, ANY_DEVICE, "batch_dims"},
    {"NonZero", nonzero, 1, 0, HOST_ONLY, ""},
    {"OneHot", one_hot, 3, 0, ANY_DEVICE, "axis"},
    {"ReverseSequence", reverse_sequence, 2, 0, ANY_DEVICE, "batch_axis time_axis"},
    {"Scatter", scatter, 3, true, ANY_DEVICE, "axis"},
    {"ScatterElements", scatter, 3, true, ANY_DEVICE, "axis reduction"},
    {"ScatterND", scatter, 3, false, ANY_DEVICE, "reduction"},
    {"TensorScatter", tensor_scatter, 2, 0, ANY_DEVICE, "axis mode"},
    {"Trilu", triangle, 1, 0, ANY_DEVICE, "upper"},
    {"Unique", unique, 1, 0, HOST_ONLY, "axis sorted"},
};

const OnnxOperatorSet onnx_indexing = OPERATOR_SET("", operators);
