#include "base/os/library.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

Library *library_open(const char *file, Label *why) {
    Library *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        *why = label_printf("%s", dlerror());
    return library;
}

Library *library_open_matching(const char *root, const char *pattern) {
    if (!root || root[0] != '/')
        return NULL;
    Text path = {0};
    for (const char *at = root; *at; at++)
        text_printf(&path, strchr("*?[\\", *at) ? "\\%c" : "%c", *at);
    text_printf(&path, "/%s", pattern);
    glob_t found = {0};
    Label ignored;
    bool matches = !path.failed && glob(path.chars, 0, NULL, &found) == 0;
    Library *library = matches ? library_open(found.gl_pathv[0], &ignored) : NULL;
    globfree(&found);
    text_free(&path);
    return library;
}

const char *library_import(Library *library, const Import *imports, void *table) {
    for (const Import *import = imports; import->symbol; import++) {
        void *address = dlsym(library, import->symbol);
        if (!address)
            return import->symbol;
        memcpy((char *)table + import->offset, (const void *)&address, sizeof address);
    }
    return NULL;
}

bool library_folder(const void *address, Text *folder) {
    Dl_info holder;
    char path[PATH_MAX];
    if (!dladdr(address, &holder) || !realpath(holder.dli_fname, path))
        return false;
    text_printf(folder, "%.*s", (int)(strrchr(path, '/') - path), path);
    return !folder->failed;
}

const char *library_variable(const char *name) {
#ifdef __linux__
    return secure_getenv(name);
#else
    return issetugid() ? NULL : getenv(name);
#endif
}
