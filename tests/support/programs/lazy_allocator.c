/* Finds the allocator beneath it on first use, which may be before any constructor has run. A dlsym
 * that allocated or freed would come straight back here. */
#include <stdbool.h>

#include "tests/support/programs/check.h"

static void *next(void **known, const char *name) {
    static volatile bool searching;
    if (!*known) {
        CHECK(!searching);
        searching = true;
        *known = dlsym(RTLD_NEXT, name);
        searching = false;
    }
    return *known;
}

void *malloc(size_t size) {
    static void *known;
    return ((void *(*)(size_t))next(&known, "malloc"))(size);
}

void free(void *block) {
    static void *known;
    ((void (*)(void *))next(&known, "free"))(block);
}

/* In one of the two orders, this runs before vramgov's constructors. */
__attribute__((constructor)) static void allocate_early(void) {
    void *volatile block = malloc(1);
    free(block);
}
