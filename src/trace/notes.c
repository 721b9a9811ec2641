/* Appends notes to the trace: the file that REPROKIT_TRACE names, with the host's name added.
 *
 * A note is six fields, each ended by a zero byte: its kind, the id of the process, the time,
 * a number and two texts. One write appends it, so the notes of several processes do not mix.
 */
#include "trace.h"

#include <sys/resource.h>
#include <sys/uio.h>
#include <sys/utsname.h>
#include <time.h>

static char trace[4096];
static enum { UNKNOWN, OFF, ON } state;

const char *after_prefix(const char *text, const char *prefix) {
    while (*prefix)
        if (*text++ != *prefix++) return 0;
    return text;
}

const char *variable(char *const *environment, const char *name_and_sign) {
    for (; environment && *environment; environment++)
        if (after_prefix(*environment, name_and_sign))
            return after_prefix(*environment, name_and_sign);
    return 0;
}

long process_id(void) { return syscall(SYS_getpid); }

long nanoseconds(int clock) {
    struct timespec time = {0, 0};
    syscall(SYS_clock_gettime, clock, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

static struct iovec field(const char *text) {
    size_t length = 0;
    while (text[length]) length++;
    return (struct iovec){(void *)text, length + 1};
}

static char *append(char *end, const char *text) {
    while (*text) *end++ = *text++;
    return end;
}

/* Whether notes are wanted. A hook may be called before any constructor has run. */
int tracing(void) {
    if (state == UNKNOWN && environ) {
        const char *stem = variable(environ, "REPROKIT_TRACE=");
        struct utsname machine;
        /* MemorySanitizer takes whatever this code writes for uninitialised. */
        extern void __msan_init(void) __attribute__((weak));
        int wanted = stem && *stem == '/' && !__msan_init;
        if (wanted && field(stem).iov_len + sizeof machine.nodename < sizeof trace) {
            syscall(SYS_uname, &machine);
            append(append(append(trace, stem), "."), machine.nodename);
        }
        state = *trace ? ON : OFF;
        if (state == ON) note_start();
    }
    return state == ON;
}

static struct iovec number_field(long number, char buffer[24]) {
    char *start = buffer + 23;
    unsigned long rest = number < 0 ? -(unsigned long)number : (unsigned long)number;
    *start = 0;
    do *--start = '0' + rest % 10;
    while (rest /= 10);
    if (number < 0) *--start = '-';
    return field(start);
}

/* Writing past `ulimit -f` would end the program with a signal. */
static int may_grow(long file) {
    struct rlimit limit = {RLIM_INFINITY, RLIM_INFINITY};
    syscall(SYS_prlimit64, 0, RLIMIT_FSIZE, 0, &limit);
    if (limit.rlim_cur == RLIM_INFINITY) return 1;
    return (rlim_t)syscall(SYS_lseek, file, 0L, SEEK_END) + (1 << 20) < limit.rlim_cur;
}

void note_of(long pid, const char *kind, long number, const char *first, const char *second) {
    static int lost;
    if (!tracing()) return;
    int saved = errno;
    char digits[3][24];
    /* Once a note is lost, the end is not noted. The process then counts as out of sight. */
    if (lost && after_prefix(kind, "end")) kind = "lost";
    struct iovec fields[] = {
        field(kind),
        number_field(pid, digits[0]),
        number_field(nanoseconds(CLOCK_REALTIME), digits[1]),
        number_field(number, digits[2]),
        field(first ? first : ""),
        field(second ? second : ""),
    };
    long file = syscall(SYS_openat, AT_FDCWD, trace, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
    if (file < 0 || !may_grow(file) || syscall(SYS_writev, file, fields, 6) < 0) lost = 1;
    if (file >= 0) syscall(SYS_close, file);
    errno = saved;
}

void note(const char *kind, long number, const char *first, const char *second) {
    if (tracing()) note_of(process_id(), kind, number, first, second);
}

static unsigned long hash(unsigned long sum, const char *text) {
    do sum = (sum ^ (unsigned char)*text) * 0x100000001b3UL;
    while (*text++);
    return sum;
}

/* Spares the trace a file that is opened again and again. A forgotten one is only noted twice. */
int is_new(const char *kind, const char *folder, const char *path) {
    enum { REMEMBERED = 16384 };
    static unsigned long seen[REMEMBERED];
    unsigned long sum = hash(hash(hash(0xcbf29ce484222325UL, kind), folder), path);
    return __atomic_exchange_n(&seen[sum % REMEMBERED], sum, __ATOMIC_RELAXED) != sum;
}
