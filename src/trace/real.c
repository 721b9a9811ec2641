/* Finds the functions that the hooks stand in for. */
#include "trace.h"

#define NAME(name) #name,
static const char *const names[] = {HOOKED(NAME)};
static void *functions[HOOK_COUNT];

/* For a function that this C library does not have, as an old one has no `statx`. */
static long absent(void) {
    errno = ENOSYS;
    return -1;
}

int is_found(int position) { return !!__atomic_load_n(&functions[position], __ATOMIC_RELAXED); }

void *real(int position) {
    void *function = __atomic_load_n(&functions[position], __ATOMIC_RELAXED);
    if (!function) {
        int saved = errno;
        function = dlsym(RTLD_NEXT, names[position]);
        if (!function) dlerror(); /* or the program would take that error for its own */
        __atomic_store_n(&functions[position], function, __ATOMIC_RELAXED);
        errno = saved;
    }
    return function ? function : (void *)absent;
}

/* All at once, since `dlsym` takes a lock that may be held later, as in the child of a fork. */
__attribute__((constructor)) static void find_all(void) {
    for (int position = 0; position < HOOK_COUNT; position++) real(position);
}

/* AddressSanitizer refuses to start unless it is the first library, or is told not to mind. */
EXPORTED const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }
