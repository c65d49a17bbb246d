/* --pulse */
#pragma once

#include "session.h"

/* Replaces the session's model with its pulsed form, if that was asked for. Inputs that it still takes are kept. */
fr_status session_pulse(Session *session, fr_error *error);

/* Streams the whole inputs through the plan, and fills the session's outputs. */
fr_status session_stream(Session *session, fr_error *error);
