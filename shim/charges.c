#include "shim/charges.h"

#include <pthread.h>

#include "shim/accounts.h"
#include "shim/lifecycle.h"

struct page {
    uint64_t key;
    enum use use; /* of its first block */
    unsigned blocks;
    bool may_linger; /* a free of one of them was queued, and may still be */
    UT_hash_handle hh;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct page *pages;

static uint64_t page_bytes(void) {
    return lifecycle_backend()->shared_page_bytes;
}

/* Managed memory moves in smaller pieces. */
bool charges_shares_page(struct block_facts block) {
    return block.footprint < page_bytes() && block.use != USE_MANAGED;
}

/* With the device, which an address can change before its old page has been refunded. */
static uint64_t key_of(struct block_facts block) {
    return block.address / page_bytes() * MOST_DEVICES + (uint64_t)block.device;
}

static struct page *find(uint64_t key) {
    struct page *page;
    HASH_FIND(hh, pages, &key, sizeof key, page);
    return page;
}

static struct page *add_page(struct block_facts block) {
    struct page *page = malloc(sizeof *page);
    if (!page)
        return NULL;
    *page = (struct page){key_of(block), block.use};
    HASH_ADD(hh, pages, key, sizeof page->key, page);
    if (!page->hh.tbl) {
        free(page);
        return NULL;
    }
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
    pthread_mutex_lock(&lock);
    struct page *page = find(key_of(block));
    if (page || (page = add_page(block)))
        page->blocks++;
    pthread_mutex_unlock(&lock);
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
    pthread_mutex_lock(&lock);
    struct page *page = find(key_of(block));
    if (page)
        page->may_linger |= ending == FREE_QUEUED;
    if (page && --page->blocks == 0) {
        refund(block.device, page->use, page_bytes(), page->may_linger && ending != DIED);
        HASH_DEL(pages, page);
        free(page);
    }
    pthread_mutex_unlock(&lock);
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
