#include "cli/doctor/absence.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "cli/environment.h"
#include "cli/platform.h"
#include "cli/preload.h"

static const char *preload_list_of(const struct facts *facts) {
    return environment_value(facts->environment.items, PRELOAD_VARIABLE);
}

static bool find_preloaded_ancestor(const struct facts *facts, struct facts *ancestor) {
    *ancestor = *facts;
    for (int depth = 0; depth < MAX_ANCESTORS && facts_read_all(ancestor->parent, ancestor);
         depth++)
        if (ancestor->library || preload_find_vramgov(preload_list_of(ancestor)))
            return true;
    return false;
}

static bool has_settings(const struct facts *facts) {
    for (size_t i = 0; i < facts->environment.count; i++)
        if (string_starts_with(facts->environment.items[i], "VRAMGOV_"))
            return true;
    return false;
}

static const char *explain_missing_entry(const struct facts *facts) {
    const char *list = preload_list_of(facts);
    const char *symptom = list && list[0]
                              ? string_format("its " PRELOAD_VARIABLE " is \"%s\"", list)
                              : "its environment has no " PRELOAD_VARIABLE;
    struct facts ancestor;
    if (find_preloaded_ancestor(facts, &ancestor))
        return string_format("%s, though %s (%d) above it has vramgov. That or a launcher between "
                             "them replaced the variable. Make it keep the old value, or put "
                             "vramgov run after it",
                             symptom, ancestor.name, ancestor.pid);
    bool is_suspect = (list && list[0]) || has_settings(facts);
    return string_format("%s. Restart it with vramgov run%s", symptom,
                         is_suspect ? ". If it was started so, a launcher replaced the variable"
                                    : "");
}

const char *absence_explain(const struct facts *facts) {
    const char *entry = preload_find_vramgov(preload_list_of(facts));
    const char *library = entry && strchr(entry, '/') ? facts_path_here(facts, entry) : NULL;
    const char *obstacle =
        obstacle_in_binary(facts->program_here, facts->program, library, facts->starter);
    if (obstacle)
        return obstacle;
    if (!entry)
        return explain_missing_entry(facts);
    if (!library || (entry[0] != '/' && access(library, R_OK) != 0))
        return string_format(
            "the loader did not find \"%s\". Give a whole path with no space in it, "
            "or use vramgov run",
            entry);
    if (access(library, R_OK) != 0)
        return string_format(
            "it cannot read %s: %s%s", entry, strerror(errno),
            access(entry, R_OK) == 0
                ? ". The file is here, but not in its mount namespace. Mount it there"
                : ". Correct the path, or use vramgov run");
    return string_format("the loader passed over %s, which may be unreadable to its user, newer "
                         "than the process, or built for a newer system. See the start of its "
                         "stderr, and restart it",
                         entry);
}
