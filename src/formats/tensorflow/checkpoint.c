/* A SavedModel's variables: an index, which is a LevelDB table of protocol buffers, and shards of raw bytes. */
#include "formats/tensorflow/model.h"

#include <string.h>

enum { FOOTER_BYTES = 48, MAGIC_BYTES = 8, LONGEST_KEY = 4096 };
enum { HEADER_SHARDS = 1, HEADER_BIG_ENDIAN = 2 };
enum { ENTRY_TYPE = 1, ENTRY_SHAPE, ENTRY_SHARD, ENTRY_OFFSET, ENTRY_SIZE, ENTRY_SLICES = 7 };

bool tf_is_checkpoint_index(const Buffer *file) {
    return file->size >= FOOTER_BYTES &&
           memcmp(file->host + file->size - MAGIC_BYTES, "\x57\xfb\x80\x8b\x24\x75\x47\xdb", MAGIC_BYTES) == 0;
}

static Bytes damaged(Loader *l) {
    loader_fail(l, FR_INVALID_MODEL, "the SavedModel's variables are truncated or damaged");
    return (Bytes){0};
}

static Bytes part_of(Loader *l, Bytes whole, uint64_t offset, uint64_t size) {
    bool inside = whole.at && offset <= whole.size && size <= whole.size - offset;
    return inside ? (Bytes){whole.at + offset, (size_t)size} : damaged(l);
}

static Bytes take(Loader *l, Bytes *rest, uint64_t size) {
    Bytes taken = part_of(l, *rest, 0, size);
    *rest = part_of(l, *rest, taken.size, rest->size - taken.size);
    return taken;
}

static uint64_t take_varint(Loader *l, Bytes *rest) {
    uint64_t number = 0;
    for (int shift = 0; shift < 64; shift += 7) {
        Bytes byte = take(l, rest, 1);
        number |= byte.size ? (uint64_t)(*byte.at & 0x7f) << shift : 0;
        if (!byte.size || *byte.at < 0x80)
            break;
    }
    return number;
}

/* The entries of the block whose offset and size come next in `handle`, without the restart points at its end. */
static Bytes take_block(Loader *l, Bytes file, Bytes *handle) {
    uint64_t offset = take_varint(l, handle), size = take_varint(l, handle);
    Bytes block = part_of(l, file, offset, size), compression = part_of(l, file, offset + size, 1);
    uint32_t restarts = 0;
    if (block.size < sizeof restarts || !compression.size)
        return damaged(l);
    if (*compression.at)
        loader_fail(l, FR_UNSUPPORTED, "the index of the SavedModel's variables is compressed");
    memcpy(&restarts, block.at + block.size - sizeof restarts, sizeof restarts);
    return part_of(l, block, 0, block.size - ((uint64_t)restarts + 1) * sizeof restarts);
}

typedef struct Entry {
    char key[LONGEST_KEY]; /* each starts with a part of the one before */
    size_t key_size;
    Bytes value;
} Entry;

static bool next_entry(Loader *l, Bytes *block, Entry *entry) {
    if (!block->size || loader_failed(l))
        return false;
    uint64_t shared = take_varint(l, block), own = take_varint(l, block), value_size = take_varint(l, block);
    Bytes tail = take(l, block, own);
    entry->value = take(l, block, value_size);
    if (!tail.at || shared > entry->key_size || tail.size > LONGEST_KEY - shared)
        return damaged(l).at != NULL;
    memcpy(entry->key + shared, tail.at, tail.size);
    entry->key_size = shared + tail.size;
    return !loader_failed(l);
}

static void read_index(Loader *l, Bytes file) {
    Bytes footer = part_of(l, file, file.size - FOOTER_BYTES, FOOTER_BYTES);
    take_block(l, file, &footer); /* the metadata, which is empty */
    Bytes index = take_block(l, file, &footer);
    size_t unread = file.size;
    for (Entry handle = {0}; next_entry(l, &index, &handle);) {
        Bytes block = take_block(l, file, &handle.value);
        if (block.size > unread)
            damaged(l);
        unread -= block.size;
        for (Entry entry = {0}; next_entry(l, &block, &entry);) {
            const Bytes *value = pool_copy(&l->model->pool, &entry.value, sizeof entry.value);
            loader_stored(l, value && map_put(&l->checkpoint.entries, entry.key, entry.key_size, value));
        }
    }
}

static Buffer *map_beside(Loader *l, const char *suffix) {
    Text path = {0};
    Buffer *file = NULL;
    text_printf(&path, "%s/variables/variables.%s", l->checkpoint.folder, suffix);
    if (!loader_failed(l) && text_status(&path, l->error) == FR_OK)
        (void)model_files_open(l->checkpoint.files, path.chars, &file, l->error);
    text_free(&path);
    return file && loader_keep(l, file) ? file : NULL;
}

static void open_index(Loader *l) {
    if (!l->checkpoint.folder)
        loader_fail(l, FR_INVALID_MODEL, "this SavedModel has variables, so it must be loaded from its folder");
    const Buffer *file = map_beside(l, "index");
    if (file && tf_is_checkpoint_index(file))
        read_index(l, (Bytes){file->host, file->size});
    const Bytes *header = map_get(&l->checkpoint.entries, "", 0);
    l->checkpoint.shard_count = tf_integer_field(header ? *header : damaged(l), HEADER_SHARDS, l->error);
    if (header && tf_integer_field(*header, HEADER_BIG_ENDIAN, l->error))
        loader_fail(l, FR_UNSUPPORTED, "the SavedModel's variables are big-endian");
}

static Buffer *shard_numbered(Loader *l, int64_t number) {
    Buffer *shard = map_get(&l->checkpoint.shards, &number, sizeof number);
    Label suffix = label_printf("data-%05lld-of-%05lld", (long long)number, (long long)l->checkpoint.shard_count);
    if (!shard && (shard = map_beside(l, suffix.chars)))
        loader_stored(l, map_put(&l->checkpoint.shards, &number, sizeof number, shard));
    return shard;
}

Tensor tf_read_variable(Loader *l, const char *key) {
    if (!l->checkpoint.entries.count)
        open_index(l);
    const Bytes *entry = map_get_text(&l->checkpoint.entries, key);
    if (!entry || tf_field(*entry, ENTRY_SLICES, l->error).at) {
        loader_fail(l, entry ? FR_UNSUPPORTED : FR_INVALID_MODEL, "the variable '%s' is %s", key,
                    entry ? "saved in slices, which is not supported" : "not among the saved ones");
        return (Tensor){0};
    }
    Buffer *shard = shard_numbered(l, tf_integer_field(*entry, ENTRY_SHARD, l->error));
    if (!shard)
        return (Tensor){0};
    Bytes data =
        part_of(l, (Bytes){shard->host, shard->size}, (uint64_t)tf_integer_field(*entry, ENTRY_OFFSET, l->error),
                (uint64_t)tf_integer_field(*entry, ENTRY_SIZE, l->error));
    return tf_tensor_in_file(l, tf_integer_field(*entry, ENTRY_TYPE, l->error), tf_field(*entry, ENTRY_SHAPE, l->error),
                             shard, data);
}
