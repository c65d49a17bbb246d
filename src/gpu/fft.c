/* The Fourier transform. A pass costs its radix for each element, so a length that is symbolic, or a large prime, is
 * transformed in quadratic time. */
#include "base/arithmetic.h"
#include "gpu/families.h"
#include "gpu/sources.h"
#include "gpu/types.h"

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

static void declare_roots(Recipe *r, const Transform *t) {
    stage_type(r, "real_t", t->roots.type);
    stage_vectors(r, "ROOTS", &t->roots, 2);
    stage_divisor(r, "LENGTH", t->length);
}

static void declare_sides(Recipe *r, const Transform *t, const Operand *x, const Operand *y) {
    declare_roots(r, t);
    stage_packs(r, "X", x, x->shape.rank - 1, 2);
    stage_vectors(r, "Y", y, 2);
}

static void write_in_shared_memory(Recipe *r, const Transform *t) {
    int64_t lines = max_i64(SHORT_LINE_SLOTS / t->length.value, 1), done = 1;
    declare_sides(r, t, &t->x, &t->y);
    for (int pass = 0; pass < t->passes; done *= t->radices[pass++].value) {
        stage_constant(r, label_printf("DONE%d", pass).chars, done);
        stage_dim(r, label_printf("RADIX%d", pass).chars, t->radices[pass]);
    }
    stage_list(r, "PASSES", "", t->passes);
    stage_constant(r, "SLOTS", lines * t->length.value);
    stage_dim(r, "COUNT", t->count);
    stage_source(r, gpu_fft_h);
    stage_end(r, dim_ceil_div(t->count, DIM(lines * t->length.value)), GROUP_THREADS);
}

static void write_pass_by_pass(Recipe *r, const Transform *t) {
    Operand spare[2], from = t->x;
    for (int i = 0; i < 2 && i < t->passes - 1; i++)
        spare[i] = recipe_scratch(r, t->roots.type, &t->y.shape);
    Dim done = DIM(1);
    for (int pass = 0; pass < t->passes; pass++) {
        Operand to = pass == t->passes - 1 ? t->y : spare[pass % 2];
        declare_sides(r, t, &from, &to);
        stage_dim(r, "DONE", done);
        stage_dim(r, "RADIX", t->radices[pass]);
        stage_end_each(r, gpu_fft_h, t->count, 1);
        done = dim_mul(done, t->radices[pass]);
        from = to;
    }
}

void write_fft(Recipe *r, const Node *node) {
    Transform t = {.x = operand_input(node, 0), .y = operand_output(node, 0)};
    t.length = operand_extent(&t.y, -2);
    t.count = shape_product(&t.y.shape, 0, t.y.shape.rank - 1);
    if (dim_is(t.count, 0))
        return;
    find_radices(&t);
    t.roots = recipe_scratch(r, type_widened(t.y.type), &(Shape){2, {t.length, DIM(2)}});
    declare_roots(r, &t);
    stage_number(r, "PI", t.roots.type, M_PI);
    stage_constant(r, "INVERSE", ATTRS(node, FftAttrs)->inverse);
    stage_end_each(r, gpu_fft_h, t.length, 1);
    if (dim_is_constant(t.length) && t.length.value <= GROUP_SHARED_BYTES / (2 * (int64_t)type_size(t.roots.type)))
        write_in_shared_memory(r, &t);
    else
        write_pass_by_pass(r, &t);
}
