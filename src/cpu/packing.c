#include "cpu/packing.h"

#include "cpu/copy.h"
#include "cpu/interpreter/quantized_steps.h"
#include "ops/linear.h"
#include "ops/loops.h"

#include <string.h>

/* What follows the bytes runs quicker as a region, and leaves the epilogue in the form that has a kernel. */
static bool goes_past_bytes(const Region *epilogue) {
    for (int i = 0; epilogue && i < epilogue->step_count; i++) {
        const Step *step = &epilogue->steps[i];
        if (step->kind == STEP_CAST && type_is_byte(step->type) && i != epilogue->outputs[0])
            return true;
    }
    return false;
}

bool is_product_of_bytes(const Node *node) {
    const Value *zero = node_input(node, 2);
    return !goes_past_bytes(node->epilogue) && type_is_byte(value_type(node->inputs[0])) &&
           type_is_byte(value_type(node->inputs[1])) && (!zero || dim_is(shape_count(&zero->fact.shape), 1));
}

bool gemm_types_supported(const Node *node) {
    const Value *zeros = node_input(node, 3);
    return value_type(node->inputs[0]) == FR_F32 ||
           (is_product_of_bytes(node) && node->inputs[1]->constant && (!zeros || zeros->constant));
}

bool is_centred(const Node *node) {
    const Tensor *zeros = weight_zeros(node);
    int32_t centre = value_type(node->inputs[1]) == FR_U8 ? 128 : 0;
    for (int64_t i = 0; i < (zeros ? tensor_count(zeros) : 1); i++)
        if (zero_point_at(zeros, i) != centre)
            return false;
    return true;
}

/* A shallow product would leave much of each matrix empty. */
static const Multiplier *matrix_multiplier_for(const CpuDevice *device, const Node *node) {
    const bool floats = value_type(node->inputs[0]) == FR_F32;
    const Multiplier *m = floats ? device->set->matrix_bf16 : device->set->matrix_quads;
    if (!m || !(floats ? device->device.options.bf16_products : is_centred(node)))
        return NULL;
    const Tensor *w = node->inputs[1]->constant;
    int64_t depth = node->op == &op_matmul ? w->shape[w->rank - 2] : tensor_count(w) / max_i64(w->shape[0], 1);
    return depth >= UNIT_SIDE / 2 * steps_per_word(m) && (!m->unit || m->unit->allow()) ? m : NULL;
}

const Multiplier *multiplier_for(const CpuDevice *device, const Node *node) {
    const Multiplier *on_matrices = HAS_ROOM ? matrix_multiplier_for(device, node) : NULL;
    return on_matrices ? on_matrices : lane_multiplier_for(device, node);
}

const Multiplier *lane_multiplier_for(const CpuDevice *device, const Node *node) {
    const KernelSet *set = device->set;
    if (value_type(node->inputs[0]) == FR_F32)
        return device->device.options.bf16_products && set->bf16 ? set->bf16 : &set->kernels->floats;
    return set->quads && is_centred(node) ? set->quads : pairs_of(set);
}

int64_t packed_words(const Multiplier *multiplier, int64_t depth, int64_t columns) {
    int64_t rows = padded_words(multiplier, depth) + (multiplier->packing == PACK_BYTE_QUADS);
    return rows * round_up(columns, multiplier->lanes);
}

static void pack_floats(const Kernels *simd, float *to, int64_t width, const Tensor *panel) {
    Tensor target = *panel;
    target.data = to;
    target.strides[0] = 1;
    for (int64_t axis = panel->rank - 1, stride = width; axis > 0; stride *= panel->shape[axis--])
        target.strides[axis] = stride;
    copy_tensor(simd, &target, panel);
}

static int64_t place_of_word(const Multiplier *m, int64_t word, int64_t width) {
    return depth_granule(m) == 2 ? (word - word % 2) * width + word % 2 : word * width;
}

/* Spreads one column over a panel of that width, and returns its sum. */
static uint32_t pack_column(const Multiplier *m, uint32_t *to, int64_t width, const Tensor *column, int64_t segment,
                            int64_t padded_segment, int32_t zero) {
    int64_t position[FR_MAX_RANK] = {0}, k = 0, end = segment, last = column->rank - 1;
    uint32_t sum = 0;
    do {
        if (k == end) {
            k += padded_segment - segment;
            end = k + segment;
        }
        int64_t at = offset_of(column, (int)last, position);
        for (int64_t i = 0; i < column->shape[last]; i++, k++, at += column->strides[last]) {
            int32_t value = column->type == FR_F32  ? f32_to_bf16(((const float *)column->data)[at])
                            : column->type == FR_U8 ? ((const uint8_t *)column->data)[at] - zero
                                                    : ((const int8_t *)column->data)[at] - zero;
            if (m->packing == PACK_BYTE_QUADS)
                to[place_of_word(m, k / 4, width)] |= (uint32_t)(uint8_t)value << k % 4 * 8;
            else
                to[place_of_word(m, k / 2, width)] |= (uint32_t)(uint16_t)value << k % 2 * 16;
            sum += (uint32_t)value;
        }
    } while (next_position((int)last, column->shape, position));
    return sum;
}

void pack_in_segments(const Kernels *simd, const Multiplier *multiplier, void *to, const Tensor *weights,
                      const Tensor *zeros, int64_t first_zero, int64_t segments) {
    int64_t columns = weights->shape[0], depth = columns ? tensor_count(weights) / columns : 0;
    int64_t segment = depth / segments, words = segments * padded_words(multiplier, segment);
    depth = words * steps_per_word(multiplier);
    uint32_t *sums = (uint32_t *)to + words * round_up(columns, multiplier->lanes);
    if (multiplier->packing != PACK_F32)
        memset(to, 0, (size_t)packed_words(multiplier, depth, columns) * sizeof(uint32_t));
    for (int64_t first = 0; first < columns && depth > 0; first += multiplier->panel) {
        Tensor panel = slice_view(weights, 0, first, min_i64(multiplier->panel, columns - first));
        int64_t width = round_up(panel.shape[0], multiplier->lanes);
        if (multiplier->packing == PACK_F32) {
            pack_floats(simd, (float *)to + first * words, width, &panel);
            continue;
        }
        for (int64_t c = 0; c < panel.shape[0]; c++) {
            Tensor column = slice_view(&panel, 0, c, 1);
            uint32_t *top = (uint32_t *)to + first * words + (depth_granule(multiplier) == 2 ? 2 * c : c);
            uint32_t sum = pack_column(multiplier, top, width, &column, segment, depth / segments,
                                       zero_point_at(zeros, first_zero + first + c));
            if (multiplier->packing == PACK_BYTE_QUADS)
                sums[first + c] = sum;
        }
    }
}

void pack_matrix(const Kernels *simd, const Multiplier *multiplier, void *to, const Tensor *weights,
                 const Tensor *zeros, int64_t first_zero) {
    pack_in_segments(simd, multiplier, to, weights, zeros, first_zero, 1);
}
