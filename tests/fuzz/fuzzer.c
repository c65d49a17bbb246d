/* libFuzzer's entry points, for the target that FERRULE_FUZZ_TARGET names. */
#include "fuzz/mutate.h"

#include <stdlib.h>

static const Target *target;

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t capacity);

int LLVMFuzzerInitialize(int *argc, char ***argv) {
    (void)argc, (void)argv;
    target = target_named(getenv("FERRULE_FUZZ_TARGET"));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    fr_error error;
    if (target->feed(target, bytes, size, &error) != FR_OK && !error.message[0])
        abort();
    return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t capacity, unsigned seed) {
    size_t new_size = seed % 4 ? mutate(target->grammar, bytes, size, capacity, seed) : 0;
    return new_size ? new_size : LLVMFuzzerMutate(bytes, size, capacity);
}
