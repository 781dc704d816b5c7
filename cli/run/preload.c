#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cli/run/run.h"
#include "state/folder.h"

/* The list has no quoting, and glibc's loader expands tokens such as $LIB in it. */
static bool fits_in_preload_list(const char *path) {
    return !strpbrk(path, PRELOAD_SEPARATORS) && (ON_A_MAC || !strchr(path, '$'));
}

static uint64_t fnv_hash(const char *text) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325);
    for (; *text != '\0'; text++)
        hash = (hash ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    return hash;
}

/* The links are not kept in /tmp or /dev/shm: once those are cleaned, another user could put a
 * library there for the server's later children to load. */
static const char *folder_for_links(void) {
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (!cache || cache[0] != '/')
        cache = home && home[0] == '/' ? string_format("%s/.cache", home) : NULL;
    if (!cache || !fits_in_preload_list(cache))
        return NULL;
    mkdir(cache, S_IRWXU);
    const char *path = string_format("%s/vramgov-links", cache);
    struct folder folder = folder_open(path);
    folder_close(&folder);
    return folder.problem[0] == '\0' ? path : NULL;
}

/* A symbolic link to `folder` whose path fits in the preload list, or NULL. */
static const char *link_to(const char *folder) {
    const char *links = folder_for_links();
    if (!links)
        return NULL;
    const char *link = string_format("%s/%016" PRIx64, links, fnv_hash(folder));
    char target[PATH_MAX];
    bool is_there = symlink(folder, link) == 0 || errno == EEXIST;
    return is_there && realpath(link, target) && strcmp(target, folder) == 0 ? link : NULL;
}

static struct library library_in(const char *folder, const char *file) {
    const char *path = string_format("%s/%s", folder, file);
    if (access(path, R_OK) != 0)
        return (struct library){NULL, string_format("cannot read %s: %s", path, strerror(errno))};
    if (fits_in_preload_list(path))
        return (struct library){path};
    const char *link = link_to(folder);
    if (link)
        return (struct library){string_format("%s/%s", link, file)};
    return (struct library){
        NULL, string_format(PRELOAD_VARIABLE " cannot carry the %s in %s, and no link to it could "
                                             "be made in the user's cache folder. Install vramgov "
                                             "elsewhere, or set XDG_CACHE_HOME to a plain path",
                            ON_A_MAC ? "colon" : "space, colon or dollar sign", path)};
}

struct library library_find(bool for_host) {
    if (for_host && ON_A_MAC)
        return (struct library){NULL, "--host is for Linux only"};
    const char *file = for_host ? HOST_LIBRARY_FILE : LIBRARY_FILE;
    char own[PATH_MAX], folder[PATH_MAX];
    if (!platform_own_path(own))
        return (struct library){
            NULL, string_format("cannot find the command's own file: %s", strerror(errno))};
    *strrchr(own, '/') = '\0';
    const char *places[] = {own, string_format("%s/../lib/vramgov", own)};
    for (size_t i = 0; i < 2; i++)
        if (realpath(string_format("%s/", places[i]), folder) &&
            access(string_format("%s/%s", folder, file), F_OK) == 0)
            return library_in(folder, file);
    return (struct library){NULL,
                            string_format("%s is neither in %s nor in %s. Install vramgov "
                                          "again, and link to the command rather than copy it",
                                          file, places[0], places[1])};
}

static struct strings entries_of(const char *list) {
    return strings_split(list ? list : "", PRELOAD_SEPARATORS);
}

const char *preload_find_vramgov(const char *list) {
    struct strings entries = entries_of(list);
    for (size_t i = 0; i < entries.count; i++)
        if (library_is_named_by(entries.items[i]))
            return entries.items[i];
    return NULL;
}

bool preload_has_host_library(const char *list) {
    struct strings entries = entries_of(list);
    for (size_t i = 0; i < entries.count; i++)
        if (strcmp(string_file_name(entries.items[i]), HOST_LIBRARY_FILE) == 0)
            return true;
    return false;
}

/* vramgov belongs before allocators, hooks of dlsym and the driver itself. But a sanitizer insists
 * on being first, and vramgov would bypass a later library that intercepts CUDA. */
static bool must_come_first(const char *entry) {
    const char *name = string_file_name(entry);
    if (string_starts_with(name, "libasan.") || string_starts_with(name, "libtsan.") ||
        string_starts_with(name, "libclang_rt."))
        return true;
    return name != entry && !string_starts_with(name, "libcuda.so") &&
           binary_exports(entry, "cuMemAlloc_v2");
}

const char *preload_with(const char *list, const char *library) {
    struct strings entries = entries_of(list);
    const char *before = "", *after = "";
    for (size_t i = 0; i < entries.count; i++) {
        if (library_is_named_by(entries.items[i]))
            continue;
        after = string_format("%s:%s", after, entries.items[i]);
        if (must_come_first(entries.items[i])) {
            before = string_format("%s%s:", before, after + 1);
            after = "";
        }
    }
    return string_format("%s%s%s", before, library, after);
}
