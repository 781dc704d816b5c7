#include "cli/preload.h"

#include <string.h>

#include "cli/library.h"
#include "cli/platform.h"
#include "cli/program/binary.h"
#include "cli/words.h"

static struct words entries_of(const char *list) {
    return words_split(list ? list : "", PRELOAD_SEPARATORS);
}

const char *preload_find_vramgov(const char *list) {
    struct words entries = entries_of(list);
    for (size_t i = 0; i < entries.count; i++)
        if (library_is_named_by(entries.items[i]))
            return entries.items[i];
    return NULL;
}

bool preload_has_host_library(const char *list) {
    struct words entries = entries_of(list);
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
    struct words entries = entries_of(list);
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
