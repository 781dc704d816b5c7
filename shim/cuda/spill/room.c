#include "shim/cuda/spill/room.h"

#include "shim/accounts.h"
#include "shim/cuda/contexts.h"
#include "shim/cuda/driver.h"
#include "shim/cuda/spill/ability.h"
#include "shim/cuda/spill/free.h"
#include "shim/cuda/spill/movable.h"
#include "shim/cuda/spill/moves.h"
#include "shim/governor.h"
#include "shim/reclaim.h"
#include "shim/usage.h"
#include "shim/worker.h"

#define RELIEF_BYTES (64 * MIB)

static _Atomic uint64_t sought_bytes[MOST_DEVICES];

/* Measuring. */

static uint64_t committed_bytes(int account) {
    struct budget budget = accounts_read(account).budget;
    return budget_committed_bytes(&budget);
}

static uint64_t free_on_card(int device) {
    size_t free_bytes = 0, total_bytes = 0;
    CUdevice current = -1;
    bool is_known = DRIVER_CALL(cuCtxGetDevice, &current) == CUDA_SUCCESS && current == device &&
                    DRIVER_CALL(cuMemGetInfo_v2, &free_bytes, &total_bytes) == CUDA_SUCCESS;
    return is_known ? free_bytes : UNLIMITED;
}

static uint64_t room_under(uint64_t limit_bytes, int device) {
    return units_least(units_minus(limit_bytes, committed_bytes(device)), free_on_card(device));
}

static uint64_t room_on_device(int device) {
    return room_under(accounts_resident_ceiling(device), device);
}

uint64_t room_unclaimed(int device) {
    return units_minus(room_on_device(device), sought_bytes[device]);
}

uint64_t room_under_hard_limit(int device) {
    return room_under(accounts_read(device).budget.limit_bytes, device);
}

uint64_t room_on_host(void) {
    return units_minus(accounts_resident_ceiling(ACCOUNT_SPILLED),
                       committed_bytes(ACCOUNT_SPILLED));
}

uint64_t room_in_caches(int device) {
    uint64_t cached_bytes[RUNG_COUNT];
    usage_by_rung(device, cached_bytes);
    return ladder_total(cached_bytes) + adapters_doubtful_bytes();
}

uint64_t room_excess(int device) {
    return units_minus(committed_bytes(device), accounts_resident_ceiling(device));
}

static uint64_t shortfall_of(int device, uint64_t bytes) {
    return units_plus(units_minus(bytes, room_on_device(device)), room_excess(device));
}

static uint64_t spillable_bytes(int device) {
    struct pieces pieces;
    if (accounts_read(device).budget.held.bytes[USE_MOVABLE] == 0)
        return 0;
    moves_lock();
    movable_survey(device, &pieces);
    uint64_t bytes = placement_spillable_bytes(pieces, room_on_host());
    moves_unlock();
    free(pieces.items);
    return bytes;
}

bool room_can_be_made(struct room_request request) {
    uint64_t cached_bytes = room_in_caches(request.device);
    uint64_t shortfall = shortfall_of(request.device, request.least_bytes);
    if (shortfall <= cached_bytes)
        return true;
    uint64_t spillable = spillable_bytes(request.device);
    return request.least_bytes == 0 ? spillable > 0 : shortfall <= cached_bytes + spillable;
}

/* The ladder. */

/* A framework that is asking holds the lock that the worker would need. */
static bool trim(struct room_request request, uint64_t bytes) {
    bool is_asking = adapters_is_asking();
    if (worker_is_this_thread()) {
        worker_reclaim(request.device, bytes, request.why);
        return true;
    }
    if (is_asking && request.is_plain && adapters_can_release_while_asking()) {
        reclaim_bytes(request.device, bytes, RUNG_FRAMEWORK, request.why);
        return true;
    }
    reclaim_bytes(request.device, bytes, RUNG_DRIVER_POOLS, request.why);
    uint64_t shortfall = shortfall_of(request.device, request.bytes);
    if (shortfall == 0 ||
        FRAMEWORK_CACHES.cached_bytes(request.device) + adapters_doubtful_bytes() == 0)
        return true;
    if (!is_asking)
        worker_make_room(request.device, bytes == UNLIMITED ? UNLIMITED : shortfall);
    return !is_asking;
}

/* A trim can wait for the GPU without a deadline, where the program's own call would not have. And
 * one may not be enough, since what is cached can be spilled already, or share a page. */
bool room_trim(struct room_request request) {
    if (room_in_caches(request.device) == 0)
        return true;
    if (moves_await_work(request.device) != CUDA_SUCCESS ||
        !trim(request, shortfall_of(request.device, request.bytes)))
        return false;
    return shortfall_of(request.device, request.bytes) == 0 ||
           room_in_caches(request.device) == 0 || trim(request, UNLIMITED);
}

static enum spill_outcome spill_from(struct pieces pieces, struct room_request request) {
    struct batch victims;
    placement_choose_victims(pieces, shortfall_of(request.device, request.bytes), room_on_host(),
                             &victims);
    if (victims.count == 0)
        return SPILL_SETTLED;
    return room_carry_out(&victims, request.is_idle, request.why);
}

enum spill_outcome room_carry_out(const struct batch *victims, bool is_idle, const char *why) {
    size_t moved = moves_carry(victims, SITE_HOST, why);
    for (size_t i = 0; i < moved; i++)
        placement_note_spill(victims->pieces[i], is_idle);
    return moved > 0 ? SPILL_MOVED : SPILL_PUT_OFF;
}

enum spill_outcome room_spill(struct room_request request) {
    if (!moves_begin(request.device))
        return SPILL_PUT_OFF;
    struct pieces pieces;
    enum spill_outcome outcome =
        movable_survey(request.device, &pieces) ? spill_from(pieces, request) : SPILL_PUT_OFF;
    moves_unlock();
    free(pieces.items);
    return outcome;
}

static bool enter(int device) {
    return ability_is_on(device) && governor_is_active() && !gate_is_inside() && gate_enter();
}

bool room_make(struct room_request request) {
    if (!enter(request.device))
        return false;
    uint64_t claim_bytes = units_least(request.bytes, TIB); /* several threads may be asking */
    sought_bytes[request.device] += claim_bytes;
    if (movable_any_freed() && shortfall_of(request.device, request.bytes) > 0)
        moves_await_work(request.device); /* which ends the frees that are ordered by a stream */
    free_sweep();
    if (shortfall_of(request.device, request.bytes) > 0 && room_can_be_made(request) &&
        room_trim(request))
        while (room_spill(request) == SPILL_MOVED)
            continue;
    bool has_room = shortfall_of(request.device, request.least_bytes) == 0;
    sought_bytes[request.device] -= claim_bytes;
    gate_leave();
    return has_room;
}

bool room_make_for_native(int device, uint64_t bytes) {
    return room_make((struct room_request){device, bytes, bytes, .why = "at the limit"});
}

/* Nothing says how much the call needs, so it gets a little more than is free, and tries again. */
bool room_relieve(void) {
    CUdevice device = -1;
    if (!movable_any() || DRIVER_CALL(cuCtxGetDevice, &device) != CUDA_SUCCESS || !enter(device))
        return false;
    uint64_t free_bytes = free_on_card(device);
    struct room_request request = {device, units_plus(room_on_device(device), RELIEF_BYTES),
                                   .why = "out of memory"};
    free_sweep();
    if (free_bytes != UNLIMITED && room_trim(request))
        room_spill(request);
    bool has_grown = free_on_card(device) > free_bytes;
    gate_leave();
    return has_grown;
}
