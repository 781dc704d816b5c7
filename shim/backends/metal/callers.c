/* Recognises the callers that would not survive a limit: Apple's own code, and some functions of
 * ggml, which llama.cpp and whisper.cpp run on.
 *
 * ggml wraps its weights and its temporary copies with the same method, so only the calling
 * function's name tells them apart. A stripped static build is not recognised. */
#include <string.h>

#include "os/os.h"
#include "shim/backends/metal/metal.h"

static bool is_one_of(const void *caller, const char *const *names) {
    static _Thread_local const void *last_outside_ggml; /* cached, since the search is slow */
    if (caller == last_outside_ggml)
        return false;
    const char *name = os_function_around(caller);
    if (strncmp(name, "ggml_", strlen("ggml_")) != 0)
        last_outside_ggml = caller;
    for (; *names; names++)
        if (strcmp(name, *names) == 0)
            return true;
    return false;
}

bool ggml_is_copying(const void *caller) {
    static const char *const NAMES[] = {
        "ggml_metal_set_tensor_async",
        "ggml_metal_get_tensor_async",
        "ggml_metal_buffer_set_tensor",
        "ggml_metal_buffer_get_tensor",
        NULL,
    };
    return is_one_of(caller, NAMES);
}

bool ggml_is_measuring(const void *caller) {
    static const char *const NAMES[] = {"ggml_metal_device_get_memory", NULL};
    return is_one_of(caller, NAMES);
}

bool metal_is_system_code(const void *code) {
    static _Thread_local struct os_image last; /* the search is slow */
    static _Thread_local bool last_is_system;
    if (!os_image_holds(last, code)) {
        last = os_image_at(code);
        last_is_system = strstr(last.path, "/System/Library/") != NULL;
    }
    return last_is_system;
}
