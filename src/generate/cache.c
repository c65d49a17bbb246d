#include "generate/cache.h"

#include "base/arithmetic.h"

#include <string.h>

fr_status cache_open(Cache *cache, State *state, Graph *graph, fr_error *error) {
    *cache = (Cache){.state = state, .graph = graph ? graph_retain(graph) : NULL};
    return decoder_describe(graph, &cache->facts, error);
}

static fr_status make_pool(UnitPool *pool, int64_t count, fr_error *error) {
    if (count >= INT32_MAX)
        return fail(error, FR_LIMIT_EXCEEDED, "the KV cache would have over %d pages", INT32_MAX);
    *pool = (UnitPool){(int32_t)count, (int32_t)count, NEW_ARRAY(int32_t, count + 1), NEW_ARRAY(int32_t, count + 1)};
    for (int32_t i = 0; pool->free && i < count; i++)
        pool->free[i] = pool->count - i;
    return pool->references && pool->free ? FR_OK : fail_memory(error);
}

/* Nothing reads what was not written, so the slots are not cleared, and the host's pages are touched only when used. */
fr_status cache_allocate(Cache *cache, const int64_t counts[SLOT_KINDS], fr_error *error) {
    for (int kind = 0; kind < SLOT_KINDS; kind++)
        TRY(make_pool(&cache->pools[kind], cache->facts.bytes[kind] ? counts[kind] : 0, error));
    for (int i = 0; i < cache->graph->slots.count; i++) {
        const Slot *slot = &cache->graph->slots.at[i];
        Shape shape = slot->current->fact.shape;
        int64_t extents[FR_MAX_RANK];
        shape.at[0] = DIM(counts[decoder_slot_kind(cache->graph, i)] + 1);
        shape_extents(&shape, extents);
        if (state_make_slot(cache->state, slot->name, value_type(slot->current), shape.rank, extents, error))
            return error_context(error, "the KV cache");
    }
    return FR_OK;
}

void cache_close(Cache *cache) {
    for (int kind = 0; kind < SLOT_KINDS; kind++) {
        memory_free(cache->pools[kind].references);
        memory_free(cache->pools[kind].free);
    }
    graph_release(cache->graph);
}

Tensor cache_unit(const Cache *cache, int slot, int32_t unit) {
    const Tensor *all = state_slot(cache->state, slot);
    Tensor one = tensor_over(all->type, all->rank - 1, all->shape + 1, NULL);
    tensor_place(&one, all->buffer, all->offset + unit * all->strides[0] * (int64_t)type_size(all->type));
    if (decoder_slot_kind(cache->graph, slot) != SLOT_CELLS)
        (void)tensor_permute(&one, (int[]){1, 0, 2}, &(fr_error){0});
    return one;
}

fr_status cache_finish(const Cache *cache, fr_error *error) {
    Stream *stream = state_stream(cache->state);
    return stream->device->backend->on_host ? FR_OK : stream->device->backend->finish(stream, error);
}

fr_status cache_copy(Cache *to, const Cache *from, fr_error *error) {
    TRY(cache_finish(from, error));
    for (int slot = 0; slot < from->graph->slots.count; slot++) {
        const UnitPool *pool = &from->pools[decoder_slot_kind(from->graph, slot)];
        int32_t used = pool->count;
        while (used > 0 && !pool->references[used])
            used--;
        Tensor target = *state_slot(to->state, slot), source = *state_slot(from->state, slot);
        target.shape[0] = source.shape[0] = used ? used + 1 : 0;
        TRY(device_copy(state_stream(to->state), &target, &source, error));
    }
    for (int kind = 0; kind < SLOT_KINDS; kind++) {
        size_t bytes = ((size_t)from->pools[kind].count + 1) * sizeof(int32_t);
        to->pools[kind].free_count = from->pools[kind].free_count;
        memcpy(to->pools[kind].references, from->pools[kind].references, bytes);
        memcpy(to->pools[kind].free, from->pools[kind].free, bytes);
    }
    return cache_finish(to, error);
}

static int32_t take(UnitPool *pool) {
    int32_t unit = pool->free[--pool->free_count];
    pool->references[unit] = 1;
    return unit;
}

static void give_back(UnitPool *pool, int32_t *unit) {
    if (*unit && --pool->references[*unit] == 0)
        pool->free[pool->free_count++] = *unit;
    *unit = 0;
}

static int32_t pages_for(int32_t positions) {
    return (int32_t)ceil_div(positions, PAGE_TOKENS);
}

/* The first page that a token there reads. */
static int32_t window_start(const Cache *cache, int32_t position) {
    return (int32_t)max_i64(position - cache->facts.window + 1, 0) / PAGE_TOKENS;
}

int32_t cache_first_kept_page(const Cache *cache, int32_t cached) {
    return window_start(cache, (int32_t)max_i64(cached - 1, 0) / PAGE_TOKENS * PAGE_TOKENS);
}

/* The first of a window's pages that a holding needs to go on from there. */
static int32_t first_needed_page(const Cache *cache, int32_t position) {
    return (int32_t)min_i64(window_start(cache, position), pages_for(position) - 1);
}

fr_status holding_reserve(Holding *holding, int32_t positions, fr_error *error) {
    if (pages_for(positions) <= holding->room)
        return FR_OK;
    int32_t room = pages_for(positions) + holding->room;
    for (int kind = 0; kind < SLOT_CELLS; kind++) {
        int32_t *pages = memory_resize(holding->pages[kind], (size_t)room, sizeof *pages);
        if (!pages)
            return fail_memory(error);
        memset(pages + holding->room, 0, (size_t)(room - holding->room) * sizeof *pages);
        holding->pages[kind] = pages;
    }
    holding->room = room;
    return FR_OK;
}

bool holding_fits(const Cache *cache, const Holding *holding, int32_t end) {
    int32_t more = pages_for(end) - pages_for(holding->cached);
    for (int kind = 0; kind < SLOT_KINDS; kind++)
        if (cache->facts.bytes[kind] && cache->pools[kind].free_count < (kind == SLOT_CELLS ? !holding->cell : more))
            return false;
    return true;
}

void holding_extend(Cache *cache, Holding *holding, int32_t end) {
    for (int kind = 0; kind < SLOT_CELLS; kind++)
        for (int32_t page = pages_for(holding->cached); cache->facts.bytes[kind] && page < pages_for(end); page++)
            holding->pages[kind][page] = take(&cache->pools[kind]);
    if (cache->facts.bytes[SLOT_CELLS] && !holding->cell)
        holding->cell = take(&cache->pools[SLOT_CELLS]);
    holding->cached = end;
}

void holding_slide(Cache *cache, Holding *holding) {
    int32_t *pages = holding->pages[SLOT_WINDOW_PAGES];
    int32_t kept = cache_first_kept_page(cache, holding->cached);
    for (int32_t page = kept - 1; page >= 0 && pages[page]; page--)
        give_back(&cache->pools[SLOT_WINDOW_PAGES], &pages[page]);
}

void holding_rewind(Cache *cache, Holding *holding, int32_t position) {
    for (int kind = 0; kind < SLOT_CELLS; kind++)
        for (int32_t page = pages_for(holding->cached) - 1; page >= pages_for(position); page--)
            give_back(&cache->pools[kind], &holding->pages[kind][page]);
    if (position == 0)
        give_back(&cache->pools[SLOT_CELLS], &holding->cell);
    holding->cached = position;
}

void holding_clear(Cache *cache, Holding *holding) {
    holding_rewind(cache, holding, 0);
}

void holding_free(Cache *cache, Holding *holding) {
    holding_clear(cache, holding);
    for (int kind = 0; kind < SLOT_CELLS; kind++)
        memory_free(holding->pages[kind]);
    *holding = (Holding){0};
}

fr_status holding_duplicate(Holding *to, const Holding *from, fr_error *error) {
    TRY(holding_reserve(to, from->cached, error));
    for (int kind = 0; from->cached && kind < SLOT_CELLS; kind++)
        memcpy(to->pages[kind], from->pages[kind], (size_t)pages_for(from->cached) * sizeof(int32_t));
    to->cached = from->cached;
    to->cell = from->cell;
    to->is_long = from->is_long;
    return FR_OK;
}

static bool is_shared(const Cache *cache, const Holding *holding, int32_t page) {
    for (int kind = 0; kind < SLOT_CELLS; kind++)
        if (cache->pools[kind].references[holding->pages[kind][page]] > 1)
            return true;
    return false;
}

int32_t holding_resumes_at(const Cache *cache, const Holding *holding, int32_t most, bool shares) {
    int32_t position = (int32_t)min_i64(most, holding->cached);
    if (position % PAGE_TOKENS && (shares || is_shared(cache, holding, position / PAGE_TOKENS)))
        position -= position % PAGE_TOKENS;
    if (position == 0 || (cache->facts.bytes[SLOT_CELLS] && position != holding->cached))
        return 0;
    int32_t oldest = first_needed_page(cache, position);
    return !cache->facts.bytes[SLOT_WINDOW_PAGES] || holding->pages[SLOT_WINDOW_PAGES][oldest] ? position : 0;
}

static fr_status copy_cell(const Cache *cache, int32_t to, int32_t from, fr_error *error) {
    for (int slot = 0; slot < cache->graph->slots.count; slot++) {
        if (decoder_slot_kind(cache->graph, slot) != SLOT_CELLS)
            continue;
        Tensor target = cache_unit(cache, slot, to), source = cache_unit(cache, slot, from);
        TRY(device_copy(state_stream(cache->state), &target, &source, error));
    }
    return FR_OK;
}

fr_status holding_share(Cache *cache, Holding *to, const Holding *from, int32_t position, fr_error *error) {
    if (from->cell) {
        UnitPool *cells = &cache->pools[SLOT_CELLS];
        if (!cells->free_count)
            return FR_OK;
        if (copy_cell(cache, to->cell = take(cells), from->cell, error)) {
            give_back(cells, &to->cell);
            return error->status;
        }
    }
    int32_t oldest = first_needed_page(cache, position);
    for (int kind = 0; kind < SLOT_CELLS; kind++)
        for (int32_t page = kind == SLOT_WINDOW_PAGES ? oldest : 0;
             cache->facts.bytes[kind] && page < pages_for(position); page++)
            cache->pools[kind].references[to->pages[kind][page] = from->pages[kind][page]]++;
    to->cached = position;
    to->is_long = from->is_long;
    return FR_OK;
}
