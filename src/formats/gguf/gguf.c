/* GGUF, versions 2 and 3: a header of typed settings and of tensors' places, and then the tensors. */
#include "base/arithmetic.h"
#include "formats/families/checkpoint.h"
#include "formats/format.h"
#include "tensor/boxed.h"

#include <stdio.h>
#include <string.h>

enum { ARRAY = 9, DEFAULT_ALIGNMENT = 32, MOST_AXES = 4, MOST_PARTS = 1 << 10 };

static const fr_type setting_types[] = {FR_U8,  FR_I8,   FR_U16,    FR_I16,        FR_U32, FR_I32,
                                        FR_F32, FR_BOOL, FR_STRING, [10] = FR_U64, FR_I64, FR_F64};

static const BlockFormatId tensor_formats[] = {BLOCKS_F32,
                                               BLOCKS_F16,
                                               BLOCKS_Q4_0,
                                               BLOCKS_Q4_1,
                                               [6] = BLOCKS_Q5_0,
                                               BLOCKS_Q5_1,
                                               BLOCKS_Q8_0,
                                               [10] = BLOCKS_Q2_K,
                                               BLOCKS_Q3_K,
                                               BLOCKS_Q4_K,
                                               BLOCKS_Q5_K,
                                               BLOCKS_Q6_K,
                                               [16] = BLOCKS_IQ2_XXS,
                                               BLOCKS_IQ2_XS,
                                               BLOCKS_IQ3_XXS,
                                               BLOCKS_IQ1_S,
                                               BLOCKS_IQ4_NL,
                                               BLOCKS_IQ3_S,
                                               BLOCKS_IQ2_S,
                                               BLOCKS_IQ4_XS,
                                               [29] = BLOCKS_IQ1_M,
                                               BLOCKS_BF16,
                                               [34] = BLOCKS_TQ1_0,
                                               BLOCKS_TQ2_0,
                                               [39] = BLOCKS_MXFP4,
                                               BLOCKS_NVFP4,
                                               BLOCKS_Q1_0,
                                               BLOCKS_Q2_0};

/* A failure sticks, and what is read after it is zero. */
typedef struct Reader {
    Checkpoint *checkpoint;
    Blob rest;
    fr_error *error;
} Reader;

static bool has_room(Reader *r, uint64_t count, size_t size) {
    if (!r->error->status && count > r->rest.size / size)
        error_format(r->error, FR_INVALID_MODEL, "the file is cut short, or its header is damaged: download it again");
    return !r->error->status;
}

static uint64_t read_number(Reader *r, size_t size) {
    uint64_t number = 0;
    if (has_room(r, 1, size)) {
        memcpy(&number, blob_bytes(r->rest), size);
        blob_skip(&r->rest, size);
    }
    return number;
}

static const char *read_text(Reader *r, size_t *length) {
    uint64_t stated = read_number(r, 8);
    const char *text = (const char *)blob_bytes(r->rest);
    blob_skip(&r->rest, *length = has_room(r, stated, 1) ? (size_t)stated : 0);
    return text;
}

static fr_status read_elements(Reader *r, Tensor *value) {
    Pool *pool = &r->checkpoint->pool;
    size_t count = (size_t)tensor_count(value), size = type_size(value->type), length;
    if (!(value->data = pool_zeroed(pool, count + 1, size)))
        return fail_memory(r->error);
    for (size_t i = 0; i < count && !r->error->status; i++) {
        const char *text = value->type == FR_STRING ? read_text(r, &length) : NULL;
        uint64_t bits = text ? 0 : read_number(r, size);
        bits = value->type == FR_BOOL ? bits != 0 : bits;
        if (!text)
            memcpy((char *)value->data + i * size, &bits, size);
        else if (!(((const String **)value->data)[i] = string_new(pool, text, length)))
            return fail_memory(r->error);
    }
    return r->error->status;
}

static fr_status read_setting(Reader *r, bool keeps) {
    size_t length;
    Setting setting = {read_text(r, &length), .is_listed = true};
    uint64_t kind = read_number(r, 4);
    bool is_array = kind == ARRAY;
    kind = is_array ? read_number(r, 4) : kind;
    uint64_t count = is_array ? read_number(r, 8) : 1;
    TRY(r->error->status);
    fr_type type = kind < (uint64_t)COUNT_OF(setting_types) ? setting_types[kind] : FR_NO_TYPE;
    if (!type)
        return fail(r->error, FR_UNSUPPORTED, "setting '%.*s' has a type that is not supported",
                    (int)min_i64((int64_t)length, 100), setting.name);
    if (!has_room(r, count, type == FR_STRING ? 8 : type_size(type)))
        return r->error->status;
    setting.value = tensor_over(type, is_array, (int64_t[]){(int64_t)count}, NULL);
    TRY(read_elements(r, &setting.value));
    bool places_tensors = length == strlen("general.alignment") && !memcmp(setting.name, "general.alignment", length);
    return keeps || places_tensors ? checkpoint_add_setting(r->checkpoint, setting, length, r->error) : FR_OK;
}

/* Without `data`, it only passes over the entry. */
static fr_status read_tensor(Reader *r, const Blob *data, size_t *unclaimed) {
    size_t length;
    Weight weight = {.name = read_text(r, &length)};
    int shown = (int)min_i64((int64_t)length, 100);
    uint64_t rank = read_number(r, 4);
    if (rank > MOST_AXES)
        return fail(r->error, FR_INVALID_MODEL, "tensor '%.*s' has more than %d axes", shown, weight.name, MOST_AXES);
    weight.rank = (int)rank;
    for (int axis = weight.rank - 1; axis >= 0; axis--)
        weight.shape[axis] = (int64_t)read_number(r, 8);
    uint64_t type = read_number(r, 4), offset = read_number(r, 8);
    if (r->error->status || !data)
        return r->error->status;
    if (type >= (uint64_t)COUNT_OF(tensor_formats) || !(weight.format = tensor_formats[type]))
        return fail(r->error, FR_UNSUPPORTED, "tensor '%.*s' has ggml's type %u, which is not supported", shown,
                    weight.name, (unsigned)type);
    weight.bytes = *data;
    blob_skip(&weight.bytes, offset < data->size ? (size_t)offset : data->size);
    return checkpoint_add_weight(r->checkpoint, weight, length, unclaimed, r->error);
}

static int64_t whole_setting(const Checkpoint *c, const char *name, int64_t otherwise) {
    const Tensor *setting = checkpoint_setting(c, name);
    return !setting ? otherwise : !setting->rank && type_is_integer(setting->type) ? tensor_integer(setting, 0) : -1;
}

static fr_status read_file(Checkpoint *c, Buffer *bytes, bool is_first, fr_error *error) {
    Reader r = {c, blob_of(bytes), error};
    uint64_t magic = read_number(&r, 4), version = read_number(&r, 4), tensors = read_number(&r, 8),
             settings = read_number(&r, 8);
    TRY(error->status);
    if (memcmp(&magic, "GGUF", 4) != 0)
        return fail(error, FR_INVALID_MODEL, "it is not a GGUF file");
    if (version != 2 && version != 3)
        return fail(error, FR_UNSUPPORTED,
                    version > UINT16_MAX ? "big-endian GGUF files are not supported"
                                         : "only versions 2 and 3 of GGUF are supported");
    if (tensors > MOST_WEIGHTS || settings > MOST_SETTINGS)
        return fail(error, FR_LIMIT_EXCEEDED, "it has more than %d tensors or %d settings", MOST_WEIGHTS,
                    MOST_SETTINGS);
    if (!is_first && !map_put_text(&c->settings_by_name, "general.alignment", NULL))
        return fail_memory(error);
    for (uint64_t i = 0; i < settings; i++)
        TRY(read_setting(&r, is_first));
    Reader entries = r;
    for (uint64_t i = 0; i < tensors; i++)
        TRY(read_tensor(&r, NULL, NULL));
    int64_t alignment = whole_setting(c, "general.alignment", DEFAULT_ALIGNMENT);
    if (alignment <= 0 || alignment > INT32_MAX || (alignment & (alignment - 1)))
        return fail(error, FR_INVALID_MODEL, "its alignment is not a power of two");
    blob_skip(&r.rest, (size_t)min_i64(round_up((int64_t)r.rest.offset, alignment) - (int64_t)r.rest.offset,
                                       (int64_t)r.rest.size));
    size_t unclaimed = r.rest.size;
    for (uint64_t i = 0; i < tensors; i++)
        TRY(read_tensor(&entries, &r.rest, &unclaimed));
    return FR_OK;
}

static fr_status read_part(Checkpoint *c, const LoadRequest *request, int part, fr_error *error) {
    char *path = pool_text(&c->pool, request->path, strlen(request->path)), digits[16];
    Buffer *bytes = NULL;
    if (!path)
        return fail_memory(error);
    (void)snprintf(digits, sizeof digits, "%05d", part);
    memcpy(path + strlen(path) - strlen("00001-of-00002.gguf"), digits, strlen("00001"));
    fr_status status = model_files_open(request->files, path, &bytes, error);
    if (status == FR_OK)
        status = read_file(c, bytes, part == 1, error);
    buffer_release(bytes);
    return status ? error_context(error, "part %d", part) : FR_OK;
}

/* Any part stands for the whole. */
static fr_status read_parts(Checkpoint *c, const LoadRequest *request, fr_error *error) {
    int count = request->path ? name_part(request->path, ".gguf").count : 0;
    if (count > MOST_PARTS)
        return fail(error, FR_LIMIT_EXCEEDED, "it has more than %d parts", MOST_PARTS);
    TRY(count > 1 ? read_part(c, request, 1, error) : read_file(c, request->bytes, true, error));
    int64_t stated = max_i64(whole_setting(c, "split.count", 1), 1);
    if (stated != max_i64(count, 1))
        return fail(error, FR_INVALID_MODEL,
                    "the model has %lld parts, which must lie together under names that end like -00001-of-%05lld.gguf",
                    (long long)stated, (long long)stated);
    for (int part = 2; part <= count; part++)
        TRY(read_part(c, request, part, error));
    return FR_OK;
}

static bool recognises(const LoadRequest *request) {
    return request->bytes && blob_starts_with(blob_of(request->bytes), "GGUF");
}

static fr_status open_model(const LoadRequest *request, Source **source, fr_error *error) {
    Checkpoint *c;
    error_clear(error);
    TRY(checkpoint_check_request(request, error));
    TRY(checkpoint_new(IN_GGUF, request->path, &c, error));
    return checkpoint_finish(c, read_parts(c, request, error), source, error);
}

const Format gguf_format = {.name = "gguf", .recognises = recognises, .open = open_model};
