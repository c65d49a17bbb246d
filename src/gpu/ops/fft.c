/* The Fourier transform. A pass costs its radix for each element, so a length that is symbolic, or a large prime, is
 * transformed in quadratic time. */
#include "base/arithmetic.h"
#include "gpu/codegen/sources.h"
#include "gpu/codegen/types.h"
#include "gpu/ops/writers.h"

#include <math.h>

#define MOST_PASSES 64
#define SHORT_LINE_SLOTS 512 /* the pairs that a group takes, when that is several lines */

typedef struct Transform {
    Operand x, y, roots;
    Dim length, count; /* of a line's pairs, and of all */
    int passes;
    Dim radices[MOST_PASSES];
} Transform;

static void find_radices(Transform *t) {
    int64_t rest = t->length.value;
    for (; rest > 0 && rest % 4 == 0; rest /= 4)
        t->radices[t->passes++] = DIM(4);
    for (int64_t radix = 2; radix <= rest / radix; radix++)
        for (; rest % radix == 0; rest /= radix)
            t->radices[t->passes++] = DIM(radix);
    if (t->passes == 0)
        t->radices[t->passes++] = t->length;
    else if (rest > 1)
        t->radices[t->passes++] = DIM(rest);
}

static void declare_roots(Codegen *gen, const Transform *t) {
    stage_type(gen, "real_t", t->roots.type);
    stage_vectors(gen, "ROOTS", &t->roots, 2);
    stage_divisor(gen, "LENGTH", t->length);
}

static void declare_sides(Codegen *gen, const Transform *t, const Operand *x, const Operand *y) {
    declare_roots(gen, t);
    stage_packs(gen, "X", x, x->shape.rank - 1, 2);
    stage_vectors(gen, "Y", y, 2);
}

static void write_in_shared_memory(Codegen *gen, const Transform *t) {
    int64_t lines = max_i64(SHORT_LINE_SLOTS / t->length.value, 1), done = 1;
    declare_sides(gen, t, &t->x, &t->y);
    for (int pass = 0; pass < t->passes; done *= t->radices[pass++].value) {
        stage_constant(gen, label_printf("DONE%d", pass).chars, done);
        stage_dim(gen, label_printf("RADIX%d", pass).chars, t->radices[pass]);
    }
    stage_list(gen, "PASSES", "", t->passes);
    stage_constant(gen, "SLOTS", lines * t->length.value);
    stage_dim(gen, "COUNT", t->count);
    stage_source(gen, gpu_fft_h);
    stage_end(gen, dim_ceil_div(t->count, DIM(lines * t->length.value)), GROUP_THREADS);
}

static void write_pass_by_pass(Codegen *gen, const Transform *t) {
    Operand spare[2], from = t->x;
    for (int i = 0; i < 2 && i < t->passes - 1; i++)
        spare[i] = codegen_scratch(gen, t->roots.type, &t->y.shape);
    Dim done = DIM(1);
    for (int pass = 0; pass < t->passes; pass++) {
        Operand to = pass == t->passes - 1 ? t->y : spare[pass % 2];
        declare_sides(gen, t, &from, &to);
        stage_dim(gen, "DONE", done);
        stage_dim(gen, "RADIX", t->radices[pass]);
        stage_end_each(gen, gpu_fft_h, t->count, 1);
        done = dim_mul(done, t->radices[pass]);
        from = to;
    }
}

void write_fft(Codegen *gen, const Node *node) {
    Transform t = {.x = operand_input(node, 0), .y = operand_output(node, 0)};
    t.length = operand_extent(&t.y, -2);
    t.count = shape_product(&t.y.shape, 0, t.y.shape.rank - 1);
    if (dim_is(t.count, 0))
        return;
    find_radices(&t);
    t.roots = codegen_scratch(gen, type_widened(t.y.type), &(Shape){2, {t.length, DIM(2)}});
    declare_roots(gen, &t);
    stage_number(gen, "PI", t.roots.type, M_PI);
    stage_constant(gen, "INVERSE", ATTRS(node, FftAttrs)->inverse);
    stage_end_each(gen, gpu_fft_h, t.length, 1);
    if (dim_is_constant(t.length) && t.length.value <= GROUP_SHARED_BYTES / (2 * (int64_t)type_size(t.roots.type)))
        write_in_shared_memory(gen, &t);
    else
        write_pass_by_pass(gen, &t);
}
