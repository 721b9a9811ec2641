/* A library that makes an unmodified program round up or down, as REPROKIT_ROUNDING says.
 *
 * It is linked with `-z initfirst`, since a library such as OpenBLAS starts its threads in its own
 * constructor, and a thread inherits the mode. `getenv` does not work so early.
 */
#include "trace.h"

static enum { NEAREST, UP, DOWN } direction;

/* `fesetround` would also set the x87 unit's mode, which `printf` and `strtod` follow. */
static void set_mode(void) {
#if defined(__x86_64__)
    unsigned bits = direction == UP ? 0x4000 : 0x2000;
    __builtin_ia32_ldmxcsr((__builtin_ia32_stmxcsr() & ~0x6000u) | bits);
#elif defined(__aarch64__)
    unsigned long mode, bits = direction == UP ? 1ul << 22 : 2ul << 22;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    __asm__ volatile("msr fpcr, %0" : : "r"((mode & ~(3ul << 22)) | bits));
#endif
}

static int are_equal(const char *one, const char *other) {
    while (*one && *one == *other) one++, other++;
    return *one == *other;
}

__attribute__((constructor)) static void started(int count, char **arguments, char **environment) {
    /* Only glibc passes a constructor the environment. */
    extern const char *gnu_get_libc_version(void) __attribute__((weak));
    if (!gnu_get_libc_version) return;
    for (; *environment; environment++) {
        if (are_equal(*environment, "REPROKIT_ROUNDING=up")) direction = UP;
        if (are_equal(*environment, "REPROKIT_ROUNDING=down")) direction = DOWN;
    }
    if (direction != NEAREST) set_mode();
}

/* Python would compile 0.3 to 0.30000000000000004, and keep that for every later run. Under -E or
 * -I it ignores PYTHONDONTWRITEBYTECODE, but it always renames a new .pyc file into its place, and
 * does without it if that fails. */
HOOK(int, rename, (const char *old, const char *new)) {
    const char *end = new;
    while (*end) end++;
    if (direction != NEAREST && end - new > 4 && are_equal(end - 4, ".pyc")) {
        errno = EACCES;
        return -1;
    }
    int (*next)(const char *, const char *) = dlsym(RTLD_NEXT, "rename");
    return next(old, new);
}
