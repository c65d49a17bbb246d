/* The monotonic clock. */
#pragma once

double clock_ms(void);
