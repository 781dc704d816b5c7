/* The reports in the state folder. `self` is the caller's own mailbox, or an empty id. */
#pragma once

#include "state/message.h"
#include "state/report.h"

/* Readers see the old report or the new one, whole. */
int roster_write(int folder, struct id self, const struct report *report);

enum report_verdict roster_read(int folder, struct id id, struct report *report);

struct member {
    struct id id;
    int pid; /* as this process knows it, or 0 if it cannot */
};

struct roster {
    struct member *members; /* the caller frees them */
    size_t count, capacity;
};

/* The other processes that are alive and have a report. Removes what the dead have left. */
struct roster roster_list(int folder, struct id self);

/* Cheaper: how many others have a report, whether they are alive or not. */
size_t roster_count(int folder, struct id self);
