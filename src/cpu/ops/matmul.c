/* Matrix products. A constant second factor is packed once, and any other as it is needed. */
#include "cpu/factors.h"
#include "cpu/ops/ops.h"
#include "ops/linear.h"

typedef struct MatmulKernel {
    CpuKernel base;
    const Multiplier *multiplier;
} MatmulKernel;

static bool is_one_matrix(const Value *value) {
    return dim_is(shape_product(&value->fact.shape, 0, value_rank(value) - 2), 1);
}

static bool has_weights(const Node *node) {
    return node->inputs[1]->constant && is_one_matrix(node->inputs[1]) && gemm_types_supported(node);
}

static bool supports(const CpuDevice *device, const Node *node) {
    (void)device;
    const Value *zeros = node_input(node, 3);
    return (value_type(node->inputs[0]) == FR_F32 || is_product_of_bytes(node)) &&
           (!zeros || value_rank(zeros) < 2 || is_one_matrix(zeros));
}

/* [columns, depth] */
static Tensor weights_of(const Node *node) {
    const Tensor *given = node->inputs[1]->constant;
    int last = given->rank - 1;
    Tensor weights = tensor_over(given->type, 2, (int64_t[]){given->shape[last], given->shape[last - 1]}, given->data);
    weights.strides[0] = given->strides[last];
    weights.strides[1] = given->strides[last - 1];
    return weights;
}

static bool compile(CpuKernel *kernel, const CpuDevice *device, const int64_t *hints) {
    (void)hints;
    const Node *node = kernel->node;
    const Multiplier *multiplier = has_weights(node)           ? multiplier_for(device, node)
                                   : is_product_of_bytes(node) ? pairs_of(kernel->set)
                                                               : &kernel->simd->floats;
    ((MatmulKernel *)kernel)->multiplier = multiplier;
    if (has_weights(node)) {
        Tensor weights = weights_of(node);
        absorb_weights(kernel, packed_words(multiplier, weights.shape[1], weights.shape[0]));
    }
    return epilogue_compile(kernel);
}

static void pack(const CpuKernel *kernel) {
    Tensor weights = weights_of(kernel->node);
    pack_matrix(kernel->simd, ((const MatmulKernel *)kernel)->multiplier, kernel->weights, &weights,
                weight_zeros(kernel->node), 0);
}

static void bind(Call *call) {
    const MatmulKernel *kernel = KERNEL_OF(call, MatmulKernel);
    FactorParams *p = call->params;
    p->gemm = (CpuGemm){.multiplier = kernel->multiplier, .columns = last_extent(&call->out[0])};
    bind_left_factor(call, p, is_one_matrix(call->node->inputs[1]));
    if (!kernel->base.weights)
        bind_right_factor(call, p);
    gemm_bind(call, &p->gemm);
}

const CpuOp cpu_matmul = {
    .name = "matmul",
    .op = &op_matmul,
    .kernel_size = sizeof(MatmulKernel),
    .params_size = sizeof(FactorParams),
    .supports = supports,
    .compile = compile,
    .pack = pack,
    .bind = bind,
    .launch = gemm_launch,
};
