/* How a log line looks, as text or as JSON. */
#pragma once

#include "policy/settings.h"

enum {
    LOG_MESSAGE_CAPACITY = 512,
    /* Holds a message and a name in which every byte is escaped, and is atomic on a pipe. */
    LOG_LINE_CAPACITY = 4096,
};

struct log_line {
    char text[LOG_LINE_CAPACITY];
    size_t length;
};

/* Whatever bytes the message holds, the result is one line of valid UTF-8. */
void log_line_format(struct log_line *line, enum log_level level, const char *event,
                     const char *message);
