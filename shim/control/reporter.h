/* Keeps this process's report in the state folder up to date. For the worker. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The figures may have changed. */
void reporter_note_change(bool has_worked);

/* Publishes if that is due, and returns when to call again, or NEVER. */
uint64_t reporter_tend(void);

/* Publishes now. It makes no driver call unless the figures may have changed. */
bool reporter_refresh(void);
