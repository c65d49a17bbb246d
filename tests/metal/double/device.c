/* MTLDevice, and what it makes. */
#include "metal/double/objects.h"

#include <stdlib.h>
#include <string.h>

enum { LARGEST_BUFFER = 1 << 30, BUFFER_ALIGNMENT = 256 };

static Object *the_device;

__attribute__((visibility("default"))) Object *MTLCreateSystemDefaultDevice(void) {
    if (double_settings.has_no_device)
        return NULL;
    return the_device = the_device && the_device->references ? object_retain(the_device) : object_new(DEVICE, NULL);
}

static Object *device_of(void) {
    return the_device;
}

static Object *name(void) {
    return autoreleased_string("A test double of Metal");
}

static signed char supports_family(Object *self, const char *selector, long family) {
    EXPECT_THAT(family >= 1001 && family <= 1009, "%ld is no Apple GPU family", family);
    return double_settings.is_intel || family > 1007 ? 0 : 1;
}

static unsigned long largest_buffer(void) {
    return LARGEST_BUFFER;
}

static unsigned long shared_bytes(void) {
    return SHARED_BYTES;
}

static Object *new_queue(Object *self) {
    return object_new(QUEUE, self);
}

static Object *new_buffer(Object *self, const char *selector, unsigned long length, unsigned long options) {
    EXPECT_THAT(length > 0 && length <= LARGEST_BUFFER && options == 0, "a buffer of %lu bytes, options %lu", length,
                options);
    Object *buffer = object_new(BUFFER, self);
    buffer->length = length;
    EXPECT_THAT(posix_memalign(&buffer->bytes, BUFFER_ALIGNMENT, length) == 0, "out of memory");
    memset(buffer->bytes, 0, length);
    return buffer;
}

static unsigned long length_of(Object *self) {
    return self->length;
}

static void *contents(Object *self) {
    return autoreleased(object_retain(self))->bytes;
}

static unsigned long shared_storage(void) {
    return 0;
}

static Object *new_options(void) {
    return object_new(OPTIONS, NULL);
}

static void set_language(Object *self, const char *selector, unsigned long version) {
    self->language = version;
}

static void set_fast_math(Object *self, const char *selector, signed char is_fast) {
    self->is_safe = self->is_precise = !is_fast;
}

static void set_math_mode(Object *self, const char *selector, long mode) {
    self->is_safe = mode == 0;
}

static void set_math_functions(Object *self, const char *selector, long functions) {
    self->is_precise = functions == 1;
}

static Object *new_library(Object *self, const char *selector, Object *source, Object *options, Object **error) {
    EXPECT_THAT(object_checked(options, OPTIONS)->is_safe && options->is_precise, "fast math was left on");
    EXPECT_THAT(options->language >= (2 << 16 | 3), "the language's version was left to the host program");
    const char *text = object_checked(source, STRING)->bytes;
    char log[2048];
    CompiledKernel *kernel = kernel_compile(double_settings.fails_compiles ? "#error planted" : text, log, sizeof log);
    if (!kernel) {
        *error = autoreleased_error(log);
        return NULL;
    }
    Object *library = object_new(LIBRARY, self);
    library->kernel = kernel;
    return library;
}

static Object *new_function(Object *self, const char *selector, Object *function_name) {
    return strcmp(object_checked(function_name, STRING)->bytes, self->kernel->name) ? NULL : object_new(FUNCTION, self);
}

static Object *new_pipeline(Object *self, const char *selector, Object *function, Object **error) {
    Object *library = object_checked(function, FUNCTION)->owner;
    if (library->kernel->shared_bytes <= SHARED_BYTES)
        return object_new(PIPELINE, library);
    *error = autoreleased_error("the kernel takes more threadgroup memory than the device has");
    return NULL;
}

static unsigned long most_threads(Object *self) {
    return self->owner->kernel->most_threads;
}

static unsigned long lanes(void) {
    return double_settings.is_intel ? 16 : LANES;
}

const Method device_methods[] = {
    METHOD(DEVICE, "name", "Object: ", name),
    METHOD(DEVICE, "supportsFamily:", "BOOL: long", supports_family),
    METHOD(DEVICE, "maxBufferLength", "NSUInteger: ", largest_buffer),
    METHOD(DEVICE, "maxThreadgroupMemoryLength", "NSUInteger: ", shared_bytes),
    METHOD(DEVICE, "newCommandQueue", "Object: ", new_queue),
    METHOD(DEVICE, "newBufferWithLength:options:", "Object: NSUInteger, NSUInteger", new_buffer),
    METHOD(DEVICE, "newLibraryWithSource:options:error:", "Object: Object, Object, Object *", new_library),
    METHOD(DEVICE, "newComputePipelineStateWithFunction:error:", "Object: Object, Object *", new_pipeline),
    METHOD(OPTIONS_CLASS, "new", "Object: ", new_options),
    METHOD(OPTIONS, "setLanguageVersion:", "void: NSUInteger", set_language),
    METHOD(OPTIONS, "setFastMathEnabled:", "void: BOOL", set_fast_math),
    METHOD(OPTIONS, "setMathMode:", "void: long", set_math_mode),
    METHOD(OPTIONS, "setMathFloatingPointFunctions:", "void: long", set_math_functions),
    METHOD(LIBRARY, "newFunctionWithName:", "Object: Object", new_function),
    METHOD(PIPELINE, "maxTotalThreadsPerThreadgroup", "NSUInteger: ", most_threads),
    METHOD(PIPELINE, "threadExecutionWidth", "NSUInteger: ", lanes),
    METHOD(QUEUE, "device", "Object: ", device_of),
    METHOD(BUFFER, "device", "Object: ", device_of),
    METHOD(BUFFER, "length", "NSUInteger: ", length_of),
    METHOD(BUFFER, "contents", "void *: ", contents),
    METHOD(BUFFER, "storageMode", "NSUInteger: ", shared_storage),
    {0},
};
