/* Threads, and the ways in which they wait. */
#include "machine.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { STACK_BYTES = 128 << 10, RESERVED_SHARED = 1024, RANK_SHIFT = 24, LARGEST_SHARED = 256 << 10 };

static struct {
    Machine machine;
    const SimulatedKernel *kernel;
    void **parameters;
    size_t shared_bytes;
    Gate cluster;
    Group groups[LARGEST_CLUSTER];
    Thread threads[LARGEST_CLUSTER * MOST_THREADS], *running;
    ucontext_t scheduler;
    bool has_failed;
    _Alignas(1024) unsigned char shared[LARGEST_CLUSTER][LARGEST_SHARED];
    unsigned char stacks[LARGEST_CLUSTER * MOST_THREADS / 2][STACK_BYTES];
} gpu;

Thread *this_thread(void) {
    return gpu.running;
}

Gate *cluster_gate(void) {
    return &gpu.cluster;
}

void fault(const char *why) {
    const Context *context = &gpu.running->context;
    (void)fprintf(stderr, "simulated GPU: group %u, thread %u: %s\n", context->group.x, context->thread.x, why);
    gpu.has_failed = true;
    setcontext(&gpu.scheduler);
    abort();
}

void sleep_while(const unsigned *word, unsigned value) {
    Thread *thread = gpu.running;
    thread->watched = word;
    thread->seen = value;
    swapcontext(&thread->registers, &gpu.scheduler);
}

static bool gate_try_opening(Gate *gate) {
    if (gate->arrived == 0 || gate->arrived < gate->members)
        return false;
    gate->arrived = 0;
    gate->openings++;
    return true;
}

void gate_pass(Gate *gate) {
    gate->arrived++;
    if (!gate_try_opening(gate))
        sleep_while(&gate->openings, gate->openings);
}

static Warp *this_warp(void) {
    return &gpu.running->group->warps[gpu.running->context.thread.x / LANES];
}

void as_warp(const Instruction *instruction, void (*run)(const Instruction *const *lanes)) {
    Warp *warp = this_warp();
    warp->lanes[gpu.running->context.thread.x % LANES] = instruction;
    if (warp->gate.arrived == LANES - 1)
        run(warp->lanes);
    gate_pass(&warp->gate);
}

void *shared_at(uint64_t address, size_t size, size_t alignment) {
    uint64_t rank = address >> RANK_SHIFT, offset = (address & ((1U << RANK_SHIFT) - 1)) - RESERVED_SHARED;
    if (rank >= (uint64_t)gpu.kernel->cluster || offset > gpu.shared_bytes || offset + size > gpu.shared_bytes)
        fault("an access lies outside shared memory");
    if (offset % alignment != 0)
        fault("an access to shared memory is misaligned");
    if (gpu.groups[rank].gates[0].members == 0)
        fault("an access goes to a group that has ended");
    return gpu.shared[rank] + offset;
}

void queue_add(Queue *queue, void (*run)(const void *work), const void *work, size_t size) {
    Deferred *added = malloc(sizeof *added);
    *added = (Deferred){run, memcpy(malloc(size), work, size), queue->batches, NULL};
    *(queue->first ? &queue->last->next : &queue->first) = added;
    queue->last = added;
}

void queue_await(Queue *queue, int pending) {
    while (queue->first && queue->first->batch < queue->batches - pending) {
        Deferred *done = queue->first;
        queue->first = done->next;
        done->run(done->work);
        free(done->work);
        free(done);
    }
}

/* A warp's gate keeps its members, since warp-wide instructions need every lane. */
static void thread_main(void) {
    gpu.kernel->run(gpu.parameters);
    Thread *thread = gpu.running;
    if (thread->copies.first || thread->products.first)
        fault("it ends before its asynchronous work does");
    thread->has_ended = true;
    Gate *gates[] = {&thread->group->gates[0], &gpu.cluster};
    for (int i = 0; i < 2; i++) {
        gates[i]->members--;
        gate_try_opening(gates[i]);
    }
}

static void start_thread(int number, Group *group, Context context) {
    Thread *thread = &gpu.threads[number];
    thread->context = context;
    thread->group = group;
    thread->watched = NULL;
    thread->has_ended = false;
    thread->copies = thread->products = (Queue){0};
    if (!thread->registers.uc_link)
        getcontext(&thread->registers);
    thread->registers.uc_stack = (stack_t){.ss_sp = gpu.stacks[number], .ss_size = STACK_BYTES};
    thread->registers.uc_link = &gpu.scheduler;
    makecontext(&thread->registers, thread_main, 0);
}

/* Shared memory starts out as NaNs. */
static void start_group(int rank, Index position, Index groups, int threads) {
    Group *group = &gpu.groups[rank];
    *group = (Group){.shared = memset(gpu.shared[rank], 0xff, gpu.shared_bytes), .gates[0].members = threads};
    for (int i = 0; i < threads; i++) {
        group->warps[i / LANES].gate.members++;
        start_thread(
            rank * threads + i, group,
            (Context){{(unsigned)i, 0, 0}, position, groups, group->shared, rank << RANK_SHIFT | RESERVED_SHARED});
    }
}

static void run_cluster(int threads) {
    gpu.cluster = (Gate){.members = threads};
    while (gpu.cluster.members > 0 && !gpu.has_failed) {
        bool any_ran = false;
        for (Thread *thread = gpu.threads; thread < gpu.threads + threads && !gpu.has_failed; thread++) {
            if (thread->has_ended || (thread->watched && *thread->watched == thread->seen))
                continue;
            any_ran = true;
            gpu.running = thread;
            gpu.machine.context = &thread->context;
            swapcontext(&gpu.scheduler, &thread->registers);
        }
        if (!any_ran) {
            (void)fputs("simulated GPU: every thread waits for another\n", stderr);
            gpu.has_failed = true;
        }
    }
}

bool machine_launch(const SimulatedKernel *kernel, Index groups, int threads, size_t shared_bytes, void **parameters) {
    gpu.machine.execute = execute;
    *kernel->machine = &gpu.machine;
    gpu.kernel = kernel;
    gpu.parameters = parameters;
    gpu.shared_bytes = shared_bytes;
    gpu.has_failed = false;
    uint64_t count = (uint64_t)groups.x * groups.y * groups.z;
    for (uint64_t next = 0; next < count && !gpu.has_failed;) {
        for (int rank = 0; rank < kernel->cluster; rank++, next++)
            start_group(rank, (Index){next % groups.x, next / groups.x % groups.y, next / groups.x / groups.y}, groups,
                        threads);
        run_cluster(kernel->cluster * threads);
    }
    return !gpu.has_failed;
}
