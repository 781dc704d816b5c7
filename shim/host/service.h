/* The host back end's life: its start, whether it serves, and its fork and exit. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether vramgov serves this large request. Never before the library's constructor has run. */
bool service_admits(uint64_t size, const void *caller);

/* False while it has stood down. */
bool service_is_on(void);

void service_note_served(bool is_reused);

/* Whether glibc would know one of vramgov's pointers, should it be passed one. */
bool service_can_label(void);

/* Stands down under a limit on address space, and resumes without one. */
void service_check_limits(void);
