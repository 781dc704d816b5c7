#include "shim/adapters/mlx/linux_bindings.h"

#include <stdatomic.h>
#include <stdlib.h>

#include "policy/hints.h"
#include "shim/os/linux.h"

/* Lists of these only grow, so they are read without a lock. */
struct mlx_binding {
    struct os_image caller;
    void *function;
    struct mlx_binding *next;
};

static void *_Atomic in_first_copy;
static atomic_bool has_two_copies;

static void *find_in(const char *path, const char *name) {
    void *library = path[0] != '\0' ? os_loaded_library(path) : NULL;
    void *found = library ? os_symbol(library, name) : NULL;
    return os_in_same_library(found, (void *)mlx_binding_find) ? NULL : found;
}

/* Global definitions come before a library's private ones, unless it was bound before they came. */
static void *look_up(const char *name, const void *caller) {
    void *global = os_next_symbol(name), *private = find_in(os_image_at(caller).path, name);
    bool was_bound_before = global && private && os_loaded_earlier(private, global) &&
                            os_loaded_earlier(caller, global);
    return global && !was_bound_before ? global : private;
}

/* A caller that links no MLX has found the export by a global lookup, and gets any copy. */
COLD static void *bind(struct mlx_binding *_Atomic *known, const char *name, const void *caller) {
    void *function = look_up(name, caller), *first = NULL;
    if (!function)
        function = find_in(in_first_copy ? os_image_at(in_first_copy).path : "libmlx.so", name);
    if (!function)
        return NULL;
    if (!atomic_compare_exchange_strong(&in_first_copy, &first, function) &&
        !os_in_same_library(first, function))
        has_two_copies = true;

    struct os_image image = os_image_at(caller);
    struct mlx_binding *binding = image.start ? malloc(sizeof *binding) : NULL;
    if (binding) {
        *binding = (struct mlx_binding){image, function, *known};
        while (!atomic_compare_exchange_weak(known, &binding->next, binding))
            continue;
    }
    return function;
}

void *mlx_binding_find(struct mlx_binding *_Atomic *known, const char *name, const void *caller) {
    for (const struct mlx_binding *each = *known; each; each = each->next)
        if (os_image_holds(each->caller, caller))
            return each->function;
    struct os_manners manners = os_tread_softly();
    void *function = bind(known, name, caller);
    os_tread_as_before(manners);
    return function;
}

bool mlx_binding_has_two_copies(void) {
    return has_two_copies;
}
