/* Threads and locks, and how many processors there are for them. */
#include "base/os/threads.h"

#include "base/os/native.h"
#include "base/os/windows/win32.h"

#include <process.h>

_Static_assert(sizeof(SRWLOCK) == sizeof(NativeMutex) && sizeof(INIT_ONCE) == sizeof(NativeOnce) &&
                   sizeof(CONDITION_VARIABLE) == sizeof(Condition),
               "the headers that stand in for windows.h have its sizes");

void mutex_destroy(Mutex *mutex) {
    (void)mutex;
}

void mutex_lock(Mutex *mutex) {
    AcquireSRWLockExclusive((SRWLOCK *)&mutex->handle);
}

void mutex_unlock(Mutex *mutex) {
    ReleaseSRWLockExclusive((SRWLOCK *)&mutex->handle);
}

void run_once(Once *once, void (*function)(void)) {
    BOOL is_first = FALSE;
    if (InitOnceBeginInitialize((INIT_ONCE *)&once->handle, 0, &is_first, NULL) && is_first) {
        function();
        InitOnceComplete((INIT_ONCE *)&once->handle, 0, NULL);
    }
}

void condition_init(Condition *condition) {
    InitializeConditionVariable((CONDITION_VARIABLE *)condition);
}

void condition_destroy(Condition *condition) {
    (void)condition;
}

void condition_wait(Condition *condition, Mutex *mutex) {
    SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)&mutex->handle, INFINITE, 0);
}

void condition_broadcast(Condition *condition) {
    WakeAllConditionVariable((CONDITION_VARIABLE *)condition);
}

static unsigned __stdcall enter(void *started) {
    const Thread *thread = started;
    thread->main(thread->context);
    return 0;
}

bool thread_start(Thread *thread, size_t stack_bytes) {
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): the C library gives a handle as a number */
    thread->handle =
        (HANDLE)_beginthreadex(NULL, (unsigned)stack_bytes, enter, thread, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread->handle != NULL;
}

void thread_join(Thread *thread) {
    WaitForSingleObject(thread->handle, INFINITE);
    CloseHandle(thread->handle);
}

void thread_yield(void) {
    SwitchToThread();
}

/* Those of the process's own group of up to 64, where its threads start. */
int threads_available(void) {
    DWORD_PTR allowed, all;
    if (GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all) && allowed)
        return __builtin_popcountll(allowed);
    SYSTEM_INFO system;
    GetSystemInfo(&system);
    return (int)system.dwNumberOfProcessors;
}
