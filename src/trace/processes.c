/* Notes how a process starts and ends, the code that it loads, and the programs that it starts. */
#include "trace.h"

#include <netinet/in.h>
#include <sys/auxv.h>
#include <sys/wait.h>
#include <time.h>

extern struct r_debug _r_debug __attribute__((weak));

/* The variables by which a launcher tells a process its rank, and where to meet the others. */
static const char *const of_a_rank[] = {
    "PMI_RANK=", "PMI_SIZE=", "PMI_FD=", "PMI_PORT=", "PMIX_RANK=", "PMIX_SERVER_URI",
    "OMPI_COMM_WORLD_RANK=", "OMPI_COMM_WORLD_SIZE=", "SLURM_PROCID=", "SLURM_STEP_NUM_TASKS=",
    "TORCHELASTIC_RUN_ID=", "RANK=", "WORLD_SIZE=", "MASTER_PORT=", 0,
};
static long loaded_in; /* the process that loaded this library; the child of a fork has another id */

static int is_of_a_rank(const char *entry) {
    for (const char *const *name = of_a_rank; *name; name++)
        if (after_prefix(entry, *name)) return 1;
    return 0;
}

static void note_library(long base, const char *name) {
    char folder[1024];
    if (!name || !is_new("library", "", name)) return;
    int saved = errno;
    if (*name == '/' || syscall(SYS_getcwd, folder, sizeof folder) < 0) folder[0] = 0;
    note("library", base, name, folder);
    errno = saved;
}

static int note_listed(struct dl_phdr_info *library, size_t size, void *unused) {
    note_library(library->dlpi_addr, library->dlpi_name);
    return 0;
}

void note_libraries(void) {
    if (process_id() == loaded_in) {
        dl_iterate_phdr(note_listed, 0);
    } else if (&_r_debug) { /* after a fork, a thread that is gone may hold the list's lock */
        for (struct link_map *library = _r_debug.r_map; library; library = library->l_next)
            note_library(library->l_addr, library->l_name);
    }
}

/* The first hook that is called does this: other libraries' constructors run before this one's. */
void note_start(void) {
    char program[1024];
    int saved = errno;
    loaded_in = process_id();
    long length = syscall(SYS_readlinkat, AT_FDCWD, "/proc/self/exe", program, sizeof program - 1);
    program[length < 0 ? 0 : length] = 0;
    note("start", syscall(SYS_getppid), program, 0);
    note_library(-1, (const char *)getauxval(AT_EXECFN)); /* the program, as it was named */
    for (char **entry = environ; *entry; entry++)
        if (is_of_a_rank(*entry)) note("variable", 0, *entry, 0);
    errno = saved;
}

/* As many as fit, each ended by a unit separator. */
static void note_arguments(int count, char **arguments) {
    char joined[2048], *end = joined;
    for (int i = 1; i < count; i++) {
        for (const char *letter = arguments[i]; *letter && end < joined + sizeof joined - 2;)
            *end++ = *letter++;
        if (end < joined + sizeof joined - 1) *end++ = 0x1f;
    }
    *end = 0;
    if (count > 1) note("arguments", 0, joined, 0);
}

__attribute__((constructor)) static void started(int count, char **arguments) {
    if (!tracing()) return;
    note_libraries();
    /* Only glibc passes a constructor the arguments. */
    extern const char *gnu_get_libc_version(void) __attribute__((weak));
    if (!gnu_get_libc_version) return;
    note_arguments(count, arguments);
    for (int i = 1; i + 1 < count && i < 6; i++) {
        const char *last = arguments[i];
        while (*last && last[1]) last++;
        if (*arguments[i] == '-' && *last == 'c') note("script", 0, arguments[i + 1], 0);
    }
}

__attribute__((destructor)) static void ended(void) {
    if (!tracing()) return;
    int saved = errno;
    note_libraries();
    note_threads();
    note("end", nanoseconds(CLOCK_PROCESS_CPUTIME_ID), 0, 0);
    errno = saved;
}

#define EXIT_HOOK(name)             \
    HOOK(void, name, (int status)) { \
        ended();                    \
        REAL(name)(status);         \
        __builtin_unreachable();    \
    }
EXIT_HOOK(_exit)
EXIT_HOOK(_Exit)

HOOK(int, dlclose, (void *handle)) {
    if (tracing()) note_libraries();
    return REAL(dlclose)(handle);
}

HOOK(int, fork, (void)) {
    long parent = tracing() ? process_id() : 0;
    int child = REAL(fork)();
    if (!child) note("fork", parent, 0, 0);
    return child;
}

/* The number says whether the new program can still tell its rank. reprokit's own programs are
 * started with an empty REPROKIT_TRACE. */
static void note_program(long pid, const char *kind, const char *path, char *const *environment) {
    const char *stem = variable(environment, "REPROKIT_TRACE=");
    int placed = 0;
    for (char *const *entry = environment; entry && *entry; entry++) placed |= is_of_a_rank(*entry);
    note_of(pid, stem && !*stem ? "own" : kind, placed, path, 0);
}

static void before_exec(const char *path, char *const *environment) {
    if (!tracing()) return;
    if (process_id() == loaded_in) {
        note_libraries();
        note_threads();
    }
    note_program(process_id(), "exec", path, environment);
}

static int after_exec(int failed) {
    note("exec failed", 0, 0, 0);
    return failed;
}

HOOK(int, execve, (const char *path, char *const *arguments, char *const *environment)) {
    before_exec(path, environment);
    return after_exec(REAL(execve)(path, arguments, environment));
}

HOOK(int, execvpe, (const char *path, char *const *arguments, char *const *environment)) {
    before_exec(path, environment);
    return after_exec(REAL(execvpe)(path, arguments, environment));
}

HOOK(int, execv, (const char *path, char *const *arguments)) {
    before_exec(path, environ);
    return after_exec(REAL(execv)(path, arguments));
}

HOOK(int, execvp, (const char *path, char *const *arguments)) {
    before_exec(path, environ);
    return after_exec(REAL(execvp)(path, arguments));
}

#define SPAWN_HOOK(name)                                                                      \
    HOOK(int, name, (int *pid, const char *path, void *actions, void *attributes,             \
                     char *const *arguments, char *const *environment)) {                     \
        int own, *child = pid ? pid : &own;                                                   \
        int failed = REAL(name)(child, path, actions, attributes, arguments, environment);    \
        if (!failed && tracing()) note_program(*child, "spawn", path, environment);           \
        return failed;                                                                        \
    }
SPAWN_HOOK(posix_spawn)
SPAWN_HOOK(posix_spawnp)

/* The status of a child that failed: its exit code, or the negative number of its signal. */
static int reaped(int child, const int *status) {
    if (child > 0 && status && tracing()) {
        if (WIFSIGNALED(*status)) note_of(child, "status", -WTERMSIG(*status), 0, 0);
        if (WIFEXITED(*status) && WEXITSTATUS(*status))
            note_of(child, "status", WEXITSTATUS(*status), 0, 0);
    }
    return child;
}

HOOK(int, waitpid, (int pid, int *status, int options)) {
    return reaped(REAL(waitpid)(pid, status, options), status);
}

HOOK(int, wait3, (int *status, int options, void *usage)) {
    return reaped(REAL(wait3)(status, options, usage), status);
}

HOOK(int, wait4, (int pid, int *status, int options, void *usage)) {
    return reaped(REAL(wait4)(pid, status, options, usage), status);
}

/* A rank meets its launcher at a port on its own node. */
HOOK(int, connect, (int socket, const struct sockaddr_in *address, socklen_t length)) {
    static int count;
    int failed = REAL(connect)(socket, address, length);
    if ((!failed || errno == EINPROGRESS) && length >= sizeof *address) {
        int over_ip = address->sin_family == AF_INET || address->sin_family == AF_INET6;
        const unsigned char *port = (const unsigned char *)&address->sin_port;
        if (over_ip && __atomic_fetch_add(&count, 1, __ATOMIC_RELAXED) < 16)
            note("port", port[0] << 8 | port[1], 0, 0);
    }
    return failed;
}
