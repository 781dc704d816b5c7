/* The host back end's life: whether it serves, what counts as work, and its fork and exit. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether vramgov serves this large request. Never before the library's constructor has run. */
bool backend_admits(uint64_t size, const void *caller);

void backend_note_served(bool is_reused);
/* May start the worker, so call it with no lock held. */
void backend_note_freed(uint64_t bytes, const void *caller);
bool backend_has_seen_work(void);
