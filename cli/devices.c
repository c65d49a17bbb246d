/* ferrule devices */
#include "commands.h"
#include "json.h"

static void print_devices(const json_t *report) {
    JSON_EACH(device, report, "found")
        printf("%-11s%s\n", json_text(device, "name"), json_text(device, "description"));
    JSON_EACH(device, report, "missing")
        printf("%-11snot available: %s\n", json_text(device, "name"), json_text(device, "reason"));
}

fr_status command_devices(Session *session, fr_error *error) {
    char *text;
    json_t *report;
    TRY(fr_report_devices(&text, error));
    TRY(json_take_report(text, &report, error));
    (session->arguments.json ? json_print : print_devices)(report);
    json_decref(report);
    return FR_OK;
}
