/* Follows the process's resident size, so that the cache shrinks when memory grows that vramgov
 * does not serve: the small heap, mappings, stacks and pages that are touched late. While the cache
 * is small, nothing here makes a system call. */
#include <stdint.h>

#include "base/units.h"
#include "os/os.h"
#include "policy/host_footprint.h"
#include "policy/host_reuse.h"
#include "shim/backends/host/host.h"

/* A thread faults in about 4 MiB in this time at most. */
#define SHORTEST_GAP_NS MILLISECOND
#define REQUESTS_BETWEEN_LOOKS (2 * MIB)
#define POLL_NS (10 * MILLISECOND)
/* The worker stops polling a process that has not grown for this long. */
#define SETTLED_NS (5 * SECOND)
#define NOTABLE_GROWTH MIB

static _Atomic uint64_t looked_at_ns, grew_at_ns, noted_need_bytes;

static bool cache_is_large(uint64_t more_bytes) {
    return host_cache_bytes() + reused_droppable_bytes() + more_bytes > FOOTPRINT_FLOOR;
}

/* Reused pages that are still unwritten are not needed, so they must not count towards a new
 * peak. */
static void measure(bool settles) {
    uint64_t need_bytes = host_cache_measure(settles);
    if (need_bytes > 0 && (settles || need_bytes > noted_need_bytes + NOTABLE_GROWTH)) {
        noted_need_bytes = need_bytes;
        grew_at_ns = os_now_ns();
    }
    if (reused_droppable_bytes() > 0) {
        if (!host_cache_doubts_peak())
            return;
        reused_drop_unwritten();
        need_bytes = host_cache_measure(true);
    }
    if (!reused_are_being_dropped())
        host_cache_confirm_peak(need_bytes);
}

static void measure_for_worker(void *unused) {
    (void)unused;
    measure(false);
}

static bool reading_is_due(uint64_t now_ns) {
    if (now_ns < looked_at_ns + SHORTEST_GAP_NS)
        return false;
    looked_at_ns = now_ns;
    return rss_may_have_grown(now_ns);
}

static void look(void) {
    if (reading_is_due(os_now_ns())) {
        measure(false);
        host_cache_give_way();
    }
}

void growth_note_requests(uint64_t bytes) {
    static _Thread_local uint64_t unseen_bytes;
    if (bytes >= REUSE_GIANT_BYTES) {
        growth_note_mapping(bytes);
        return;
    }
    if (!cache_is_large(0) || (unseen_bytes += bytes) < REQUESTS_BETWEEN_LOOKS)
        return;
    unseen_bytes = 0;
    look();
}

void growth_note_mapping(uint64_t bytes) {
    if (!cache_is_large(0) || host_cache_is_entered_here())
        return;
    look();
    host_cache_count_mapping(bytes);
    if (host_cache_doubts_peak())
        reused_drop_unwritten();
}

/* Measures before the unmap. Afterwards, a mapping that was filled would look as if never
 * written. */
void growth_note_unmapping(uint64_t bytes) {
    if (bytes >= NOTABLE_GROWTH && host_cache_watches_mapping() && !host_cache_is_entered_here())
        measure(true);
}

void growth_note_block(uint64_t bytes, bool is_miss) {
    if (cache_is_large(0))
        look();
    host_cache_count_mapped(bytes, is_miss);
    if (host_cache_doubts_peak())
        reused_drop_unwritten();
}

void growth_note_peak(uint64_t freed_bytes) {
    if (cache_is_large(freed_bytes) &&
        (host_cache_doubts_peak() || host_cache_watches_mapping() || reading_is_due(os_now_ns())))
        measure(true);
}

uint64_t growth_tick(void) {
    if (!cache_is_large(0))
        return NEVER;
    uint64_t now_ns = os_now_ns();
    if (reading_is_due(now_ns)) {
        os_call_with_own_descriptors(measure_for_worker, NULL);
        host_cache_give_way();
    }
    return now_ns < grew_at_ns + SETTLED_NS ? now_ns + POLL_NS : NEVER;
}
