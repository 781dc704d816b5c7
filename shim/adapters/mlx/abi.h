/* MLX's memory functions, which are the same for its Metal, CUDA and CPU back ends. */
#pragma once

#include "shim/os/os.h"

/* A function in mlx::core, by the rest of its mangled name. */
#define MLX_CORE(mangled) "_ZN3mlx4core" mangled

/* The first call to any of these constructs MLX's allocator. Except for get_cache_memory on a GPU,
 * they take its lock. */
struct mlx {
    struct os_image image;
    void *library;
    size_t (*get_cache_memory)(void);
    void (*clear_cache)(void);
    /* These return the limit that they replace. */
    size_t (*set_cache_limit)(size_t bytes);
    size_t (*set_wired_limit)(size_t bytes); /* optional; throws above the working set */
};

enum mlx_finding {
    MLX_ABSENT,
    MLX_HIDDEN, /* linked in without its exports */
    MLX_FOUND,
};

/* Looks at the library or executable around `code`, and calls nothing in it. */
enum mlx_finding mlx_abi_examine(const void *code, struct mlx *mlx);

/* On a GPU, MLX applies a lowered limit only at its next allocation. This makes one, of one byte.
 * False if the allocator is not of the known kind. The caller serialises access. */
bool mlx_abi_provoke_trim(const struct mlx *mlx);
