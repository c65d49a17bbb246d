/* `fuzz_replay TARGET FILE...` feeds files to a fuzz target in any build, and prints a status and message for each. */
#include "../../cli/support.h"
#include "fuzz/targets.h"

#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    const Target *target = target_named(argv[1]);
    for (int i = 2; i < argc; i++) {
        fr_error error;
        Bytes bytes;
        if (read_file(argv[i], &bytes, &error)) {
            fprintf(stderr, "%s\n", error.message);
            return 2;
        }
        fr_status status = target->feed(target, bytes.at, bytes.size, &error);
        for (char *at = error.message; status && (at = strchr(at, '\n'));)
            *at = ' ';
        printf("%d %s\n", status, status ? error.message : "");
        fflush(stdout);
        free(bytes.at);
    }
    return 0;
}
