/* A model may ask for any amount of memory, and the fuzzers want to see what it does when that is refused. */
__attribute__((visibility("default"))) const char *__asan_default_options(void) {
    return "allocator_may_return_null=1:max_allocation_size_mb=32:quarantine_size_mb=32:malloc_context_size=8";
}
