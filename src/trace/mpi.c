/* Notes when a process starts MPI, and the size of the world that it then finds itself in.
 *
 * This is a library of its own, which only runs that need it get: a program may ask whether
 * `MPI_Init` exists to learn whether MPI is there. Fortran's bindings call `PMPI_Init`.
 */
#include "trace.h"

static int was_started;

void note_start(void) {} /* the other library does that */

struct search {
    int position;
    const char *name;
};

static int take_name(struct dl_phdr_info *library, size_t size, void *which) {
    struct search *search = which;
    search->name = library->dlpi_name;
    return !search->position--;
}

/* The name of a library that is loaded, or null after the last. */
static const char *library_at(int position) {
    struct search search = {position, 0};
    return dl_iterate_phdr(take_name, &search) ? search.name : 0;
}

static int is_ours(void *function) {
    Dl_info theirs, ours;
    return dladdr(function, &theirs) && dladdr(&was_started, &ours) &&
           theirs.dli_fbase == ours.dli_fbase;
}

/* A symbol of a library that is loaded already, or of those that it needs. */
static void *symbol_in(const char *library, const char *name) {
    void *handle = library && *library ? dlopen(library, RTLD_LAZY | RTLD_NOLOAD) : 0;
    void *symbol = handle ? dlsym(handle, name) : 0;
    if (handle) dlclose(handle);
    if (!symbol) dlerror();
    return symbol && !is_ours(symbol) ? symbol : 0;
}

static const char *library_of(void *address) {
    Dl_info found;
    return dladdr(address, &found) ? found.dli_fname : 0;
}

/* What the caller would have reached without this library. A module of Python's, for one, loads
 * its MPI out of the sight of RTLD_NEXT. */
static void *find(const char *name, void *caller) {
    void *function = dlsym(RTLD_NEXT, name);
    if (!function) function = symbol_in(library_of(caller), name);
    for (int i = 0; !function && library_at(i); i++) function = symbol_in(library_at(i), name);
    return function;
}

static int is_like_mpich(const char *library) {
    static char version[8192]; /* MPI_MAX_LIBRARY_VERSION_STRING, at its largest */
    int (*get_version)(char *, int *) = symbol_in(library, "PMPI_Get_library_version"), length;
    if (!get_version || get_version(version, &length)) return 0;
    return after_prefix(version, "MPICH") || after_prefix(version, "MVAPICH") ||
           after_prefix(version, "Intel(R) MPI") || after_prefix(version, "MPI VERSION    : CRAY");
}

/* MPI_COMM_WORLD has another value in each family of libraries, and a wrong one would end the
 * program. So the size is 0 for a library that is not known. */
static int world_size(const char *library) {
    void *comm_size = symbol_in(library, "PMPI_Comm_size");
    int (*abi_version)(int *, int *) = symbol_in(library, "PMPI_Abi_get_version");
    int size = 0, major = -1, minor;
    if (!comm_size) return 0;
    if (abi_version) abi_version(&major, &minor);
    void *open_mpi = symbol_in(library, "ompi_mpi_comm_world");
    if (major == 1) { /* the ABI of the MPI standard */
        ((int (*)(void *, int *))comm_size)((void *)0x101, &size);
    } else if (open_mpi) {
        void *copy = dlsym(RTLD_DEFAULT, "ompi_mpi_comm_world"); /* a program holds its own */
        if (!copy) dlerror();
        ((int (*)(void *, int *))comm_size)(copy ? copy : open_mpi, &size);
    } else if (is_like_mpich(library)) {
        ((int (*)(int, int *))comm_size)(0x44000000, &size);
    }
    return size;
}

static int start_mpi(const char *name, void *caller, int *count, char ***words, int level, int *got) {
    int (*init)(int *, char ***, int, int *) = find(name, caller);
    if (!init) return 1;
    note("mpi starting", 0, 0, 0);
    int failed = init(count, words, level, got), saved = errno;
    was_started = 1;
    if (!failed && tracing()) note("world", world_size(library_of(init)), 0, 0);
    errno = saved;
    return failed;
}

#define INIT_HOOKS(name)                                                                      \
    HOOK(int, name, (int *count, char ***words)) {                                            \
        return start_mpi(#name, __builtin_return_address(0), count, words, 0, 0);             \
    }                                                                                         \
    HOOK(int, name##_thread, (int *count, char ***words, int level, int *got)) {              \
        return start_mpi(#name "_thread", __builtin_return_address(0), count, words, level, got); \
    }
INIT_HOOKS(MPI_Init)
INIT_HOOKS(PMPI_Init)

/* Julia and ctypes take `MPI_Init` straight from its library, so in the end that is asked. */
__attribute__((destructor)) static void ask_mpi(void) {
    if (was_started || !tracing()) return;
    for (int i = 0; library_at(i); i++) {
        const char *file = library_at(i);
        for (const char *letter = file; *letter; letter++)
            if (*letter == '/') file = letter + 1;
        int (*initialized)(int *) =
            after_prefix(file, "libmpi") ? symbol_in(library_at(i), "PMPI_Initialized") : 0;
        if (initialized && !initialized(&was_started) && was_started) {
            note("world", 0, 0, 0);
            return;
        }
    }
}
