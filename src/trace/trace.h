/* Two small libraries that are preloaded into a user's program, and note what it does.
 *
 * `launch/trace.py` reads the notes, and docs/proof.md says what they are used for. The program
 * must not notice them, so this code:
 *   - keeps no file open, starts no thread, takes no lock of its own and allocates nothing;
 *   - leaves errno as the real function set it;
 *   - is linked without the C library, so that it asks for no symbol versions and also loads in a
 *     container whose C library is older.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))

/* Defines a function that takes the place of the C library's. Under a name of its own, it cannot
 * clash with the headers' declarations. */
#define HOOK(type, name, parameters)                        \
    EXPORTED type hook_##name parameters __asm__(#name);    \
    type hook_##name parameters

/* notes.c */
int tracing(void);
void note(const char *kind, long number, const char *first, const char *second);
void note_of(long pid, const char *kind, long number, const char *first, const char *second);
int is_new(const char *kind, const char *folder, const char *path);
long process_id(void);
long nanoseconds(int clock);
const char *after_prefix(const char *text, const char *prefix);
const char *variable(char *const *environment, const char *name_and_sign);

/* real.c: the functions that the hooks stand in for. */
#define HOOKED(X)                                                                                  \
    X(open) X(open64) X(__open_2) X(__open64_2) X(openat) X(openat64) X(__openat_2)                \
    X(__openat64_2) X(creat) X(creat64) X(fopen) X(fopen64) X(freopen) X(freopen64) X(opendir)     \
    X(fdopendir) X(scandir) X(scandir64) X(chdir) X(stat) X(stat64) X(lstat) X(lstat64)            \
    X(fstatat) X(fstatat64) X(__xstat) X(__xstat64) X(__lxstat) X(__lxstat64) X(statx) X(access)   \
    X(eaccess) X(faccessat) X(execve) X(execv) X(execvp) X(execvpe) X(posix_spawn)                 \
    X(posix_spawnp) X(fork) X(waitpid) X(wait3) X(wait4) X(_exit) X(_Exit) X(dlclose) X(connect)   \
    X(pthread_create) X(readlink) X(readlinkat) X(realpath) X(__realpath_chk)                      \
    X(canonicalize_file_name) X(link) X(linkat) X(rename) X(renameat) X(renameat2)
#define POSITION(name) REAL_##name,
enum { HOOKED(POSITION) HOOK_COUNT };
void *real(int position);
int is_found(int position);
#define REAL(name) ((__typeof__(&hook_##name))real(REAL_##name))

/* processes.c and threads.c */
void note_start(void);
void note_libraries(void);
void note_threads(void);
