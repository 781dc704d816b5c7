/* The subcommands. Each gets the arguments from its own name on, and returns the exit status. */
#pragma once

enum status {
    STATUS_OK = 0,
    STATUS_FAILED = 1,
    STATUS_USAGE = 2,
};
