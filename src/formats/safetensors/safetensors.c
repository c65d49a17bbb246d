/* A folder as transformers saves it: config.json, and the weights in one or more safetensors files. Each of those is a
 * length, a JSON header of tensors' places, and the tensors. */
#include "base/arithmetic.h"
#include "base/os/file.h"
#include "formats/families/checkpoint.h"
#include "formats/format.h"
#include "tensor/boxed.h"

#include <jansson.h>
#include <string.h>

enum { LARGEST_JSON = 100 << 20, DEEPEST_SETTING = 6, LENGTH_BYTES = 8 };

#define SINGLE_FILE "model.safetensors"
#define INDEX_FILE "model.safetensors.index.json"

FILE *jansson_stdin; /* see CMakeLists.txt */

typedef struct Folder {
    Checkpoint *checkpoint;
    ModelFiles *files;
    const char *path;
    fr_error *error;
} Folder;

static fr_status open_file(const Folder *f, const char *name, Buffer **bytes) {
    const char *path = path_join(&f->checkpoint->pool, f->path, name, strlen(name));
    return path ? model_files_open(f->files, path, bytes, f->error) : fail_memory(f->error);
}

static Blob without_mark(Blob text) {
    blob_skip(&text, blob_starts_with(text, "\xEF\xBB\xBF") ? 3 : 0);
    return text;
}

/* Jansson reports a failed allocation as bad syntax, or not at all. */
static _Thread_local bool ran_out;

static void *allocate(size_t size) {
    void *memory = memory_zeroed(size, 1);
    ran_out |= !memory;
    return memory;
}

static fr_status parse(Blob text, size_t flags, json_t **root, fr_error *error) {
    json_error_t why;
    if (text.size > LARGEST_JSON)
        return fail(error, FR_LIMIT_EXCEEDED, "its JSON is longer than %d bytes", LARGEST_JSON);
    json_set_alloc_funcs(allocate, memory_free);
    ran_out = false;
    json_t *parsed = json_loadb(text.size ? (const char *)blob_bytes(text) : "", text.size, flags, &why);
    if (ran_out) {
        json_decref(parsed);
        return fail_memory(error);
    }
    return (*root = parsed) ? FR_OK
                            : fail(error, FR_INVALID_MODEL, "its JSON is damaged, at line %d: %s", why.line, why.text);
}

/* Gives the file's JSON to `read`. */
static fr_status read_json(const Folder *f, const char *name, fr_status (*read)(const Folder *, json_t *)) {
    Buffer *bytes = NULL;
    json_t *root = NULL;
    TRY(open_file(f, name, &bytes));
    fr_status status = parse(without_mark(blob_of(bytes)), JSON_DECODE_INT_AS_REAL, &root, f->error);
    buffer_release(bytes);
    if (status == FR_OK)
        status = read(f, root);
    else
        status = error_context(f->error, "%s", name);
    json_decref(root);
    return status;
}

/* ---- Settings ---- */

/* An array of anything but numbers or texts is left out. */
static fr_status add_leaf(const Folder *f, const char *name, json_t *leaf) {
    Pool *pool = &f->checkpoint->pool;
    int64_t count = json_is_array(leaf) ? (int64_t)json_array_size(leaf) : !json_is_null(leaf);
    bool has_texts = json_is_string(json_is_array(leaf) ? json_array_get(leaf, 0) : leaf);
    Tensor value = tensor_over(has_texts ? FR_STRING : FR_F64, json_is_array(leaf) || !count, &count,
                               pool_zeroed(pool, (size_t)count + 1, sizeof(double)));
    for (int64_t i = 0; value.data && i < count; i++) {
        json_t *item = json_is_array(leaf) ? json_array_get(leaf, (size_t)i) : leaf;
        if (has_texts ? !json_is_string(item) : !json_is_number(item) && !json_is_boolean(item))
            return FR_OK;
        if (!has_texts)
            ((double *)value.data)[i] = json_is_true(item) ? 1 : json_number_value(item);
        else if (!(((const String **)value.data)[i] =
                       string_new(pool, json_string_value(item), json_string_length(item))))
            return fail_memory(f->error);
    }
    return value.data ? checkpoint_add_setting(f->checkpoint, (Setting){name, value, false}, strlen(name), f->error)
                      : fail_memory(f->error);
}

/* By their paths, such as "rope_scaling.factor". A classifier's labels are many, and of no use here. */
static fr_status add_settings(const Folder *f, const char *prefix, json_t *object, int depth) {
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        Label name = label_printf("%s%s%s", prefix, key, json_is_object(value) ? "." : "");
        if (!json_is_object(value))
            TRY(add_leaf(f, name.chars, value));
        else if (depth < DEEPEST_SETTING && strcmp(key, "id2label") != 0 && strcmp(key, "label2id") != 0)
            TRY(add_settings(f, name.chars, value, depth + 1));
    }
    return FR_OK;
}

static fr_status read_config(const Folder *f, json_t *root) {
    return add_settings(f, "", root, 0);
}

/* What turns text into tokens, as properties under the files' names. */
static fr_status add_text_files(const Folder *f) {
    static const char *const names[] = {"config.json",           "generation_config.json",  "tokenizer.json",
                                        "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
                                        "chat_template.json"};
    for (int i = 0; i < COUNT_OF(names); i++) {
        Buffer *bytes = NULL;
        if (!model_files_have(f->files, f->path, names[i]))
            continue;
        TRY(open_file(f, names[i], &bytes));
        Blob text = without_mark(blob_of(bytes));
        fr_status status =
            text.size > LARGEST_JSON
                ? fail(f->error, FR_LIMIT_EXCEEDED, "%s is longer than %d bytes", names[i], LARGEST_JSON)
                : checkpoint_add_text(f->checkpoint, names[i], text.size ? (const char *)blob_bytes(text) : "",
                                      text.size, true, f->error);
        buffer_release(bytes);
        TRY(status);
    }
    return FR_OK;
}

/* ---- Tensors ---- */

static bool read_type(const char *name, Weight *weight) {
    static const struct {
        const char *name;
        fr_type type;
        BlockFormatId format;
    } types[] = {{"F32", FR_F32, BLOCKS_F32},
                 {"F16", FR_F16, BLOCKS_F16},
                 {"BF16", FR_BF16, BLOCKS_BF16},
                 {"F64", FR_F64, 0},
                 {"F8_E4M3", FR_F8E4M3FN, 0},
                 {"F8_E5M2", FR_F8E5M2, 0},
                 {"F8_E8M0", FR_F8E8M0, 0},
                 {"BOOL", FR_BOOL, 0},
                 {"U8", FR_U8, 0},
                 {"I8", FR_I8, 0},
                 {"I16", FR_I16, 0},
                 {"U16", FR_U16, 0},
                 {"I32", FR_I32, 0},
                 {"U32", FR_U32, 0},
                 {"I64", FR_I64, 0},
                 {"U64", FR_U64, 0}};
    for (int i = 0; name && i < COUNT_OF(types); i++) {
        if (strcmp(name, types[i].name) == 0) {
            weight->type = types[i].type;
            weight->format = types[i].format;
        }
    }
    return weight->type;
}

static fr_status add_tensor(const Folder *f, const char *name, json_t *entry, Blob data, size_t *unclaimed) {
    Weight weight = {.name = name, .bytes = data};
    json_t *shape = json_object_get(entry, "shape"), *offsets = json_object_get(entry, "data_offsets");
    json_t *from = json_array_get(offsets, 0), *to = json_array_get(offsets, 1);
    const json_int_t first = json_integer_value(from), end = json_integer_value(to);
    if (json_array_size(offsets) != 2 || !json_is_integer(from) || !json_is_integer(to) || first < 0 || end < first ||
        !json_is_array(shape) || json_array_size(shape) > MOST_WEIGHT_AXES)
        return fail(f->error, FR_INVALID_MODEL, "tensor '%s' has no sound place and shape", name);
    if (!read_type(json_string_value(json_object_get(entry, "dtype")), &weight))
        return fail(f->error, FR_UNSUPPORTED, "tensor '%s' has a type that is not supported", name);
    for (json_t *extent; (extent = json_array_get(shape, (size_t)weight.rank));)
        weight.shape[weight.rank++] = json_is_integer(extent) ? json_integer_value(extent) : -1;
    blob_skip(&weight.bytes, (size_t)min_i64(first, (int64_t)data.size));
    size_t before = *unclaimed;
    TRY(checkpoint_add_weight(f->checkpoint, weight, strlen(name), unclaimed, f->error));
    return before - *unclaimed == (uint64_t)(end - first)
               ? FR_OK
               : fail(f->error, FR_INVALID_MODEL, "the bytes of tensor '%s' do not suit its shape", name);
}

static fr_status add_tensors(const Folder *f, Blob data) {
    uint64_t length = UINT64_MAX;
    if (data.size >= LENGTH_BYTES) {
        memcpy(&length, blob_bytes(data), LENGTH_BYTES);
        blob_skip(&data, LENGTH_BYTES);
    }
    if (length > data.size)
        return fail(f->error, FR_INVALID_MODEL, "the file is cut short, or its header is damaged: download it again");
    json_t *header, *entry;
    TRY(parse((Blob){data.buffer, data.offset, (size_t)length}, JSON_REJECT_DUPLICATES, &header, f->error));
    blob_skip(&data, (size_t)length);
    const char *name;
    size_t unclaimed = data.size;
    fr_status status = FR_OK;
    json_object_foreach(header, name, entry) {
        if (status == FR_OK && strcmp(name, "__metadata__") != 0)
            status = add_tensor(f, name, entry, data, &unclaimed);
    }
    json_decref(header);
    return status;
}

static fr_status read_shard(const Folder *f, const char *name) {
    Buffer *bytes = NULL;
    if (!name || strpbrk(name, "/\\"))
        return fail(f->error, FR_INVALID_MODEL, INDEX_FILE " must name files in its own folder");
    TRY(open_file(f, name, &bytes));
    fr_status status = add_tensors(f, blob_of(bytes));
    buffer_release(bytes);
    return status ? error_context(f->error, "%s", name) : FR_OK;
}

static fr_status read_index(const Folder *f, json_t *root) {
    Map done = {0};
    const char *tensor;
    json_t *file;
    fr_status status = FR_OK;
    json_object_foreach(json_object_get(root, "weight_map"), tensor, file) {
        const char *name = json_string_value(file);
        if (status == FR_OK && !(name && map_get_text(&done, name)) && !(status = read_shard(f, name)) &&
            !map_put_text(&done, name, file))
            status = fail_memory(f->error);
    }
    map_free(&done);
    return status;
}

static bool has_pickle(const ModelFiles *files, const char *folder) {
    return model_files_have(files, folder, "pytorch_model.bin") ||
           model_files_have(files, folder, "pytorch_model.bin.index.json");
}

static fr_status read_folder(const Folder *f) {
    bool is_single = model_files_have(f->files, f->path, SINGLE_FILE),
         has_index = model_files_have(f->files, f->path, INDEX_FILE);
    if (!model_files_have(f->files, f->path, "config.json") ||
        !(is_single || has_index || has_pickle(f->files, f->path)))
        return fail(f->error, FR_INVALID_MODEL,
                    "safetensors hold weights alone. They must lie beside their config.json, as " SINGLE_FILE
                    " or with " INDEX_FILE);
    if (!is_single && !has_index)
        return fail(f->error, FR_UNSUPPORTED,
                    "its weights are a pickle, which can run any code. If you trust it, convert it with transformers: "
                    "AutoModelForCausalLM.from_pretrained(FOLDER).save_pretrained(NEW_FOLDER), or export it to ONNX");
    TRY(read_json(f, "config.json", read_config));
    TRY(is_single ? read_shard(f, SINGLE_FILE) : read_json(f, INDEX_FILE, read_index));
    return add_text_files(f);
}

/* One of the folder's files stands for it too. */
static bool recognises(const LoadRequest *request) {
    if (!request->path)
        return false;
    if (request->bytes)
        return !request->is_searching &&
               (name_ends_with(request->path, ".safetensors") || name_ends_with(request->path, INDEX_FILE));
    return model_files_have(request->files, request->path, "config.json") &&
           (model_files_have(request->files, request->path, SINGLE_FILE) ||
            model_files_have(request->files, request->path, INDEX_FILE) || has_pickle(request->files, request->path));
}

static fr_status open_model(const LoadRequest *request, Source **source, fr_error *error) {
    Folder f = {NULL, request->files, request->path, error};
    TRY(checkpoint_check_request(request, error));
    TRY(checkpoint_new(IN_TRANSFORMERS, request->path, &f.checkpoint, error));
    if (request->bytes)
        f.path = path_folder(&f.checkpoint->pool, request->path);
    return checkpoint_finish(f.checkpoint, f.path ? read_folder(&f) : fail_memory(error), source, error);
}

const Format safetensors_format = {
    .name = "safetensors", .recognises = recognises, .open = open_model, .gives_way = true};
