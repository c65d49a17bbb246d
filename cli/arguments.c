#include "arguments.h"

#include <stdlib.h>
#include <string.h>

typedef enum FlagKind {
    FLAG_SWITCH, /* bool */
    FLAG_TEXT,   /* const char * */
    FLAG_NUMBER, /* double, above zero */
    FLAG_LIST    /* Strings, which gains `prefix` and the value */
} FlagKind;

typedef struct Flag {
    const char *name;
    const char *value; /* its name in the help; NULL if the flag takes none */
    unsigned group;
    FlagKind kind;
    size_t offset;
    const char *prefix;
    const char *help;
} Flag;

#define SETS(group, kind, member) group, kind, offsetof(Arguments, member), ""
#define LOAD_OPTION(prefix) FLAGS_LOAD, FLAG_LIST, offsetof(Arguments, load_options), prefix
#define TRANSFORM_OPTION(prefix) FLAGS_TRANSFORM, FLAG_LIST, offsetof(Arguments, plan_options), prefix
#define PLAN_OPTION(prefix) FLAGS_PREPARE, FLAG_LIST, offsetof(Arguments, plan_options), prefix

static const Flag flags[] = {
    {"output", "Y.npz", SETS(FLAGS_RUN, FLAG_TEXT, output), "save the outputs; one output can go to Y.npy"},
    {"expect", "Y.npz", SETS(FLAGS_RUN, FLAG_TEXT, expect), "exit with status 1 if the outputs differ from these"},
    {"tolerance", "X", SETS(FLAGS_TOLERANCE, FLAG_NUMBER, tolerance), "the relative error to allow"},
    {"top", "K", SETS(FLAGS_RUN, FLAG_NUMBER, top), "print the K highest scores of each row of the first output"},
    {"labels", "FILE", SETS(FLAGS_RUN, FLAG_TEXT, labels), "class names for --top, one on each line"},
    {"prompt", "N", SETS(FLAGS_BENCH, FLAG_NUMBER, prompt), "time a language model, on a prompt of N tokens"},
    {"generate", "N", SETS(FLAGS_BENCH, FLAG_NUMBER, generate), "and on generating N more (both default to 128)"},
    {"batch", "N", SETS(FLAGS_BENCH, FLAG_NUMBER, batch), "for N sequences at once, each with a prompt of its own"},
    {"requests", "N", SETS(FLAGS_BENCH, FLAG_NUMBER, requests),
     "offer N requests at once to an engine, and time them all"},
    {"temperature", "T", FLAGS_BENCH, FLAG_LIST, offsetof(Arguments, sampling),
     "temperature=", "sample, and not greedily"},
    {"top-p", "P", FLAGS_BENCH, FLAG_LIST, offsetof(Arguments, sampling),
     "top_p=", "from the likeliest tokens that have this share"},
    {"seconds", "S", SETS(FLAGS_BENCH, FLAG_NUMBER, seconds), "how long to measure (default 1)"},
    {"dot", NULL, SETS(FLAGS_DUMP, FLAG_SWITCH, dot), "print the graph for Graphviz"},
    {"trace", "FILE", SETS(FLAGS_PROFILE, FLAG_TEXT, trace), "save a trace for Perfetto"},
    {"runs", "N", FLAGS_PROFILE, FLAG_LIST, offsetof(Arguments, report_options),
     "runs=", "keep the quickest of N (default 5)"},
    {"json", NULL, SETS(FLAGS_JSON, FLAG_SWITCH, json), "print one JSON object"},

    {"inputs", "X.npz", SETS(FLAGS_INPUTS, FLAG_LIST, archives), "arrays under the model's input names"},
    {"input", "[NAME=]FILE", SETS(FLAGS_INPUTS, FLAG_LIST, named_inputs),
     "npy, npz, ONNX TensorProto, PNG or JPEG; repeatable"},
    {"resize", "N|WxH", SETS(FLAGS_INPUTS, FLAG_TEXT, resize),
     "an image's shorter side, or both (default: as the model takes)"},
    {"crop", "N|WxH", SETS(FLAGS_INPUTS, FLAG_TEXT, crop), "keep an image's centre (default: as the model takes)"},
    {"mean", "R,G,B", SETS(FLAGS_INPUTS, FLAG_TEXT, mean), "subtract from pixels that were scaled to 0..1"},
    {"std", "R,G,B", SETS(FLAGS_INPUTS, FLAG_TEXT, std), "then divide by"},
    {"bgr", NULL, SETS(FLAGS_INPUTS, FLAG_SWITCH, bgr), "give an image's channels as blue, green, red"},

    {"select", "TENSOR", LOAD_OPTION("select="), "give this tensor as an output; repeatable"},
    {"feed", "TENSOR", LOAD_OPTION("feed="), "take this inner tensor as an input; repeatable"},
    {"declare", "INPUT=N,SYMBOL,...", LOAD_OPTION("declare="), "give an input this shape, in place of the file's"},
    {"signature", "NAME", LOAD_OPTION("signature="), "the entry point, where the file has several"},
    {"context", "N", SETS(FLAGS_LOAD, FLAG_NUMBER, context), "make a language model keep a cache of N tokens"},
    {"pulse", "[SYMBOL=]N", SETS(FLAGS_LOAD, FLAG_TEXT, pulse), "stream the model, N input frames a step"},
    {"pulse-length", "INPUT", SETS(FLAGS_LOAD, FLAG_TEXT, pulse_length), "this input holds the stream's length"},

    {"device", "NAME", PLAN_OPTION("device="), "auto (default), cpu, cuda[:N], metal, opencl[:N] or reference"},
    {"strict-device", NULL, PLAN_OPTION("strict_device=on"), "refuse to leave any node on the host"},
    {"threads", "N", PLAN_OPTION("threads="), "CPU threads (default: all)"},
    {"precision", "P", TRANSFORM_OPTION("precision="), "f32, tf32, f16 or bf16 (default: as saved)"},
    {"quantize", "Q", TRANSFORM_OPTION("quantize="),
     "round float matrices to int8, fp8, q4_k_m, q6_k, q8_0, q4_0 or q4_0_int8"},
    {"calibrate", "X.npz", SETS(FLAGS_TRANSFORM, FLAG_LIST, calibrate), "samples of the inputs, for static int8"},
    {"keep-f32", "NODE", TRANSFORM_OPTION("keep_f32="), "leave this node out of --precision and int8; repeatable"},
    {"set", "SYMBOL=N", TRANSFORM_OPTION("set="), "fix a symbolic extent; repeatable"},
    {"shape", "INPUT=N,...", PLAN_OPTION("shape="), "the shape to prepare for, and of an input not given; repeatable"},
    {"fold", "on|off", TRANSFORM_OPTION("fold="), "compute constants while preparing (default on)"},
    {"option", "KEY=VALUE", PLAN_OPTION(""), "any option of fr_plan_new, such as tune=off; repeatable"},
};

static const Flag *find_flag(const char *name, size_t length, unsigned groups) {
    for (int i = 0; i < COUNT_OF(flags); i++)
        if (flags[i].group & groups && strlen(flags[i].name) == length && memcmp(flags[i].name, name, length) == 0)
            return &flags[i];
    return NULL;
}

static fr_status store(const Flag *flag, const char *value, Arguments *arguments, fr_error *error) {
    void *member = (char *)arguments + flag->offset;
    if (flag->kind == FLAG_SWITCH) {
        *(bool *)member = true;
    } else if (flag->kind == FLAG_TEXT) {
        *(const char **)member = value;
    } else if (flag->kind == FLAG_LIST) {
        strings_take(member, format_text("%s%s", flag->prefix, value));
    } else {
        char *end;
        double number = *(double *)member = strtod(value, &end);
        if (*end || !(number > 0 && number < 1e9))
            return fail(error, FR_INVALID_ARGUMENT, "--%s takes a number above zero, not '%s'", flag->name, value);
    }
    return FR_OK;
}

/* Reads `--flag`, `--flag=VALUE` or `--flag VALUE` at words[*at]. */
static fr_status parse_flag(int count, char **words, int *at, unsigned groups, Arguments *arguments, fr_error *error) {
    const char *word = words[*at];
    size_t length = strcspn(word, "=");
    const Flag *flag = word[1] == '-' ? find_flag(word + 2, length - 2, groups) : NULL;
    if (!flag)
        return fail(error, FR_INVALID_ARGUMENT, "this command has no flag %.*s", (int)length, word);
    if (!flag->value && word[length])
        return fail(error, FR_INVALID_ARGUMENT, "--%s takes no value", flag->name);
    if (!flag->value || word[length])
        return store(flag, flag->value ? word + length + 1 : "", arguments, error);
    if (++*at == count)
        return fail(error, FR_INVALID_ARGUMENT, "--%s must be followed by %s", flag->name, flag->value);
    return store(flag, words[*at], arguments, error);
}

fr_status arguments_parse(int count, char **words, unsigned groups, Arguments *arguments, fr_error *error) {
    *arguments = (Arguments){0};
    bool takes_flags = true;
    for (int at = 0; at < count; at++) {
        if (!takes_flags || words[at][0] != '-')
            strings_take(&arguments->operands, format_text("%s", words[at]));
        else if (strcmp(words[at], "--") == 0)
            takes_flags = false;
        else if (strcmp(words[at], "--help") == 0 || strcmp(words[at], "-h") == 0)
            arguments->help = true;
        else
            TRY(parse_flag(count, words, &at, groups, arguments, error));
    }
    return FR_OK;
}

void arguments_free(Arguments *arguments) {
    strings_free(&arguments->operands);
    strings_free(&arguments->load_options);
    strings_free(&arguments->plan_options);
    strings_free(&arguments->report_options);
    strings_free(&arguments->sampling);
    strings_free(&arguments->archives);
    strings_free(&arguments->calibrate);
    strings_free(&arguments->named_inputs);
}

void print_flags(unsigned groups) {
    for (const Flag *flag = flags; flag < flags + COUNT_OF(flags); flag++)
        if (flag->group & groups)
            printf("  --%s %-*s%s\n", flag->name, 20 - (int)strlen(flag->name), flag->value ? flag->value : "",
                   flag->help);
}
