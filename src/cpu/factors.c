#include "cpu/factors.h"

#include "cpu/planes.h"

static Factor factor_of(const Tensor *tensor, const Tensor *result) {
    ptrdiff_t size = (ptrdiff_t)type_size(tensor->type);
    int last = tensor->rank - 1;
    Factor factor = {.rank = (int)max_i64(result->rank - 2, 0),
                     .row_step = last > 0 ? (ptrdiff_t)tensor->strides[last - 1] * size : 0,
                     .step = tensor->shape[last] == 1 ? size : (ptrdiff_t)tensor->strides[last] * size};
    for (int axis = 0; axis < factor.rank; axis++) {
        int own = axis - (result->rank - tensor->rank);
        factor.shape[axis] = result->shape[axis];
        factor.steps[axis] = own < 0 || tensor->shape[own] == 1 ? 0 : (ptrdiff_t)tensor->strides[own] * size;
    }
    return factor;
}

static TypedPlane factor_plane(const Factor *factor, const Tensor *tensor, int64_t batch, int64_t row, int64_t column) {
    char *data = (char *)tensor->data + row * factor->row_step + column * factor->step;
    for (int axis = factor->rank - 1; batch > 0; batch /= factor->shape[axis--])
        data += batch % factor->shape[axis] * factor->steps[axis];
    return (TypedPlane){{data, factor->row_step, factor->step}, tensor->type};
}

static Plane left_rows(const Call *call, const Slab *slab, const Plane *room) {
    const FactorParams *p = call->params;
    TypedPlane rows = factor_plane(&p->left, &call->in[0], slab->batch, slab->row, slab->first_step);
    if (!p->gemm.gathers)
        return rows.plane;
    plane_convert(cpu_kernel(call)->simd, NULL, &(TypedPlane){*room, rows.type}, &rows, slab->rows, slab->depth);
    return *room;
}

static void right_panel(const Call *call, const Slab *slab, const Plane *room) {
    const FactorParams *p = call->params;
    if (slab->depth == 0)
        return;
    TypedPlane panel = factor_plane(&p->right, &call->in[1], slab->batch, slab->first_step, slab->column);
    plane_convert(cpu_kernel(call)->simd, NULL, &(TypedPlane){*room, FR_F32}, &panel, slab->depth, slab->columns);
}

/* Two steps of depth to a word, less their columns' zero points. */
static void right_pairs(const Call *call, const Slab *slab, const Plane *room) {
    const FactorParams *p = call->params;
    if (slab->depth == 0)
        return;
    const Tensor *zeros = call_input(call, 3);
    const Plane from = factor_plane(&p->right, &call->in[1], slab->batch, slab->first_step, slab->column).plane;
    const int flip = call->in[1].type == FR_I8 ? 0x80 : 0;
    for (int64_t c = 0; c < slab->columns; c++) {
        const uint8_t *column = (const uint8_t *)from.data + c * from.step;
        const int zero = zero_point_at(zeros, slab->column + c) + flip;
        char *to = (char *)room->data + c * room->step;
        for (int64_t k = 0; k < slab->depth; k += 2, to += room->row_step) {
            uint32_t low = (uint16_t)((column[k * from.row_step] ^ flip) - zero);
            uint32_t high = k + 1 < slab->depth ? (uint16_t)((column[(k + 1) * from.row_step] ^ flip) - zero) : 0;
            *(uint32_t *)to = low | high << 16;
        }
    }
}

void bind_left_factor(const Call *call, FactorParams *params, bool shares_weights) {
    const Tensor *x = &call->in[0], *y = &call->out[0];
    CpuGemm *p = &params->gemm;
    Factor *left = &params->left;
    *left = factor_of(x, y);
    p->rows = y->rank > 1 ? y->shape[y->rank - 2] : 1;
    p->depth = last_extent(x);
    for (; shares_weights && left->rank > 0; left->rank--) {
        int axis = left->rank - 1;
        if (p->rows == 1)
            left->row_step = left->steps[axis];
        else if (left->shape[axis] > 1 && left->steps[axis] != left->row_step * p->rows)
            break;
        p->rows *= left->shape[axis];
    }
    p->batches = 1;
    for (int axis = 0; axis < left->rank; axis++)
        p->batches *= left->shape[axis];
    p->gathers = left->step != (ptrdiff_t)type_size(x->type);
    p->left = left_rows;
}

void bind_right_factor(const Call *call, FactorParams *params) {
    params->right = factor_of(&call->in[1], &call->out[0]);
    params->right.rank = params->left.rank;
    params->gemm.right = call->in[1].type == FR_F32 ? right_panel : right_pairs;
}
