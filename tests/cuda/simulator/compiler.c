/* Stands in for NVRTC: compiles a kernel for the host, with each asm statement turned into a call of the simulator. */
#include "interface.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#pragma GCC visibility push(default)
#include <nvrtc.h>
#pragma GCC visibility pop

struct _nvrtcProgram { /* NOLINT(bugprone-reserved-identifier): NVRTC's name */
    const char *source;
    char library[32];
};

static const char *string_end(const char *at) {
    for (at++; *at != '"'; at++)
        at += *at == '\\';
    return at + 1;
}

/* `at` is just inside the statement's parenthesis. Gives what follows the closing one. */
static const char *translate_asm(const char *at, FILE *out) {
    enum { TEXT, OUTPUTS, INPUTS, CLOBBERS };
    (void)fputs("PTX(", out);
    for (int depth = 1, section = TEXT; depth > 0;) {
        if (*at == '"') {
            const char *end = string_end(at);
            if (section == TEXT)
                (void)fwrite(at, 1, (size_t)(end - at), out);
            else if (section != CLOBBERS)
                (void)fputs(section == OUTPUTS ? ", ASM_OUTPUT" : ", ASM_INPUT", out);
            at = end;
            continue;
        }
        char c = *at++;
        depth += (c == '(') - (c == ')');
        section += depth == 1 && c == ':';
        if (depth != 1 || (c != ':' && c != ','))
            (void)fputc(c, out);
    }
    return at;
}

static bool starts_with(const char *text, const char *start) {
    return strncmp(text, start, strlen(start)) == 0;
}

static void translate(const char *source, FILE *out) {
    (void)fputs("#include \"" BUILTINS_HEADER "\"\n", out);
    for (const char *at = source; *at;) {
        if (starts_with(at, "asm(") || starts_with(at, "asm volatile("))
            at = translate_asm(strchr(at, '(') + 1, out);
        else if (starts_with(at, "extern __shared__"))
            at = strchr(at, ';') + 1;
        else
            (void)fputc(*at++, out);
    }
    (void)fputs("\n#ifndef CLUSTER\n#define CLUSTER 1\n#endif\nEXPORT_KERNEL(ferrule_kernel, CLUSTER);\n", out);
}

nvrtcResult nvrtcCompileProgram(nvrtcProgram prog, int numOptions, const char *const *options) {
    (void)numOptions;
    int architecture = (int)strtol(strrchr(options[0], '_') + 1, NULL, 10);
    char command[400];
    (void)snprintf(
        command, sizeof command,
        "c++ -x c++ -std=c++17 -w -Wno-psabi -pipe -shared -fPIC -nodefaultlibs -fno-exceptions -fno-gnu-unique "
        "-fvisibility-inlines-hidden -fsanitize=alignment -fsanitize-undefined-trap-on-error "
        "-D__CUDA_ARCH__=%d0 -o %s -",
        architecture, prog->library);
    FILE *compiler = popen(command, "we"); /* NOLINT(cert-env33-c) */
    if (!compiler)
        return NVRTC_ERROR_INTERNAL_ERROR;
    translate(prog->source, compiler);
    return pclose(compiler) == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_COMPILATION;
}

nvrtcResult nvrtcCreateProgram(nvrtcProgram *prog, const char *src, const char *name, int numHeaders,
                               const char *const *headers, const char *const *includeNames) {
    (void)name, (void)numHeaders, (void)headers, (void)includeNames;
    *prog = malloc(sizeof **prog);
    **prog = (struct _nvrtcProgram){src, "/tmp/ferrule-kernel-XXXXXX"};
    return close(mkstemp((*prog)->library)) == 0 ? NVRTC_SUCCESS : NVRTC_ERROR_INTERNAL_ERROR;
}

nvrtcResult nvrtcDestroyProgram(nvrtcProgram *prog) {
    unlink((*prog)->library);
    free(*prog);
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBINSize(nvrtcProgram prog, size_t *cubinSizeRet) {
    struct stat file;
    if (stat(prog->library, &file) != 0)
        return NVRTC_ERROR_INTERNAL_ERROR;
    *cubinSizeRet = sizeof(ImageHeader) + (size_t)file.st_size;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetCUBIN(nvrtcProgram prog, char *cubin) {
    size_t size = 0;
    FILE *file = nvrtcGetCUBINSize(prog, &size) == NVRTC_SUCCESS ? fopen(prog->library, "rbe") : NULL;
    if (!file)
        return NVRTC_ERROR_INTERNAL_ERROR;
    ImageHeader header = {IMAGE_MAGIC, fread(cubin + sizeof header, 1, size - sizeof header, file)};
    memcpy(cubin, &header, sizeof header);
    (void)fclose(file);
    return NVRTC_SUCCESS;
}

/* Not a version that exists, so that cached code is never taken for NVRTC's. */
nvrtcResult nvrtcVersion(int *major, int *minor) {
    *major = 13;
    *minor = 99;
    return NVRTC_SUCCESS;
}

static const int architectures[] = {75, 80, 86, 89, 90, 120};

nvrtcResult nvrtcGetNumSupportedArchs(int *numArchs) {
    *numArchs = sizeof architectures / sizeof architectures[0];
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetSupportedArchs(int *supportedArchs) {
    memcpy(supportedArchs, architectures, sizeof architectures);
    return NVRTC_SUCCESS;
}

const char *nvrtcGetErrorString(nvrtcResult result) {
    (void)result;
    return "the host's C++ compiler failed";
}

/* The compiler has printed its messages itself. */
nvrtcResult nvrtcGetProgramLogSize(nvrtcProgram prog, size_t *logSizeRet) {
    (void)prog;
    *logSizeRet = 1;
    return NVRTC_SUCCESS;
}

nvrtcResult nvrtcGetProgramLog(nvrtcProgram prog, char *log) {
    (void)prog;
    *log = '\0';
    return NVRTC_SUCCESS;
}
