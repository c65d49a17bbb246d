/* Locks, and code that runs once. */
#pragma once

#include <pthread.h>

typedef struct Mutex {
    pthread_mutex_t handle;
} Mutex;

#define MUTEX_INITIALIZER                                                                                              \
    { PTHREAD_MUTEX_INITIALIZER }

static inline void mutex_init(Mutex *mutex) {
    *mutex = (Mutex)MUTEX_INITIALIZER;
}

static inline void mutex_destroy(Mutex *mutex) {
    pthread_mutex_destroy(&mutex->handle);
}

static inline void mutex_lock(Mutex *mutex) {
    pthread_mutex_lock(&mutex->handle);
}

static inline void mutex_unlock(Mutex *mutex) {
    pthread_mutex_unlock(&mutex->handle);
}

typedef struct Once {
    pthread_once_t handle;
} Once;

#define ONCE_INITIALIZER                                                                                               \
    { PTHREAD_ONCE_INIT }

static inline void run_once(Once *once, void (*function)(void)) {
    pthread_once(&once->handle, function);
}
