/* The ferrule command: picks a command, and turns its outcome into an exit status. */
#include "commands.h"
#include "system.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct Command {
    const char *name, *operands;
    int operand_count;
    unsigned flags;
    fr_status (*run)(Session *session, fr_error *error);
    const char *summary, *examples;
} Command;

#define FLAGS_MODEL (FLAGS_LOAD | FLAGS_TRANSFORM | FLAGS_PREPARE | FLAGS_INPUTS)

static const Command commands[] = {
    {"run", "MODEL", 1, FLAGS_MODEL | FLAGS_RUN | FLAGS_TOLERANCE, command_run,
     "Run a model, and print, save or check its outputs",
     "  ferrule run model.onnx --inputs x.npz --output y.npz\n"
     "  ferrule run model.onnx --input ids=ids.npy --input mask=mask.npy --expect y.npz\n"
     "  ferrule run resnet.onnx --input cat.jpg --resize 256 --crop 224 \\\n"
     "      --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225 --top 5 --labels classes.txt\n"},
    {"bench", "MODEL", 1, FLAGS_MODEL | FLAGS_BENCH | FLAGS_JSON, command_bench,
     "Time a model, making up the inputs that are not given",
     "  ferrule bench model.onnx --set batch=8 --precision f16\n"
     "  ferrule bench model.onnx --inputs x.npz --device cpu --threads 2 --json\n"},
    {"convert", "MODEL OUT.nnef.tgz", 2, FLAGS_LOAD | FLAGS_TRANSFORM, command_convert,
     "Save a model as NNEF: an archive (.tgz), one whose weights are mapped (.tar) or a folder (.nnef)",
     "  ferrule convert model.onnx model.nnef.tgz\n"
     "  ferrule convert model.onnx model.nnef.tar --precision f16 --set batch=1\n"},
    {"dump", "MODEL", 1, FLAGS_MODEL | FLAGS_DUMP | FLAGS_JSON, command_dump,
     "Show a model's inputs, outputs, nodes, work and memory need",
     "  ferrule dump model.onnx --set batch=1\n"
     "  ferrule dump model.onnx --dot | dot -Tsvg > model.svg\n"},
    {"profile", "MODEL", 1, FLAGS_MODEL | FLAGS_PROFILE | FLAGS_JSON, command_profile, "Time each kernel",
     "  ferrule profile model.onnx --inputs x.npz --trace trace.json\n"},
    {"compare", "MODEL", 1, FLAGS_MODEL | FLAGS_TOLERANCE | FLAGS_JSON, command_compare,
     "Find the first node where a device or precision departs from the reference",
     "  ferrule compare model.onnx --inputs x.npz --precision f16\n"
     "  ferrule compare model.onnx --inputs x.npz --precision f16 --keep-f32 /norm/Pow\n"},
    {"devices", "", 0, FLAGS_JSON, command_devices, "List the devices found, and say how to get the others",
     "  ferrule devices\n"},
};

static void print_overview(FILE *stream) {
    fputs("Ferrule runs neural networks on GPUs and CPUs.\n\nusage: ferrule COMMAND [MODEL] [FLAGS]\n\n", stream);
    for (int i = 0; i < COUNT_OF(commands); i++)
        fprintf(stream, "  %-9s%s\n", commands[i].name, commands[i].summary);
    fputs("\nThe Python package adds `chat` and `serve`, and models by name as hf:OWNER/NAME[/FILE].\n"
          "\nexamples:\n"
          "  ferrule dump model.onnx\n"
          "  ferrule run model.onnx --inputs x.npz --output y.npz\n"
          "  ferrule bench model.onnx --device cuda --precision f16\n\n"
          "`ferrule COMMAND --help` lists a command's flags, and `ferrule --version` prints the version.\n"
          "Exit status: 0 done, 1 results differ, 2 usage, 3 model or input refused, 4 device or memory failure.\n",
          stream);
}

static void print_help(const Command *command) {
    printf("%s.\n\nusage: ferrule %s %s [FLAGS]\n\n", command->summary, command->name, command->operands);
    print_flags(command->flags);
    printf("\nexamples:\n%s", command->examples);
}

static int exit_status_of(fr_status status) {
    switch (status) {
    case FR_INVALID_ARGUMENT:
        return EXIT_USAGE;
    case FR_OUT_OF_MEMORY:
    case FR_DEVICE_UNAVAILABLE:
    case FR_DEVICE_FAILURE:
    case FR_DEVICE_LOST:
        return EXIT_DEVICE;
    default:
        return EXIT_REFUSED;
    }
}

static fr_status dispatch(const Command *command, int count, char **words, Session *session, fr_error *error) {
    TRY(arguments_parse(count, words, command->flags, &session->arguments, error));
    if (session->arguments.help)
        print_help(command);
    else if (session->arguments.operands.count != command->operand_count)
        return fail(error, FR_INVALID_ARGUMENT, "usage: ferrule %s %s [FLAGS]", command->name, command->operands);
    else
        TRY(command->run(session, error));
    return fflush(stdout) == 0 ? FR_OK : fail(error, FR_FILE_ERROR, "cannot print: %s", strerror(errno));
}

static int execute(const Command *command, int count, char **words) {
    Session session = {0};
    fr_error error = {0};
    fr_status status = dispatch(command, count, words, &session, &error);
    int exit_status = status != FR_OK ? exit_status_of(status) : session.differs ? EXIT_DIFFERS : EXIT_SUCCESS;
    if (status != FR_OK) {
        fputs("ferrule: ", stderr);
        print_plain(stderr, error.message);
        fputc('\n', stderr);
    }
    if (exit_status == EXIT_USAGE)
        fprintf(stderr, "See `ferrule %s --help`.\n", command->name);
    session_free(&session);
    return exit_status;
}

int main(int count, char **words) {
    system_begin();
    const char *name = count > 1 ? words[1] : "";
    for (int i = 0; i < COUNT_OF(commands); i++)
        if (strcmp(name, commands[i].name) == 0)
            return execute(&commands[i], count - 2, words + 2);
    if (strcmp(name, "chat") == 0) {
        fputs("ferrule: chat " NEEDS_PYTHON "\n", stderr);
        return EXIT_USAGE;
    }
    if (strcmp(name, "--version") == 0) {
        printf("ferrule %s\n", fr_version());
        return EXIT_SUCCESS;
    }
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_overview(stdout);
        return EXIT_SUCCESS;
    }
    if (count > 1)
        fprintf(stderr, "ferrule: unknown command '%s'\n\n", name);
    print_overview(stderr);
    return EXIT_USAGE;
}
