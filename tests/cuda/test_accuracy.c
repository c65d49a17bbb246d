/* float32 on the tensor cores, against the same sums in float64 and in plain float32, both worked out here. */
#include "cuda/devices.h"
#include "support/cases.h"

#include <float.h>
#include <math.h>

enum { ROWS = 40, COLUMNS = 40 };

typedef struct Operands {
    Tensor x, w; /* [ROWS, depth] and [COLUMNS, depth] */
    int64_t depth;
} Operands;

static Operands draw_operands(Random *random, int64_t depth, double low) {
    return (Operands){random_tensor_between(random, FR_F32, EXTENTS(ROWS, depth), low, 1),
                      random_tensor_between(random, FR_F32, EXTENTS(COLUMNS, depth), low, 1), depth};
}

static float *at(const Tensor *matrix, int64_t row, int64_t column) {
    return (float *)matrix->data + row * matrix->shape[1] + column;
}

/* Takes the operands over. Wherever either sum is not finite, both must be the same. */
static void check_product(Device *device, Random *random, Operands o) {
    Case c;
    Tensor found;
    case_begin(&c, random);
    Value *x = case_given(&c, o.x);
    case_finish(&c, build_matmul(c.b, x, build_swap_axes(c.b, case_given(&c, o.w), 0, 1)));
    Runner runner = runner_open(c.graph, &(PlanOptions){.device = device, .strict_device = true});
    runner_run(&runner, c.inputs, &found);
    double ours = 0, plain = 0;
    for (int64_t i = 0; i < (int64_t)ROWS * COLUMNS; i++) {
        double exact = 0, result = tensor_real(&found, i);
        float sum = 0;
        for (int64_t k = 0; k < o.depth; k++) {
            exact += (double)*at(&o.x, i / COLUMNS, k) * *at(&o.w, i % COLUMNS, k);
            sum = fmaf(*at(&o.x, i / COLUMNS, k), *at(&o.w, i % COLUMNS, k), sum);
        }
        if (!isfinite(sum) || !isfinite(result)) {
            assert_true(isnan(sum) ? isnan(result) : result == sum);
            continue;
        }
        ours += (result - exact) * (result - exact);
        plain += (sum - exact) * (sum - exact);
    }
    print_message("depth %ld: %.2f times plain float32's error\n", o.depth, plain ? sqrt(ours / plain) : ours);
    assert_true(ours <= 4 * plain);
    tensor_release(&found);
    runner_close(&runner);
    case_end(&c);
}

static Device *open_for(void **state) {
    Device *device = open_cuda((DeviceOptions){0});
    force_configs(device, *state);
    return device;
}

/* Terms of one sign show a bias in rounding the most. */
static void error_is_small_at_any_depth(void **state) {
    static const int64_t depths[] = {64, 4096, 8, 33, 96, 300, 1000, 20000};
    Device *device = open_for(state);
    Random random = random_seeded(1);
    for (int i = 0; i < test_cases(4, 2 * COUNT_OF(depths)); i++)
        check_product(device, &random, draw_operands(&random, depths[i / 2], i % 2 ? 0 : -1));
    device_release(device);
}

/* Each term stays near 1, while its factors lie at opposite ends of the range. */
static void error_is_small_for_any_exponent(void **state) {
    static const int exponents[][2] = {{-122, -122}, {122, 122}, {-122, 122}, {60, 60}};
    Device *device = open_for(state);
    Random random = random_seeded(2);
    for (int i = 0; i < COUNT_OF(exponents); i++) {
        Operands o = draw_operands(&random, 256, -1);
        for (int64_t k = 0; k < o.depth; k++) {
            int exponent = (int)random_between(&random, exponents[i][0], exponents[i][1]);
            for (int64_t line = 0; line < ROWS; line++) {
                *at(&o.x, line, k) = ldexpf(*at(&o.x, line, k), exponent);
                *at(&o.w, line, k) = ldexpf(*at(&o.w, line, k), -exponent);
            }
        }
        check_product(device, &random, o);
    }
    device_release(device);
}

static void infinities_and_nans_keep_their_places(void **state) {
    static const float specials[] = {INFINITY, -INFINITY, NAN, 0, 1};
    Device *device = open_for(state);
    Random random = random_seeded(3);
    for (int i = 0; i < test_cases(1, 4); i++) {
        Operands o = draw_operands(&random, 256, -1);
        for (int n = 0; n < 40; n++)
            *at(n % 2 ? &o.x : &o.w, random_between(&random, 0, ROWS - 1), random_between(&random, 0, 3) * 70) =
                specials[n % COUNT_OF(specials)];
        check_product(device, &random, o);
    }
    device_release(device);
}

static void the_largest_number_stays_finite(void **state) {
    Device *device = open_for(state);
    Random random = random_seeded(4);
    Operands o = draw_operands(&random, 256, -1);
    for (int64_t line = 0; line < ROWS; line++) {
        *at(&o.x, line, 0) = *at(&o.w, line, 1) = line % 2 ? FLT_MAX : -FLT_MAX;
        *at(&o.w, line, 0) = *at(&o.x, line, 1) = 0;
    }
    check_product(device, &random, o);
    device_release(device);
}

/* As when a row of ones and zeros picks from a table of indices. */
static void whole_numbers_stay_exact(void **state) {
    Device *device = open_for(state);
    Random random = random_seeded(5);
    for (int side = 0; side < 2; side++) {
        Operands o = draw_operands(&random, 64, -1);
        for (int64_t i = 0; i < ROWS * o.depth; i++) {
            *at(side ? &o.x : &o.w, 0, i) = (float)(i % o.depth == i / o.depth);
            *at(side ? &o.w : &o.x, 0, i) = (float)random_between(&random, -(1 << 22), 1 << 22);
        }
        check_product(device, &random, o);
    }
    device_release(device);
}

#define BY_ENGINE(test, engine)                                                                                        \
    { .name = #test " by " engine, .test_func = (test), .initial_state = (engine) }
#define BY_BOTH(test) BY_ENGINE(test, "wgmma"), BY_ENGINE(test, "mma")

int main(void) {
    const struct CMUnitTest tests[] = {BY_BOTH(error_is_small_at_any_depth), BY_BOTH(error_is_small_for_any_exponent),
                                       BY_BOTH(infinities_and_nans_keep_their_places),
                                       BY_BOTH(the_largest_number_stays_finite), BY_BOTH(whole_numbers_stay_exact)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
