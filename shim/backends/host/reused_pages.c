/* Tracks blocks that were given cached pages and have not been seen written. If such a block stays
 * sparse, its pages are resident for nothing, where glibc might have given it untouched ones.
 *
 * A few such bytes are tolerated. Beyond the tolerance a block is made droppable: its pages are
 * offered to the kernel first, so that those which stay unwritten can be dropped while the block
 * lives. That takes time, so the tolerance rises where it keeps proving needless. Nothing here
 * takes a lock. */
#include <stdatomic.h>
#include <string.h>

#include "base/units.h"
#include "policy/host_cache.h"
#include "shim/backends/host/host.h"

#define MIN_TOLERANCE (4 * MIB)
#define CANARY UINT32_C(0x7f4a7c15)

enum {
    SLOT_BITS = 12,
    SLOTS_TRIED = 4, /* a block that finds none of them free is not tracked */
    AUDITED_PER_THREAD = 4,
    AUDITS_BEFORE_BACKOFF = 64,
    BACKOFF_BLOCKS = 64,
    /* The tolerance rises once needless offers have cost about as much as two rounds of page
     * faults. */
    NEEDLESS_OFFERS = 12,
    OFFERS_PER_DROP = 4,
};

enum kind {
    TOLERATED,
    DROPPABLE,
    DROPPED,
    KINDS
};

/* The thread that clears a slot's start is the one that has removed the block. */
static struct slot { _Atomic uint64_t start, length_and_kind; } slots[1 << SLOT_BITS];

static _Atomic uint64_t tracked_bytes[KINDS];
static _Atomic uint64_t tolerance_bytes = MIN_TOLERANCE, max_excess_bytes, needless_bytes;
static atomic_uint dropping_threads;
static atomic_bool pages_may_be_huge;

struct reused {
    struct extent block;
    uint32_t canary; /* what its sampled words held at first */
};

static _Thread_local struct reused recent[AUDITED_PER_THREAD];
static _Thread_local unsigned recent_count, fruitless_audits;

/* The table. */

static struct slot *slot_for(uint64_t start, unsigned attempt) {
    size_t first = start * UINT64_C(0x9e3779b97f4a7c15) >> (64 - SLOT_BITS);
    return &slots[(first + attempt) % COUNT_OF(slots)];
}

static struct slot *find(uint64_t start) {
    for (unsigned attempt = 0; attempt < SLOTS_TRIED; attempt++)
        if (slot_for(start, attempt)->start == start)
            return slot_for(start, attempt);
    return NULL;
}

/* Removes a block from the table. Returns its kind, or KINDS if it was not there. */
static enum kind untrack(uint64_t start) {
    struct slot *slot = find(start);
    uint64_t entry = slot ? slot->length_and_kind : 0;
    if (!slot || !atomic_compare_exchange_strong(&slot->start, &start, 0))
        return KINDS;
    tracked_bytes[entry % 4] -= entry - entry % 4;
    return entry % 4;
}

static void record(struct extent block, enum kind kind) {
    const uint64_t claimed = 1; /* no block starts there */
    untrack(block.start);       /* glibc may have freed an earlier one unseen */
    for (unsigned attempt = 0; attempt < SLOTS_TRIED; attempt++) {
        struct slot *slot = slot_for(block.start, attempt);
        uint64_t none = 0;
        if (atomic_compare_exchange_strong(&slot->start, &none, claimed)) {
            atomic_store_explicit(&slot->length_and_kind, block.length + kind,
                                  memory_order_relaxed);
            tracked_bytes[kind] += block.length;
            atomic_store_explicit(&slot->start, block.start, memory_order_release);
            return;
        }
    }
}

/* Audits check whether recent blocks have been written. Another thread may free a block meanwhile,
 * so only the kernel reads it. */

static uint32_t *canary_in(struct extent block, uint64_t sixteenths) {
    return (uint32_t *)((block.start + block.length / 16 * sixteenths) & -pages_size());
}

static bool seems_written(struct reused reused) {
    return !pages_may_hold(canary_in(reused.block, 15), reused.canary) &&
           !pages_may_hold(canary_in(reused.block, 7), reused.canary);
}

/* An entry with the new block's start is of an earlier block at that address. */
static void audit_recent(struct extent newest) {
    for (struct reused *each = recent; each < recent + AUDITED_PER_THREAD; each++) {
        uint64_t start = each->block.start;
        bool is_open = start != 0 && start != newest.start && find(start);
        if (is_open && !seems_written(*each)) {
            fruitless_audits++;
            continue;
        }
        if (is_open) {
            fruitless_audits = 0;
            reused_forget(each->block);
        }
        each->block.start = 0;
    }
}

/* Handing out. */

static bool fits_tolerance(struct extent block) {
    return tracked_bytes[TOLERATED] + block.length <= tolerance_bytes;
}

/* Each audit is a system call, so a thread that fills its blocks late is seldom audited. */
static bool is_tolerable(struct extent block) {
    if (fruitless_audits < AUDITS_BEFORE_BACKOFF || recent_count % BACKOFF_BLOCKS == 0 ||
        !fits_tolerance(block))
        audit_recent(block);
    if (fits_tolerance(block))
        return true;
    uint64_t all_bytes =
        tracked_bytes[TOLERATED] + tracked_bytes[DROPPABLE] + tracked_bytes[DROPPED] + block.length;
    max_excess_bytes = max_u64(max_excess_bytes, sub_sat(all_bytes, tolerance_bytes));
    return false;
}

static void track(struct reused reused, enum kind kind) {
    recent[recent_count++ % AUDITED_PER_THREAD] = reused;
    record(reused.block, kind);
}

void reused_prepare(struct extent block) {
    enum kind kind = TOLERATED;
    if (!is_tolerable(block))
        kind = pages_may_be_huge && pages_renew(block) ? DROPPED : DROPPABLE;
    if (kind == DROPPABLE)
        pages_offer(block);
    *canary_in(block, 7) = *canary_in(block, 15) = CANARY;
    track((struct reused){block, CANARY}, kind);
}

void reused_prepare_zeroed(struct extent block) {
    enum kind kind = is_tolerable(block) ? TOLERATED : DROPPED;
    if (kind == TOLERATED || !(pages_may_be_huge ? pages_renew(block) : pages_drop(block)))
        memset((void *)block.start, 0, block.length);
    track((struct reused){block, 0}, kind);
}

void reused_note_huge_pages(void) {
    pages_may_be_huge = true;
}

void reused_forget(struct extent block) {
    enum kind kind = untrack(block.start);
    if (kind != DROPPABLE && kind != DROPPED)
        return;
    needless_bytes += block.length * (kind == DROPPED ? OFFERS_PER_DROP : 1);
    if (needless_bytes >= NEEDLESS_OFFERS * max_excess_bytes) {
        needless_bytes = 0;
        tolerance_bytes += atomic_exchange(&max_excess_bytes, 0);
    }
}

/* Dropping. */

uint64_t reused_droppable_bytes(void) {
    return tracked_bytes[DROPPABLE];
}

void reused_drop_unwritten(void) {
    dropping_threads++;
    for (size_t i = 0; i < COUNT_OF(slots) && tracked_bytes[DROPPABLE] > 0; i++) {
        uint64_t start = slots[i].start, entry = slots[i].length_and_kind;
        struct extent block = {start, entry - entry % 4};
        if (start > 1 && entry % 4 == DROPPABLE && untrack(start) != KINDS &&
            !seems_written((struct reused){block, CANARY}))
            pages_drop_offered(block);
    }
    dropping_threads--;
}

bool reused_are_being_dropped(void) {
    return dropping_threads > 0;
}

void reused_reset_tolerance(void) {
    tolerance_bytes = MIN_TOLERANCE;
    max_excess_bytes = needless_bytes = 0;
}

void reused_after_fork_in_child(void) {
    dropping_threads = 0;
}
