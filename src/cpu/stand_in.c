/* The reference loops stand in as the CPU until the back end proper is linked, which then overrides this. */
#include "runtime/backend.h"

__attribute__((weak)) Backend cpu_backend;

__attribute__((constructor)) static void fill(void) {
    if (!cpu_backend.name) {
        cpu_backend = reference_backend;
        cpu_backend.name = "cpu";
    }
}
