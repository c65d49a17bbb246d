#include "base/os/system.h"

#include "base/os/clock.h"
#include "base/os/windows/win32.h"

#include <bcrypt.h>

double clock_ms(void) {
    LARGE_INTEGER now, rate;
    QueryPerformanceCounter(&now);
    QueryPerformanceFrequency(&rate);
    return (double)now.QuadPart * 1e3 / (double)rate.QuadPart;
}

int64_t process_id(void) {
    return GetCurrentProcessId();
}

int process_generation(void) {
    return 1;
}

bool system_entropy(void *bytes, size_t size) {
    return BCRYPT_SUCCESS(BCryptGenRandom(NULL, bytes, (ULONG)size, BCRYPT_USE_SYSTEM_PREFERRED_RNG));
}

int64_t system_memory(void) {
    MEMORYSTATUSEX memory = {.dwLength = sizeof memory};
    return GlobalMemoryStatusEx(&memory) ? (int64_t)memory.ullTotalPhys : 0;
}
