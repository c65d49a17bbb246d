/* Runs a group's threads as coroutines. Each goes as far as it can, in an order that changes from group to group, so a
 * missing barrier shows. */
#include "metal/double/objects.h"
#include "tensor/type.h"

#include <pthread.h>
#include <string.h>

enum { STACK_BYTES = 128 << 10, SAVED_REGISTERS = 6 };

typedef enum Activity { READY, AT_BARRIER, AT_SHUFFLE, ENDED } Activity;

typedef struct Thread {
    void *stack_pointer;
    Activity activity;
    unsigned value, mask, received;
    Invocation invocation;
} Thread;

static struct {
    const CompiledKernel *kernel;
    Thread threads[MOST_THREADS], *running;
    void *scheduler;
    _Alignas(16) unsigned char stacks[MOST_THREADS][STACK_BYTES];
} gpu;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

/* swapcontext would make a system call for each of the millions of switches in a model. */
void switch_stacks(void **from, void *to);
__asm__(".text\n.type switch_stacks, @function\nswitch_stacks:\n"
        "push %rbx; push %rbp; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbp; pop %rbx\nret\n");

static void pause_thread(Activity activity) {
    gpu.running->activity = activity;
    switch_stacks(&gpu.running->stack_pointer, gpu.scheduler);
}

static void barrier(void) {
    pause_thread(AT_BARRIER);
}

static unsigned shuffle_xor(unsigned value, unsigned mask) {
    EXPECT_THAT(!double_settings.is_intel && mask < LANES, "a shuffle by %u leaves the SIMD group", mask);
    gpu.running->value = value;
    gpu.running->mask = mask;
    pause_thread(AT_SHUFFLE);
    return gpu.running->received;
}

static void thread_main(void) {
    gpu.kernel->invoke(&gpu.running->invocation);
    pause_thread(ENDED);
}

/* As though switch_stacks had been called from just before thread_main. */
static void *fresh_stack(unsigned thread) {
    void **top = (void **)(gpu.stacks[thread] + STACK_BYTES);
    top[-2] = (void *)thread_main;
    return top - 2 - SAVED_REGISTERS;
}

static bool complete_shuffles(unsigned count) {
    bool any = false;
    for (unsigned i = 0; i < count; i++) {
        Thread *thread = &gpu.threads[i];
        if (thread->activity != AT_SHUFFLE)
            continue;
        const Thread *other = &gpu.threads[i ^ thread->mask];
        EXPECT_THAT((i ^ thread->mask) < count && other->activity == AT_SHUFFLE && other->mask == thread->mask,
                    "thread %u shuffles with one that takes no part", i);
        thread->received = other->value;
        any = true;
    }
    return any;
}

/* False once every thread has ended. */
static bool wake_threads(unsigned count) {
    Activity woken = complete_shuffles(count) ? AT_SHUFFLE : AT_BARRIER;
    unsigned woke = 0;
    for (unsigned i = 0; i < count; i++) {
        if (gpu.threads[i].activity == woken) {
            gpu.threads[i].activity = READY;
            woke++;
        }
    }
    EXPECT_THAT(woken == AT_SHUFFLE || woke == 0 || woke == count, "only %u of %u threads reach a barrier", woke,
                count);
    return woke;
}

static void run_group(const Invocation *group, unsigned count, bool backwards) {
    memset(gpu.kernel->shared, 0xff, gpu.kernel->shared_bytes);
    for (unsigned i = 0; i < count; i++) {
        gpu.threads[i] = (Thread){.stack_pointer = fresh_stack(i), .invocation = *group};
        gpu.threads[i].invocation.thread_position_in_threadgroup[0] = i;
    }
    do {
        for (unsigned i = 0; i < count; i++) {
            gpu.running = &gpu.threads[backwards ? count - 1 - i : i];
            if (gpu.running->activity == READY)
                switch_stacks(&gpu.scheduler, gpu.running->stack_pointer);
        }
    } while (wake_threads(count));
}

void kernel_run(const CompiledKernel *kernel, void *const *slots, Size groups, unsigned threads) {
    static const Services services = {barrier, shuffle_xor, f32_to_f16, f16_to_f32};
    unsigned width = (unsigned)groups.width, height = (unsigned)groups.height, depth = (unsigned)groups.depth;
    pthread_mutex_lock(&lock);
    gpu.kernel = kernel;
    for (unsigned z = 0; z < depth; z++)
        for (unsigned y = 0; y < height; y++)
            for (unsigned x = 0; x < width; x++)
                run_group(&(Invocation){&services, slots, {0}, {x, y, z}, {width, height, depth}}, threads, x % 2 == 0);
    pthread_mutex_unlock(&lock);
}
