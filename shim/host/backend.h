/* The host back end's life: whether it serves, what counts as work, and its fork and exit. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "shim/log.h"

/* A small tool is silent at every level. */
#define LOG_IF_AT_WORK(...) (backend_has_seen_work() ? LOG(__VA_ARGS__) : (void)0)

/* Whether vramgov serves this large request. Never before the library's constructor has run. */
bool backend_admits(uint64_t size, const void *caller);

void backend_note_served(bool is_reused);
/* May start the worker, so call it with no lock held. */
void backend_note_freed(uint64_t bytes, const void *caller);
bool backend_can_start_worker(const void *caller);
bool backend_has_seen_work(void);
