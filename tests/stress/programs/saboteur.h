/* A thread that keeps failing single calls of those that only vramgov makes. */
#pragma once

#include <stdint.h>

void saboteur_start(uint64_t seed);
/* Returns how many calls have failed. */
uint64_t saboteur_stop(void);
