/* The processor's own instructions and registers. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef enum ProcessorFeature {
    PROCESSOR_AVX2 = 1 << 0,   /* with FMA and F16C */
    PROCESSOR_AVX512 = 1 << 1, /* F, BW, DQ and VL */
    PROCESSOR_VNNI = 1 << 2,
    PROCESSOR_BF16 = 1 << 3,
    PROCESSOR_NEON = 1 << 4, /* with fused multiply-add */
    PROCESSOR_DOT_PRODUCT = 1 << 5,
    PROCESSOR_AMX = 1 << 6, /* for bytes and bfloat16 */
    PROCESSOR_I8MM = 1 << 7
} ProcessorFeature;

unsigned processor_features(void); /* those that it has, and whose registers the system saves */

/* Asks Linux to let the process use AMX. It refuses if a thread has a signal stack that is too small for the registers,
 * and refuses such stacks afterwards, so this waits until there is work for them. */
bool processor_allow_tiles(void);

/* Makes this thread round to nearest, and returns the old mode. A pool's threads keep the mode of its first job. */
uint64_t float_mode_enter(bool flush_denormals);
uint64_t float_mode(void);
void float_mode_restore(uint64_t mode);

/* For a loop that waits for another thread. */
static inline void processor_pause(void) {
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__) || (defined(__arm__) && __ARM_ARCH >= 7)
    __asm__ volatile("yield");
#endif
}
