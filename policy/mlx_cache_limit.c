#include "policy/mlx_cache_limit.h"

#include "base/units.h"

uint64_t cache_limit_above(uint64_t ceiling_bytes) {
    uint64_t bytes;
    return __builtin_add_overflow(ceiling_bytes, ceiling_bytes / 2, &bytes) ? UNLIMITED : bytes;
}

/* One byte short, so that a program that chooses the same round number is still noticed. */
uint64_t cache_limit_to_install(const struct cache_limit *cache_limit, uint64_t max_bytes) {
    if (cache_limit->program_bytes <= max_bytes)
        return cache_limit->program_bytes;
    return max_bytes > 0 ? max_bytes - 1 : 0;
}

uint64_t cache_limit_as_programs(const struct cache_limit *cache_limit, uint64_t limit_bytes) {
    if (limit_bytes == cache_limit->installed_bytes)
        return cache_limit->program_bytes;
    return limit_bytes == cache_limit->lent_bytes ? cache_limit->program_when_lent : limit_bytes;
}

void cache_limit_note_swap(struct cache_limit *cache_limit, uint64_t installed, uint64_t replaced) {
    uint64_t program_bytes = cache_limit_as_programs(cache_limit, replaced);
    bool was_vramgovs = cache_limit->installed_bytes != cache_limit->program_bytes;
    if (was_vramgovs && replaced != cache_limit->installed_bytes) {
        cache_limit->lent_bytes = cache_limit->installed_bytes;
        cache_limit->program_when_lent = cache_limit->program_bytes;
    }
    cache_limit->program_bytes = program_bytes;
    cache_limit->installed_bytes = installed;
}
