/* Safetensors: the length of a JSON header, that header, and the tensors' bytes. */
#include "formats/nnef/files/tensor_file.h"
#include "formats/nnef/syntax/syntax.h"

#include <string.h>

typedef struct Entry {
    const Expr *description;
    Blob data; /* of all the file's tensors */
} Entry;

static fr_type type_of_dtype(const Expr *dtype) {
    static const struct {
        const char *name;
        fr_type type;
    } types[] = {
        {"BOOL", FR_BOOL}, {"U8", FR_U8},   {"I8", FR_I8},     {"U16", FR_U16},          {"I16", FR_I16},
        {"U32", FR_U32},   {"I32", FR_I32}, {"U64", FR_U64},   {"I64", FR_I64},          {"F16", FR_F16},
        {"F32", FR_F32},   {"F64", FR_F64}, {"BF16", FR_BF16}, {"F8_E4M3", FR_F8E4M3FN}, {"F8_E5M2", FR_F8E5M2}};
    for (int i = 0; dtype && dtype->kind == EXPR_STRING && i < COUNT_OF(types); i++)
        if (strcmp(types[i].name, dtype->text) == 0)
            return types[i].type;
    return FR_NO_TYPE;
}

fr_status safetensors_index(const char *name, Blob file, Pool *pool, Map *index, fr_error *error) {
    uint64_t length = UINT64_MAX;
    if (file.size >= sizeof length)
        memcpy(&length, blob_bytes(file), sizeof length);
    if (file.size < sizeof length || length > file.size - sizeof length)
        return fail(error, FR_INVALID_MODEL, "%s: it is no safetensors file, or a truncated one", name);
    Lexer lexer = lexer_open(name, blob_bytes(file) + sizeof length, (size_t)length, true, pool, error);
    const Expr *header = parse_json(&lexer);
    TRY(error->status);
    size_t start = sizeof length + (size_t)length;
    for (int i = 0; header->kind == EXPR_OBJECT && i < header->count; i++) {
        Entry entry = {header->parts[i], {file.buffer, file.offset + start, file.size - start}};
        const Entry *kept = pool_copy(pool, &entry, sizeof entry);
        if (!kept || !map_put_text(index, entry.description->label, kept))
            return fail_memory(error);
    }
    return FR_OK;
}

/* Their number, or -1 unless it is a short list of counts. */
static int read_counts(const Expr *list, int64_t *counts) {
    if (!list || list->kind != EXPR_ARRAY || list->count > FR_MAX_RANK)
        return -1;
    for (int i = 0; i < list->count; i++)
        if (list->parts[i]->kind != EXPR_INTEGER || (counts[i] = list->parts[i]->integer) < 0)
            return -1;
    return list->count;
}

fr_status safetensors_read(const void *entry, StoredTensor *stored, fr_error *error) {
    const Expr *description = ((const Entry *)entry)->description;
    Blob data = ((const Entry *)entry)->data;
    int64_t range[FR_MAX_RANK];
    fr_type type = type_of_dtype(expr_member(description, "dtype"));
    *stored = (StoredTensor){0};
    stored->rank = read_counts(expr_member(description, "shape"), stored->shape);
    if (!type)
        return fail(error, FR_UNSUPPORTED, "its safetensors type is not supported");
    if (stored->rank < 0 || read_counts(expr_member(description, "data_offsets"), range) != 2 || range[0] > range[1] ||
        (uint64_t)range[1] > data.size)
        return fail(error, FR_INVALID_MODEL, "its safetensors file is damaged or truncated");
    Blob bytes = {data.buffer, data.offset + (size_t)range[0], (size_t)(range[1] - range[0])};
    return tensor_from_blob(bytes, type, stored->rank, stored->shape, &stored->data, error);
}
