#include "shim/host/side_doors.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "policy/units.h"
#include "shim/host/beneath.h"
#include "shim/os/linux.h"

/* The allocators' own functions that take a pointer from malloc, by how their names begin. */
static const char *const TAKERS[] = {
    "dallocx",
    "sdallocx",
    "rallocx",
    "xallocx",
    "sallocx",
    "tc_free",
    "tc_cfree",
    "tc_realloc",
    "tc_malloc_size",
    "tc_delete",
    "mi_free",
    "mi_cfree",
    "mi_realloc",
    "mi_rezalloc",
    "mi_recalloc",
    "mi_expand",
    "mi_usable",
    "mi_malloc_usable",
    "MallocExtension_GetAllocatedSize",
};

static struct os_image allocator; /* empty if it is glibc's */

static pthread_mutex_t progress_lock = PTHREAD_MUTEX_INITIALIZER;
static struct os_progress progress;

static void consider(const char *name, void *argument) {
    struct side_door *door = argument;
    for (size_t i = 0; i < COUNT_OF(TAKERS); i++)
        if (name[0] == TAKERS[i][0] && strncmp(name, TAKERS[i], strlen(TAKERS[i])) == 0)
            snprintf(door->text, sizeof door->text, "the program calls %.40s of %.60s", name,
                     basename(allocator.path));
}

/* A thread that finds another at it leaves the new libraries to the next lookup. */
static struct side_door among_imports(void) {
    struct side_door door = NO_SIDE_DOOR;
    if (pthread_mutex_trylock(&progress_lock) == 0) {
        os_visit_imports(&progress, "", consider, &door);
        pthread_mutex_unlock(&progress_lock);
    }
    return door;
}

struct side_door side_doors_find_at_load(void) {
    struct os_image image = os_image_at(beneath()->free);
    if (strcmp(basename(image.path), "libc.so.6") == 0)
        return NO_SIDE_DOOR;
    allocator = image;
    return among_imports();
}

/* Nothing tells whether a library was loaded with RTLD_DEEPBIND, so any may have been. */
struct side_door side_doors_find_at_lookup(void *library, const char *name) {
    struct side_door door = NO_SIDE_DOOR;
    if (!allocator.path)
        return door;
    consider(name, &door);
    if (door.text[0] || library == RTLD_NEXT)
        return door;
    if (library == RTLD_DEFAULT || os_symbol(library, "free") != beneath()->free)
        return among_imports();
    snprintf(door.text, sizeof door.text, "a library that the program has opened brings %.60s",
             basename(allocator.path));
    return door;
}
