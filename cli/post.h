/* One request to many processes at once, and the wait for their answers. */
#pragma once

#include "state/message.h"

enum outcome {
    OUTCOME_AWAITED,
    OUTCOME_DONE,
    OUTCOME_FAILED,     /* it said so, or the request could not be sent */
    OUTCOME_GONE,       /* the process died or execed */
    OUTCOME_SILENT,     /* it never answered */
    OUTCOME_UNFINISHED, /* it had begun when the time ran out */
};

struct exchange {
    struct id with;
    const void *subject;  /* the caller's */
    enum outcome outcome; /* only those that are awaited take part */
    bool has_begun, is_pending;
    char text[MESSAGE_TEXT_CAPACITY]; /* of the answer */
};

struct request {
    enum message_type word;
    const char *text;
    uint64_t timeout_ns;                     /* or NEVER */
    void (*on_end)(const struct exchange *); /* as soon as each outcome is known; may be NULL */
};

/* The mailbox lasts only as long as the call, which tells a process that reads the request later
 * that nobody waits for it. Returns an errno value, with nothing sent, if it cannot be made. */
int post_ask(int folder, struct request request, struct exchange *exchanges, size_t count);
