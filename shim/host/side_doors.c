#include "shim/host/side_doors.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "policy/units.h"
#include "shim/host/beneath.h"
#include "shim/os/linux.h"

#define REMEDY ". Without that allocator, vramgov would govern it"

/* The allocators' own functions that take a pointer from malloc. Each also stands for those whose
 * names go on with an underscore. To hook them would be worse: a plug-in that brings its own copy
 * of the allocator would bind to the hooks, which could not find that copy. */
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
    "tc_deletearray",
    "mi_free",
    "mi_cfree",
    "mi_realloc",
    "mi_reallocn",
    "mi_reallocf",
    "mi_reallocarray",
    "mi_rezalloc",
    "mi_recalloc",
    "mi_expand",
    "mi_usable_size",
    "mi_malloc_size",
    "mi_malloc_usable_size",
    "__libc_free",
    "__libc_cfree",
    "__libc_realloc",
    "cfree",
    "malloc_size",
    "reallocf",
    "reallocarr",
    "MallocExtension_GetAllocatedSize",
};

static bool is_offered[COUNT_OF(TAKERS)];
static struct os_image allocator; /* empty if it is glibc's */

static pthread_mutex_t progress_lock = PTHREAD_MUTEX_INITIALIZER;
static struct os_progress progress;

static bool stands_for(const char *taker, const char *name) {
    while (*taker != '\0' && *taker == *name)
        taker++, name++;
    return *taker == '\0' && (*name == '\0' || *name == '_');
}

static void consider(const char *name, const char *importer_path, void *argument) {
    struct side_door *door = argument;
    for (size_t i = 0; i < COUNT_OF(TAKERS); i++)
        if (is_offered[i] && stands_for(TAKERS[i], name))
            snprintf(door->text, sizeof door->text, "%.60s calls %.40s of %.60s" REMEDY,
                     importer_path[0] ? basename(importer_path) : "the program", name,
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
    for (size_t i = 0; i < COUNT_OF(TAKERS); i++)
        is_offered[i] = os_image_holds(image, os_symbol(RTLD_NEXT, TAKERS[i]));
    allocator = image;
    return among_imports();
}

/* Nothing tells whether a library was loaded with RTLD_DEEPBIND, so any may have been. */
struct side_door side_doors_find_at_lookup(void *library, const char *name) {
    struct side_door door = NO_SIDE_DOOR;
    if (!allocator.path)
        return door;
    consider(name, "", &door);
    if (door.text[0] || library == RTLD_NEXT)
        return door;
    if (library == RTLD_DEFAULT || os_symbol(library, "free") != beneath()->free)
        return among_imports();
    snprintf(door.text, sizeof door.text,
             "a library that the program has opened brings %.60s" REMEDY, basename(allocator.path));
    return door;
}
