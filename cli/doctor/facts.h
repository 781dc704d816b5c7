/* What the system says of another process. */
#pragma once

#include "cli/program/obstacles.h"

enum {
    MAX_ANCESTORS = 64, /* a bound, since pids can be reused during a walk */
};

struct facts {
    int pid, parent;
    const char *name;
    struct starter starter; /* its real user and group */
    uid_t effective_user;
    bool is_zombie;
    bool is_privileged; /* by setuid or the like */

    /* Only facts_read_all fills in the rest, and only if the system lets this user. */
    bool is_readable;
    const char *program;      /* as it names its file */
    const char *program_here; /* as this process can open it */
    struct words environment; /* at its start */
    const char *library;      /* vramgov's, if it is loaded */
    bool library_is_deleted;
};

/* False if there is no such process. */
bool facts_read(int pid, struct facts *facts);
bool facts_read_all(int pid, struct facts *facts);

/* How this process can reach what that one calls `path`. */
const char *facts_path_here(const struct facts *facts, const char *path);
