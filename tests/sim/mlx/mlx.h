/* A stand-in for MLX's GPU allocators, which follows the rules of 0.32:
 *
 * - A buffer is reused for a request that it exceeds by less than two pages.
 * - A free enters the cache if that is below its limit, and is released otherwise.
 * - A lowered limit is applied, oldest first, at the end of the next allocation. A trim of 90% or
 *   more clears everything.
 * - A miss first trims the cache so that the total stays under 95% of the working set.
 * - The lock is dropped around the device's allocation, and held around everything else.
 *
 * Where MLX would deadlock, or throw inside a call of vramgov's, this aborts. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#define PUBLIC __attribute__((visibility("default")))
#define CORE(mangled) __asm__("_ZN3mlx4core" mangled)

struct buffer {
    void *handle;
    size_t size;
    bool is_wired;
    struct buffer *prev, *next;           /* in the cache, oldest first */
    struct buffer *prev_held, *next_held; /* among all that exist */
};

/* A back end supplies these. */
size_t device_start(void); /* returns the working set */
void *device_allocate(size_t size);
void device_release(void *handle);
void device_set_wired(void *handle, bool is_wired);

/* mlx_malloc gives NULL where MLX throws. */
PUBLIC struct buffer *mlx_malloc(size_t size);
PUBLIC void mlx_free(struct buffer *buffer);
