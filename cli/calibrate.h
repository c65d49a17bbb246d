/* --calibrate */
#pragma once

#include "session.h"

/* If the flag is given, replaces the session's model by its int8 form, and says on stderr what that costs. */
fr_status session_calibrate(Session *session, fr_error *error);
