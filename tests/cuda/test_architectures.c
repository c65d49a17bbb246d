/* Every kernel compiles under the real NVRTC for each architecture, and fits its chip. The driver is the simulated one,
 * which runs no machine code, so nothing is said of results. */
#include "cuda/cases.h"
#include "cuda/devices.h"
#include "ops/decoding.h"
#include "support/run.h"

#include <stdlib.h>

typedef struct Sample {
    CaseMaker *make;
    const char *configs;
    fr_type type;
    bool tf32;
} Sample;

static const Sample samples[] = {{matmul_case, "wgmma", FR_F16, false},
                                 {conv_case, "mma", FR_F16, false},
                                 {stem_case, "wgmma", FR_BF16, false},
                                 {matmul_case, "fma", FR_F32, false},
                                 {conv_case, "wgmma", FR_F32, true},
                                 {attention_case, "mma", FR_F16, false},
                                 {attention_case, "wgmma", FR_BF16, false},
                                 {matmul_case, "wgmma", FR_F32, false},
                                 {matmul_case, "mma", FR_F32, false},
                                 {attention_case, "mma", FR_F32, false},
                                 {matmul_case, "wgmma", FR_I8, false},
                                 {stem_case, "mma", FR_I8, false},
                                 {attention_case, "feeders", FR_F16, false},
                                 {fp8_case, "wgmma", FR_F32, false},
                                 {short_attention_case, "teams", FR_BF16, false},
                                 {biased_attention_case, "", FR_F16, false},
                                 {normed_case, "wgmma", FR_F16, false},
                                 {joined_conv_case, "", FR_F16, false}};

static void compile_graph(Graph *graph, Device *device) {
    Runner runner = runner_open(graph, &(PlanOptions){.device = device, .strict_device = true});
    assert_true(device->compiles > 0);
    runner_close(&runner);
    device_release(device);
}

static void compile_sample(const Sample *sample, Random *random) {
    Device *device = open_cuda((DeviceOptions){.tf32 = sample->tf32});
    force_configs(device, sample->configs);
    Case c;
    case_begin(&c, random);
    case_finish(&c, sample->make(&c, sample->type, 1));
    compile_graph(c.graph, device);
    case_end(&c);
}

static Value *input(Builder *b, fr_type type, const char *shape) {
    return input_of(b, label_printf("x%d", b->graph->inputs.count).chars, type, shape);
}

static void output(Builder *b, Value *value) {
    builder_output(b, label_printf("y%d", b->graph->outputs.count).chars, value);
}

static void add_row_ops(Builder *b) {
    Value *x = input(b, FR_F16, "48,64"), *indices = input(b, FR_I64, "48,64");
    output(b, build_unary(b, MAP_GELU, x));
    output(b, build_softmax(b, x, -1, false));
    output(b, build_cast(b, build_swap_axes(b, x, 0, 1), FR_BF16));
    output(b, build_reduce_axis(b, REDUCE_ARGMAX, x, 0));
    output(b, BUILD(b, &op_cumulate, &(CumulateAttrs){.axis = 1}, x));
    output(b, BUILD(b, &op_top_k, (&(TopKAttrs){1, DIM(5), true}), x));
    output(b, build_concat(b, 1, VALUE_LIST(x, x)));
    output(b, build_pad_axis(b, x, 0, DIM(1), DIM(2), NULL));
    output(b, build_gather(b, x, indices, 0));
    output(b, BUILD(b, &op_scatter_elements, (&(ScatterAttrs){.axis = 1, .mode = SCATTER_ADD}), x, indices, x));
    output(b, BUILD(b, &op_diag_gather, (&(DiagGatherAttrs){DIM(31), DIM(32)}), x));
    output(b, BUILD(b, &op_fft, &(FftAttrs){0}, input(b, FR_F32, "4,64,2")));
}

static void add_portable_layers(Builder *b, Random *random) {
    Value *image = input(b, FR_F16, "1,20,32"), *heads = input(b, FR_F32, "1,2000,2,32");
    Window window = {{1, {1}}, {1, {1}}, {.rank = 1}, {.rank = 1}};
    output(b, BUILD(b, &op_conv, (&(ConvAttrs){window, 32}), image, input(b, FR_F16, "32,3,1")));
    output(b, BUILD(b, &op_pool, (&(PoolAttrs){.kernel = {1, {3}}, .window = window}), image));
    output(b, BUILD(b, &op_resize, (&(ResizeAttrs){.axis = 1, .extent = DIM(31), .filter = RESIZE_LINEAR}), image));
    output(b, build_matmul(b, input(b, FR_I8, "70,64"), input(b, FR_I8, "64,64")));
    output(b, build_matmul(b, input(b, FR_I32, "70,64"), input(b, FR_I32, "64,64")));
    output(b, build_matmul(b, input(b, FR_I32, "1,8192"), input(b, FR_I32, "8192,64")));
    output(b, BUILD(b, &op_block_matmul, (&(BlockAttrs){.bits = 8, .block_size = 32, .columns = 64, .type = FR_F32}),
                    input(b, FR_F32, "1,64"), random_constant(b, random, FR_U8, EXTENTS(16, 2, 32)),
                    random_constant(b, random, FR_F32, EXTENTS(16, 2))));
    output(b, BUILD(b, &op_attention, &(AttentionAttrs){.scale = 1}, heads, heads, heads));
    output(b, BUILD(b, &op_attention, &(AttentionAttrs){.scale = 1}, input(b, FR_F32, "1,1,2,32"), heads, heads));
    output(b, BUILD(b, &op_recurrent, &(RecurrentAttrs){0}, input(b, FR_F32, "5,1,16"), input(b, FR_F32, "16,16"),
                    input(b, FR_F32, "1,16")));
}

static Value *random_blocks(Builder *b, Random *random, BlockFormatId id, int64_t rows, int64_t depth) {
    return random_constant(b, random, FR_U8, EXTENTS(rows, depth / block_formats[id].values, block_formats[id].bytes));
}

/* For one row, a few, many, and so many that the codes are expanded; and routed. */
static void add_projections(Builder *b, Random *random, BlockFormatId format) {
    static const char *const shapes[] = {"1,256", "5,256", "100,256", "300,256", "2,1,256", "90,1,256"};
    for (int i = 0; i < COUNT_OF(shapes); i++) {
        Value *inputs[PROJECTION_WEIGHTS + 1] = {input(b, FR_F32, shapes[i])};
        bool is_routed = value_rank(inputs[0]) == 3;
        ProjectionAttrs attrs = {{format, .columns = 256, .experts = is_routed ? 4 : 0, .stacks = is_routed ? 2 : 0,
                                  .half_activations = true, .type = FR_F32},
                                 is_routed ? PROLOGUE_NONE : PROLOGUE_RMS_NORM,
                                 .gates = random_between(random, 0, 1),
                                 .activation = MAP_SILU};
        inputs[PROJECTION_WEIGHTS] = random_blocks(b, random, format, 512, 256);
        if (is_routed)
            inputs[PROJECTION_EXPERTS] = input(b, FR_I64, i % 2 ? "90,2" : "2,2");
        else
            inputs[PROJECTION_FACTOR] = random_constant(b, random, FR_F32, EXTENTS(256));
        output(b, builder_op(b, &op_projection, &attrs, COUNT_OF(inputs), inputs));
    }
}

/* For a decode step, and for a prefill. */
static void add_paged_attention(Builder *b, const char *tokens, fr_type type) {
    Fact cache = {.type = type, .shape = shape_from_text(b, "9,2,32,128")};
    Value *entries = input(b, FR_F32, label_printf("%s,2,128", tokens).chars),
          *angles = input(b, FR_F32, label_printf("%s,128", tokens).chars);
    Value *inputs[PAGED_INPUTS] = {input(b, FR_F32, label_printf("%s,8,128", tokens).chars),
                                   builder_slot(b, label_printf("keys%s", tokens).chars, &cache, NULL),
                                   builder_slot(b, label_printf("values%s", tokens).chars, &cache, NULL),
                                   input(b, FR_I32, tokens),
                                   input(b, FR_I32, tokens),
                                   input(b, FR_I32, "3"),
                                   input(b, FR_I32, "2,4"),
                                   entries,
                                   entries,
                                   angles,
                                   angles,
                                   input(b, FR_F32, "128"),
                                   input(b, FR_F32, "128"),
                                   input(b, FR_F32, "8")};
    Value *const *results =
        builder_node(b, &op_paged_attention, &(PagedAttrs){.scale = 1, .window = 70}, PAGED_INPUTS, inputs);
    assert_non_null(results);
    output(b, results[0]);
    builder_set_slot(b, inputs[PAGED_KEYS], results[1]);
    builder_set_slot(b, inputs[PAGED_VALUES], results[2]);
}

static void compile_other_ops(Random *random, long architecture) {
    Device *device = open_cuda((DeviceOptions){0});
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    add_row_ops(&b);
    add_portable_layers(&b, random);
    static const BlockFormatId formats[] = {BLOCKS_Q4_K, BLOCKS_Q6_K, BLOCKS_Q4_0, BLOCKS_MXFP4, BLOCKS_Q8_0,
                                            BLOCKS_BF16, BLOCKS_Q2_K, BLOCKS_Q3_K, BLOCKS_Q5_1,  BLOCKS_IQ4_XS};
    int first = (int)random_between(random, 0, COUNT_OF(formats) - 1);
    for (int i = 0; architecture >= 80 && i < test_cases(2, COUNT_OF(formats)); i++)
        add_projections(&b, random, formats[(first + i) % COUNT_OF(formats)]);
    add_paged_attention(&b, "2", FR_F16);
    add_paged_attention(&b, "100", FR_F16);
    add_paged_attention(&b, "90", FR_F8E4M3FN);
    Graph *graph = finish_graph(&b, NULL);
    compile_graph(graph, device);
    graph_release(graph);
}

static void compile_for(void **state) {
    assert_int_equal(setenv("SIMULATED_ARCHITECTURE", *state, 1), 0);
    Random random = random_seeded((uint64_t)strtol(*state, NULL, 10));
    for (int round = 0; round < test_cases(1, 6); round++)
        for (int i = 0; i < COUNT_OF(samples); i++)
            compile_sample(&samples[i], &random);
    compile_other_ops(&random, strtol(*state, NULL, 10));
}

#define ARCHITECTURE(number)                                                                                           \
    { .name = "sm_" #number, .test_func = compile_for, .initial_state = #number }

int main(void) {
    /* sm_86 has sm_80's instructions, and sm_89's memory. */
    const struct CMUnitTest tests[] = {ARCHITECTURE(75), ARCHITECTURE(80),  ARCHITECTURE(89),
                                       ARCHITECTURE(90), ARCHITECTURE(120), ARCHITECTURE(86)};
    return _cmocka_run_group_tests("tests", tests, (size_t)test_cases(5, COUNT_OF(tests)), NULL, NULL);
}
