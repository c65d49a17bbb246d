/* What the command needs of the system: posix/ or windows/. Paths and text are UTF-8 on both. */
#pragma once

#include "support.h"

void system_begin(void); /* before anything is printed */
double now_ms(void);

bool is_same_file(const char *path, const char *other);
bool is_special_file(const char *path); /* it exists, and is a pipe, a device or a folder */

/* Calls `write` with a temporary path, and gives that file its real name only once it is whole. */
typedef fr_status (*FileWriter)(const char *path, const void *context, fr_error *error);
fr_status write_whole_file(const char *path, FileWriter write, const void *context, fr_error *error);

/* From UTF-8, or from UTF-16 that begins with its mark. `to` has room for twice the size. False if it is neither. */
bool decode_text(const unsigned char *from, size_t size, bool is_utf16, Bytes *to);

void *open_library(const char *name); /* NULL if it cannot be loaded */
void *find_function(void *library, const char *name);

/* Calls `tick` each second, on another thread. NULL if the standard error is no terminal. */
typedef struct Ticker Ticker;
Ticker *ticker_start(void (*tick)(void *context), void *context);
void ticker_stop(Ticker *ticker); /* waits for a tick in progress; takes NULL */
