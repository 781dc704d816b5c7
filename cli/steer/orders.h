/* Has processes do something, and prints a line for each outcome. */
#pragma once

#include "cli/options.h"
#include "state/message.h"

/* What set, trim, sleep and wake put first among their flags. */
enum {
    ORDERS_ALL,
    ORDERS_TIMEOUT,
    ORDERS_STATE_DIR,
};
#define ORDERS_ALL_FLAG                                                                            \
    { "all", NULL, "Every governed process, instead of a TARGET" }
#define ORDERS_TIMEOUT_FLAG                                                                        \
    { "timeout", "TIME", "How long to wait for it to end, or off [60s]" }

struct orders {
    const char *command;
    const char *state_dir, *timeout; /* the flags' values, or NULL */
    char *const *targets;
    int target_count; /* 0 for all */
    enum message_type word;
    /* One request is sent for each, after the answers to the one before. */
    char texts[MAX_SETTINGS][MESSAGE_TEXT_CAPACITY];
    size_t text_count;
};

enum status commands_give(const struct orders *orders);
