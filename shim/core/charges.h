/* What a block costs its device's account. Small blocks share the driver's pages, so a page is
 * charged with its first block and refunded with its last. A movable block costs nothing here:
 * its pieces are charged to wherever they are. */
#pragma once

#include "policy/lru.h"

bool charges_shares_page(struct block_facts block);

/* False, with nothing charged, if there is no host memory. */
bool charges_add(struct block_facts block);

/* As accounts_refund and accounts_refund_later. */
void charges_refund(struct block_facts block);
void charges_refund_later(struct block_facts block);

/* For a block that has died with its context. */
void charges_write_off(struct block_facts block);
