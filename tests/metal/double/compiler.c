/* Compiles a kernel with clang, and binds its parameters as their attributes say. */
#include "base/text.h"
#include "metal/double/objects.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CLANG "clang -nostdinc -isystem '" STAND_IN_FOLDER "' -Wno-unknown-attributes -Wno-pass-failed "
/* Without a generic address space, C++ for OpenCL cannot copy or nest structs, which Metal can: that is let by. */
#define CHECK_SPACES                                                                                                   \
    "! " CLANG "-target spir64 -x clcpp -cl-std=clc++2021 -cl-no-stdinc -Xclang -cl-ext=-all,+cl_khr_fp16 -w "         \
    "-fsyntax-only -fno-caret-diagnostics -ferror-limit=0 kernel.metal 2>&1 | grep error: | "                          \
    "grep -v -e 'no matching constructor' -e implicitly-deleted -e \"no viable overloaded '='\""
#define AS_CXX CLANG "-x c++ -std=c++14 -w "
#define BUILD_MODULE AS_CXX "-O1 -fno-unroll-loops -fno-strict-aliasing -ffp-contract=off -fPIC -shared -nostdlib "

/* Runs a command in the folder, and gives what it prints. */
static bool run_in(const char *folder, const char *command, Text *printed) {
    Text line = {0};
    text_printf(&line, "cd %s && (%s) 2>&1", folder, command);
    FILE *pipe = popen(text_view(&line), "r"); /* NOLINT(cert-env33-c) */
    EXPECT_THAT(pipe, "cannot start a shell");
    text_free(&line);
    text_free(printed);
    char chunk[4096];
    for (size_t size; (size = fread(chunk, 1, sizeof chunk, pipe));)
        text_append(printed, chunk, size);
    return pclose(pipe) == 0;
}

static void save(const char *folder, const char *name, const char *text) {
    FILE *file = fopen(label_printf("%s/%s", folder, name).chars, "w");
    EXPECT_THAT(file && fputs(text, file) >= 0 && fclose(file) == 0, "cannot write %s", name);
}

static void add_argument(CompiledKernel *kernel, const char *parameter, const char *attribute, Text *call) {
    char name[64];
    if (strncmp(attribute, "buffer(", strlen("buffer(")) == 0) {
        long slot = strtol(attribute + strlen("buffer("), NULL, 10);
        EXPECT_THAT(slot >= 0 && slot < SLOTS && !(kernel->slots >> slot & 1), "slot %ld cannot be a parameter", slot);
        kernel->slots |= 1U << slot;
        bool is_pointer = memchr(parameter, '*', (size_t)(attribute - parameter));
        text_printf(call, is_pointer ? "(uchar *)i->slots[%ld]" : "Referent{i->slots[%ld]}", slot);
    } else if (sscanf(attribute, "%63[a-z_]", name) == 1) {
        text_printf(call, "uint3{i->%s[0], i->%s[1], i->%s[2]}", name, name, name);
    }
}

/* From the kernel's head in the preprocessed text, writes the function that calls it. */
static void write_invoke(CompiledKernel *kernel, const char *preprocessed, Text *text) {
    static const char marker[] = "[[max_total_threads_per_threadgroup(";
    const char *at = strstr(preprocessed, marker), *body = at ? strchr(at, '{') : NULL;
    EXPECT_THAT(body && sscanf(strstr(at, "]]"), "]] static void %63[a-z_]", kernel->name) == 1, "there is no kernel");
    kernel->most_threads = strtoul(at + strlen(marker), NULL, 10);
    text_printf(text, "extern \"C\" void invoke(const Invocation *i) { services = i->services; %s(", kernel->name);
    at = strstr(at, "]]");
    for (const char *next, *comma = ""; (next = strstr(at, "[[")) && next < body;
         at = strstr(next, "]]"), comma = ", ") {
        text_add(text, comma);
        add_argument(kernel, at, next + 2, text);
    }
    text_add(text, "); }\nextern \"C\" __attribute__((visibility(\"hidden\"))) uchar __bss_start[], _end[];\n"
                   "extern \"C\" uchar *const shared_range[2] = {__bss_start, _end};\n");
}

static void load(CompiledKernel *kernel, const char *folder) {
    kernel->module = dlopen(label_printf("%s/kernel.so", folder).chars, RTLD_NOW);
    EXPECT_THAT(kernel->module, "%s", dlerror());
    kernel->invoke = (__typeof__(kernel->invoke))dlsym(kernel->module, "invoke");
    unsigned char *const *range = dlsym(kernel->module, "shared_range");
    kernel->shared = range[0];
    kernel->shared_bytes = (size_t)(range[1] - range[0]) / 16 * 16; /* without the section's padding */
}

static bool build(CompiledKernel *kernel, const char *folder, const char *source, Text *printed) {
    save(folder, "kernel.metal", source);
    if (!run_in(folder, CHECK_SPACES " && " AS_CXX "-E -P kernel.metal", printed))
        return false;
    Text program = {0};
    text_add(&program, "#include \"kernel.metal\"\n");
    write_invoke(kernel, text_view(printed), &program);
    save(folder, "program.cc", text_view(&program));
    text_free(&program);
    if (!run_in(folder, BUILD_MODULE "program.cc -lm -o kernel.so", printed))
        return false;
    load(kernel, folder);
    return true;
}

CompiledKernel *kernel_compile(const char *source, char *log, size_t log_size) {
    char folder[] = P_tmpdir "/ferrule-metal-XXXXXX";
    CompiledKernel *kernel = calloc(1, sizeof *kernel);
    EXPECT_THAT(kernel && mkdtemp(folder), "cannot make a folder");
    Text printed = {0};
    if (!build(kernel, folder, source, &printed)) {
        snprintf(log, log_size, "%s", text_view(&printed));
        free(kernel);
        kernel = NULL;
    }
    run_in(folder, label_printf("rm -r %s", folder).chars, &printed);
    text_free(&printed);
    return kernel;
}

void kernel_free(CompiledKernel *kernel) {
    if (kernel)
        dlclose(kernel->module);
    free(kernel);
}
