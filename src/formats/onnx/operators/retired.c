/* Operators that left the standard before opset 10. Early converters' models have them. */
#include "formats/layers/indexing.h"
#include "formats/onnx/operators.h"

static void crop(OnnxCall *c) {
    enum { LEFT, TOP, RIGHT, BOTTOM };
    Ints border = attr_axis_ints(c, "border", 4, 0), size = attr_axis_ints(c, "scale", 2, 0);
    Value *x = c->in[0];
    check_rank(c->b, x, 4, "the input");
    for (int axis = 2; axis < 4; axis++) {
        Dim start = DIM(border.at[axis == 2 ? TOP : LEFT]), margin = DIM(border.at[axis == 2 ? BOTTOM : RIGHT]);
        Dim count =
            attr_ints(c, "scale").count ? DIM(size.at[axis - 2]) : dim_sub(dim_sub(extent_of(x, axis), start), margin);
        x = build_slice(c->b, x, axis, start, count, 1);
    }
    c->out[0] = x;
}

static void constant_fill(OnnxCall *c) {
    Builder *b = c->b;
    Shape shape = !c->in[0]                          ? (Shape){0}
                  : attr_int(c, "input_as_shape", 0) ? build_read_shape(b, c->in[0])
                                                     : shape_of(c->in[0]);
    Integers more = attr_ints(c, c->in[0] ? "extra_shape" : "shape");
    for (int i = 0; i < more.count; i++)
        shape_push(b, &shape, DIM(more.at[i]));
    c->out[0] = build_full(b, attr_type(c, "dtype", FR_F32), &shape, attr_real(c, "value", 0));
}

static void dynamic_slice(OnnxCall *c) {
    call_as(c, "", "Slice");
}

static void scale(OnnxCall *c) {
    c->out[0] = build_scaled(c->b, c->in[0], attr_real(c, "scale", 1));
}

static void scaled_function(OnnxCall *c) {
    Value *y = build_unary(c->b, (MapFunction)c->mode, build_scaled(c->b, c->in[0], attr_real(c, "beta", 1)));
    c->out[0] = build_scaled(c->b, y, attr_real(c, "alpha", 1));
}

static const OnnxOperator operators[] = {
    {"ConstantFill", constant_fill, 0, 0, ANY_DEVICE, "dtype extra_shape input_as_shape shape value"},
    {"Crop", crop, 1, 0, ANY_DEVICE, "border scale"},
    {"DynamicSlice", dynamic_slice, 3, 0, ANY_DEVICE, ""},
    {"ParametricSoftplus", scaled_function, 1, MAP_SOFTPLUS, ANY_DEVICE, "alpha beta"},
    {"Scale", scale, 1, 0, ANY_DEVICE, "scale"},
    {"ScaledTanh", scaled_function, 1, MAP_TANH, ANY_DEVICE, "alpha beta"},
};

const OnnxOperatorSet onnx_retired = OPERATOR_SET("", operators);
