#include "base/os/library.h"

#include "base/os/native.h"

#include <string.h>

const char *library_import(Library *library, const Import *imports, void *table) {
    for (const Import *import = imports; import->symbol; import++) {
        void *address = native_symbol(library, import->symbol);
        if (!address)
            return import->symbol;
        memcpy((char *)table + import->offset, (const void *)&address, sizeof address);
    }
    return NULL;
}
