#include "faults/sweep.h"

#include "support/heap.h"

#include <stdatomic.h>

const Fault heap_fault = {.status = FR_OUT_OF_MEMORY, .arm = heap_fail_at, .struck = heap_failed};

static struct {
    const Fault *fault;
    long index, failed_steps;
    bool struck;
} current;

bool sweep_recover(const char *step, const fr_error *error) {
    const Fault *fault = current.fault;
    bool is_explained = fault->struck() && error->status == fault->status && error->message[0];
    current.struck = true;
    current.failed_steps++;
    if (!is_explained || !fault->is_final)
        fault->arm(-1, false);
    if (!is_explained)
        FAIL("with fault %ld, %s gave status %d: %s", current.index, step, error->status, error->message);
    return !fault->is_final;
}

static long held(const Fault *fault) {
    return heap_blocks() + (fault->resources ? fault->resources() : 0);
}

/* False once the story has too few operations to meet the fault. */
static bool tell(long index, bool persistently, Story story, const void *context, uint64_t expected) {
    const Fault *fault = current.fault;
    long before = held(fault);
    current.index = index;
    current.struck = false;
    fault->arm(index, persistently || fault->is_final);
    uint64_t found = story(context);
    bool struck = current.struck || fault->struck();
    fault->arm(-1, false);
    if (held(fault) != before)
        FAIL("fault %ld leaked %ld blocks or handles", index, held(fault) - before);
    if (found != expected && !(struck && fault->is_final))
        FAIL("fault %ld changed the results", index);
    return struck;
}

long sweep(const Fault *fault, int most_tries, Story story, const void *context) {
    current.fault = fault;
    current.index = -1;
    current.failed_steps = 0;
    uint64_t expected = story(context);
    long bound = 1;
    while (tell(bound, false, story, context, expected))
        bound *= 2;
    long stride = test_cases((int)(bound / most_tries) + 1, 1);
    Random random = random_seeded((uint64_t)bound);
    for (long index = random_between(&random, 0, stride - 1); index < bound; index += stride)
        if (!tell(index, random_between(&random, 0, 3) == 0, story, context, expected))
            break;
    return current.failed_steps;
}

uint64_t digest_bytes(uint64_t digest, const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        digest = (digest + ((const unsigned char *)bytes)[i] + 1) * UINT64_C(0x9e3779b97f4a7c15);
    return digest;
}

static atomic_long operations, first_failure = -1;
static atomic_bool persistent;

void countdown_arm(long index, bool persistently) {
    operations = 0;
    first_failure = index;
    persistent = persistently;
}

bool countdown_struck(void) {
    return first_failure >= 0 && operations > first_failure;
}

bool countdown_strikes(void) {
    long index = operations++;
    return first_failure >= 0 && (persistent ? index >= first_failure : index == first_failure);
}
