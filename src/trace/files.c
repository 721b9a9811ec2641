/* Notes the files that a process opens, lists or looks for. */
#include "trace.h"

#include <dirent.h>
#include <stdio.h>

#define PATH_LENGTH 4096

static int is_gpu(const char *path) {
    return after_prefix(path, "/dev/nvidia") || after_prefix(path, "/dev/kfd") ||
           after_prefix(path, "/dev/dri/") || after_prefix(path, "/dev/dxg");
}

static int is_virtual(const char *path) {
    if (after_prefix(path, "/dev/")) return !after_prefix(path, "/dev/shm/");
    return after_prefix(path, "/proc/") || after_prefix(path, "/sys/");
}

/* Writes the path of an open file, or of the working directory, without any links. */
static int path_of(int file, char path[PATH_LENGTH]) {
    char link[] = "/proc/self/fd/0000000000", *digit = link + sizeof "/proc/self/fd/" - 1;
    if (file == AT_FDCWD) return syscall(SYS_getcwd, path, PATH_LENGTH) > 0;
    for (int rest = file; rest >= 10; rest /= 10) digit++;
    digit[1] = 0;
    do *digit-- = '0' + file % 10;
    while (file /= 10);
    long length = syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_LENGTH - 1);
    path[length < 0 ? 0 : length] = 0;
    return length > 0;
}

/* Notes a path as it was named, with the folder that it counts from. If it was opened as `file`,
 * where its links led is noted too, since they may be gone by the time that the run ends. */
static void note_path(const char *kind, int from, const char *path, int file) {
    char buffer[PATH_LENGTH];
    int saved = errno;
    buffer[0] = 0;
    if (is_gpu(path) && file >= 0) note("device", 0, path, 0);
    if (!is_virtual(path) && (*path == '/' || path_of(from, buffer))) {
        int repeats = after_prefix(kind, "list") || after_prefix(kind, "write");
        if (repeats || is_new(kind, buffer, path)) {
            note(kind, 0, path, buffer);
            int is_read = after_prefix(kind, "read") || after_prefix(kind, "update");
            const char *rest = file >= 0 && is_read && path_of(file, buffer) ? buffer : path;
            const char *beyond = after_prefix(rest, path);
            if (is_gpu(rest) && !beyond) note("device", 0, rest, 0);
            if (!(beyond && !*beyond) && *rest == '/' && !is_virtual(rest)) note(kind, 0, rest, 0);
        }
    }
    errno = saved;
}

static void looked_for(int from, const char *path, int failed) {
    if (!tracing() || !path || (failed && errno != ENOENT) || !*path) return;
    note_path(failed ? "absent" : "present", from, path, -1);
}

static int opened(int from, const char *path, int flags, int file) {
    if (file < 0 || flags & (O_PATH | O_DIRECTORY)) {
        int wanted_to_read = file < 0 && !(flags & (O_PATH | O_DIRECTORY | O_CREAT | O_WRONLY));
        if (wanted_to_read && tracing() && errno == ENOENT && *path)
            note_path("missed", from, path, -1);
        else if (!(flags & O_CREAT))
            looked_for(from, path, file < 0);
    } else if (tracing()) {
        int access = flags & O_ACCMODE;
        const char *kind = access == O_RDONLY ? "read" : access == O_RDWR ? "update" : "append";
        note_path(flags & (O_TRUNC | O_EXCL) ? "write" : kind, from, path, file);
    }
    return file;
}

static FILE *opened_stream(const char *path, const char *mode, FILE *stream) {
    int flags = *mode == 'r' ? O_RDONLY : *mode == 'w' ? O_WRONLY | O_TRUNC : O_WRONLY;
    for (const char *letter = mode; *letter && *letter != ','; letter++)
        if (*letter == '+') flags = (flags & ~O_ACCMODE) | O_RDWR;
    if (path && tracing())
        opened(AT_FDCWD, path, *mode == 'r' ? flags : flags | O_CREAT, stream ? fileno(stream) : -1);
    return stream;
}

static void listed(int from, const char *path, int failed) {
    if (failed) looked_for(from, path, 1);
    else if (tracing()) note_path("list", from, path, -1);
}

/* The mode is an argument only where a file may be made. */
#define READ_MODE(flags)                                              \
    va_list rest;                                                     \
    va_start(rest, flags);                                            \
    int makes = flags & O_CREAT || (flags & O_TMPFILE) == O_TMPFILE;  \
    unsigned mode = makes ? va_arg(rest, unsigned) : 0;               \
    va_end(rest)

/* Each of these comes once plain, and once with 64 in its name. */
#define FILE_HOOKS(n)                                                                              \
    HOOK(int, open##n, (const char *path, int flags, ...)) {                                       \
        READ_MODE(flags);                                                                          \
        return opened(AT_FDCWD, path, flags, REAL(open##n)(path, flags, mode));                    \
    }                                                                                              \
    HOOK(int, openat##n, (int from, const char *path, int flags, ...)) {                           \
        READ_MODE(flags);                                                                          \
        return opened(from, path, flags, REAL(openat##n)(from, path, flags, mode));                \
    }                                                                                              \
    HOOK(int, __open##n##_2, (const char *path, int flags)) {                                      \
        return opened(AT_FDCWD, path, flags, REAL(__open##n##_2)(path, flags));                    \
    }                                                                                              \
    HOOK(int, __openat##n##_2, (int from, const char *path, int flags)) {                          \
        return opened(from, path, flags, REAL(__openat##n##_2)(from, path, flags));                \
    }                                                                                              \
    HOOK(int, creat##n, (const char *path, unsigned mode)) {                                       \
        return opened(AT_FDCWD, path, O_CREAT | O_TRUNC, REAL(creat##n)(path, mode));             \
    }                                                                                              \
    HOOK(FILE *, fopen##n, (const char *path, const char *mode)) {                                 \
        return opened_stream(path, mode, REAL(fopen##n)(path, mode));                              \
    }                                                                                              \
    HOOK(FILE *, freopen##n, (const char *path, const char *mode, FILE *stream)) {                 \
        return opened_stream(path, mode, REAL(freopen##n)(path, mode, stream));                    \
    }                                                                                              \
    HOOK(int, scandir##n, (const char *path, void *names, void *filter, void *order)) {            \
        int count = REAL(scandir##n)(path, names, filter, order);                                  \
        listed(AT_FDCWD, path, count < 0);                                                         \
        return count;                                                                              \
    }                                                                                              \
    LOOKING(stat##n, AT_FDCWD, (const char *path, void *status), (path, status))                   \
    LOOKING(lstat##n, AT_FDCWD, (const char *path, void *status), (path, status))                  \
    LOOKING(__xstat##n, AT_FDCWD, (int v, const char *path, void *status), (v, path, status))      \
    LOOKING(__lxstat##n, AT_FDCWD, (int v, const char *path, void *status), (v, path, status))     \
    LOOKING(fstatat##n, from, (int from, const char *path, void *status, int flags),               \
            (from, path, status, flags))

/* A function that tells whether a path exists. */
#define LOOKING(name, from, parameters, arguments) \
    HOOK(int, name, parameters) {                  \
        int failed = REAL(name) arguments;         \
        looked_for(from, path, failed);            \
        return failed;                             \
    }

FILE_HOOKS()
FILE_HOOKS(64)
LOOKING(access, AT_FDCWD, (const char *path, int mode), (path, mode))
LOOKING(eaccess, AT_FDCWD, (const char *path, int mode), (path, mode))
LOOKING(faccessat, from, (int from, const char *path, int mode, int flags), (from, path, mode, flags))
LOOKING(statx, from, (int from, const char *path, int flags, unsigned mask, void *status),
        (from, path, flags, mask, status))

/* An allocator may read a link as it starts, when `dlsym` cannot allocate yet. */
HOOK(long, readlink, (const char *path, char *target, size_t size)) {
    long length = is_found(REAL_readlink) ? REAL(readlink)(path, target, size)
                                          : syscall(SYS_readlinkat, AT_FDCWD, path, target, size);
    if (length >= 0) looked_for(AT_FDCWD, path, 0);
    return length;
}

HOOK(long, readlinkat, (int from, const char *path, char *target, size_t size)) {
    long length = REAL(readlinkat)(from, path, target, size);
    if (length >= 0) looked_for(from, path, 0);
    return length;
}

/* A function that follows the links of a path. */
#define RESOLVING(name, parameters, arguments) \
    HOOK(char *, name, parameters) {           \
        char *resolved = REAL(name) arguments; \
        looked_for(AT_FDCWD, path, !resolved); \
        return resolved;                       \
    }
RESOLVING(realpath, (const char *path, char *into), (path, into))
RESOLVING(__realpath_chk, (const char *path, char *into, size_t size), (path, into, size))
RESOLVING(canonicalize_file_name, (const char *path), (path))

/* A function that gives a file a new name. Whatever is then read there was read from the old. */
#define NAMING(name, reads, from, to, parameters, arguments)         \
    HOOK(int, name, parameters) {                                    \
        int failed = REAL(name) arguments;                           \
        if (!failed && tracing() && *old) {                          \
            if (reads) note_path("read", from, old, -1);             \
            note_path("write", to, new, -1);                         \
        }                                                            \
        return failed;                                               \
    }
NAMING(link, 1, AT_FDCWD, AT_FDCWD, (const char *old, const char *new), (old, new))
NAMING(linkat, 1, from, to, (int from, const char *old, int to, const char *new, int flags),
       (from, old, to, new, flags))
NAMING(rename, 0, AT_FDCWD, AT_FDCWD, (const char *old, const char *new), (old, new))
NAMING(renameat, 0, from, to, (int from, const char *old, int to, const char *new),
       (from, old, to, new))
NAMING(renameat2, 0, from, to, (int from, const char *old, int to, const char *new, unsigned flags),
       (from, old, to, new, flags))

HOOK(int, chdir, (const char *path)) {
    /* Before the move, while a relative path still counts from the right folder. */
    int saved = errno;
    if (tracing()) looked_for(AT_FDCWD, path, syscall(SYS_faccessat, AT_FDCWD, path, F_OK) < 0);
    errno = saved;
    return REAL(chdir)(path);
}

HOOK(DIR *, opendir, (const char *path)) {
    DIR *folder = REAL(opendir)(path);
    listed(AT_FDCWD, path, !folder);
    return folder;
}

HOOK(DIR *, fdopendir, (int file)) {
    DIR *folder = REAL(fdopendir)(file);
    if (folder) listed(file, ".", 0);
    return folder;
}
