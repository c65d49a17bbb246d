#include "base/os/processor.h"

#include "base/os/mutex.h"

#if defined(__x86_64__)
#include <cpuid.h>
#include <xmmintrin.h>

enum { SAVES_AVX = 0x06, SAVES_AVX512 = 0xe6, SAVES_TILES = 3 << 17, BIT_BF16 = 1 << 5, BITS_AMX = 13 << 22 };

static bool has_all(unsigned bits, unsigned wanted) {
    return (bits & wanted) == wanted;
}

/* Asked directly, since __builtin_cpu_supports needs a run-time library that not every toolchain links. */
static unsigned find_features(void) {
    unsigned basic, extended, more, newer, latest, saved, a, b, c, d;
    if (!__get_cpuid(1, &a, &b, &basic, &d) || !has_all(basic, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C) ||
        !__get_cpuid_count(7, 0, &a, &extended, &more, &newer) || !__get_cpuid_count(7, 1, &latest, &b, &c, &d))
        return 0;
    __asm__("xgetbv" : "=a"(saved), "=d"(d) : "c"(0));
    if (!has_all(saved, SAVES_AVX) || !(extended & bit_AVX2))
        return 0;
#ifdef __APPLE__
    saved |= SAVES_AVX512; /* it begins to at a thread's first use of them */
#endif
    if (!has_all(saved, SAVES_AVX512) || !has_all(extended, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL))
        return PROCESSOR_AVX2;
    return PROCESSOR_AVX2 | PROCESSOR_AVX512 | (more & bit_AVX512VNNI ? PROCESSOR_VNNI : 0) |
           (latest & BIT_BF16 ? PROCESSOR_BF16 : 0) |
           (has_all(newer, BITS_AMX) && has_all(saved, SAVES_TILES) ? PROCESSOR_AMX : 0);
}

#ifdef __linux__
#include <sys/syscall.h>
#include <unistd.h>

bool processor_allow_tiles(void) {
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
}
#endif
#elif defined(__linux__) && (defined(__aarch64__) || defined(__arm__))
#include <sys/auxv.h>

/* The kernel's numbers, which the C libraries name differently. */
enum { ARM64_DOT_PRODUCT = 1 << 20, ARM32_NEON_AND_VFP4 = 1 << 12 | 1 << 16 };
enum { ARM64_I8MM = 1 << 13, ARM64_BF16 = 1 << 14 }; /* in the second word */

static unsigned find_features(void) {
    unsigned long has = getauxval(AT_HWCAP), more = getauxval(AT_HWCAP2);
    if (sizeof(void *) == 4)
        return (has & ARM32_NEON_AND_VFP4) == ARM32_NEON_AND_VFP4 ? PROCESSOR_NEON : 0;
    return PROCESSOR_NEON | (has & ARM64_DOT_PRODUCT ? PROCESSOR_DOT_PRODUCT : 0) |
           (more & ARM64_I8MM ? PROCESSOR_I8MM : 0) | (more & ARM64_BF16 ? PROCESSOR_BF16 : 0);
}
#else
static unsigned find_features(void) {
#if defined(__aarch64__) && defined(__APPLE__)
    return PROCESSOR_NEON | PROCESSOR_DOT_PRODUCT;
#elif defined(__aarch64__)
    return PROCESSOR_NEON;
#else
    return 0;
#endif
}
#endif

static unsigned features;

static void note_features(void) {
    features = find_features();
}

unsigned processor_features(void) {
    static Once once = ONCE_INITIALIZER; /* in a virtual machine each CPUID takes microseconds */
    run_once(&once, note_features);
    return features;
}

#if defined(__x86_64__)
enum { USUAL_MODE = _MM_MASK_MASK, FLUSHES = 0x8040 /* FTZ and DAZ */ };

uint64_t float_mode(void) {
    return _mm_getcsr();
}

void float_mode_restore(uint64_t mode) {
    _mm_setcsr((unsigned)mode);
}
#elif defined(__aarch64__) || (defined(__arm__) && defined(__ARM_FP))
enum { USUAL_MODE = 0, FLUSHES = 1 << 24 /* FZ */ };

#ifdef __aarch64__
#define READ_MODE "mrs %0, fpcr"
#define WRITE_MODE "msr fpcr, %0"
#else
#define READ_MODE "vmrs %0, fpscr"
#define WRITE_MODE "vmsr fpscr, %0"
#endif

uint64_t float_mode(void) {
    uintptr_t mode;
    __asm__ volatile(READ_MODE : "=r"(mode));
    return mode;
}

void float_mode_restore(uint64_t mode) {
    __asm__ volatile(WRITE_MODE : : "r"((uintptr_t)mode) : "memory");
}
#else
enum { USUAL_MODE = 0, FLUSHES = 0 }; /* WebAssembly has one mode */

uint64_t float_mode(void) {
    return 0;
}

void float_mode_restore(uint64_t mode) {
    (void)mode;
}
#endif

uint64_t float_mode_enter(bool flush_denormals) {
    uint64_t mode = float_mode();
    float_mode_restore(USUAL_MODE | (flush_denormals ? FLUSHES : 0));
    return mode;
}
