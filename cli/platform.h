/* What differs between Linux and macOS. Most of it depends on ON_A_MAC, which tests also set in a
 * build for Linux. */
#pragma once

#include <limits.h>
#include <stdbool.h>
#include <sys/types.h>

#ifdef __APPLE__
#define ON_A_MAC 1
#elif !defined ON_A_MAC
#define ON_A_MAC 0
#endif

#if ON_A_MAC
#define PRELOAD_VARIABLE "DYLD_INSERT_LIBRARIES"
#define PRELOAD_SEPARATORS ":"
#define LIBRARY_FILE "libvramgov.dylib"
#else
#define PRELOAD_VARIABLE "LD_PRELOAD"
#define PRELOAD_SEPARATORS ": "
#define LIBRARY_FILE "libvramgov.so"
#endif
#define HOST_LIBRARY_FILE "libvramgov-host.so"

extern char **environ;

struct credentials {
    uid_t user;
    gid_t group;
};

/* Whether a path names one of vramgov's libraries, from any installation. */
bool library_is_named_by(const char *path);

/* This program's file, with every link resolved. */
bool platform_own_path(char path[PATH_MAX]);

/* Whether the file has Linux's file capabilities. */
bool platform_has_capabilities(const char *path);
