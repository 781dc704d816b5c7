#include "shim/core/charges.h"

#include "base/table.h"
#include "policy/budget.h"
#include "policy/lru.h"
#include "shim/core/accounts.h"
#include "shim/core/lifecycle.h"
#include "shim/runtime/latch.h"

struct page {
    struct table_entry entry;
    unsigned blocks;
    uint8_t use;     /* of its first block */
    bool may_linger; /* a free of one of them was queued, and may still be */
};

static struct latch latch;
static struct table pages;

static uint64_t page_bytes(void) {
    return lifecycle_backend()->shared_page_bytes;
}

/* Managed memory moves in smaller pieces. */
bool charges_shares_page(struct block_facts block) {
    return block.footprint < page_bytes() && block.use != USE_MANAGED;
}

/* With the device, which an address can change before its old page has been refunded. */
static uint64_t key_of(struct block_facts block) {
    return (block.address & ~(page_bytes() - 1)) + (uint64_t)block.device;
}

static struct page *add_page(struct block_facts block) {
    struct page *page = table_add(&pages, key_of(block), sizeof *page);
    if (!page)
        return NULL;
    *page = (struct page){page->entry, .use = block.use};
    accounts_charge(block.device, block.use, page_bytes());
    return page;
}

bool charges_add(struct block_facts block) {
    if (block.use == USE_MOVABLE)
        return true;
    if (!charges_shares_page(block)) {
        accounts_charge(block.device, block.use, block.footprint);
        return true;
    }
    latch_take(&latch);
    struct page *page = table_find(&pages, key_of(block));
    if (page || (page = add_page(block)))
        page->blocks++;
    latch_drop(&latch);
    return page != NULL;
}

enum ending {
    FREED,
    FREE_QUEUED,
    DIED, /* with its context, and so with its page */
};

static void refund(int device, enum use use, uint64_t bytes, bool later) {
    (later ? accounts_refund_later : accounts_refund)(device, use, bytes);
}

static void take_off(struct block_facts block, enum ending ending) {
    if (block.use == USE_MOVABLE)
        return;
    if (!charges_shares_page(block)) {
        refund(block.device, block.use, block.footprint, ending == FREE_QUEUED);
        return;
    }
    latch_take(&latch);
    struct page *page = table_find(&pages, key_of(block));
    if (page)
        page->may_linger |= ending == FREE_QUEUED;
    if (page && --page->blocks == 0) {
        refund(block.device, page->use, page_bytes(), page->may_linger && ending != DIED);
        table_remove(&pages, page);
    }
    latch_drop(&latch);
}

void charges_refund(struct block_facts block) {
    take_off(block, FREED);
}

void charges_refund_later(struct block_facts block) {
    take_off(block, FREE_QUEUED);
}

void charges_write_off(struct block_facts block) {
    take_off(block, DIED);
}
