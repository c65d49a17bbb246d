#include "gpu/metal/objc.h"

#include "base/os/mutex.h"

#include <dlfcn.h>

#define FRAMEWORK(name) "/System/Library/Frameworks/" name ".framework/" name

static Objc loaded;
static fr_error outcome;
static Once once = ONCE_INITIALIZER;

static void *checked(void *found) {
    if (!found && outcome.status == FR_OK)
        error_format(&outcome, FR_DEVICE_UNAVAILABLE, "cannot load Metal (%s)", dlerror());
    return found;
}

static void *open_library(const char *path) {
    return checked(dlopen(path, RTLD_LAZY));
}

#define FIND(library, pointer, name) ((pointer) = (__typeof__(pointer))checked(dlsym(library, name)))

#define BIND_MESSAGE(name, selector_text, ...)                                                                         \
    loaded.name.send = (__typeof__(loaded.name.send))send;                                                             \
    loaded.name.selector = register_selector(selector_text);

static void load(void) {
    void *runtime = open_library("/usr/lib/libobjc.A.dylib"), *metal = open_library(FRAMEWORK("Metal"));
    open_library(FRAMEWORK("Foundation"));
    open_library(FRAMEWORK("CoreGraphics")); /* without it, a module with no window may get no default device */
    if (outcome.status != FR_OK)
        return;
    void (*send)(void);
    Object (*register_selector)(const char *), (*find_class)(const char *);
    if (!FIND(runtime, send, "objc_msgSend") || !FIND(runtime, register_selector, "sel_registerName") ||
        !FIND(runtime, find_class, "objc_getClass") || !FIND(runtime, loaded.push_pool, "objc_autoreleasePoolPush") ||
        !FIND(runtime, loaded.pop_pool, "objc_autoreleasePoolPop") ||
        !FIND(metal, loaded.default_device, "MTLCreateSystemDefaultDevice"))
        return;
    OBJC_MESSAGES(BIND_MESSAGE)
    loaded.string_class = find_class("NSString");
    loaded.options_class = find_class("MTLCompileOptions");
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
