/* A decoder's slots as pools of pages and cells, and what a sequence holds of them.
 *
 * Pages are counted, so that holdings can share a prefix. A holding writes only from its `cached` on, and a page that
 * it shares is full, so no page is ever copied. Work on one stream is ordered, so what is given back may be taken again
 * at once, even while a step that reads it is queued. */
#pragma once

#include "ops/decoder.h"
#include "runtime/runtime.h"

typedef struct UnitPool {
    int32_t count, free_count; /* without unit 0, which is for padding */
    int32_t *references, *free;
} UnitPool;

typedef struct Cache {
    State *state;
    Graph *graph;
    DecoderFacts facts;
    UnitPool pools[SLOT_KINDS];
} Cache;

/* A zeroed one holds nothing. */
typedef struct Holding {
    int32_t cached;             /* positions that are in the cache, or that a queued step puts there */
    int32_t *pages[SLOT_CELLS]; /* by position / PAGE_TOKENS; 0 where it has none */
    int32_t room;               /* in each of those */
    int32_t cell;               /* or 0 */
    bool is_long;               /* it was computed for a length past DecoderFacts.switch_at */
} Holding;

/* `graph` is the plan's, and is retained. Pools have no units until cache_allocate. */
fr_status cache_open(Cache *cache, State *state, Graph *graph, fr_error *error);
fr_status cache_allocate(Cache *cache, const int64_t counts[SLOT_KINDS], fr_error *error);
void cache_close(Cache *cache);
fr_status cache_finish(const Cache *cache, fr_error *error);         /* waits for its stream */
fr_status cache_copy(Cache *to, const Cache *from, fr_error *error); /* of the same counts */

/* Whether a holding can only go back to where a checkpoint was taken. */
static inline bool cache_needs_checkpoints(const Cache *cache) {
    return cache->facts.bytes[SLOT_WINDOW_PAGES] || cache->facts.bytes[SLOT_CELLS];
}

/* Of a window, with so many positions cached: enough is kept to run the last page's tokens again. */
int32_t cache_first_kept_page(const Cache *cache, int32_t cached);

/* Of a slot: one page as [PAGE_TOKENS, heads, features], or one cell. It holds no reference. */
Tensor cache_unit(const Cache *cache, int slot, int32_t unit);

fr_status holding_reserve(Holding *holding, int32_t positions, fr_error *error); /* room in its tables */
bool holding_fits(const Cache *cache, const Holding *holding, int32_t end);      /* whether the pools have enough */
void holding_extend(Cache *cache, Holding *holding, int32_t end);                /* takes that, once there is room */
void holding_slide(Cache *cache, Holding *holding); /* gives back the pages that its window has left */
void holding_clear(Cache *cache, Holding *holding);
void holding_free(Cache *cache, Holding *holding);                              /* and its tables */
fr_status holding_duplicate(Holding *to, const Holding *from, fr_error *error); /* in a copy of the cache */

/* The last position up to `most` that it can go on from, or that another can share; 0 if there is none. */
int32_t holding_resumes_at(const Cache *cache, const Holding *holding, int32_t most, bool shares);
void holding_rewind(Cache *cache, Holding *holding, int32_t position); /* to such a position */

/* `to` holds nothing, and has room. If the pools have no cell for it, it is left so. */
fr_status holding_share(Cache *cache, Holding *to, const Holding *from, int32_t position, fr_error *error);
