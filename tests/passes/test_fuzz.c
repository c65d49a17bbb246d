/* The differential fuzzer: random graphs, optimised for each device, against the same graphs on `reference`.
 * FERRULE_FUZZ_GRAPHS sets how many, FERRULE_FUZZ_FIRST the number of the first, and FERRULE_FUZZ_DEVICE picks one
 * device. A failure prints its graph and number. */
#include "api/parts.h"
#include "passes/match/epilogue.h"
#include "random_graph.h"
#include "support/run.h"

#include <stdlib.h>
#include <string.h>

static Case current;
static int current_number;

static int setting(const char *name, int otherwise) {
    const char *text = getenv(name);
    return text ? (int)strtol(text, NULL, 10) : otherwise;
}

static void fuzz(const char *name, int quick, int full, void (*check)(Case *c, Device *device), Device *device) {
    int first = setting("FERRULE_FUZZ_FIRST", 0), count = setting("FERRULE_FUZZ_GRAPHS", test_cases(quick, full));
    for (current_number = first; current_number < first + count; current_number++) {
        Random random = random_seeded((uint64_t)current_number);
        current.random = &random;
        case_begin_for_passes(&current);
        current.options.keep_constants = current.device.keep_constants = pick(&current, 0, 9) == 0;
        bool in_halves = pick(&current, 0, 7) == 0;
        current.options.precision = in_halves ? PRECISION_F16 : PRECISION_AS_SAVED;
        current.tolerance = in_halves ? 5e-2 : 5e-4;
        grow_random_graph(&current, (int)pick(&current, 2, 40));
        // A NaN that a mask hides need not spread, so attention has no one right result for it.
        current.with_special_values = !count_nodes(current.b->graph, &op_softmax);
        check(&current, device);
        case_end(&current);
        current = (Case){0};
    }
    print_message("%d graphs agree on %s\n", count, name);
}

static int explain_failure(void **state) {
    (void)state;
    if (current.random)
        print_error("graph number %d failed\n", current_number);
    if (current.graph)
        print_graph(current.graph);
    if (current.after)
        print_graph(current.after);
    current = (Case){0};
    return 0;
}

static bool is_chosen(const char *name) {
    const char *only = getenv("FERRULE_FUZZ_DEVICE");
    return !only || strcmp(only, name) == 0;
}

static bool supports_little(const void *device, const Node *node) {
    SimpleEpilogue simple;
    (void)device;
    return !node->op->expand && epilogue_is_simple(node, &simple);
}

static bool supports_everything(const void *device, const Node *node) {
    (void)device, (void)node;
    return true;
}

static void check_imagined_device(Case *c, Device *unused) {
    (void)unused;
    bool traits[sizeof(DeviceTraits) / sizeof(bool)];
    for (int i = 0; i < COUNT_OF(traits); i++)
        traits[i] = toss(c);
    memcpy(&c->device.traits, traits, sizeof traits);
    if (toss(c))
        c->device.supports = toss(c) ? supports_little : supports_everything;
    check_all_passes(c, NULL);
}

TEST(the_passes_alone) {
    if (!is_chosen("passes"))
        SKIP("FERRULE_FUZZ_DEVICE names another");
    fuzz("imagined devices", 400, 20000, check_imagined_device, NULL);
}

static void check_device(Case *c, Device *device) {
    c->graph = finish_graph(c->b, NULL);
    Runner runner = runner_open(c->graph, &(PlanOptions){.device = device, .portable = c->options});
    compare_with_reference(c, &runner);
    runner_close(&runner);
}

static void fuzz_backend(const char *name, int quick, int full) {
    const BackendEntry *entry = all_backends;
    while (strcmp(entry->name, name) != 0)
        entry++;
    if (!is_chosen(name))
        SKIP("FERRULE_FUZZ_DEVICE names another");
    if (!entry->backend)
        SKIP("the build leaves this device out");
    fr_error error;
    Device *device = NULL;
    if (device_open(entry->backend, &(DeviceOptions){.threads = 2, .vendor_libraries = true}, &device, &error) != FR_OK)
        SKIP(error.message);
    fuzz(name, quick, full, check_device, device);
    device_release(device);
}

TEST(on_cpu) {
    fuzz_backend("cpu", 400, 20000);
}

/* PoCL takes seconds to compile a graph, so thousands are for `./dev fuzz`. */
TEST(on_opencl) {
    fuzz_backend("opencl", 2, 30);
}

TEST(on_cuda) {
    fuzz_backend("cuda", 20, 2000);
}

TEST(on_metal) {
    fuzz_backend("metal", 20, 2000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_teardown(the_passes_alone, explain_failure),
        cmocka_unit_test_teardown(on_cpu, explain_failure),
        cmocka_unit_test_teardown(on_opencl, explain_failure),
        cmocka_unit_test_teardown(on_cuda, explain_failure),
        cmocka_unit_test_teardown(on_metal, explain_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
