/* The Metal driver against the double: its prototypes, its failures, and what it leaves behind. */
#include "support/graphs.h"

#include "gpu/metal/device.h"
#include "metal/double/double.h"
#include "metal/double/kernel.h"
#include "support/run.h"

#include <string.h>

extern const Backend metal_backend;

static int settle(void **cmocka_state) {
    double_settings = (DoubleSettings){0};
    return double_counts().live_objects; /* a leak fails the test */
}

static Device *opened(void) {
    fr_error error;
    Device *device;
    ASSERT_OK(device_open(&metal_backend, &(DeviceOptions){.cache_folder = ""}, &device, &error));
    return device;
}

/* Each layer is a kernel that folds its rows. */
static Graph *layers(int count) {
    fr_error error;
    Builder b;
    builder_begin(&b, NULL, &error);
    Value *x = input_of(&b, "x", FR_F32, "64,64");
    for (int i = 0; i < count; i++)
        x = BUILD(&b, &op_copy, NULL, build_swap_axes(&b, build_norm(&b, x, 1, 1e-5, true), 0, 1));
    return finish_graph(&b, x);
}

static void assert_runs_right(Runner *runner, Graph *graph) {
    Random random = random_seeded(1);
    Tensor tensors[3] = {random_tensor(&random, FR_F32, EXTENTS(64, 64))};
    runner_run(runner, &tensors[0], &tensors[1]);
    run_graph(graph, NULL, &tensors[0], &tensors[2]);
    ASSERT_WITHIN(&tensors[1], &tensors[2], 1e-4);
    release_tensors(tensors, 3);
}

static void run_layers(int count) {
    Device *device = opened();
    Graph *graph = layers(count);
    Runner runner = runner_open(graph, &(PlanOptions){.device = device, .strict_device = true});
    assert_runs_right(&runner, graph);
    runner_close(&runner);
    graph_release(graph);
    device_release(device);
}

#define CHECK_PROTOTYPE(name, selector, Result, ...)                                                                   \
    assert_non_null(double_signature(selector));                                                                       \
    assert_string_equal(#Result ": " #__VA_ARGS__, double_signature(selector));

TEST(each_message_has_the_prototype_that_apple_documents){OBJC_MESSAGES(CHECK_PROTOTYPE)}

TEST(many_dispatches_share_a_command_buffer_and_many_of_those_are_in_flight) {
    DoubleCounts before = double_counts();
    run_layers(700);
    int buffers = double_counts().command_buffers - before.command_buffers;
    assert_true(buffers > 16);
    assert_true(double_counts().dispatches - before.dispatches > 30 * buffers);
}

TEST(an_intel_mac_before_macos_15_runs_too) {
    double_settings = (DoubleSettings){.is_intel = true, .is_before_macos_15 = true};
    run_layers(2);
}

TEST(a_nil_device_is_unavailable) {
    fr_error error;
    Device *device;
    double_settings.has_no_device = true;
    ASSERT_FAILS(device_open(&metal_backend, &(DeviceOptions){0}, &device, &error), FR_DEVICE_UNAVAILABLE, "no GPU");
}

TEST(a_failed_compile_gives_the_compilers_words) {
    fr_error error;
    Device *device = opened();
    Graph *graph = layers(1);
    Source *source;
    Plan *plan;
    double_settings.fails_compiles = true;
    ASSERT_OK(source_of_graph(graph, &source, &error));
    ASSERT_FAILS(plan_prepare(source, &(PlanOptions){.device = device}, &plan, &error), FR_DEVICE_FAILURE, "planted");
    source_release(source);
    graph_release(graph);
    device_release(device);
}

TEST(a_failed_command_buffer_fails_its_run_and_not_the_next) {
    fr_error error;
    Device *device = opened();
    Graph *graph = layers(1);
    Runner runner = runner_open(graph, &(PlanOptions){.device = device});
    Random random = random_seeded(2);
    Tensor x = random_tensor(&random, FR_F32, EXTENTS(64, 64)), y;
    double_settings.fails_commands = true;
    ASSERT_FAILS(runner_try(&runner, &x, &y, &error), FR_DEVICE_FAILURE, "command buffer failed: a planted page fault");
    double_settings.fails_commands = false;
    assert_runs_right(&runner, graph);
    tensor_release(&x);
    runner_close(&runner);
    graph_release(graph);
    device_release(device);
}

TEST(the_callers_queue_and_buffer_are_kept_for_as_long_as_they_are_used) {
    fr_error error;
    Device *device = opened();
    const Objc *objc = metal_of(device)->objc;
    Object queue = SEND(objc, metal_of(device)->handle, new_queue);
    Object handle = SEND(objc, metal_of(device)->handle, new_buffer, 8, STORAGE_SHARED);
    Stream *stream;
    Buffer *buffer;
    ASSERT_OK(metal_backend.open_stream(device, queue, &stream, &error));
    ASSERT_FAILS(metal_backend.borrow(device, handle, 9, &buffer, &error), FR_INVALID_ARGUMENT, "holds 8 bytes");
    ASSERT_OK(metal_backend.borrow(device, handle, 8, &buffer, &error));
    SEND(objc, queue, release);
    SEND(objc, handle, release);
    char text[4];
    double milliseconds;
    ASSERT_OK(metal_backend.start_timer(stream, &error));
    ASSERT_OK(metal_backend.upload(stream, buffer, 0, "abcdefg", 8, &error));
    ASSERT_OK(metal_backend.download(stream, text, buffer, 4, 4, &error));
    ASSERT_OK(metal_backend.stop_timer(stream, &milliseconds, &error));
    assert_string_equal(text, "efg");
    assert_true(milliseconds >= 0);
    buffer_release(buffer);
    ASSERT_FAILS(metal_backend.allocate(device, SIZE_MAX / 2, MEMORY_DEVICE, &buffer, &error), FR_OUT_OF_MEMORY,
                 "most");
    metal_backend.close_stream(stream);
    device_release(device);
}

TEST(the_double_refuses_mixed_address_spaces_and_doubles) {
    static const char *const bodies[] = {"f(S{}, 0);", "S s; f(s, p);", "thread uchar *q = p;",
                                         "uchar *q = (uchar *)p;", "double x = 0;"};
    for (int i = 0; i < COUNT_OF(bodies); i++) {
        Label source = label_printf("#include <metal_stdlib>\nstruct S {}; void f(S, uchar *) {}\n"
                                    "[[max_total_threads_per_threadgroup(1)]] "
                                    "kernel void entry(device uchar *p [[buffer(0)]]) { %s }\n",
                                    bodies[i]);
        char log[512];
        CompiledKernel *kernel = kernel_compile(source.chars, log, sizeof log);
        assert_int_equal(kernel != NULL, i == 0);
        kernel_free(kernel);
    }
}

#define METAL_TEST(name) cmocka_unit_test_teardown(name, settle)

int main(void) {
    const struct CMUnitTest tests[] = {
        METAL_TEST(each_message_has_the_prototype_that_apple_documents),
        METAL_TEST(many_dispatches_share_a_command_buffer_and_many_of_those_are_in_flight),
        METAL_TEST(an_intel_mac_before_macos_15_runs_too),
        METAL_TEST(a_nil_device_is_unavailable),
        METAL_TEST(a_failed_compile_gives_the_compilers_words),
        METAL_TEST(a_failed_command_buffer_fails_its_run_and_not_the_next),
        METAL_TEST(the_callers_queue_and_buffer_are_kept_for_as_long_as_they_are_used),
        METAL_TEST(the_double_refuses_mixed_address_spaces_and_doubles),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
