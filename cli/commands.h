/* The commands. Each has a file of its name, and a row in main.c. */
#pragma once

#include "session.h"

enum { EXIT_DIFFERS = 1, EXIT_USAGE = 2, EXIT_REFUSED = 3, EXIT_DEVICE = 4 };

fr_status command_run(Session *session, fr_error *error);
fr_status command_bench(Session *session, fr_error *error);
fr_status command_convert(Session *session, fr_error *error);
fr_status command_dump(Session *session, fr_error *error);
fr_status command_profile(Session *session, fr_error *error);
fr_status command_compare(Session *session, fr_error *error);
fr_status command_devices(Session *session, fr_error *error);
