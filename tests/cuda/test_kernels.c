/* CUDA's own kernels against the reference device. Each case takes another tile config, until all have had their turn.
 */
#include "cuda/cases.h"
#include "cuda/devices.h"
#include "ops/decoding.h"
#include "passes/match/match.h"
#include "support/run.h"

#include <string.h>

enum { RUNS = 3 }; /* launched, recorded, replayed */

static fr_status run_repeatedly(Case *c, Runner *runner, const Tensor *expected, Tensor *found) {
    TRY(runner_try(runner, c->inputs, found, &c->error));
    for (int i = 1; i < RUNS && !is_simulated(plan_device(runner->plan)); i++) {
        Tensor again;
        runner_run(runner, c->inputs, &again);
        assert_memory_equal(again.data, found->data, tensor_bytes(expected));
        tensor_release(&again);
    }
    return FR_OK;
}

static bool has_only_own_kernels(Plan *plan) {
    Graph *graph = plan_graph(plan);
    int others = 0;
    for (int i = 0; i < graph->nodes.count; i++)
        others += !node_is_view(graph->nodes.at[i]) && !node_is_product(graph->nodes.at[i]) &&
                  graph->nodes.at[i]->op != &op_biased_attention;
    graph_release(graph);
    return others == 0;
}

static void check_case(Device *device, Case *c, bool is_all_fused) {
    Runner runner = runner_open(c->graph, &(PlanOptions){.device = device, .strict_device = true});
    c->tolerance = device->options.tf32 ? type_tolerance(FR_F16) : 0;
    assert_true(case_agrees(c, &runner, run_repeatedly));
    assert_true(!is_all_fused || has_only_own_kernels(runner.plan));
    runner_close(&runner);
}

typedef struct Suite {
    const char *name;
    CaseMaker *make;
    fr_type type;
    const char *configs; /* a word of their names */
    int quick, full;     /* cases */
    bool tf32;
    bool is_all_fused; /* into products and attention */
} Suite;

static void run_suite(void **state) {
    const Suite *suite = *state;
    bool is_foreign = suite->configs[0] == 'c';
    Device *device = open_cuda((DeviceOptions){.tf32 = suite->tf32, .vendor_libraries = is_foreign});
    Random random = random_seeded(hash_bytes(suite->name, strlen(suite->name), 0));
    force_configs(device, suite->configs);
    bool can_run = !is_foreign || !is_simulated(device);
    for (int i = 0; can_run && i < test_cases(suite->quick, suite->full); i++) {
        Case c;
        case_begin(&c, &random);
        case_finish(&c, suite->make(&c, suite->type, is_simulated(device) ? 1 : 2));
        check_case(device, &c, suite->is_all_fused);
        case_end(&c);
    }
    device_release(device);
    if (!can_run)
        SKIP("NVIDIA's libraries need a real GPU");
}

static Suite suites[] = {
    {"matmul_by_wgmma", matmul_case, FR_F16, "wgmma", .quick = 6, .full = 80},
    {"conv_by_wgmma", conv_case, FR_F16, "wgmma", .quick = 4, .full = 40},
    {"stem_by_wgmma", stem_case, FR_F16, "wgmma", .quick = 2, .full = 12},
    {"deconv_as_conv", deconv_case, FR_F16, "", .quick = 2, .full = 24},
    {"matmul_by_mma", matmul_case, FR_F16, "mma", .quick = 2, .full = 16},
    {"conv_by_mma", conv_case, FR_F16, "mma", .quick = 2, .full = 16},
    {"stem_by_mma", stem_case, FR_F16, "mma", .quick = 1, .full = 8},
    {"attention_by_mma", attention_case, FR_F16, "mma", .quick = 3, .full = 32},
    {"attention_by_wgmma", attention_case, FR_F16, "wgmma", .quick = 3, .full = 32},
    {"attention_with_feeders", attention_case, FR_F16, "feeders", .quick = 2, .full = 24},
    {"attention_over_few_keys", short_attention_case, FR_F16, "teams", .quick = 4, .full = 40},
    {"attention_adds_biases_in_f16", biased_attention_case, FR_F16, "", .quick = 3, .full = 24, .is_all_fused = true},
    {"attention_adds_biases_in_f32", biased_attention_case, FR_F32, "", .quick = 1, .full = 6, .is_all_fused = true},
    {"infinities_stay_in_their_windows_in_f16", infinite_conv_case, FR_F16, "", .quick = 2, .full = 20},
    {"infinities_stay_in_their_windows_in_f32", infinite_conv_case, FR_F32, "", .quick = 2, .full = 20},
    {"twins_in_f16", narrow_conv_case, FR_F16, "", .quick = 3, .full = 30},
    {"twins_in_int8", narrow_conv_case, FR_I8, "", .quick = 2, .full = 20},
    {"twins_in_f32", narrow_conv_case, FR_F32, "", .quick = 1, .full = 12},
    {"gated_matmul", gated_case, FR_F16, "", .quick = 2, .full = 16, .is_all_fused = true},
    {"norm_by_wgmma", normed_case, FR_F16, "wgmma", .quick = 4, .full = 40, .is_all_fused = true},
    {"norm_by_mma", normed_case, FR_F16, "mma", .quick = 2, .full = 16, .is_all_fused = true},
    {"norm_in_bf16", normed_case, FR_BF16, "", .quick = 1, .full = 10, .is_all_fused = true},
    {"joined_conv_in_f16", joined_conv_case, FR_F16, "", .quick = 3, .full = 30, .is_all_fused = true},
    {"joined_conv_in_f32", joined_conv_case, FR_F32, "", .quick = 1, .full = 10, .is_all_fused = true},
    {"matmul_in_bf16", matmul_case, FR_BF16, "", .quick = 1, .full = 12},
    {"attention_in_bf16", attention_case, FR_BF16, "", .quick = 1, .full = 8},
    {"matmul_in_f32", matmul_case, FR_F32, "fma", .quick = 1, .full = 12},
    {"conv_in_f32", conv_case, FR_F32, "fma", .quick = 1, .full = 12},
    {"matmul_in_tf32x3_by_wgmma", matmul_case, FR_F32, "wgmma", .quick = 2, .full = 42},
    {"conv_in_tf32x3_by_wgmma", conv_case, FR_F32, "wgmma", .quick = 1, .full = 12},
    {"stem_in_tf32x3", stem_case, FR_F32, "wgmma", .quick = 1, .full = 6},
    {"matmul_in_tf32x3_by_mma", matmul_case, FR_F32, "mma", .quick = 1, .full = 12},
    {"attention_in_tf32x3", attention_case, FR_F32, "", .quick = 2, .full = 20},
    {"matmul_in_int8_by_wgmma", matmul_case, FR_I8, "wgmma", .quick = 2, .full = 30},
    {"conv_in_int8_by_wgmma", conv_case, FR_I8, "wgmma", .quick = 2, .full = 20},
    {"stem_in_int8", stem_case, FR_I8, "", .quick = 1, .full = 12},
    {"matmul_in_int8_by_mma", matmul_case, FR_I8, "mma", .quick = 1, .full = 10},
    {"conv_in_int8_by_mma", conv_case, FR_I8, "mma", .quick = 1, .full = 10},
    {"matmul_in_fp8_by_wgmma", fp8_case, FR_F16, "wgmma", .quick = 2, .full = 30},
    {"matmul_in_fp8_by_mma", fp8_case, FR_BF16, "mma", .quick = 1, .full = 10},
    {"matmul_in_tf32", matmul_case, FR_F32, "mma", .quick = 1, .full = 8, .tf32 = true},
    {"conv_in_tf32", conv_case, FR_F32, "wgmma", .quick = 1, .full = 8, .tf32 = true},
    {"matmul_by_cublaslt", plain_matmul_case, FR_F16, "cublaslt", .quick = 3, .full = 16},
    {"matmul_by_cublaslt_in_f32", plain_matmul_case, FR_F32, "cublaslt", .quick = 1, .full = 8},
    {"conv_by_cudnn", plain_conv_case, FR_F16, "cudnn", .quick = 3, .full = 16},
    {"conv_by_cudnn_in_f32", plain_conv_case, FR_F32, "cudnn", .quick = 1, .full = 8},
};

/* An argument picks suites by a pattern, such as "conv_*". */
int main(int argc, char **argv) {
    struct CMUnitTest tests[COUNT_OF(suites)];
    for (int i = 0; i < COUNT_OF(suites); i++)
        tests[i] = (struct CMUnitTest){.name = suites[i].name, .test_func = run_suite, .initial_state = &suites[i]};
    if (argc > 1)
        cmocka_set_test_filter(argv[1]);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
