#include "ops/loops.h"
#include "ops/rules.h"

static void infer_rotary(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    if (!check_float(b, x, "the input") || !check_ranks(b, x, 1, FR_MAX_RANK - 1, "the input"))
        return;
    builder_require_equal(b, dim_mod(value_extent(x, -1), DIM(2)), DIM(0), "rotated features must come in pairs");
    for (int i = 1; i <= 2; i++)
        if (check_type(b, node->inputs[i], value_type(x), "cos and sin"))
            require_broadcasts_to(b, node->inputs[i], &x->fact.shape, "cos and sin must broadcast to the input");
    builder_result_fact(b, &x->fact, NULL);
}

static fr_status evaluate_rotary(Evaluation *e) {
    const Tensor *y = &e->out[0];
    int last = y->rank - 1;
    Lines rows = lines_along(y, last);
    Scalar *x = scalars_new(rows.count ? 3 * rows.length : 0);
    if (!x)
        return fail_memory(e->error);
    bool interleaved = ATTRS(e->node, RotaryAttrs)->interleaved;
    int64_t half = rows.length / 2, position[FR_MAX_RANK] = {0};
    for (int64_t row = 0; row < rows.count; row++, next_position(last, y->shape, position)) {
        for (int i = 0; i < 3; i++) {
            Tensor view = broadcast_view(&e->in[i], y->rank, y->shape);
            load_run(&view, offset_of(&view, last, position), view.strides[last], rows.length, x + i * rows.length);
        }
        const Scalar *cosines = x + rows.length, *sines = cosines + rows.length;
        for (int64_t pair = 0; pair < half; pair++) {
            int64_t i = interleaved ? 2 * pair : pair, j = i + (interleaved ? 1 : half);
            double first = x[i].real, second = x[j].real;
            x[i].real = first * cosines[i].real - second * sines[i].real;
            x[j].real = second * cosines[j].real + first * sines[j].real;
        }
        store_run(y, row * rows.length, 1, rows.length, x);
    }
    memory_free(x);
    return FR_OK;
}

/* With the members of a pair on an axis of their own, turning is a reversed view and a sign: all of it can fuse. The
 * angles are widened before they are broadcast, since many nodes share them, and what is shared is stored. */
static void expand_rotary(Builder *b, const Node *node, Value *const *inputs, Value **results) {
    const Shape *shape = result_shape(node);
    fr_type type = working_type(result_type(node));
    bool interleaved = ATTRS(node, RotaryAttrs)->interleaved;
    Dim half = dim_div(shape->at[shape->rank - 1], DIM(2));
    int member_axis = shape->rank - 1 + interleaved;
    Value *paired[3];
    for (int i = 0; i < 3; i++) {
        Value *whole = build_broadcast(b, i ? build_cast(b, inputs[i], type) : inputs[i], shape);
        paired[i] = build_split_axis(b, whole, -1, interleaved ? half : DIM(2), interleaved ? DIM(2) : half);
    }
    Value *signs =
        build_along(b, build_cast(b, build_integers(b, 2, (int64_t[]){-1, 1}), type), member_axis, shape->rank + 1);
    Value *turned = build_mul(b, build_cast(b, build_reverse(b, paired[0], member_axis), type), signs);
    Value *kept = build_mul(b, build_cast(b, paired[0], type), paired[1]);
    Value *y = build_add(b, kept, build_mul(b, turned, paired[2]));
    results[0] = build_reshape(b, build_cast(b, y, result_type(node)), shape);
}

const Op op_rotary = {
    .name = "rotary",
    .flags = OP_ANY_STRIDES | OP_ARITHMETIC | OP_ROW_WISE,
    .min_inputs = 3,
    .max_inputs = 3,
    OP_ATTRS(RotaryAttrs, FIELD(RotaryAttrs, interleaved, FIELD_BOOL)),
    .infer = infer_rotary,
    .evaluate = evaluate_rotary,
    .expand = expand_rotary,
};
