/* Room on a device under its resident limit: measuring it, and going down the ladder to make it. */
#pragma once

#include "policy/placement.h"
#include "policy/spill_timers.h"

struct room_request {
    int device;
    uint64_t bytes;
    uint64_t least_bytes; /* nothing is spilled for less than this */
    bool is_plain;        /* the caller is inside cuMemAlloc */
    bool is_idle;
    const char *why;
};

/* Enters the gate itself. True if there is then room for the least that was asked. */
bool room_make(struct room_request request);

/* As in struct spill. */
bool room_make_for_native(int device, uint64_t bytes);
bool room_relieve(void);

/* Measurements. Those of the card need a context of that device, or else leave the card out. */

/* Under both limits and on the card, less what other threads are making room for. */
uint64_t room_unclaimed(int device);
uint64_t room_under_hard_limit(int device);
uint64_t room_on_host(void);
uint64_t room_in_caches(int device);
uint64_t room_excess(int device); /* over the limits */

/* The steps of room_make, for use inside the gate. */

bool room_can_be_made(struct room_request request);
/* False if a cache that could help is out of reach now. */
bool room_trim(struct room_request request);
/* One batch. */
enum spill_outcome room_spill(struct room_request request);
/* The same with victims of the caller's choice, after moves_begin. */
enum spill_outcome room_carry_out(const struct batch *victims, bool is_idle, const char *why);
