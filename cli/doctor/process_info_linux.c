#include "cli/doctor/process_info.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define DELETED " (deleted)"

/* False if the file cannot be opened. */
static bool read_records(int pid, const char *name, char separator, struct strings *records) {
    *records = (struct strings){0};
    FILE *file = fopen(string_format("/proc/%d/%s", pid, name), "re");
    if (!file)
        return false;
    char *record = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getdelim(&record, &capacity, separator, file)) > 0;)
        strings_add(records,
                    string_of(text_cut(&(struct span){record, (size_t)length}, separator)));
    free(record);
    fclose(file);
    return true;
}

static const char *field(struct strings status, const char *key) {
    const char *value = strings_find(status.items, key);
    return value ? text_skip_spaces(value) : "";
}

bool process_info_read(int pid, struct process_info *info) {
    struct strings status;
    if (!read_records(pid, "status", '\n', &status) || status.count == 0)
        return false;
    char *next_user, *next_group;
    *info = (struct process_info){
        .pid = pid,
        .parent = (int)strtol(field(status, "PPid:"), NULL, 10),
        .name = field(status, "Name:"),
        .starter = {strtoul(field(status, "Uid:"), &next_user, 10),
                    strtoul(field(status, "Gid:"), &next_group, 10)},
        .is_zombie = field(status, "State:")[0] == 'Z',
    };
    info->effective_user = strtoul(next_user, NULL, 10);
    info->is_privileged =
        info->effective_user != info->starter.user ||
        strtoul(next_group, NULL, 10) != info->starter.group ||
        (info->starter.user != 0 && strtoull(field(status, "CapPrm:"), NULL, 16) !=
                                        strtoull(field(status, "CapAmb:"), NULL, 16));
    return true;
}

static void find_library(struct strings maps, struct process_info *info) {
    for (size_t i = 0; i < maps.count && !info->library; i++) {
        char *path = strchr(maps.items[i], '/');
        if (!path || !string_starts_with(string_file_name(path), "libvramgov"))
            continue;
        char *mark = strstr(strrchr(path, '/'), DELETED);
        if (mark)
            *mark = '\0';
        info->library = path;
        info->library_is_deleted = mark != NULL;
    }
}

bool process_info_read_all(int pid, struct process_info *info) {
    if (!process_info_read(pid, info))
        return false;
    struct strings maps;
    info->is_readable = read_records(pid, "maps", '\n', &maps) &&
                        read_records(pid, "environ", '\0', &info->environment);
    find_library(maps, info);
    char target[PATH_MAX];
    info->program_here = string_format("/proc/%d/exe", pid);
    ssize_t length = readlink(info->program_here, target, sizeof target);
    info->program = length > 0 ? string_of((struct span){target, (size_t)length}) : info->name;
    return true;
}

const char *process_info_path_here(const struct process_info *info, const char *path) {
    return string_format("/proc/%d/%s%s", info->pid, path[0] == '/' ? "root" : "cwd/", path);
}
