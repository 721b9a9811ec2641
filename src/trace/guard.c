/* A library that keeps a pipeline, which runs in a copy, from changing the user's own files.
 *
 * A change is refused with EROFS, and its path is added to the file REPROKIT_GUARD_LOG, if it is
 * outside REPROKIT_GUARD_OWN and
 *   - inside REPROKIT_GUARD_FOLDER or REPROKIT_GUARD_RESULTS, or
 *   - to a file that is older than REPROKIT_GUARD_SINCE and not hidden, as a tool's cache is.
 * The paths have no links in them. Like the trace, it is linked without the C library.
 */
#include "trace.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#define PATH_LENGTH 4096
#define NEXT(name) ((__typeof__(&hook_##name))dlsym(RTLD_NEXT, #name))

static int is_inside(const char *path, const char *folder) {
    if (!folder) return 0;
    while (*folder && *folder == *path) folder++, path++;
    return !*folder && (!*path || *path == '/');
}

static int is_hidden(const char *path) {
    for (; *path; path++)
        if (path[0] == '/' && path[1] == '.') return 1;
    return 0;
}

/* Opens a file only to name it, and writes its path without any links. Returns it, or -1. */
static int locate(int from, const char *path, int flags, char real[PATH_LENGTH]) {
    char link[] = "/proc/self/fd/0000000000", *digit = link + sizeof "/proc/self/fd/" - 1;
    int file = syscall(SYS_openat, from, path, O_PATH | O_CLOEXEC | flags, 0);
    if (file < 0) return -1;
    for (int rest = file; rest >= 10; rest /= 10) digit++;
    digit[1] = 0;
    for (int rest = file; *digit != '/'; rest /= 10) *digit-- = '0' + rest % 10;
    long length = syscall(SYS_readlinkat, AT_FDCWD, link, real, PATH_LENGTH - 2);
    real[length < 0 ? 0 : length] = 0;
    return file;
}

/* Writes the path that a file which does not exist would have. Returns 0 if it has no folder. */
static int locate_new(int from, const char *path, char real[PATH_LENGTH]) {
    char folder[PATH_LENGTH];
    int end = 0, length = 0;
    for (; path[length] && length < PATH_LENGTH - 2; length++) {
        folder[length] = path[length];
        if (path[length] == '/' && path[length + 1]) end = length + 1;
    }
    folder[end] = '.', folder[end + 1] = 0;
    int file = locate(from, folder, 0, real);
    if (file < 0) return 0;
    syscall(SYS_close, file);
    for (length = 0; real[length]; length++);
    real[length++] = '/';
    for (path += end; *path && length < PATH_LENGTH - 2; path++) real[length++] = *path;
    real[length] = 0;
    return 1;
}

static int is_old(int file) {
    struct stat status;
    const char *since = getenv("REPROKIT_GUARD_SINCE");
    if (!since || syscall(SYS_fstat, file, &status) || !S_ISREG(status.st_mode)) return 0;
    long seconds = 0;
    while (*since) seconds = 10 * seconds + *since++ - '0';
    return status.st_ctime < seconds;
}

/* `flags` is O_NOFOLLOW for a change to a link itself. */
static int refuses(int from, const char *path, int flags) {
    const char *own = getenv("REPROKIT_GUARD_OWN"), *log = getenv("REPROKIT_GUARD_LOG");
    if (!own || !log || !path) return 0;
    char real[PATH_LENGTH];
    int saved = errno, file = locate(from, path, flags, real), is_theirs = 0;
    if (file >= 0 || locate_new(from, path, real)) {
        is_theirs = is_inside(real, getenv("REPROKIT_GUARD_FOLDER")) ||
                    is_inside(real, getenv("REPROKIT_GUARD_RESULTS"));
        if (file >= 0 && !is_hidden(real) && !is_inside(real, "/proc")) is_theirs |= is_old(file);
        is_theirs &= !is_inside(real, own);
    }
    if (file >= 0) syscall(SYS_close, file);
    if (is_theirs) {
        int length = 0;
        while (real[length]) length++;
        real[length++] = '\n';
        file = syscall(SYS_openat, AT_FDCWD, log, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);
        syscall(SYS_write, file, real, length);
        syscall(SYS_close, file);
    }
    errno = is_theirs ? EROFS : saved;
    return is_theirs;
}

static int refuses_opening(int from, const char *path, int flags) {
    int writes = (flags & O_ACCMODE) != O_RDONLY || flags & (O_CREAT | O_TRUNC);
    return writes && refuses(from, path, flags & O_NOFOLLOW);
}

static int refuses_stream(const char *path, const char *mode) {
    int writes = *mode != 'r';
    for (; *mode && *mode != ','; mode++) writes |= *mode == '+';
    return writes && refuses(AT_FDCWD, path, 0);
}

/* `mkdir -p` tries each folder on its way, and must be told of those that exist. */
static int refuses_making(int from, const char *path) {
    return syscall(SYS_faccessat, from, path, F_OK) && refuses(from, path, O_NOFOLLOW);
}

#define GUARD(type, name, parameters, arguments, is_refused, failure) \
    HOOK(type, name, parameters) { return is_refused ? failure : NEXT(name) arguments; }
#define CHANGE(name, parameters, arguments, is_refused) \
    GUARD(int, name, parameters, arguments, (is_refused), -1)
#define HERE AT_FDCWD
#define ITSELF O_NOFOLLOW
#define AS_SAID(flags) (flags & AT_SYMLINK_NOFOLLOW ? O_NOFOLLOW : 0)
typedef const char *Path;

/* Each of these comes once plain, and once with 64 in its name. A mode that was not passed is
 * passed on unread. */
#define OPENING(n)                                                                                 \
    CHANGE(open##n, (Path p, int f, int m), (p, f, m), refuses_opening(HERE, p, f))                \
    CHANGE(openat##n, (int d, Path p, int f, int m), (d, p, f, m), refuses_opening(d, p, f))       \
    CHANGE(__open##n##_2, (Path p, int f), (p, f), refuses_opening(HERE, p, f))                    \
    CHANGE(__openat##n##_2, (int d, Path p, int f), (d, p, f), refuses_opening(d, p, f))           \
    CHANGE(creat##n, (Path p, int m), (p, m), refuses(HERE, p, 0))                                 \
    CHANGE(truncate##n, (Path p, long size), (p, size), refuses(HERE, p, 0))                       \
    CHANGE(mkstemp##n, (char *p), (p), refuses(HERE, p, 0))                                        \
    CHANGE(mkostemp##n, (char *p, int f), (p, f), refuses(HERE, p, 0))                             \
    GUARD(FILE *, fopen##n, (Path p, Path m), (p, m), refuses_stream(p, m), NULL)                  \
    GUARD(FILE *, freopen##n, (Path p, Path m, FILE *s), (p, m, s), refuses_stream(p, m), NULL)
OPENING()
OPENING(64)

CHANGE(unlink, (Path p), (p), refuses(HERE, p, ITSELF))
CHANGE(unlinkat, (int d, Path p, int f), (d, p, f), refuses(d, p, ITSELF))
CHANGE(remove, (Path p), (p), refuses(HERE, p, ITSELF))
CHANGE(rmdir, (Path p), (p), refuses(HERE, p, ITSELF))
CHANGE(mkdir, (Path p, int m), (p, m), refuses_making(HERE, p))
CHANGE(mkdirat, (int d, Path p, int m), (d, p, m), refuses_making(d, p))
CHANGE(symlink, (Path t, Path p), (t, p), refuses_making(HERE, p))
CHANGE(symlinkat, (Path t, int d, Path p), (t, d, p), refuses_making(d, p))
CHANGE(chmod, (Path p, int m), (p, m), refuses(HERE, p, 0))
CHANGE(fchmodat, (int d, Path p, int m, int f), (d, p, m, f), refuses(d, p, AS_SAID(f)))
CHANGE(utime, (Path p, void *t), (p, t), refuses(HERE, p, 0))
CHANGE(utimes, (Path p, void *t), (p, t), refuses(HERE, p, 0))
CHANGE(utimensat, (int d, Path p, void *t, int f), (d, p, t, f), refuses(d, p, AS_SAID(f)))
CHANGE(rename, (Path p, Path q), (p, q), refuses(HERE, p, ITSELF) || refuses(HERE, q, ITSELF))
CHANGE(renameat, (int d, Path p, int e, Path q), (d, p, e, q),
       refuses(d, p, ITSELF) || refuses(e, q, ITSELF))
CHANGE(renameat2, (int d, Path p, int e, Path q, int f), (d, p, e, q, f),
       refuses(d, p, ITSELF) || refuses(e, q, ITSELF))
/* A hard link to a file of theirs would be a way to write to it. */
CHANGE(link, (Path p, Path q), (p, q), refuses(HERE, p, ITSELF) || refuses_making(HERE, q))
CHANGE(linkat, (int d, Path p, int e, Path q, int f), (d, p, e, q, f),
       refuses(d, p, f & AT_SYMLINK_FOLLOW ? 0 : ITSELF) || refuses_making(e, q))
