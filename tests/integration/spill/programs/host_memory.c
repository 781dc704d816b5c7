/* Prints what vramgov takes for the host's memory, with the files of /proc and /sys below the
 * folder that it is given. */
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>

#include "os/linux.h"

static const char *root;

FILE *__real_fopen(const char *path, const char *mode);

FILE *__wrap_fopen(const char *path, const char *mode) {
    char moved[2 * PATH_MAX];
    snprintf(moved, sizeof moved, "%s%s", root, path);
    return __real_fopen(moved, mode);
}

int main(int count, char **arguments) {
    root = count > 1 ? arguments[1] : "";
    printf("%" PRIu64 "\n", os_host_memory_bytes());
    return 0;
}
