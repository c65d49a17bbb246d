#include "support/test.h"

#include "base/arithmetic.h"
#include "base/map.h"
#include "base/os/system.h"

#include <stdlib.h>
#include <string.h>

void assert_failure(fr_status found, fr_status expected, const char *words, const fr_error *error, const char *file,
                    int line) {
    if (found == expected && strstr(error->message, words))
        return;
    print_error("expected status %d with \"%s\", found %d: %s\n", expected, words, found, found ? error->message : "");
    _fail(file, line);
}

Random random_seeded(uint64_t seed) {
    const char *chosen = getenv("FERRULE_TEST_SEED");
    return (Random){hash_bytes(chosen, chosen ? strlen(chosen) : 0, seed)};
}

uint64_t random_bits(Random *random) {
    random->state++;
    return hash_bytes(&random->state, sizeof random->state, 0);
}

int64_t random_between(Random *random, int64_t low, int64_t high) {
    return low + (int64_t)(random_bits(random) % (uint64_t)(high - low + 1));
}

double random_real(Random *random, double low, double high) {
    return low + (high - low) * (double)(random_bits(random) >> 11) * 0x1p-53;
}

Label scratch_path(const char *name) {
    static uint32_t own;
    if (!own)
        assert_true(system_entropy(&own, sizeof own));
    return label_printf("%s/ferrule-%x-%s", getenv("TEMP") ? getenv("TEMP") : "/tmp", (unsigned)own, name);
}

int test_share(int cases) {
    return (int)min_i64(cases, max_i64(20, cases / 5));
}

int test_cases(int quick, int full) {
#ifdef __SANITIZE_ADDRESS__
    full = test_share(full);
#endif
    if (getenv("FERRULE_TEST_SLOW_DEVICE"))
        return getenv("FERRULE_TEST_FULL") ? quick : (int)min_i64(quick, 1);
    return getenv("FERRULE_TEST_FULL") ? full : quick;
}

#ifdef __linux__
/* PoCL and its compiler keep memory to the end of the process. */
__attribute__((visibility("default"))) const char *__lsan_default_suppressions(void) {
    return "leak:libpocl\nleak:libLLVM\nleak:libclang-cpp\nleak:libOpenCL\n";
}

/* Up to GCC 13, the leak checker guesses the bounds of a loaded library's thread-local block from its address, and now
 * and then crashes on a wrong guess. */
__attribute__((visibility("default"))) const char *__lsan_default_options(void) {
    return "intercept_tls_get_addr=0";
}
#endif
