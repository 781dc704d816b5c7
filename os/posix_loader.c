/* The loader calls of os.h that are the same on every platform. */
#include <dlfcn.h>
#include <errno.h>

#include "os/os.h"

static void *hide_errors(void *result, int saved_errno) {
    if (!result)
        dlerror();
    errno = saved_errno;
    return result;
}

void *os_loaded_library(const char *name) {
    int saved_errno = errno;
    /* RTLD_GLOBAL is Darwin's default, and would make a private library's symbols public. */
    return hide_errors(dlopen(name, RTLD_LAZY | RTLD_LOCAL | RTLD_NOLOAD), saved_errno);
}

void *os_symbol(void *library, const char *name) {
    int saved_errno = errno;
    return hide_errors(os_dlsym()(library, name), saved_errno);
}

const char *os_function_around(const void *code) {
    Dl_info place;
    return dladdr(code, &place) && place.dli_sname ? place.dli_sname : "";
}
