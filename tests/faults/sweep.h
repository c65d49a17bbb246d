/* Fault sweeps. A story is told once without faults, then with the first, second, ... operation of some kind failing,
 * until it meets no fault. A step that fails must say why, work when it is tried again, and leak nothing. */
#pragma once

#include "support/test.h"

typedef struct Fault {
    fr_status status;                           /* that it is reported as */
    void (*arm)(long index, bool persistently); /* as heap_fail_at */
    bool (*struck)(void);
    long (*resources)(void); /* that are held besides the heap; may be NULL */
    bool is_final;           /* nothing works after it, so the story ends there */
} Fault;

extern const Fault heap_fault;

/* Returns a digest of its results, which no fault may change. It stops early, and cleans up, if an ATTEMPT is false. */
typedef uint64_t (*Story)(const void *context);

/* Tries about `most_tries` evenly spread faults, or all in a full run. Returns how many steps failed. */
long sweep(const Fault *fault, int most_tries, Story story, const void *context);

/* One step of a story. Expects an `fr_error error` in scope. */
#define ATTEMPT(call) ((call) == FR_OK || (sweep_recover(#call, &error) && (ASSERT_OK(call), true)))

bool sweep_recover(const char *step, const fr_error *error);

uint64_t digest_bytes(uint64_t digest, const void *bytes, size_t size);

/* A countdown, for faults to be built on. */
void countdown_arm(long index, bool persistently);
bool countdown_struck(void);
bool countdown_strikes(void); /* counts one operation */
