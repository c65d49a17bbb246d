#include "base/os/file.h"

#include <errno.h>
#include <string.h>

fr_status fail_system(fr_error *error, const char *verb, const char *path) {
    fr_status status = errno == ENOMEM ? FR_OUT_OF_MEMORY : FR_FILE_ERROR;
    return fail(error, status, "cannot %s '%s': %s", verb, path, strerror(errno));
}

size_t path_folder_length(const char *path) {
    size_t length = strlen(path);
    while (length && !strchr(PATH_SEPARATORS, path[length - 1]))
        length--;
#ifdef _WIN32
    if (!length && path[0] && path[1] == ':') /* C:name */
        return 2;
#endif
    return length;
}

const char *path_folder(Pool *pool, const char *path) {
    size_t length = path_folder_length(path);
    bool keeps_end = length <= 1 || path[length - 2] == ':' || path[length - 1] == ':'; /* a root */
    return length ? pool_text(pool, path, length - !keeps_end) : ".";
}
