#include "cli/platform.h"

#include <stdlib.h>

#include "cli/strings.h"

bool library_is_named_by(const char *path) {
    const char *name = string_file_name(path);
    return strcmp(name, LIBRARY_FILE) == 0 || strcmp(name, HOST_LIBRARY_FILE) == 0;
}

#ifdef __APPLE__

#include <mach-o/dyld.h>

bool platform_own_path(char path[PATH_MAX]) {
    char started_as[PATH_MAX];
    uint32_t capacity = sizeof started_as;
    return _NSGetExecutablePath(started_as, &capacity) == 0 && realpath(started_as, path);
}

bool platform_has_capabilities(const char *path) {
    (void)path;
    return false;
}

#else

#include <sys/auxv.h>
#include <sys/xattr.h>

/* Where /proc is not mounted, falls back on the path that was given to exec. */
bool platform_own_path(char path[PATH_MAX]) {
    return realpath("/proc/self/exe", path) || realpath((const char *)getauxval(AT_EXECFN), path);
}

bool platform_has_capabilities(const char *path) {
    return getxattr(path, "security.capability", NULL, 0) > 0;
}

#endif
