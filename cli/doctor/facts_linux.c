#include "cli/doctor/facts.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DELETED " (deleted)"

/* False if the file cannot be opened. */
static bool read_records(int pid, const char *name, char separator, struct words *records) {
    *records = (struct words){0};
    FILE *file = fopen(string_format("/proc/%d/%s", pid, name), "re");
    if (!file)
        return false;
    char *record = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getdelim(&record, &capacity, separator, file)) > 0;)
        words_add(records, string_of(text_cut(&(struct span){record, (size_t)length}, separator)));
    free(record);
    fclose(file);
    return true;
}

static const char *field(struct words status, const char *key) {
    for (size_t i = 0; i < status.count; i++)
        if (string_starts_with(status.items[i], key))
            return text_skip_spaces(status.items[i] + strlen(key));
    return "";
}

bool facts_read(int pid, struct facts *facts) {
    struct words status;
    if (!read_records(pid, "status", '\n', &status) || status.count == 0)
        return false;
    char *next_user, *next_group;
    *facts = (struct facts){
        .pid = pid,
        .parent = (int)strtol(field(status, "PPid:"), NULL, 10),
        .name = field(status, "Name:"),
        .starter = {strtoul(field(status, "Uid:"), &next_user, 10),
                    strtoul(field(status, "Gid:"), &next_group, 10)},
        .is_zombie = field(status, "State:")[0] == 'Z',
    };
    facts->effective_user = strtoul(next_user, NULL, 10);
    facts->is_privileged =
        facts->effective_user != facts->starter.user ||
        strtoul(next_group, NULL, 10) != facts->starter.group ||
        (facts->starter.user != 0 && strtoull(field(status, "CapPrm:"), NULL, 16) !=
                                         strtoull(field(status, "CapAmb:"), NULL, 16));
    return true;
}

static void find_library(struct words maps, struct facts *facts) {
    for (size_t i = 0; i < maps.count && !facts->library; i++) {
        char *path = strchr(maps.items[i], '/');
        if (!path || !string_starts_with(string_file_name(path), "libvramgov"))
            continue;
        char *mark = strstr(strrchr(path, '/'), DELETED);
        if (mark)
            *mark = '\0';
        facts->library = path;
        facts->library_is_deleted = mark != NULL;
    }
}

bool facts_read_all(int pid, struct facts *facts) {
    if (!facts_read(pid, facts))
        return false;
    struct words maps;
    facts->is_readable = read_records(pid, "maps", '\n', &maps) &&
                         read_records(pid, "environ", '\0', &facts->environment);
    find_library(maps, facts);
    char target[PATH_MAX];
    facts->program_here = string_format("/proc/%d/exe", pid);
    ssize_t length = readlink(facts->program_here, target, sizeof target);
    facts->program = length > 0 ? string_of((struct span){target, (size_t)length}) : facts->name;
    return true;
}

const char *facts_path_here(const struct facts *facts, const char *path) {
    return string_format("/proc/%d/%s%s", facts->pid, path[0] == '/' ? "root" : "cwd/", path);
}
