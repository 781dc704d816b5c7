/* One budget for each device, behind a lock. A device is known by its index in this process.
 *
 * Memory is refunded only after the driver has it back, so the driver never holds more than is
 * charged or reserved here. */
#pragma once

#include "base/uuid.h"
#include "policy/budget.h"

/* Reported apart, and outside every device's limit. They need no opening. */
enum {
    ACCOUNT_PINNED = MAX_DEVICES, /* the program's host memory */
    ACCOUNT_SPILLED,              /* vramgov's */
    ACCOUNT_IMPORTED,             /* another process's or API's */
    ACCOUNT_COUNT,
};

struct account {
    struct budget budget;          /* has no limit unless vramgov enforces one */
    uint64_t limit_bytes;          /* what VRAMGOV_LIMIT says, in any mode */
    uint64_t resident_limit_bytes; /* likewise VRAMGOV_RESIDENT_LIMIT */
    struct uuid uuid;
    uint64_t capacity_bytes;
    uint64_t outside_bytes; /* in use on the card and not in the books, when last seen */
};

/* A percentage is of `capacity_bytes`. False if the account was open already. */
bool accounts_open(int device, const struct uuid *uuid, uint64_t capacity_bytes);
bool accounts_is_open(int device);
/* After the settings have changed. What is held already may then be over a limit. */
void accounts_apply_limits(void);
/* The open account of a card, or ANY_DEVICE. */
int accounts_find(const struct uuid *uuid);

/* These four take no lock. A device is bounded by either limit. The driver's caches are pools,
 * graph memory and what is leaving. */
bool accounts_is_limited(int account);
bool accounts_is_bounded(int device);
bool accounts_have_seen_driver_caches(void);
bool accounts_are_unlocked(void);
/* After a fork, if no GPU has been used. */
void accounts_unlock_in_child(void);

void accounts_limit_spill(uint64_t bytes);

struct account accounts_read(int account);
uint64_t accounts_held_bytes(int account);

/* As in policy/budget.h. */
uint64_t accounts_shortfall(int account, uint64_t bytes);
uint64_t accounts_try_reserve(int account, uint64_t bytes);
void accounts_unreserve(int account, uint64_t bytes);
void accounts_charge(int account, enum use use, uint64_t bytes);
void accounts_refund(int account, enum use use, uint64_t bytes);

/* Around a release: the second gives what the driver has had back from this thread since the first.
 * What an inner pair has taken does not count again. */
uint64_t accounts_mark_refunds(void);
uint64_t accounts_take_refunds(uint64_t mark);

/* Ends a reservation and charges what it came to, as one step. */
void accounts_settle(int account, uint64_t reserved_bytes, enum use use, uint64_t bytes);

/* The lower of a device's two limits, which spill aims to hold. */
uint64_t accounts_resident_ceiling(int device);
void accounts_lift_resident_limit(int device);
bool accounts_try_reserve_resident(int device, uint64_t bytes);

/* For a total that the driver reports: charges or refunds the difference, and keeps the new one. */
void accounts_restate(int account, enum use use, uint64_t *charged_bytes, uint64_t now_bytes);

/* For memory that the driver takes back later. Under a limit it stays charged, as USE_LEAVING. */
void accounts_refund_later(int account, enum use use, uint64_t bytes);

void accounts_note_card(int device, struct card real);
