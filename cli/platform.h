/* What differs between Linux and macOS. Most of it depends on ON_A_MAC, which tests also set in a
 * build for Linux. */
#pragma once

#include <limits.h>
#include <stdbool.h>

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

/* This program's file, with every link resolved. */
bool platform_own_path(char path[PATH_MAX]);

/* Whether the file has Linux's file capabilities. */
bool platform_has_capabilities(const char *path);
