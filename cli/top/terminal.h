/* The whole screen and the keyboard, given back however the command ends or is suspended. */
#pragma once

#include <stdint.h>

enum event {
    EVENT_NONE, /* the time has come, or the screen needs drawing again */
    EVENT_QUIT,
    EVENT_UP,
    EVENT_DOWN,
    EVENT_PAGE_UP,
    EVENT_PAGE_DOWN,
    EVENT_HOME,
    EVENT_END,
};

void terminal_take(void);
/* Then dies of the signal that ended the wait, if one did. */
void terminal_give_back(void);

/* The deadline is on the clock of os_now_ns. Ctrl-Z takes effect in here. */
enum event terminal_await(uint64_t deadline_ns);
