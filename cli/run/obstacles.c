#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "cli/run/run.h"

static const char *privilege_gained(const char *path, struct credentials starter) {
    struct stat info;
    struct statvfs mount;
    if (stat(path, &info) != 0 || (statvfs(path, &mount) == 0 && mount.f_flag & ST_NOSUID))
        return NULL;
    if (info.st_mode & S_ISUID && info.st_uid != starter.user)
        return "is setuid";
    if (info.st_mode & S_ISGID && info.st_gid != starter.group)
        return "is setgid";
    return starter.user != 0 && platform_has_capabilities(path) ? "has file capabilities" : NULL;
}

static bool is_protected_by_sip(const char *path) {
    static const char *const FOLDERS[] = {"/bin/", "/sbin/", "/usr/", "/System/"};
    char real[PATH_MAX];
    if (!ON_A_MAC || !realpath(path, real) || string_starts_with(real, "/usr/local/") ||
        string_starts_with(real, "/System/Volumes/Data/"))
        return false;
    for (size_t i = 0; i < COUNT_OF(FOLDERS); i++)
        if (string_starts_with(real, FOLDERS[i]))
            return true;
    return false;
}

static const char *architecture_names(unsigned architectures) {
    static const char *const NAMES[] = {"x86-64", "arm64", "arm64e", "another architecture"};
    const char *names = "";
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        if (architectures >> i & 1)
            names = string_format("%s%s%s", names, names[0] ? " and " : "", NAMES[i]);
    return names;
}

static const char *obstacle_in_format(struct binary binary, const char *library) {
    unsigned offered = library ? binary_inspect(library).architectures : 0;
    if (binary.architectures && offered && !(binary.architectures & offered))
        return string_format("is built for %s, and the library for %s. Use a program and a build "
                             "of vramgov that match",
                             architecture_names(binary.architectures), architecture_names(offered));
    if (binary.is_static)
        return "is statically linked, so nothing can be preloaded into it, though it can be into "
               "programs that it starts. Use a dynamically linked build";
    if (binary.loader && strstr(binary.loader, "ld-musl"))
        return "is built for musl, and vramgov needs glibc. Use a build for glibc";
    if (binary.is_hardened)
        return "has the hardened runtime, without the entitlements "
               "allow-dyld-environment-variables "
               "and disable-library-validation. Use a build that is not hardened, such as "
               "Homebrew's";
    return NULL;
}

const char *obstacle_in_binary(const char *path, const char *name, const char *library,
                               struct credentials starter) {
    if (is_protected_by_sip(path))
        return string_format(
            "%s is under System Integrity Protection, which drops " PRELOAD_VARIABLE
            " for it and its children. Start a program from a virtualenv or "
            "Homebrew directly, or put vramgov run inside the script",
            name);
    const char *privilege = privilege_gained(path, starter);
    if (privilege)
        return string_format("%s %s, so the loader drops " PRELOAD_VARIABLE " for it and its "
                             "children. Change user first, as in sudo vramgov run, or use a copy "
                             "without the privilege",
                             name, privilege);
    const char *obstacle = obstacle_in_format(binary_inspect(path), library);
    return obstacle ? string_format("%s %s", name, obstacle) : NULL;
}

static bool is_shell(const char *path) {
    static const char *const SHELLS[] = {"sh", "bash", "dash", "ash", "ksh", "zsh"};
    for (size_t i = 0; i < COUNT_OF(SHELLS); i++)
        if (strcmp(string_file_name(path), SHELLS[i]) == 0)
            return true;
    return false;
}

static const char *obstacle_in_wrapper(const struct launch *launch) {
    const char *script = launch->script ? launch->script : launch->arguments.items[1];
    size_t line = script && is_shell(launch->binary) ? script_line_that_drops_preload(script) : 0;
    if (line == 0)
        return NULL;
    return string_format("line %zu of %s replaces " PRELOAD_VARIABLE ", so what it starts is not "
                         "governed. Keep the old value there: " PRELOAD_VARIABLE
                         "=\"$" PRELOAD_VARIABLE ":...\"",
                         line, script);
}

const char *obstacle_in_launch(const struct launch *launch, const char *library) {
    if (launch->env_drops_preload)
        return "env replaces " PRELOAD_VARIABLE ", so what it starts is not governed. Put env "
               "before vramgov run";
    const char *name =
        launch->script ? string_format("%s, the interpreter of %s,", launch->binary, launch->script)
                       : launch->binary;
    const char *obstacle =
        obstacle_in_binary(launch->binary, name, library, (struct credentials){getuid(), getgid()});
    return obstacle ? obstacle : obstacle_in_wrapper(launch);
}
