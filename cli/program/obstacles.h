/* What keeps the library out of a program. Each answer is a sentence with its remedy, or NULL. */
#pragma once

#include <sys/types.h>

#include "cli/program/launch.h"

struct starter {
    uid_t user;
    gid_t group;
};

/* `path` is opened, and `name` is shown. `library` may be NULL. */
const char *obstacle_in_binary(const char *path, const char *name, const char *library,
                               struct starter starter);

/* The same, if this process were to start it, or else an obstacle on the way there. */
const char *obstacle_in_launch(const struct launch *launch, const char *library);
