/* vramgov's exports stand in front of every copy of MLX in the process. This sends each caller on
 * to the copy that the loader would have bound it to. */
#pragma once

#include <stdbool.h>

struct mlx_binding;

/* The function `name` for the code at `caller`, or NULL if there is no MLX. `known` starts as NULL,
 * and keeps the answer for each library that has called. */
void *mlx_binding_find(struct mlx_binding *_Atomic *known, const char *name, const void *caller);

bool mlx_binding_has_two_copies(void);
