#include "base/os/library.h"

#include "base/os/native.h"

#include <dlfcn.h>
#include <glob.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#ifdef __linux__
#include <sys/auxv.h>
#endif

Library *library_open(const char *file, Label *why) {
    Library *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        *why = label_printf("%s", dlerror());
    return library;
}

Library *library_open_matching(const char *root, const char *pattern) {
    if (root[0] != '/')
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

void *native_symbol(Library *library, const char *name) {
    return dlsym(library, name);
}

bool library_folder(const void *address, Text *folder) {
    Dl_info holder;
    char path[PATH_MAX];
    if (!dladdr(address, &holder) || !realpath(holder.dli_fname, path))
        return false;
    text_printf(folder, "%.*s", (int)(strrchr(path, '/') - path), path);
    return !folder->failed;
}

static bool has_more_rights_than_its_user(void) {
#ifdef __linux__
    return getauxval(AT_SECURE);
#else
    return getuid() != geteuid() || getgid() != getegid();
#endif
}

bool library_variable(const char *name, Text *value) {
    const char *found = has_more_rights_than_its_user() ? NULL : getenv(name);
    if (found)
        text_add(value, found);
    return found && *found && !value->failed;
}
