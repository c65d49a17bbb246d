/* What every C test includes: cmocka, seeded random numbers and status checks. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#define _UINTPTR_T /* NOLINT(bugprone-reserved-identifier): or cmocka 1 defines that type again on musl */
#include <cmocka.h>
#undef fail /* the library's own macro takes the name; tests fail through FAIL */

#include "base/text.h"

#define FAIL(...) (print_error(__VA_ARGS__), print_error("\n"), _fail(__FILE__, __LINE__), __builtin_unreachable())
#define TEST(name) static void name(void **cmocka_state __attribute__((unused)))
#define SKIP(why) (print_message("skipped: %s\n", why), _skip(__FILE__, __LINE__))

/* cmocka 1 and 2 have no name in common for this. Both bounds are included. */
#define ASSERT_BETWEEN(value, low, high) assert_true((value) >= (low) && (value) <= (high))

/* Both expect an `fr_error error` in scope. */
#define ASSERT_OK(call) ((call) == FR_OK ? (void)0 : FAIL("%s: %s", #call, error.message))
#define ASSERT_FAILS(call, expected, words) assert_failure(call, expected, words, &error, __FILE__, __LINE__)

void assert_failure(fr_status found, fr_status expected, const char *words, const fr_error *error, const char *file,
                    int line);

typedef struct Random {
    uint64_t state;
} Random;

/* FERRULE_TEST_SEED moves every test to other cases. */
Random random_seeded(uint64_t seed);
uint64_t random_bits(Random *random);
int64_t random_between(Random *random, int64_t low, int64_t high); /* both included */
double random_real(Random *random, double low, double high);

/* A path in the system's temporary folder that is this process's own. */
Label scratch_path(const char *name);

/* How many cases a property test tries: `full` when FERRULE_TEST_FULL is set. With FERRULE_TEST_SLOW_DEVICE, that
 * gives `quick`, and the default is one. */
int test_cases(int quick, int full);

/* The part of a full run's cases that is taken where each is slow: under the sanitizers, and with a GPU's kernels on a
 * processor. A short list, such as one of types, stays whole. */
int test_share(int cases);
