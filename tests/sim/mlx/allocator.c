/* Built with NAMES as the namespace of the memory functions, and VISIBILITY as theirs. With
 * UNKNOWN_METHODS, the allocator's methods have no names. */
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

#include "tests/sim/mlx/mlx.h"

#ifndef NAMES
#define NAMES ""
#endif
#ifndef VISIBILITY
#define VISIBILITY PUBLIC
#endif
#ifdef UNKNOWN_METHODS
#define METHOD
#else
#define METHOD VISIBILITY
#endif

enum {
    PAGE = 16384
};

static pthread_mutex_t mutex = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
static struct buffer *cache, *held;
static size_t working_set, cache_limit, wired_limit, held_bytes, wired_bytes;
static _Atomic size_t cached_bytes; /* MLX reads it without the lock */

static void require(bool condition, const char *complaint) {
    if (!condition) {
        fprintf(stderr, "stand-in MLX: %s\n", complaint);
        abort();
    }
}

static void start(void) {
    static pthread_mutex_t guard = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
    require(pthread_mutex_lock(&guard) == 0, "called while it is starting");
    if (working_set == 0)
        cache_limit = working_set = device_start();
    pthread_mutex_unlock(&guard);
}

static void lock(void) {
    start();
    require(pthread_mutex_lock(&mutex) == 0, "called while it holds its lock");
}

static void unlock(void) {
    pthread_mutex_unlock(&mutex);
}

static void set_wired(struct buffer *buffer, bool is_wired) {
    if (buffer->is_wired == is_wired || (is_wired && wired_bytes + buffer->size > wired_limit))
        return;
    buffer->is_wired = is_wired;
    wired_bytes += is_wired ? buffer->size : -buffer->size;
    device_set_wired(buffer->handle, is_wired);
}

static void release(struct buffer *buffer) {
    set_wired(buffer, false);
    device_release(buffer->handle);
    held_bytes -= buffer->size;
    DL_DELETE2(held, buffer, prev_held, next_held);
    free(buffer);
}

static struct buffer *uncache(struct buffer *buffer) {
    DL_DELETE(cache, buffer);
    cached_bytes -= buffer->size;
    return buffer;
}

static void trim(size_t bytes) {
    size_t keep = bytes >= cached_bytes / 10 * 9 ? 0 : cached_bytes - bytes;
    while (cache && cached_bytes > keep)
        release(uncache(cache));
}

static struct buffer *reuse(size_t size) {
    struct buffer *best = NULL;
    for (struct buffer *buffer = cache; buffer; buffer = buffer->next)
        if (buffer->size >= size && (!best || buffer->size < best->size))
            best = buffer;
    return best && best->size < 2 * size && best->size < size + 2 * PAGE ? uncache(best) : NULL;
}

static struct buffer *ask_device(size_t size) {
    size_t most = working_set / 20 * 19;
    if (held_bytes + size >= most)
        trim(held_bytes + size - most);
    unlock();
    void *handle = device_allocate(size);
    lock();
    struct buffer *buffer = handle ? malloc(sizeof *buffer) : NULL;
    if (buffer) {
        *buffer = (struct buffer){handle, size};
        held_bytes += size;
        DL_APPEND2(held, buffer, prev_held, next_held);
        set_wired(buffer, true);
    }
    return buffer;
}

struct buffer *mlx_malloc(size_t size) {
    if (size > PAGE)
        size = (size + PAGE - 1) / PAGE * PAGE;
    lock();
    struct buffer *buffer = reuse(size);
    if (!buffer)
        buffer = ask_device(size);
    if (cached_bytes > cache_limit)
        trim(cached_bytes - cache_limit);
    unlock();
    return buffer;
}

void mlx_free(struct buffer *buffer) {
    lock();
    if (cached_bytes < cache_limit) {
        DL_APPEND(cache, buffer);
        cached_bytes += buffer->size;
    } else {
        release(buffer);
    }
    unlock();
}

/* MLX's own exports. */

VISIBILITY size_t get_cache_memory(void) CORE(NAMES "16get_cache_memoryEv");
VISIBILITY void clear_cache(void) CORE(NAMES "11clear_cacheEv");
VISIBILITY size_t set_cache_limit(size_t limit) CORE(NAMES "15set_cache_limitEm");
VISIBILITY size_t set_wired_limit(size_t limit) CORE(NAMES "15set_wired_limitEm");
VISIBILITY const void *allocator(void) CORE("9allocator9allocatorEv");
METHOD void *method_malloc(void *self, size_t size) CORE("3sim12SimAllocator6mallocEm");
METHOD void method_free(void *self, void *buffer)
    CORE("3sim12SimAllocator4freeENS0_9allocator6BufferE");

size_t get_cache_memory(void) {
    start();
    return cached_bytes;
}

void clear_cache(void) {
    lock();
    trim(cached_bytes);
    unlock();
}

size_t set_cache_limit(size_t limit) {
    lock();
    size_t replaced = cache_limit;
    cache_limit = limit;
    unlock();
    return replaced;
}

size_t set_wired_limit(size_t limit) {
    lock();
    require(limit <= working_set, "a wired limit above the working set throws");
    size_t replaced = wired_limit;
    wired_limit = limit;
    for (struct buffer *buffer = held; buffer; buffer = buffer->next_held)
        set_wired(buffer, wired_bytes <= limit);
    unlock();
    return replaced;
}

void *method_malloc(void *self, size_t size) {
    struct buffer *buffer = mlx_malloc(size);
    require(buffer, "a refused allocation throws");
    return buffer;
}

void method_free(void *self, void *buffer) {
    mlx_free(buffer);
}

const void *allocator(void) {
    static void *const METHODS[] = {method_malloc, method_free};
    static const void *const OBJECT = METHODS;
    start();
    return &OBJECT;
}
