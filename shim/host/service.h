/* The host back end's life: its start, whether it serves, and its fork and exit. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether vramgov serves this large request. Never before the library's constructor has run. */
bool service_admits(uint64_t size, const void *caller);

void service_note_served(bool is_reused);
