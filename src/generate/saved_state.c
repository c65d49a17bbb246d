/* Copying, saving and restoring a generator's sequences and caches. docs/language-models.md gives the file's layout. */
#include "base/os/file.h"
#include "generate/generator.h"

#include <string.h>
#include <zlib.h>

#define MAGIC "FRLSTATE"
enum { VERSION = 2, ALIGNMENT = 8 };

typedef struct Header {
    char magic[8];
    uint32_t version, rows, caches, vocabulary;
    int64_t fingerprint;
} Header;

typedef struct SavedSequence {
    uint32_t length, cached;
} SavedSequence;

typedef struct SavedCache {
    uint32_t type, heads, features, reserved;
} SavedCache;

fr_status generator_copy(Generator *to, const Generator *from, fr_error *error) {
    TRY(state_copy_slots(to->state, from->state, error));
    for (int row = 0; row < from->rows; row++) {
        const Sequence *s = &from->sequences[row];
        memcpy(to->sequences[row].tokens, s->tokens, (size_t)s->length * sizeof *s->tokens);
        to->sequences[row].length = s->length;
        to->sequences[row].cached = s->cached;
    }
    return FR_OK;
}

/* The first `count` positions of one sequence in a cache: they are dense. */
static Tensor entries_of(const Tensor *cache, int row, int64_t count) {
    Tensor entries = tensor_over(cache->type, 3, (int64_t[]){count, cache->shape[2], cache->shape[3]}, NULL);
    tensor_place(&entries, cache->buffer, cache->offset + row * cache->strides[0] * (int64_t)type_size(cache->type));
    return entries;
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

static fr_status put_cache(Writer *w, Generator *g, const Tensor *cache, fr_error *error) {
    put(w, &(SavedCache){cache->type, (uint32_t)cache->shape[2], (uint32_t)cache->shape[3], 0}, sizeof(SavedCache));
    for (int row = 0; row < g->rows; row++) {
        Tensor entries = entries_of(cache, row, g->sequences[row].cached), host;
        TRY(tensor_allocate(entries.type, entries.rank, entries.shape, &host, error));
        fr_status status = device_copy(state_stream(g->state), &host, &entries, error);
        if (status == FR_OK)
            put(w, host.data, tensor_bytes(&host));
        tensor_release(&host);
        TRY(status);
    }
    return FR_OK;
}

static fr_status put_all(Writer *w, Generator *g, fr_error *error) {
    int caches = state_slot_count(g->state);
    put(w, &(Header){MAGIC, VERSION, (uint32_t)g->rows, (uint32_t)caches, (uint32_t)g->vocabulary, g->fingerprint},
        sizeof(Header));
    put(w, &g->digest, sizeof g->digest);
    for (const Sequence *s = g->sequences; s < g->sequences + g->rows; s++) {
        put(w, &(SavedSequence){(uint32_t)s->length, (uint32_t)s->cached}, sizeof(SavedSequence));
        put(w, s->tokens, (size_t)s->length * sizeof *s->tokens);
    }
    for (int i = 0; i < caches; i++)
        TRY(put_cache(w, g, state_slot(g->state, i), error));
    put(w, &(uint64_t){w->checksum}, sizeof(uint64_t));
    return FR_OK;
}

fr_status generator_save(Generator *g, const char *path, fr_error *error) {
    PendingFile file;
    TRY(generator_make_caches(g, error));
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
    const void *bytes;
    TRY(get(r, sizeof(SavedSequence), &bytes));
    SavedSequence saved = r->sequences[row] = *(const SavedSequence *)bytes;
    if (saved.length > (uint32_t)g->context)
        return fail(r->error, FR_LIMIT_EXCEEDED, "it holds %u tokens, and the context is %d", saved.length, g->context);
    TRY(get(r, saved.length * sizeof(int32_t), &bytes));
    const int32_t *tokens = bytes;
    bool sound = saved.cached <= saved.length;
    for (uint32_t i = 0; i < saved.length; i++)
        sound &= tokens[i] >= 0 && tokens[i] < g->vocabulary;
    if (!sound)
        return fail(r->error, FR_INVALID_INPUT, "sequence %d is not one that this model can have", row);
    if (!r->takes)
        return FR_OK;
    generator_truncate(g, row, 0);
    return generator_append(g, row, saved.length, tokens, r->error);
}

static fr_status take_entries(Generator *g, const Tensor *to, const Tensor *saved, fr_error *error) {
    Tensor converted;
    TRY(tensor_cast(saved, to->type, &converted, error));
    fr_status status = device_copy(state_stream(g->state), to, &converted, error);
    tensor_release(&converted);
    return status;
}

static fr_status get_cache(Reader *r, Generator *g, const Tensor *cache) {
    const void *bytes;
    TRY(get(r, sizeof(SavedCache), &bytes));
    SavedCache saved = *(const SavedCache *)bytes;
    bool is_float = saved.type >= FR_F16 && saved.type <= FR_F64;
    if (!is_float || saved.heads != cache->shape[2] || saved.features != cache->shape[3])
        return fail(r->error, FR_INVALID_INPUT, "its caches are not those of this model");
    for (int row = 0; row < g->rows; row++) {
        Tensor to = entries_of(cache, row, r->sequences[row].cached);
        TRY(get(r, (size_t)tensor_count(&to) * type_size((fr_type)saved.type), &bytes));
        Tensor entries = tensor_over((fr_type)saved.type, to.rank, to.shape, (void *)bytes);
        TRY(r->takes && r->trusts_caches ? take_entries(g, &to, &entries, r->error) : FR_OK);
    }
    return FR_OK;
}

static fr_status get_all(Reader r, Generator *g) {
    for (int row = 0; row < g->rows; row++)
        TRY(get_sequence(&r, g, row));
    for (int i = 0; i < state_slot_count(g->state); i++)
        TRY(get_cache(&r, g, state_slot(g->state, i)));
    /* Had a copy failed, the tokens would be there with nothing cached, and be run again. */
    for (int row = 0; r.takes && r.trusts_caches && row < g->rows; row++)
        g->sequences[row].cached = (int32_t)r.sequences[row].cached;
    return r.at == r.end ? FR_OK : fail(r.error, FR_INVALID_INPUT, "it has bytes past its end");
}

static fr_status check_header(const Generator *g, const MappedFile *file, fr_error *error) {
    const Header *header = (const Header *)file->bytes;
    if (file->size < sizeof *header + sizeof(uint64_t) || memcmp(header->magic, MAGIC, sizeof header->magic) != 0)
        return fail(error, FR_INVALID_INPUT, "it is no saved state");
    if (header->version < 1 || header->version > VERSION)
        return fail(error, FR_UNSUPPORTED, "it has version %u, and this release reads 1 to %d", header->version,
                    VERSION);
    size_t covered = file->size - sizeof(uint64_t);
    if (covered % ALIGNMENT || *(const uint64_t *)(file->bytes + covered) != crc32_z(0, file->bytes, covered))
        return fail(error, FR_INVALID_INPUT, "it is damaged or cut short");
    if (header->fingerprint != g->fingerprint || header->vocabulary != (uint32_t)g->vocabulary ||
        header->caches != (uint32_t)state_slot_count(g->state))
        return fail(error, FR_INVALID_INPUT, "it was saved from another model");
    if (header->rows != (uint32_t)g->rows)
        return fail(error, FR_INVALID_INPUT, "it holds %u sequences, and the batch is %d", header->rows, g->rows);
    return FR_OK;
}

static fr_status restore(Generator *g, const MappedFile *file, SavedSequence *sequences, fr_error *error) {
    TRY(sequences ? generator_make_caches(g, error) : fail_memory(error));
    TRY(check_header(g, file, error));
    Reader r = {.at = file->bytes + sizeof(Header),
                .end = file->bytes + file->size - sizeof(uint64_t),
                .sequences = sequences,
                .error = error};
    // The fingerprint samples the weights, so a model that was tuned further may share it. Unless the digest shows that
    // the caches are this model's own, they are made again from the tokens.
    const void *digest = NULL;
    if (((const Header *)file->bytes)->version > 1)
        TRY(get(&r, sizeof g->digest, &digest));
    r.trusts_caches = digest && g->digest && *(const int64_t *)digest == g->digest;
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
