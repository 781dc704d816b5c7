/* Linked into the library when it is built with a sanitizer, and itself built without.
 *
 * A sanitizer's runtime starts by calling dlsym, and so reaches vramgov's before instrumented code
 * can run. Its lookups alone go straight to the C library. All others take the usual route. */
#include <dlfcn.h>

#include "os/os.h"

/* Weak, since the Metal build has no dlsym of its own. */
__attribute__((weak)) os_dlsym_fn *__real_dlsym_route(void *handle, const char *name,
                                                      const void *caller);
__attribute__((weak)) os_dlsym_fn *__real_os_dlsym_in_line(os_dlsym_fn *chosen);

/* Every runtime has it. */
void __sanitizer_set_report_path(const char *path);

static bool is_in_the_runtime(const void *caller) {
    Dl_info place, runtime;
    return dladdr(caller, &place) && dladdr((void *)__sanitizer_set_report_path, &runtime) &&
           place.dli_fbase == runtime.dli_fbase;
}

os_dlsym_fn *__wrap_dlsym_route(void *handle, const char *name, const void *caller) {
    return is_in_the_runtime(caller) ? NULL : __real_dlsym_route(handle, name, caller);
}

os_dlsym_fn *__wrap_os_dlsym_in_line(os_dlsym_fn *chosen) {
    return chosen ? __real_os_dlsym_in_line(chosen)
                  : (os_dlsym_fn *)dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
}
