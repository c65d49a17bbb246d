/* What posix/ and windows/ each give the files of this folder, besides their parts of its other headers.
 * A function that fails sets errno. */
#pragma once

#include "base/os/library.h"
#include "base/os/mutex.h"

#include <stdio.h>

#ifdef _WIN32
typedef void *NativeThread;
#else
typedef pthread_t NativeThread;
#endif

typedef struct Thread {
    NativeThread handle;
    void *(*main)(void *context);
    void *context;
} Thread;

/* `main` and `context` are set, and the Thread stays in place until it is joined. It takes none of the program's
 * signals. */
bool thread_start(Thread *thread, size_t stack_bytes);
void thread_join(Thread *thread);
void thread_yield(void);

FILE *native_create(const char *path);         /* for writing; it must not exist */
FILE *native_create_unnamed(const char *path); /* on the file system that holds `path`; NULL if that has none such */
bool native_give_name(FILE *unnamed, const char *path);
bool native_may_stay_open(FILE *newest);              /* false if the process is running short of descriptors */
bool native_rename(const char *from, const char *to); /* over a file or an empty folder */
void native_remove(const char *path);                 /* a file or an empty folder */
bool native_make_folder(const char *path, bool is_private);
void native_inherit_access(FILE *stream, const char *replaced);
void native_make_private(FILE *stream);

/* Private is as in private_folder.h. */
bool native_is_private_folder(const char *path);
FILE *native_open_private(const char *path, bool mark_used, int64_t *size); /* a regular file, and through no link */
bool native_measure_file(const char *path, int64_t *size, int64_t *used);   /* likewise; later is greater */

void *native_symbol(Library *library, const char *name);
