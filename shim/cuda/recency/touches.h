/* When each 2 MiB page of device addresses was last used. A launch takes no lock here.
 * This guides placement only: a use that is missed, or one that is imagined, costs only speed. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Uses are kept only in ranges that are watched, and near them. False if that cannot be done. */
bool touches_watch(uint64_t address, uint64_t size);
bool touches_any_watched(void);
bool touches_is_watched(uint64_t address);

/* The clock of uses. It is cheap, and up to a few milliseconds behind os_now_ns, but each reading
 * is later than the one before. */
uint64_t touches_now_ns(void);

void touches_note(uint64_t address, uint64_t now_ns);

/* 0 if no use has been seen. */
uint64_t touches_latest(uint64_t address, uint64_t size);

/* Takes a watched range. */
void touches_mark_spilled(uint64_t address, uint64_t size, bool is_spilled);
bool touches_is_spilled(uint64_t address);

/* A use of a marked page wakes the worker, and no later one does until it has acknowledged that. */
bool touches_saw_spilled_use(void);
void touches_acknowledge_spilled_use(void);
