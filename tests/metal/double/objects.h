/* The double's objects and methods. */
#pragma once

#include "metal/double/double.h"
#include "metal/double/kernel.h"

#include <stddef.h>

typedef enum Kind {
    ANY,
    STRING_CLASS,
    OPTIONS_CLASS,
    STRING,
    ERROR,
    OPTIONS,
    DEVICE,
    QUEUE,
    BUFFER,
    LIBRARY,
    FUNCTION,
    PIPELINE,
    COMMANDS,
    ENCODER
} Kind;

typedef struct Object Object;

typedef struct Dispatch {
    Object *pipeline, *buffers[SLOTS];
    size_t offsets[SLOTS];
    void *bytes[SLOTS]; /* owned */
    Size groups, threads;
    struct Dispatch *next;
} Dispatch;

/* One struct serves every kind. A dead one is kept, so that its use is noticed. */
struct Object {
    unsigned magic;
    Kind kind;
    int references;
    Object *owner; /* retained: a function's library, an encoder's commands, an error's text */
    void *bytes;   /* owned: a string's or a buffer's */
    size_t length;
    bool is_safe, is_precise; /* options */
    unsigned long language;
    CompiledKernel *kernel; /* a library's */
    Dispatch *dispatches;   /* owned: an encoder's next, or those of commands */
    Object *waiting;        /* a queue's oldest committed commands, and each one's successor */
    bool is_encoding;       /* commands, or their encoder */
    unsigned long status;
    double start, end;
    Object *next_made;
};

typedef struct Method {
    Kind receiver;
    const char *selector, *signature;
    void (*implementation)(void);
} Method;

#define METHOD(receiver, selector, signature, implementation)                                                          \
    { receiver, selector, signature, (void (*)(void))(implementation) }

extern const Method device_methods[], command_methods[]; /* each ends with a NULL selector */
extern DoubleCounts counted;

_Noreturn void misuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
#define EXPECT_THAT(condition, ...) ((condition) ? (void)0 : misuse(__VA_ARGS__))

Object *object_new(Kind kind, Object *owner); /* with one reference */
Object *object_checked(Object *object, Kind kind);
Object *object_retain(Object *object);
void object_release(Object *object);
Object *autoreleased(Object *object);
Object *autoreleased_string(const char *text);
Object *autoreleased_error(const char *text);

void dispatches_free(Dispatch *first);
