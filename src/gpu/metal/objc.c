#include "gpu/metal/objc.h"

#include "base/os/library.h"
#include "base/os/mutex.h"

#define RUNTIME "/usr/lib/libobjc.A.dylib"
#define FRAMEWORK(name) "/System/Library/Frameworks/" name ".framework/" name

static Objc loaded;
static fr_error outcome;
static Once once = ONCE_INITIALIZER;

/* What only loading needs. */
typedef struct Runtime {
    void (*objc_msgSend)(void);
    Object (*sel_registerName)(const char *name), (*objc_getClass)(const char *name);
} Runtime;

static fr_status import(const char *path, const Import *imports, void *table, fr_error *error) {
    Label why;
    Library *library = library_open(path, &why);
    if (!library)
        return fail(error, FR_DEVICE_UNAVAILABLE, "cannot load Metal (%s)", why.chars);
    const char *missing = library_import(library, imports, table);
    return missing ? fail(error, FR_DEVICE_UNAVAILABLE, "cannot load Metal (%s lacks %s)", path, missing) : FR_OK;
}

#define BIND_MESSAGE(name, selector_text, ...)                                                                         \
    loaded.name.send = (__typeof__(loaded.name.send))runtime.objc_msgSend;                                             \
    loaded.name.selector = runtime.sel_registerName(selector_text);

static fr_status load_libraries(fr_error *error) {
    static const Import messages[] = {IMPORT(Runtime, objc_msgSend) IMPORT(Runtime, sel_registerName)
                                          IMPORT(Runtime, objc_getClass){0}};
    static const Import pools[] = {{"objc_autoreleasePoolPush", offsetof(Objc, push_pool)},
                                   {"objc_autoreleasePoolPop", offsetof(Objc, pop_pool)},
                                   {0}};
    static const Import metal[] = {{"MTLCreateSystemDefaultDevice", offsetof(Objc, default_device)}, {0}};
    static const Import nothing[] = {{0}};
    Runtime runtime;
    TRY(import(RUNTIME, messages, &runtime, error));
    TRY(import(RUNTIME, pools, &loaded, error));
    TRY(import(FRAMEWORK("Metal"), metal, &loaded, error));
    TRY(import(FRAMEWORK("Foundation"), nothing, NULL, error));
    /* Without it, a program with no window may get no default device. */
    TRY(import(FRAMEWORK("CoreGraphics"), nothing, NULL, error));
    OBJC_MESSAGES(BIND_MESSAGE)
    loaded.string_class = runtime.objc_getClass("NSString");
    loaded.options_class = runtime.objc_getClass("MTLCompileOptions");
    return FR_OK;
}

static void load(void) {
    (void)load_libraries(&outcome);
}

fr_status objc_open(const Objc **objc, fr_error *error) {
    run_once(&once, load);
    *objc = &loaded;
    if (outcome.status != FR_OK)
        *error = outcome;
    return outcome.status;
}

fr_status objc_fail(const Objc *objc, Object cause, const char *what, fr_error *error) {
    const char *text = SEND(objc, SEND(objc, cause, description), chars);
    return fail(error, FR_DEVICE_FAILURE, "%s: %s", what, text ? text : "Metal gave no reason");
}
