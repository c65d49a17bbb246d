/* Tensors stored in files beside the model. */
#include "base/os/file.h"
#include "formats/model_files.h"
#include "formats/onnx/model.h"

#include <string.h>

enum { TENSOR_EXTERNAL_DATA = 13, ENTRY_KEY = 1, ENTRY_VALUE };

/* Judged by its text alone: a download cache links each file of a model to a blob in another folder. */
static bool stays_in_folder(const char *location) {
    if (strchr("/\\", location[0]) || location[1] == ':')
        return false;
    for (const char *part = location; *part; part += strspn(part, "/\\")) {
        size_t length = strcspn(part, "/\\");
        if (length == 2 && strncmp(part, "..", 2) == 0)
            return false;
        part += length;
    }
    return true;
}

static fr_status map_data_file(OnnxModel *model, const char *location, Buffer **file, fr_error *error) {
    if ((*file = map_get_text(&model->data_files, location)))
        return FR_OK;
    if (!model->path)
        return fail(error, FR_UNSUPPORTED, "its data is in the file '%s', so the model must be loaded by its path",
                    location);
    if (!stays_in_folder(location))
        return fail(error, FR_INVALID_MODEL, "its external data '%s' is not inside the model's folder", location);
    Text path = {0};
    text_printf(&path, "%.*s%s", (int)path_folder_length(model->path), model->path, location);
    fr_status status = text_status(&path, error);
    if (status == FR_OK)
        status = model_files_open(model->files, text_view(&path), file, error);
    text_free(&path);
    TRY(status);
    TRY(onnx_keep_buffer(model, *file, error));
    return map_put_text(&model->data_files, location, *file) ? FR_OK : fail_memory(error);
}

static fr_status read_size(const char *text, uint64_t *size, fr_error *error) {
    size_t digits = strspn(text, "0123456789");
    if (digits == 0 || digits > 18 || text[digits])
        return fail(error, FR_INVALID_MODEL, "'%s' is not an offset or length of external data", text);
    for (*size = 0; *text; text++)
        *size = *size * 10 + (uint64_t)(*text - '0');
    return FR_OK;
}

fr_status onnx_external_data(OnnxModel *model, Bytes tensor, size_t size, Buffer **file, size_t *offset,
                             fr_error *error) {
    const char *location = "";
    uint64_t start = 0, length = size;
    for (ProtoReader entries = proto_open(tensor, error); proto_find(&entries, TENSOR_EXTERNAL_DATA);) {
        Bytes key = {0};
        const char *value = "";
        for (ProtoReader r = proto_open(proto_bytes(&entries), error); proto_next(&r);) {
            if (r.number == ENTRY_KEY)
                key = proto_bytes(&r);
            else if (r.number == ENTRY_VALUE)
                value = proto_text(&r, &model->pool);
        }
        if (bytes_are(key, "location"))
            location = value;
        else if (bytes_are(key, "offset") || bytes_are(key, "length"))
            TRY(read_size(value, bytes_are(key, "offset") ? &start : &length, error));
    }
    TRY(error->status);
    if (!*location)
        return fail(error, FR_INVALID_MODEL, "its external data has no location");
    if (length != size && length != 0)
        return fail(error, FR_INVALID_MODEL, "its external data has %llu bytes, but its shape needs %zu",
                    (unsigned long long)length, size);
    TRY(map_data_file(model, location, file, error));
    if (start > (*file)->size || size > (*file)->size - start)
        return fail(error, FR_INVALID_MODEL, "the file '%s' is truncated: it has %zu bytes, and the data ends at %llu",
                    location, (*file)->size, (unsigned long long)(start + size));
    *offset = (size_t)start;
    return FR_OK;
}
