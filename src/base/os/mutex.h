/* Locks, conditions, and code that runs once. */
#pragma once

#ifdef _WIN32
/* Windows' own are one pointer each. Naming them would bring windows.h and its macros into every file. */
typedef void *NativeMutex, *NativeOnce, *Condition;
#define NATIVE_MUTEX 0
#define NATIVE_ONCE 0
#else
#include <pthread.h>
typedef pthread_mutex_t NativeMutex;
typedef pthread_once_t NativeOnce;
typedef pthread_cond_t Condition;
#define NATIVE_MUTEX PTHREAD_MUTEX_INITIALIZER
#define NATIVE_ONCE PTHREAD_ONCE_INIT
#endif

typedef struct Mutex {
    NativeMutex handle;
} Mutex;

#define MUTEX_INITIALIZER                                                                                              \
    { NATIVE_MUTEX }

static inline void mutex_init(Mutex *mutex) {
    *mutex = (Mutex)MUTEX_INITIALIZER;
}

void mutex_destroy(Mutex *mutex);
void mutex_lock(Mutex *mutex);
void mutex_unlock(Mutex *mutex);

void condition_init(Condition *condition);
void condition_destroy(Condition *condition);
void condition_wait(Condition *condition, Mutex *mutex);
void condition_broadcast(Condition *condition);

typedef struct Once {
    NativeOnce handle;
} Once;

#define ONCE_INITIALIZER                                                                                               \
    { NATIVE_ONCE }

void run_once(Once *once, void (*function)(void));
