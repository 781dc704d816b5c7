/* What the hooks on MLX's own functions ask the adapter. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Whether this thread is inside MLX at vramgov's request. */
bool mlx_is_visiting(void);

/* The limit that the program believes to be in force, given the one that is, in the copy of MLX
 * that holds `code`. */
uint64_t mlx_program_limit(const void *code, uint64_t limit_bytes);
