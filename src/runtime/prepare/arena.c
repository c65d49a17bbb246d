#include "runtime/prepare/arena.h"

#include "base/arithmetic.h"
#include "base/limits.h"
#include "base/parts.h"

#include <string.h>

/* A cache line on the host; on a GPU, what vendor kernels ask for. */
static const int64_t alignments[PLACE_COUNT] = {[ON_HOST] = MEMORY_ALIGNMENT, [ON_GPU] = 256};

/* Bounds the time of each step; a hole past this many is given up. */
enum { MAX_HOLES = 256 };

typedef struct Hole {
    int64_t offset, size;
} Hole;

typedef struct Heap {
    Hole holes[MAX_HOLES]; /* by offset; none touches another */
    int count;
    int64_t top;
} Heap;

static void remove_hole(Heap *heap, int index) {
    heap->count--;
    memmove(&heap->holes[index], &heap->holes[index + 1], (size_t)(heap->count - index) * sizeof(Hole));
}

/* The smallest hole that fits, or else the top, with the hole just under it. */
static int64_t heap_take(Heap *heap, int64_t size) {
    if (!size)
        return 0;
    Hole *best = NULL;
    for (Hole *hole = heap->holes; hole < heap->holes + heap->count; hole++)
        if (hole->size >= size && (!best || hole->size < best->size))
            best = hole;
    if (!best) {
        const Hole *last = heap->count ? &heap->holes[heap->count - 1] : NULL;
        int64_t offset = last && last->offset + last->size == heap->top ? heap->holes[--heap->count].offset : heap->top;
        heap->top = offset + size;
        return offset;
    }
    int64_t offset = best->offset;
    *best = (Hole){offset + size, best->size - size};
    if (!best->size)
        remove_hole(heap, (int)(best - heap->holes));
    return offset;
}

static void heap_give_back(Heap *heap, Hole freed) {
    if (!freed.size)
        return;
    int at = 0;
    while (at < heap->count && heap->holes[at].offset < freed.offset)
        at++;
    if (at < heap->count && freed.offset + freed.size == heap->holes[at].offset) {
        freed.size += heap->holes[at].size;
        remove_hole(heap, at);
    }
    if (at > 0 && heap->holes[at - 1].offset + heap->holes[at - 1].size == freed.offset) {
        heap->holes[at - 1].size += freed.size;
    } else if (heap->count < MAX_HOLES) {
        memmove(&heap->holes[at + 1], &heap->holes[at], (size_t)(heap->count++ - at) * sizeof(Hole));
        heap->holes[at] = freed;
    }
}

typedef struct Planner {
    const Program *program;
    const int64_t *symbols;
    ArenaLayout *layout;
    int64_t *sizes; /* indexed as the offsets are */
    Heap heaps[PLACE_COUNT];
} Planner;

/* An input whose place the first result can take, which leaves less for the caches to hold; or -1. */
static int overwritten_storage(const Planner *p, const Instruction *instruction, int64_t size) {
    for (int i = 0; FOR_GPUS(instruction->kernel) && i < min_i64(instruction->input_count, 32); i++) {
        if (!(instruction->kernel->overwrites >> i & 1))
            continue;
        int index = instruction->operands[i].storage, at = index - p->layout->first_storage, readers = 0;
        const Storage *storage = &p->program->storages.at[index];
        for (int j = 0; j < instruction->input_count; j++)
            readers += instruction->operands[j].value && instruction->operands[j].storage == index;
        if (storage->kind == STORAGE_ARENA && at >= 0 && p->sizes[at] == size && readers == 1 &&
            &p->program->instructions.at[storage->last_use] == instruction)
            return at;
    }
    return -1;
}

static fr_status take_results(Planner *p, const Instruction *instruction, fr_error *error) {
    for (int i = instruction->first_made; i < instruction->made_end; i++) {
        const Storage *storage = &p->program->storages.at[i];
        if (storage->kind != STORAGE_ARENA)
            continue;
        Tensor tensor;
        TRY(value_bind(storage->value, p->symbols, &tensor, error));
        int at = i - p->layout->first_storage;
        p->sizes[at] = round_up((int64_t)tensor_bytes(&tensor), alignments[storage->place]);
        int old = i == instruction->first_made ? overwritten_storage(p, instruction, p->sizes[at]) : -1;
        p->layout->offsets[at] = old < 0 ? heap_take(&p->heaps[storage->place], p->sizes[at]) : p->layout->offsets[old];
        if (old >= 0)
            p->sizes[old] = 0;
    }
    return FR_OK;
}

/* A storage that an earlier phase made lies in that phase's arena. */
static void give_back_dead(Planner *p, const Instruction *instruction) {
    for (int i = instruction->first_freed; i != NO_STORAGE; i = p->program->storages.at[i].next_freed) {
        int at = i - p->layout->first_storage;
        if (at >= 0)
            heap_give_back(&p->heaps[p->program->storages.at[i].place], (Hole){p->layout->offsets[at], p->sizes[at]});
    }
}

static int64_t scratch_size(const ArenaNeeds *needs, int index, Place place) {
    return needs ? round_up((int64_t)needs[index].scratch_bytes, alignments[place]) : 0;
}

fr_status arena_lay_out(const Program *program, const Phase *phase, const Devices *devices, const int64_t *symbols,
                        const ArenaNeeds *needs, Pool *pool, ArenaLayout *layout, fr_error *error) {
    *layout = (ArenaLayout){0};
    int count = phase->end - phase->first;
    if (!count)
        return FR_OK;
    const Instruction *instructions = &program->instructions.at[phase->first];
    layout->first_storage = instructions[0].first_made;
    int storages = instructions[count - 1].made_end - layout->first_storage;
    Planner p = {.program = program, .symbols = symbols, .layout = layout};
    p.sizes = POOL_ARRAY(pool, int64_t, storages);
    layout->offsets = POOL_ARRAY(pool, int64_t, storages);
    layout->scratch_offsets = POOL_ARRAY(pool, int64_t, count);
    if (!p.sizes || !layout->offsets || !layout->scratch_offsets)
        return fail_memory(error);
    for (int i = 0, done = 0; i < count; i++) {
        TRY(take_results(&p, &instructions[i], error));
        const Place own = executor_place(devices, instructions[i].executor);
        layout->scratch_offsets[i] = heap_take(&p.heaps[own], scratch_size(needs, i, own));
        for (; done <= i && !(needs && needs[i].runs_with_next); done++) {
            heap_give_back(&p.heaps[own], (Hole){layout->scratch_offsets[done], scratch_size(needs, done, own)});
            give_back_dead(&p, &instructions[done]);
        }
        for (int place = 0; place < PLACE_COUNT; place++)
            layout->bytes[place] = p.heaps[place].top;
        if (max_i64(layout->bytes[ON_HOST], layout->bytes[ON_GPU]) > min_i64(LIMIT_TENSOR_BYTES, PTRDIFF_MAX))
            return fail(error, FR_LIMIT_EXCEEDED, "%s needs more working memory than any machine has",
                        node_label(instructions[i].node).chars);
    }
    return FR_OK;
}
