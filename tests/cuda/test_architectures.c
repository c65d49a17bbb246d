/* Every kernel compiles under the real NVRTC for each architecture, and fits its chip. The driver is the simulated one,
 * which runs no machine code, so nothing is said of results. */
#include "cuda/cases.h"
#include "cuda/devices.h"
#include "support/run.h"

#include <stdlib.h>

typedef struct Sample {
    CaseMaker *make;
    const char *ways;
    fr_type type;
    bool tf32;
} Sample;

static const Sample samples[] = {{matmul_case, "wgmma", FR_F16, false},    {conv_case, "mma", FR_F16, false},
                                 {stem_case, "wgmma", FR_BF16, false},     {matmul_case, "fma", FR_F32, false},
                                 {conv_case, "wgmma", FR_F32, true},       {attention_case, "mma", FR_F16, false},
                                 {attention_case, "wgmma", FR_BF16, false}};

static void compile_sample(const Sample *sample, Random *random) {
    Device *device = open_cuda((DeviceOptions){.tf32 = sample->tf32});
    force_ways(device, sample->ways);
    Case c = sample->make(random, sample->type, 1);
    Tensor result;
    run_graph(c.graph, device, c.inputs, &result);
    assert_true(device->compiles > 0);
    tensor_release(&result);
    case_free(&c);
    device_release(device);
}

static void compile_for(void **state) {
    assert_int_equal(setenv("SIMULATED_ARCHITECTURE", *state, 1), 0);
    Random random = random_seeded((uint64_t)strtol(*state, NULL, 10));
    for (int round = 0; round < test_cases(1, 6); round++)
        for (int i = 0; i < COUNT_OF(samples); i++)
            compile_sample(&samples[i], &random);
}

#define ARCHITECTURE(number)                                                                                           \
    { .name = "sm_" #number, .test_func = compile_for, .initial_state = #number }

int main(void) {
    const struct CMUnitTest tests[] = {ARCHITECTURE(75), ARCHITECTURE(80), ARCHITECTURE(86),
                                       ARCHITECTURE(89), ARCHITECTURE(90), ARCHITECTURE(120)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
