#include "base/os/file.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

fr_status fail_system(fr_error *error, const char *verb, const char *path) {
    fr_status status = errno == ENOMEM ? FR_OUT_OF_MEMORY : FR_FILE_ERROR;
    return fail(error, status, "cannot %s '%s': %s", verb, path, strerror(errno));
}

bool file_is_folder(const char *path) {
    struct stat facts;
    return !stat(path, &facts) && S_ISDIR(facts.st_mode);
}

bool folder_has(const char *folder, const char *name) {
    char path[PATH_MAX];
    return snprintf(path, sizeof path, "%s/%s", folder, name) < PATH_MAX && access(path, F_OK) == 0;
}

bool folder_visit(const char *folder, bool (*visit)(void *context, const char *name), void *context) {
    DIR *listing = opendir(folder);
    bool goes_on = true;
    for (const struct dirent *entry; listing && goes_on && (entry = readdir(listing));)
        goes_on = !strcmp(entry->d_name, ".") || !strcmp(entry->d_name, "..") || visit(context, entry->d_name);
    if (listing)
        closedir(listing);
    return goes_on;
}
