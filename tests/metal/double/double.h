/* A test double of the Objective-C runtime and Metal. It aborts with a message at any misuse: a selector that the
 * receiver lacks, a dead object, a missing autorelease pool, calls out of order, or an object still alive at exit. */
#pragma once

#include <stdbool.h>

typedef struct DoubleSettings {
    bool has_no_device, is_intel, is_before_macos_15;
    bool fails_compiles, fails_commands;
} DoubleSettings;

typedef struct DoubleCounts {
    int live_objects, command_buffers, dispatches;
} DoubleCounts;

extern DoubleSettings double_settings;
DoubleCounts double_counts(void);

/* The result's and parameters' types as Apple documents them, "Object: NSUInteger, NSUInteger"; NULL if unknown. */
const char *double_signature(const char *selector);
