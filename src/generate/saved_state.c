/* Saving and restoring a generator's sequences and caches. docs/language-models.md gives the file's layout. */
#include "base/arithmetic.h"
#include "base/os/file.h"
#include "generate/generator.h"

#include <string.h>

#ifdef FERRULE_HAS_ZLIB
#include <zlib.h>

#define MAGIC "FRLSTATE"
enum { VERSION = 3, ALIGNMENT = 8 };

typedef struct Header {
    char magic[8];
    uint32_t version, rows, caches, vocabulary;
    int64_t fingerprint;
} Header;

typedef struct SavedSequence {
    uint32_t length, cached;
} SavedSequence;

typedef struct SavedCache {
    uint32_t type, heads, features;
    uint32_t kind; /* a SlotKind. A cell counts as one head */
} SavedCache;

static SavedCache describe_slot(const Cache *cache, int slot) {
    SlotKind kind = decoder_slot_kind(cache->graph, slot);
    Tensor unit = cache_unit(cache, slot, 0);
    return kind == SLOT_CELLS ? (SavedCache){unit.type, 1, (uint32_t)tensor_count(&unit), kind}
                              : (SavedCache){unit.type, (uint32_t)unit.shape[1], (uint32_t)unit.shape[2], kind};
}

/* The positions that a cache of that kind has of a sequence are [first, end). A cell counts as one. */
static void saved_positions(const Cache *cache, uint32_t kind, int32_t cached, int64_t *first, int64_t *end) {
    *first = kind == SLOT_WINDOW_PAGES ? cache_first_kept_page(cache, cached) * PAGE_TOKENS : 0;
    *end = kind == SLOT_CELLS ? cached > 0 : cached;
}

/* Between a holding and `host`, which is [positions, heads, features] from position `first` on. */
static fr_status move_entries(const Cache *cache, int slot, const Holding *holding, int64_t first, const Tensor *host,
                              bool saves, fr_error *error) {
    SlotKind kind = decoder_slot_kind(cache->graph, slot);
    for (int64_t done = 0; done < host->shape[0]; done += PAGE_TOKENS) {
        int32_t unit = kind == SLOT_CELLS ? holding->cell : holding->pages[kind][(first + done) / PAGE_TOKENS];
        Tensor kept = cache_unit(cache, slot, unit), part = *host;
        TRY(tensor_slice(&part, 0, done, min_i64(PAGE_TOKENS, host->shape[0] - done), 1, error));
        TRY(kind == SLOT_CELLS ? tensor_reshape(&kept, 3, part.shape, error)
                               : tensor_slice(&kept, 0, 0, part.shape[0], 1, error));
        TRY(unit ? device_copy(state_stream(cache->state), saves ? &part : &kept, saves ? &kept : &part, error)
                 : FR_OK);
    }
    return FR_OK;
}

/* What of a holding can be saved: all, unless it shares another's window, which begins later than a file's does. */
static int32_t saved_length(const Cache *cache, const Holding *holding) {
    int64_t first, end;
    saved_positions(cache, SLOT_WINDOW_PAGES, holding->cached, &first, &end);
    bool lacks =
        end && cache->facts.bytes[SLOT_WINDOW_PAGES] && !holding->pages[SLOT_WINDOW_PAGES][first / PAGE_TOKENS];
    return lacks ? 0 : holding->cached;
}

static size_t padding_after(size_t size) {
    return (ALIGNMENT - size % ALIGNMENT) % ALIGNMENT;
}

typedef struct Writer {
    FILE *stream; /* file_commit reports its failures */
    uLong checksum;
} Writer;

static void put(Writer *w, const void *bytes, size_t size) {
    static const unsigned char zeros[ALIGNMENT];
    if (!size)
        return;
    (void)fwrite(bytes, 1, size, w->stream);
    (void)fwrite(zeros, 1, padding_after(size), w->stream);
    w->checksum = crc32_z(crc32_z(w->checksum, bytes, size), zeros, padding_after(size));
}

static fr_status put_cache(Writer *w, const Generator *g, int slot, fr_error *error) {
    const Cache *cache = &g->scheduler.cache;
    SavedCache saved = describe_slot(cache, slot);
    put(w, &saved, sizeof saved);
    for (const Sequence *s = g->sequences; s < g->sequences + g->rows; s++) {
        int64_t first, end;
        Tensor host;
        saved_positions(cache, saved.kind, saved_length(cache, &s->held), &first, &end);
        TRY(tensor_allocate((fr_type)saved.type, 3, (int64_t[]){end - first, saved.heads, saved.features}, &host,
                            error));
        fr_status status = move_entries(cache, slot, &s->held, first, &host, true, error);
        if (status == FR_OK)
            put(w, host.data, tensor_bytes(&host));
        tensor_release(&host);
        TRY(status);
    }
    return FR_OK;
}

/* A holding on the other side of the switch from its sequence's length is of no use. */
static fr_status put_all(Writer *w, Generator *g, fr_error *error) {
    Cache *cache = &g->scheduler.cache;
    const DecoderFacts *facts = &cache->facts;
    int caches = cache->graph->slots.count;
    put(w,
        &(Header){MAGIC, VERSION, (uint32_t)g->rows, (uint32_t)caches, (uint32_t)facts->vocabulary, facts->fingerprint},
        sizeof(Header));
    put(w, &facts->digest, sizeof facts->digest);
    for (Sequence *s = g->sequences; s < g->sequences + g->rows; s++) {
        if (s->held.is_long != (s->length > facts->switch_at))
            sequence_uncache(cache, s);
        put(w, &(SavedSequence){(uint32_t)s->length, (uint32_t)saved_length(cache, &s->held)}, sizeof(SavedSequence));
        put(w, s->tokens, (size_t)s->length * sizeof *s->tokens);
    }
    for (int i = 0; i < caches; i++)
        TRY(put_cache(w, g, i, error));
    put(w, &(uint64_t){w->checksum}, sizeof(uint64_t));
    return FR_OK;
}

fr_status generator_save(Generator *g, const char *path, fr_error *error) {
    PendingFile file;
    TRY(file_begin(path, &file, error));
    if (put_all(&(Writer){file.stream, 0}, g, error) == FR_OK)
        return file_commit(&file, error);
    file_abandon(&file);
    return error->status;
}

/* The file is read twice: to check all of it, and then to take it. */
typedef struct Reader {
    const unsigned char *at, *end;
    bool takes, trusts_caches;
    SavedSequence *sequences;
    fr_error *error;
} Reader;

static fr_status get(Reader *r, size_t size, const void **bytes) {
    if (size > (size_t)(r->end - r->at))
        return fail(r->error, FR_INVALID_INPUT, "it ends too soon");
    *bytes = r->at;
    r->at += size + padding_after(size); /* both ends are aligned */
    return FR_OK;
}

static fr_status get_sequence(Reader *r, Generator *g, int row) {
    const DecoderFacts *facts = &g->scheduler.cache.facts;
    const void *bytes;
    TRY(get(r, sizeof(SavedSequence), &bytes));
    SavedSequence saved = r->sequences[row] = *(const SavedSequence *)bytes;
    if (saved.length > (uint32_t)facts->context)
        return fail(r->error, FR_LIMIT_EXCEEDED, "it holds %u tokens, and the context is %d", saved.length,
                    facts->context);
    TRY(get(r, saved.length * sizeof(int32_t), &bytes));
    const int32_t *tokens = bytes;
    bool sound = saved.cached <= saved.length;
    for (uint32_t i = 0; i < saved.length; i++)
        sound &= tokens[i] >= 0 && tokens[i] < facts->vocabulary;
    if (!sound)
        return fail(r->error, FR_INVALID_INPUT, "sequence %d is not one that this model can have", row);
    if (!r->takes)
        return FR_OK;
    generator_truncate(g, row, 0);
    return generator_append(g, row, saved.length, tokens, r->error);
}

static fr_status get_cache(Reader *r, Generator *g, int slot) {
    const Cache *cache = &g->scheduler.cache;
    const void *bytes;
    TRY(get(r, sizeof(SavedCache), &bytes));
    SavedCache saved = *(const SavedCache *)bytes, own = describe_slot(cache, slot);
    /* Before version 3, a window's cache had every position. */
    bool is_of_kind = saved.kind == own.kind || (saved.kind == SLOT_PAGES && own.kind == SLOT_WINDOW_PAGES);
    bool is_float = (saved.type >= FR_F16 && saved.type <= FR_F64) || saved.type == FR_F8E4M3FN;
    if (!is_float || !is_of_kind || saved.heads != own.heads || saved.features != own.features)
        return fail(r->error, FR_INVALID_INPUT, "its caches are not those of this model");
    for (int row = 0; row < g->rows; row++) {
        int64_t first, end;
        saved_positions(cache, saved.kind, (int32_t)r->sequences[row].cached, &first, &end);
        Tensor entries = tensor_over((fr_type)saved.type, 3, (int64_t[]){end - first, own.heads, own.features}, NULL),
               converted;
        TRY(get(r, tensor_bytes(&entries), &bytes));
        if (!r->takes || !r->trusts_caches)
            continue;
        entries.data = (void *)bytes;
        TRY(tensor_cast(&entries, (fr_type)own.type, &converted, r->error));
        fr_status status = move_entries(cache, slot, &g->sequences[row].held, first, &converted, false, r->error);
        tensor_release(&converted);
        TRY(status);
    }
    return FR_OK;
}

/* A page at a time, since a window's pool is shorter than the context. */
static void hold(Cache *cache, Sequence *s, int32_t cached) {
    while (s->held.cached < cached) {
        holding_extend(cache, &s->held, (int32_t)min_i64(s->held.cached + PAGE_TOKENS, cached));
        holding_slide(cache, &s->held);
    }
    s->held.is_long = s->length > cache->facts.switch_at;
}

static fr_status get_all(Reader r, Generator *g) {
    Cache *cache = &g->scheduler.cache;
    for (int row = 0; row < g->rows; row++)
        TRY(get_sequence(&r, g, row));
    for (int row = 0; r.takes && r.trusts_caches && row < g->rows; row++)
        hold(cache, &g->sequences[row], (int32_t)r.sequences[row].cached);
    fr_status status = FR_OK;
    for (int i = 0; status == FR_OK && i < cache->graph->slots.count; i++)
        status = get_cache(&r, g, i);
    /* If a copy has failed, the tokens are there with nothing cached, and are run again. */
    for (int row = 0; status != FR_OK && r.takes && row < g->rows; row++)
        sequence_uncache(cache, &g->sequences[row]);
    TRY(status);
    return r.at == r.end ? FR_OK : fail(r.error, FR_INVALID_INPUT, "it has bytes past its end");
}

static fr_status check_header(const Generator *g, const MappedFile *file, fr_error *error) {
    const Header *header = (const Header *)file->bytes;
    const Cache *cache = &g->scheduler.cache;
    if (file->size < sizeof *header + sizeof(uint64_t) || memcmp(header->magic, MAGIC, sizeof header->magic) != 0)
        return fail(error, FR_INVALID_INPUT, "it is no saved state");
    if (header->version < 1 || header->version > VERSION)
        return fail(error, FR_UNSUPPORTED, "it has version %u, and this release reads 1 to %d", header->version,
                    VERSION);
    size_t covered = file->size - sizeof(uint64_t);
    if (covered % ALIGNMENT || *(const uint64_t *)(file->bytes + covered) != crc32_z(0, file->bytes, covered))
        return fail(error, FR_INVALID_INPUT, "it is damaged or cut short");
    if (header->fingerprint != cache->facts.fingerprint || header->vocabulary != (uint32_t)cache->facts.vocabulary ||
        header->caches != (uint32_t)cache->graph->slots.count)
        return fail(error, FR_INVALID_INPUT, "it was saved from another model");
    if (header->rows != (uint32_t)g->rows)
        return fail(error, FR_INVALID_INPUT, "it holds %u sequences, and the batch is %d", header->rows, g->rows);
    return FR_OK;
}

static fr_status restore(Generator *g, const MappedFile *file, SavedSequence *sequences, fr_error *error) {
    const int64_t own = g->scheduler.cache.facts.digest;
    TRY(sequences ? check_header(g, file, error) : fail_memory(error));
    Reader r = {.at = file->bytes + sizeof(Header),
                .end = file->bytes + file->size - sizeof(uint64_t),
                .sequences = sequences,
                .error = error};
    // The fingerprint samples the weights, so a model that was tuned further may share it. Unless the digest shows that
    // the caches are this model's own, they are made again from the tokens.
    const void *digest = NULL;
    if (((const Header *)file->bytes)->version > 1)
        TRY(get(&r, sizeof own, &digest));
    r.trusts_caches = digest && own && *(const int64_t *)digest == own;
    TRY(get_all(r, g));
    r.takes = true;
    return get_all(r, g);
}

fr_status generator_restore(Generator *g, const char *path, fr_error *error) {
    MappedFile file;
    TRY(file_map(path, &file, error));
    SavedSequence *sequences = NEW_ARRAY(SavedSequence, g->rows);
    fr_status status = restore(g, &file, sequences, error);
    memory_free(sequences);
    file_unmap(&file);
    return status == FR_OK ? FR_OK : error_context(error, "cannot restore %s", path);
}
#else
fr_status generator_save(Generator *g, const char *path, fr_error *error) {
    (void)g, (void)path;
    return fail(error, FR_UNSUPPORTED, "this build was made without zlib, which a saved state needs for its checksum");
}

fr_status generator_restore(Generator *g, const char *path, fr_error *error) {
    return generator_save(g, path, error);
}
#endif
