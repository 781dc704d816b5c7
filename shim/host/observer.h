/* VRAMGOV_MODE=observe for host memory: how much freed memory glibc keeps, by its own account. */
#pragma once

#include <stdint.h>

/* Calls the loader. */
void host_observer_prepare(void);

void host_observer_note_idle(void);
void host_observer_report(uint64_t large_requests);
