/* Radix-2 butterflies. Any other length becomes a convolution with a chirp (Bluestein), which they compute. */
#include "ops/loops.h"
#include "ops/rules.h"

#include <math.h>

static void infer_fft(Builder *b, const Node *node) {
    const Value *x = node->inputs[0];
    if (check_float(b, x, "the input") && check_ranks(b, x, 2, FR_MAX_RANK, "the input") &&
        builder_require_equal(b, value_extent(x, -1), DIM(2), "the last axis must hold (real, imaginary) pairs"))
        builder_result_fact(b, &x->fact, NULL);
}

typedef struct Complex {
    double re, im;
} Complex;

typedef struct Transform {
    int64_t length, size;                   /* of the signal, and of the butterflies: a power of two */
    Complex *work, *roots, *chirp, *filter; /* one allocation, of `size` each */
} Transform;

static Complex times(Complex x, Complex y) {
    return (Complex){x.re * y.re - x.im * y.im, x.re * y.im + x.im * y.re};
}

static Complex conjugate(Complex x) {
    return (Complex){x.re, -x.im};
}

static Complex clockwise(int64_t part, int64_t whole) {
    double angle = -2 * M_PI * (double)part / (double)whole;
    return (Complex){cos(angle), sin(angle)};
}

static void butterflies(const Transform *t, Complex *x) {
    for (int64_t i = 1, reversed = 0; i < t->size; i++) {
        int64_t bit = t->size / 2;
        for (; reversed & bit; bit /= 2)
            reversed ^= bit;
        reversed |= bit;
        if (i < reversed) {
            Complex held = x[i];
            x[i] = x[reversed];
            x[reversed] = held;
        }
    }
    for (int64_t half = 1; half < t->size; half *= 2) {
        int64_t root_step = t->size / (2 * half);
        for (Complex *low = x; low < x + t->size; low += 2 * half) {
            for (int64_t i = 0; i < half; i++) {
                Complex even = low[i], odd = times(low[i + half], t->roots[i * root_step]);
                low[i] = (Complex){even.re + odd.re, even.im + odd.im};
                low[i + half] = (Complex){even.re - odd.re, even.im - odd.im};
            }
        }
    }
}

static bool transform_begin(Transform *t, int64_t length) {
    int64_t size = 1;
    while (size < (length & (length - 1) ? 2 * length - 1 : length))
        size *= 2;
    Complex *memory = (Complex *)scalars_new(8 * size);
    if (!memory)
        return false;
    *t = (Transform){length, size, memory, memory + size, memory + 2 * size, memory + 3 * size};
    for (int64_t i = 0; i < size / 2; i++)
        t->roots[i] = clockwise(i, size);
    if (size == length)
        return true;
    for (int64_t i = 0, square = 0; i < length; square = (square + 2 * i + 1) % (2 * length), i++) {
        t->chirp[i] = clockwise(square, 2 * length);
        t->filter[i] = t->filter[(size - i) % size] = conjugate(t->chirp[i]);
    }
    butterflies(t, t->filter);
    return true;
}

/* The forward transform of the first `length` elements of `work`. */
static void transform(const Transform *t) {
    Complex *x = t->work;
    if (t->size == t->length) {
        butterflies(t, x);
        return;
    }
    for (int64_t i = 0; i < t->size; i++)
        x[i] = i < t->length ? times(x[i], t->chirp[i]) : (Complex){0};
    butterflies(t, x);
    for (int64_t i = 0; i < t->size; i++)
        x[i] = conjugate(times(x[i], t->filter[i]));
    butterflies(t, x);
    for (int64_t i = 0; i < t->length; i++)
        x[i] = times(times(conjugate(x[i]), t->chirp[i]), (Complex){1 / (double)t->size, 0});
}

static fr_status evaluate_fft(Evaluation *e) {
    const Tensor *x = &e->in[0];
    int64_t total = tensor_count(x);
    double sign = ATTRS(e->node, FftAttrs)->inverse ? -1 : 1; /* the inverse conjugates both sides */
    if (total == 0)
        return FR_OK;
    Transform t;
    if (!transform_begin(&t, x->shape[x->rank - 2]))
        return fail_memory(e->error);
    for (int64_t start = 0; start < total; start += 2 * t.length) {
        for (int64_t i = 0; i < t.length; i++) {
            Scalar pair[2];
            load_run(x, start + 2 * i, 1, 2, pair);
            t.work[i] = (Complex){pair[0].real, sign * pair[1].real};
        }
        transform(&t);
        for (int64_t i = 0; i < t.length; i++)
            store_run(&e->out[0], start + 2 * i, 1, 2,
                      (Scalar[]){{.real = t.work[i].re}, {.real = sign * t.work[i].im}});
    }
    memory_free(t.work);
    return FR_OK;
}

const Op op_fft = {
    .name = "fft",
    .flags = OP_ARITHMETIC | OP_ACCUMULATES,
    .min_inputs = 1,
    .max_inputs = 1,
    OP_ATTRS(FftAttrs, FIELD(FftAttrs, inverse, FIELD_BOOL)),
    .infer = infer_fft,
    .evaluate = evaluate_fft,
};
