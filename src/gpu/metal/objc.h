/* The Objective-C runtime and Metal, opened at run time, with a C function for each message that the driver sends. */
#pragma once

#include "base/error.h"

typedef struct objc_object *Object;
typedef unsigned long NSUInteger;
typedef signed char BOOL;

typedef struct MTLSize {
    NSUInteger width, height, depth;
} MTLSize;

/* Name, selector, result and parameters. objc_msgSend must be called through a message's exact prototype: on arm64 a
 * variadic call would put the arguments where the method does not look. None returns a struct, which x86-64 would need
 * another entry point for. */
/* clang-format off */
#define OBJC_MESSAGES(X)                                                                                               \
    X(make, "new", Object)                                                                                             \
    X(retain, "retain", Object)                                                                                        \
    X(release, "release", void)                                                                                        \
    X(responds_to, "respondsToSelector:", BOOL, Object)                                                                \
    X(string, "stringWithUTF8String:", Object, const char *)                                                           \
    X(chars, "UTF8String", const char *)                                                                               \
    X(description, "localizedDescription", Object)                                                                     \
    X(name, "name", Object)                                                                                            \
    X(supports_family, "supportsFamily:", BOOL, long)                                                                  \
    X(largest_buffer, "maxBufferLength", NSUInteger)                                                                   \
    X(shared_bytes, "maxThreadgroupMemoryLength", NSUInteger)                                                          \
    X(new_queue, "newCommandQueue", Object)                                                                            \
    X(new_buffer, "newBufferWithLength:options:", Object, NSUInteger, NSUInteger)                                      \
    X(new_library, "newLibraryWithSource:options:error:", Object, Object, Object, Object *)                            \
    X(new_pipeline, "newComputePipelineStateWithFunction:error:", Object, Object, Object *)                            \
    X(set_language, "setLanguageVersion:", void, NSUInteger)                                                           \
    X(set_fast_math, "setFastMathEnabled:", void, BOOL)                                                                \
    X(set_math_mode, "setMathMode:", void, long)                                                                       \
    X(set_math_functions, "setMathFloatingPointFunctions:", void, long)                                                \
    X(new_function, "newFunctionWithName:", Object, Object)                                                            \
    X(most_threads, "maxTotalThreadsPerThreadgroup", NSUInteger)                                                       \
    X(lanes, "threadExecutionWidth", NSUInteger)                                                                       \
    X(device, "device", Object)                                                                                        \
    X(length, "length", NSUInteger)                                                                                    \
    X(contents, "contents", void *)                                                                                    \
    X(storage_mode, "storageMode", NSUInteger)                                                                         \
    X(commands, "commandBuffer", Object)                                                                               \
    X(encoder, "computeCommandEncoder", Object)                                                                        \
    X(commit, "commit", void)                                                                                          \
    X(wait, "waitUntilCompleted", void)                                                                                \
    X(status, "status", NSUInteger)                                                                                    \
    X(error, "error", Object)                                                                                          \
    X(start_time, "GPUStartTime", double)                                                                              \
    X(end_time, "GPUEndTime", double)                                                                                  \
    X(set_pipeline, "setComputePipelineState:", void, Object)                                                          \
    X(set_buffer, "setBuffer:offset:atIndex:", void, Object, NSUInteger, NSUInteger)                                   \
    X(set_bytes, "setBytes:length:atIndex:", void, const void *, NSUInteger, NSUInteger)                               \
    X(dispatch, "dispatchThreadgroups:threadsPerThreadgroup:", void, MTLSize, MTLSize)                                 \
    X(end_encoding, "endEncoding", void)
/* clang-format on */

/* NOLINTBEGIN(bugprone-macro-parentheses) */
#define OBJC_MEMBER(name, selector_text, Result, ...)                                                                  \
    struct {                                                                                                           \
        Result (*send)(Object receiver, Object selector, ##__VA_ARGS__);                                               \
        Object selector;                                                                                               \
    } name;
/* NOLINTEND(bugprone-macro-parentheses) */

typedef struct Objc {
    OBJC_MESSAGES(OBJC_MEMBER)
    Object string_class, options_class;
    Object (*default_device)(void); /* the caller releases it */
    void *(*push_pool)(void);
    void (*pop_pool)(void *pool);
} Objc;

/* A message to nil does nothing, and gives zero. */
#define SEND(objc, receiver, message, ...) (objc)->message.send(receiver, (objc)->message.selector, ##__VA_ARGS__)

fr_status objc_open(const Objc **objc, fr_error *error);

/* "what: the NSError's description". An autorelease pool must be in place. */
fr_status objc_fail(const Objc *objc, Object cause, const char *what, fr_error *error);
