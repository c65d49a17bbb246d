/* Message dispatch, reference counts and autorelease pools. */
#include "metal/double/objects.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))

enum { MAGIC = 0x0b1ec7, MOST_AUTORELEASED = 256 };

DoubleSettings double_settings;
DoubleCounts counted;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static Object *last_made;

static _Thread_local struct {
    Object *objects[MOST_AUTORELEASED];
    int count, depth;
} pool;

void misuse(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("the Metal double was misused: ", stderr);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    abort();
}

DoubleCounts double_counts(void) {
    return counted;
}

__attribute__((destructor)) static void check_for_leaks(void) {
    for (const Object *object = last_made; object; object = object->next_made)
        EXPECT_THAT(!object->references, "an object of kind %d leaked", object->kind);
}

Object *object_new(Kind kind, Object *owner) {
    Object *object = calloc(1, sizeof *object);
    EXPECT_THAT(object, "out of memory");
    pthread_mutex_lock(&lock);
    *object = (Object){MAGIC, kind, 1, owner ? object_retain(owner) : NULL, .next_made = last_made};
    last_made = object;
    counted.live_objects++;
    pthread_mutex_unlock(&lock);
    return object;
}

Object *object_checked(Object *object, Kind kind) {
    EXPECT_THAT(object && object->magic == MAGIC, "%p is no object", (void *)object);
    EXPECT_THAT(object->references > 0, "an object of kind %d was used after its last release", object->kind);
    EXPECT_THAT(kind == ANY || object->kind == kind, "expected an object of kind %d, found %d", kind, object->kind);
    return object;
}

Object *object_retain(Object *object) {
    pthread_mutex_lock(&lock);
    object_checked(object, ANY)->references++;
    pthread_mutex_unlock(&lock);
    return object;
}

static void destroy(Object *object) {
    EXPECT_THAT(!object->is_encoding, "an encoder was released before endEncoding");
    counted.live_objects--;
    free(object->bytes);
    kernel_free(object->kernel);
    dispatches_free(object->dispatches);
    if (object->owner)
        object_release(object->owner);
}

void object_release(Object *object) {
    pthread_mutex_lock(&lock);
    if (--object_checked(object, ANY)->references == 0)
        destroy(object);
    pthread_mutex_unlock(&lock);
}

Object *autoreleased(Object *object) {
    EXPECT_THAT(pool.depth, "an object of kind %d was autoreleased with no pool in place", object->kind);
    EXPECT_THAT(pool.count < MOST_AUTORELEASED, "an autorelease pool keeps growing");
    return pool.objects[pool.count++] = object;
}

Object *autoreleased_string(const char *text) {
    Object *string = object_new(STRING, NULL);
    string->bytes = strdup(text);
    return autoreleased(string);
}

Object *autoreleased_error(const char *text) {
    return autoreleased(object_new(ERROR, autoreleased_string(text)));
}

/* A token tells the pool's depth and its first object. */
EXPORTED void *objc_autoreleasePoolPush(void) {
    return (void *)(intptr_t)(++pool.depth * MOST_AUTORELEASED + pool.count);
}

EXPORTED void objc_autoreleasePoolPop(void *token) {
    EXPECT_THAT((intptr_t)token / MOST_AUTORELEASED == pool.depth--, "autorelease pools were popped out of order");
    while (pool.count > (intptr_t)token % MOST_AUTORELEASED)
        object_release(pool.objects[--pool.count]);
}

static Object *string_with(Object *self, const char *selector, const char *text) {
    return autoreleased_string(text);
}

static void *own_bytes(Object *self) {
    return self->bytes;
}

static Object *own_text(Object *self) {
    return self->owner;
}

static signed char responds_to(Object *self, const char *selector, const char *asked);

static const Method foundation_methods[] = {
    METHOD(ANY, "retain", "Object: ", object_retain),
    METHOD(ANY, "release", "void: ", object_release),
    METHOD(ANY, "respondsToSelector:", "BOOL: Object", responds_to),
    METHOD(STRING_CLASS, "stringWithUTF8String:", "Object: const char *", string_with),
    METHOD(STRING, "UTF8String", "const char *: ", own_bytes),
    METHOD(ERROR, "localizedDescription", "Object: ", own_text),
    {0},
};

/* A NULL receiver stands for any. */
static const Method *find_method(const Object *receiver, const char *selector) {
    static const Method *const tables[] = {foundation_methods, device_methods, command_methods, NULL};
    if (receiver && double_settings.is_before_macos_15 && strncmp(selector, "setMath", strlen("setMath")) == 0)
        return NULL;
    for (const Method *const *table = tables; *table; table++)
        for (const Method *method = *table; method->selector; method++)
            if ((!receiver || method->receiver == ANY || method->receiver == receiver->kind) &&
                strcmp(method->selector, selector) == 0)
                return method;
    return NULL;
}

static signed char responds_to(Object *self, const char *selector, const char *asked) {
    return find_method(self, asked) ? 1 : 0;
}

const char *double_signature(const char *selector) {
    const Method *method = find_method(NULL, selector);
    return method ? method->signature : NULL;
}

EXPORTED const char *sel_registerName(const char *name) {
    const Method *method = find_method(NULL, name);
    EXPECT_THAT(method, "there is no selector %s", name);
    return method->selector;
}

EXPORTED Object *objc_getClass(const char *name) {
    static Object strings = {MAGIC, STRING_CLASS, .references = 1}, options = {MAGIC, OPTIONS_CLASS, .references = 1};
    return strcmp(name, "NSString") == 0 ? &strings : strcmp(name, "MTLCompileOptions") == 0 ? &options : NULL;
}

static void *send_to_nil(void) {
    return NULL;
}

__attribute__((used)) static void (*implementation_of(Object *receiver, const char *selector))(void) {
    if (!receiver)
        return (void (*)(void))send_to_nil;
    const Method *method = find_method(object_checked(receiver, ANY), selector);
    EXPECT_THAT(method, "an object of kind %d does not respond to %s", receiver->kind, selector);
    return method->implementation;
}

/* Like the real one, it jumps to the method with the caller's registers and stack untouched. So a caller with the wrong
 * prototype hands the method the wrong arguments here too. */
__asm__(".text\n.globl objc_msgSend\n.type objc_msgSend, @function\nobjc_msgSend:\n"
        "push %rdi; push %rsi; push %rdx; push %rcx; push %r8; push %r9; push %rax\n"
        "call implementation_of\nmov %rax, %r11\n"
        "pop %rax; pop %r9; pop %r8; pop %rcx; pop %rdx; pop %rsi; pop %rdi\n"
        "jmp *%r11\n");

/* NOLINTBEGIN(bugprone-reserved-identifier): the linker's names */
void *__real_dlopen(const char *path, int mode);

/* Apple's libraries are this program itself. */
void *__wrap_dlopen(const char *path, int mode) {
    bool is_apples = path && (strstr(path, ".framework/") || strstr(path, ".dylib"));
    return __real_dlopen(is_apples ? NULL : path, mode);
}
/* NOLINTEND(bugprone-reserved-identifier) */
