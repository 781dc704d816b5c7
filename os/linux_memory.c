/* Reads how much host memory this process may use, from the system and its cgroups. */
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/units.h"
#include "os/linux.h"

/* A missing file and the word "max" both mean no limit. */
static uint64_t limit_in(const char *mount, const char *group, const char *name) {
    char path[PATH_MAX], text[32] = "";
    uint64_t bytes = UNLIMITED;
    int length = snprintf(path, sizeof path, "%s%s/%s", mount, group, name);
    FILE *file = length < (int)sizeof path ? fopen(path, "re") : NULL;
    if (!file)
        return UNLIMITED;
    if (fgets(text, sizeof text, file) && text[0] >= '0' && text[0] <= '9')
        bytes = strtoumax(text, NULL, 10);
    fclose(file);
    return bytes;
}

/* The limits of all ancestor groups apply too. In a container, the mount may start at any. */
static uint64_t tightest_limit(const char *mount, char *group, const char *name) {
    uint64_t bytes = limit_in(mount, group, name);
    for (char *slash; (slash = strrchr(group, '/'));) {
        *slash = '\0';
        bytes = min_u64(bytes, limit_in(mount, group, name));
    }
    return bytes;
}

/* A line is "0::/group" in version 2, and "7:memory:/group" in version 1. */
static uint64_t limit_of_line(char *line) {
    line[strcspn(line, "\n")] = '\0';
    char *version_1 = strstr(line, ":memory:");
    if (version_1)
        return tightest_limit("/sys/fs/cgroup/memory", version_1 + strlen(":memory:"),
                              "memory.limit_in_bytes");
    return strncmp(line, "0::", 3) == 0 ? tightest_limit("/sys/fs/cgroup", line + 3, "memory.max")
                                        : UNLIMITED;
}

uint64_t os_host_memory_bytes(void) {
    int saved_errno = errno;
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    FILE *groups = fopen("/proc/self/cgroup", "re");
    for (char line[PATH_MAX]; groups && fgets(line, sizeof line, groups);)
        bytes = min_u64(bytes, limit_of_line(line));
    if (groups)
        fclose(groups);
    errno = saved_errno;
    return bytes;
}
