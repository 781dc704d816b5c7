/* Blocks that were given used pages and have not been seen written. Such pages are resident for
 * nothing if the block stays sparse, where glibc might have given it fresh ones.
 *
 * A few such bytes are tolerated. Beyond them a loan is made recallable: its pages are offered to
 * the kernel first, so that those which stay unwritten can be dropped while the block lives. That
 * takes time, so the tolerance rises where it keeps proving needless. Nothing here takes a lock. */
#include <stdatomic.h>
#include <string.h>

#include "base/units.h"
#include "policy/host_cache.h"
#include "shim/backends/host/host.h"

#define MIN_TOLERANCE (4 * MIB)
#define CANARY UINT32_C(0x7f4a7c15)

enum {
    SLOT_BITS = 12,
    SLOTS_TRIED = 4, /* a loan that finds none of them free goes unrecorded */
    AUDITED_PER_THREAD = 4,
    AUDITS_BEFORE_BACKOFF = 64,
    BACKOFF_LOANS = 64,
    /* The tolerance rises after precautions have cost about as much as two rounds of faults. */
    NEEDLESS_OFFERS = 12,
    OFFERS_PER_DROP = 4,
};

enum kind {
    TOLERATED,
    RECALLABLE,
    DROPPED,
    KINDS
};

/* Whoever clears a slot's start has ended that loan. */
static struct slot { _Atomic uint64_t start, length_and_kind; } slots[1 << SLOT_BITS];

static _Atomic uint64_t lent_bytes[KINDS];
static _Atomic uint64_t tolerance_bytes = MIN_TOLERANCE, max_excess_bytes, needless_bytes;
static atomic_uint recalls;
static atomic_bool pages_may_be_huge;

struct loan {
    struct extent block;
    uint32_t canary; /* what its sampled words held at first */
};

static _Thread_local struct loan recent[AUDITED_PER_THREAD];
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

/* Returns its kind, or KINDS if there was no such loan. */
static enum kind strike(uint64_t start) {
    struct slot *slot = find(start);
    uint64_t entry = slot ? slot->length_and_kind : 0;
    if (!slot || !atomic_compare_exchange_strong(&slot->start, &start, 0))
        return KINDS;
    lent_bytes[entry % 4] -= entry - entry % 4;
    return entry % 4;
}

static void record(struct extent block, enum kind kind) {
    const uint64_t claimed = 1; /* no block starts there */
    strike(block.start);        /* glibc may have freed an earlier one unseen */
    for (unsigned attempt = 0; attempt < SLOTS_TRIED; attempt++) {
        struct slot *slot = slot_for(block.start, attempt);
        uint64_t none = 0;
        if (atomic_compare_exchange_strong(&slot->start, &none, claimed)) {
            atomic_store_explicit(&slot->length_and_kind, block.length + kind,
                                  memory_order_relaxed);
            lent_bytes[kind] += block.length;
            atomic_store_explicit(&slot->start, block.start, memory_order_release);
            return;
        }
    }
}

/* Audits. Another thread may free the block meanwhile, so only the kernel reads it. */

static uint32_t *canary_in(struct extent block, uint64_t sixteenths) {
    return (uint32_t *)((block.start + block.length / 16 * sixteenths) & -pages_size());
}

static bool seems_written(struct loan loan) {
    return !pages_may_hold(canary_in(loan.block, 15), loan.canary) &&
           !pages_may_hold(canary_in(loan.block, 7), loan.canary);
}

/* An entry with the new block's start is of an earlier loan. */
static void audit_recent(struct extent newest) {
    for (struct loan *each = recent; each < recent + AUDITED_PER_THREAD; each++) {
        uint64_t start = each->block.start;
        bool is_open = start != 0 && start != newest.start && find(start);
        if (is_open && !seems_written(*each)) {
            fruitless_audits++;
            continue;
        }
        if (is_open) {
            fruitless_audits = 0;
            loans_end(each->block);
        }
        each->block.start = 0;
    }
}

/* Lending. */

static bool fits_tolerance(struct extent block) {
    return lent_bytes[TOLERATED] + block.length <= tolerance_bytes;
}

/* Each audit is a system call, so a thread that fills its blocks late is seldom audited. */
static bool is_tolerable(struct extent block) {
    if (fruitless_audits < AUDITS_BEFORE_BACKOFF || recent_count % BACKOFF_LOANS == 0 ||
        !fits_tolerance(block))
        audit_recent(block);
    if (fits_tolerance(block))
        return true;
    uint64_t all_bytes =
        lent_bytes[TOLERATED] + lent_bytes[RECALLABLE] + lent_bytes[DROPPED] + block.length;
    max_excess_bytes = max_u64(max_excess_bytes, sub_sat(all_bytes, tolerance_bytes));
    return false;
}

static void open_loan(struct loan loan, enum kind kind) {
    recent[recent_count++ % AUDITED_PER_THREAD] = loan;
    record(loan.block, kind);
}

void loans_make(struct extent block) {
    enum kind kind = TOLERATED;
    if (!is_tolerable(block))
        kind = pages_may_be_huge && pages_renew(block) ? DROPPED : RECALLABLE;
    if (kind == RECALLABLE)
        pages_offer(block);
    *canary_in(block, 7) = *canary_in(block, 15) = CANARY;
    open_loan((struct loan){block, CANARY}, kind);
}

void loans_make_zeroed(struct extent block) {
    enum kind kind = is_tolerable(block) ? TOLERATED : DROPPED;
    if (kind == TOLERATED || !(pages_may_be_huge ? pages_renew(block) : pages_drop(block)))
        memset((void *)block.start, 0, block.length);
    open_loan((struct loan){block, 0}, kind);
}

void loans_note_huge_pages(void) {
    pages_may_be_huge = true;
}

void loans_end(struct extent block) {
    enum kind kind = strike(block.start);
    if (kind != RECALLABLE && kind != DROPPED)
        return;
    needless_bytes += block.length * (kind == DROPPED ? OFFERS_PER_DROP : 1);
    if (needless_bytes >= NEEDLESS_OFFERS * max_excess_bytes) {
        needless_bytes = 0;
        tolerance_bytes += atomic_exchange(&max_excess_bytes, 0);
    }
}

/* Recalling. */

uint64_t loans_recallable_bytes(void) {
    return lent_bytes[RECALLABLE];
}

void loans_recall(void) {
    recalls++;
    for (size_t i = 0; i < COUNT_OF(slots) && lent_bytes[RECALLABLE] > 0; i++) {
        uint64_t start = slots[i].start, entry = slots[i].length_and_kind;
        struct extent block = {start, entry - entry % 4};
        if (start > 1 && entry % 4 == RECALLABLE && strike(start) != KINDS &&
            !seems_written((struct loan){block, CANARY}))
            pages_drop_offered(block);
    }
    recalls--;
}

bool loans_are_being_recalled(void) {
    return recalls > 0;
}

void loans_restart(void) {
    tolerance_bytes = MIN_TOLERANCE;
    max_excess_bytes = needless_bytes = 0;
}

void loans_after_fork_in_child(void) {
    recalls = 0;
}
