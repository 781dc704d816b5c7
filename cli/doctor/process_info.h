/* What the system says of another process. This header must not include base/uuid.h, whose
 * uuid_parse clashes with the one that Darwin's libproc.h declares. */
#pragma once

#include "cli/platform.h"
#include "cli/strings.h"

struct process_info {
    int pid, parent;
    const char *name;
    struct credentials starter; /* the real user and group */
    uid_t effective_user;
    bool is_zombie;
    bool is_privileged; /* by setuid, setgid or file capabilities */

    /* Only process_info_read_all fills in the rest, and only if this user may read it. */
    bool is_readable;
    const char *program;        /* the executable's path, as that process sees it */
    const char *program_here;   /* a path by which this process can open the executable */
    struct strings environment; /* at the start of that process */
    const char *library;        /* vramgov's, if it is loaded */
    bool library_is_deleted;
};

/* False if there is no such process. */
bool process_info_read(int pid, struct process_info *info);
bool process_info_read_all(int pid, struct process_info *info);

/* A path by which this process can reach the file that the other process calls `path`. */
const char *process_info_path_here(const struct process_info *info, const char *path);
