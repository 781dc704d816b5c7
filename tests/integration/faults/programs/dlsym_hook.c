/* Replaces dlsym as overlays and profilers do, to answer for one name of its own. */
#include <dlfcn.h>
#include <string.h>

#if defined(__x86_64__)
#define FIRST_GLIBC_VERSION "GLIBC_2.2.5"
#else
#define FIRST_GLIBC_VERSION "GLIBC_2.17"
#endif

void *dlsym(void *handle, const char *name) {
    static char answer;
    if (strcmp(name, "known_only_to_the_hook") == 0)
        return &answer;
    void *(*real)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", FIRST_GLIBC_VERSION);
    return real(handle, name);
}
