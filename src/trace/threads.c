/* Notes each thread that a process starts: whose code it ran, when, and how much work it did. */
#include "trace.h"

#include <pthread.h>
#include <time.h>

/* In an older C library these are in libpthread, which not every program loads. */
#pragma weak pthread_key_create
#pragma weak pthread_setspecific
#pragma weak pthread_once

#define FOLLOWED 1024 /* later threads are only counted */

static struct thread {
    void *(*routine)(void *);
    void *argument;
    long process, id, started;
    int is_noted;
} threads[FOLLOWED];
static long count;
static pthread_key_t key;
static int has_key;

static void spell(long number, char text[24]) {
    int length = 1;
    for (long rest = number; rest >= 10; rest /= 10) length++;
    for (text[length] = 0; length--; number /= 10) text[length] = '0' + number % 10;
}

static void note_thread(void *which) {
    struct thread *thread = which;
    if (thread->process != process_id()) return; /* it is the parent's, from before a fork */
    if (__atomic_exchange_n(&thread->is_noted, 1, __ATOMIC_RELAXED)) return;
    long id = __atomic_load_n(&thread->id, __ATOMIC_RELAXED);
    int saved = errno, cpu_clock = (int)(~(unsigned)id << 3) | 6; /* as Linux numbers them */
    char address[24], started[24];
    spell((long)thread->routine, address);
    spell(thread->started, started);
    note("thread", id ? nanoseconds(cpu_clock) : 0, address, started);
    errno = saved;
}

/* Notes those that are still running. */
void note_threads(void) {
    long total = __atomic_load_n(&count, __ATOMIC_RELAXED);
    for (long i = 0; i < total && i < FOLLOWED; i++) note_thread(&threads[i]);
    if (total > FOLLOWED) note("more threads", total - FOLLOWED, 0, 0);
}

static void make_key(void) { has_key = !pthread_key_create(&key, note_thread); }

static void *run(void *which) {
    struct thread *thread = which;
    __atomic_store_n(&thread->id, syscall(SYS_gettid), __ATOMIC_RELAXED);
    if (has_key) pthread_setspecific(key, thread); /* its destructor runs however the thread ends */
    return thread->routine(thread->argument);
}

HOOK(int, pthread_create, (void *handle, void *attributes, void *(*routine)(void *), void *argument)) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    int wanted = tracing() && pthread_key_create;
    long number = wanted ? __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED) : FOLLOWED;
    if (number >= FOLLOWED) return REAL(pthread_create)(handle, attributes, routine, argument);
    pthread_once(&once, make_key);
    note_libraries(); /* so that the routine's address can be told from them */
    struct thread *thread = &threads[number];
    thread->routine = routine;
    thread->argument = argument;
    thread->started = nanoseconds(CLOCK_REALTIME);
    thread->process = process_id();
    int failed = REAL(pthread_create)(handle, attributes, run, thread);
    if (failed) thread->is_noted = 1;
    return failed;
}
