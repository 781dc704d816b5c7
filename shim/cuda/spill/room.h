/* Goes down the ladder, to its last rung, to make room on a device. */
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
bool room_relieve(int device, uint64_t bytes, bool is_guess);

/* What is free under both limits, less what other threads are making room for. */
uint64_t room_unclaimed(int device);

/* The steps of room_make, for use inside the gate. */

bool room_can_be_made(struct room_request request);
/* Releases caches as far as the request needs. False if one that could help is out of reach now,
 * when nothing may be spilled. */
bool room_exhaust_caches(struct room_request request);
/* One batch. */
enum spill_outcome room_spill(struct room_request request);
/* The same with victims of the caller's choice, after moves_begin. */
enum spill_outcome room_carry_out(const struct batch *victims, bool is_idle, const char *why);
