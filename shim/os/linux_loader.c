#include "shim/os/linux.h"

#include <dlfcn.h>
#include <link.h>
#include <stdatomic.h>
#include <string.h>

#include "shim/os/linux_walk.h"

#if defined(__x86_64__)
#define FIRST_GLIBC_VERSION "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define FIRST_GLIBC_VERSION "GLIBC_2.17"
#endif

os_dlsym_fn *os_dlsym(void) {
    static os_dlsym_fn *_Atomic known;
    os_dlsym_fn *real = atomic_load_explicit(&known, memory_order_relaxed);
    if (real)
        return real;
    /* Every glibc has the first version, so this cannot fail. That matters: a failed lookup
     * allocates, and the caller may be an allocator that is looking for the one beneath it. */
    real = (os_dlsym_fn *)dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC_VERSION);
    atomic_store_explicit(&known, real, memory_order_relaxed);
    return real;
}

static os_dlsym_fn *_Atomic next_dlsym; /* NULL until the exported dlsym is first called */

os_dlsym_fn *os_dlsym_in_line(os_dlsym_fn *chosen) {
    if (!next_dlsym)
        next_dlsym = (os_dlsym_fn *)os_dlsym()(RTLD_NEXT, "dlsym");
    return chosen == os_dlsym() ? next_dlsym : chosen;
}

const char *os_dlsym_hidden_by(void) {
    if (next_dlsym)
        return NULL;
    /* Not RTLD_DEFAULT, which -Bsymbolic starts at this library. */
    void *first = os_symbol(os_loaded_library(NULL), "dlsym");
    /* An executable's stub for dlsym has no size. */
    if (first == (void *)dlsym || first == (void *)os_dlsym() || os_export_at(first).size == 0)
        return NULL;
    struct os_image image = os_image_at(first);
    return os_image_mentions(image, "VRAMGOV_") ? NULL : image.path; /* another copy governs */
}

void *vramgov_next_symbol_v1(const char *name) {
    void *(*copy)(const char *) = (void *(*)(const char *))os_symbol(RTLD_NEXT, __func__);
    void *volatile found = os_dlsym()(RTLD_NEXT, name); /* volatile: not a tail call */
    return copy && os_in_same_library(found, (void *)copy) ? copy(name) : found;
}

void *os_next_symbol(const char *name) {
    void *found = vramgov_next_symbol_v1(name);
    if (!found)
        dlerror();
    return found;
}

void *os_shadowed_symbol(const char *name, const void *caller) {
    void *global = os_next_symbol(name);
    Dl_info place;
    if (global || !dladdr(caller, &place))
        return global;
    /* Python loads extensions privately, so their dependencies are outside RTLD_NEXT. */
    void *library = os_loaded_library(place.dli_fname);
    void *local = library ? os_symbol(library, name) : NULL;
    return os_in_same_library(local, (void *)os_shadowed_symbol) ? NULL : local;
}

struct os_export os_export_at(const void *address) {
    Dl_info place;
    const ElfW(Sym) *symbol = NULL;
    if (!dladdr1(address, &place, (void **)&symbol, RTLD_DL_SYMENT) || !symbol ||
        place.dli_saddr != address)
        return (struct os_export){"", 0};
    return (struct os_export){place.dli_sname, symbol->st_size};
}

bool os_in_same_library(const void *a, const void *b) {
    return os_image_holds(os_image_at(a), b);
}

static int has_file_name(struct dl_phdr_info *library, size_t size, void *name) {
    (void)size;
    return strcmp(basename(library->dlpi_name), name) == 0;
}

bool os_has_library(const char *file_name) {
    return os_walk_libraries(has_file_name, (void *)file_name);
}

static const struct link_map *link_map_at(const void *address) {
    Dl_info place;
    struct link_map *map = NULL;
    return dladdr1(address, &place, (void **)&map, RTLD_DL_LINKMAP) ? map : NULL;
}

bool os_loaded_earlier(const void *a, const void *b) {
    const struct link_map *first = link_map_at(a), *map = link_map_at(b);
    while (map && (map = map->l_prev) && map != first)
        continue;
    return map != NULL;
}

static int read_load_count(struct dl_phdr_info *library, size_t size, void *count) {
    (void)size;
    *(uint64_t *)count = library->dlpi_adds;
    return 1; /* every entry has the same count, so stop at the first */
}

uint64_t os_library_generation(void) {
    uint64_t count = 0;
    os_walk_libraries(read_load_count, &count);
    return count;
}
