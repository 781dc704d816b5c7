/* Goes down the ladder, to its last tier, to make room on a device. */
#include <stdint.h>
#include <stdlib.h>

#include "base/units.h"
#include "policy/budget.h"
#include "policy/reclaim_order.h"
#include "policy/spill_placement.h"
#include "policy/spill_timers.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/spill/internal.h"
#include "shim/core/accounts.h"
#include "shim/core/adapters.h"
#include "shim/core/governor.h"
#include "shim/core/reclaim.h"
#include "shim/core/worker.h"
#include "shim/runtime/gate.h"

static _Atomic uint64_t sought_bytes[MAX_DEVICES];

uint64_t room_unclaimed(int device) {
    return sub_sat(space_under_both_limits(device), sought_bytes[device]);
}

static uint64_t spillable_bytes(int device) {
    struct pieces pieces;
    if (accounts_read(device).budget.held.bytes[USE_MOVABLE] == 0)
        return 0;
    moves_lock();
    movable_survey(device, &pieces);
    uint64_t bytes = placement_spillable_bytes(pieces, space_on_host());
    moves_unlock();
    free(pieces.items);
    return bytes;
}

bool room_can_be_made(struct room_request request) {
    uint64_t cached_bytes = space_in_caches(request.device);
    uint64_t shortfall = space_shortfall(request.device, request.min_bytes);
    if (shortfall <= cached_bytes)
        return true;
    uint64_t spillable = spillable_bytes(request.device);
    return request.min_bytes == 0 ? spillable > 0 : shortfall <= cached_bytes + spillable;
}

/* A framework that is asking holds the lock that the worker would need. */
static bool trim(struct room_request request, uint64_t bytes) {
    bool is_asking = adapters_is_asking();
    if (worker_is_this_thread())
        return worker_reclaim(request.device, bytes, request.why);
    if (is_asking && request.is_plain && adapters_can_release_while_asking())
        return reclaim_bytes(request.device, bytes, TIER_FRAMEWORK, URGENCY_ORDERED, request.why);
    reclaim_bytes(request.device, bytes, TIER_POOLS, URGENCY_ORDERED, request.why);
    uint64_t shortfall = space_shortfall(request.device, request.bytes);
    if (shortfall == 0 || FRAMEWORK_CACHES.cached_bytes(request.device) == 0)
        return true;
    if (!is_asking)
        worker_make_room(request.device, bytes == UNLIMITED ? UNLIMITED : shortfall);
    return !is_asking;
}

/* One trim may not be enough, since what is cached can be spilled already, or share a page. */
bool room_exhaust_caches(struct room_request request) {
    if (space_in_caches(request.device) == 0)
        return true;
    if (moves_await_work(request.device) != CUDA_SUCCESS ||
        !trim(request, space_shortfall(request.device, request.bytes)))
        return false;
    return space_shortfall(request.device, request.bytes) == 0 ||
           space_in_caches(request.device) == 0 || trim(request, UNLIMITED);
}

static enum spill_outcome spill_from(struct pieces pieces, struct room_request request) {
    struct batch victims;
    placement_choose_victims(pieces, space_shortfall(request.device, request.bytes),
                             space_on_host(), &victims);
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
    return capability_is_on(device) && !gate_is_inside() && governor_enter();
}

static bool make(struct room_request request) {
    uint64_t wanted_bytes = min_u64(request.bytes, TIB); /* several threads may be asking */
    sought_bytes[request.device] += wanted_bytes;
    if (movable_any_freed() && space_shortfall(request.device, request.bytes) > 0)
        moves_await_work(request.device); /* which ends the frees that are ordered by a stream */
    free_sweep();
    if (space_shortfall(request.device, request.bytes) > 0 && room_can_be_made(request) &&
        room_exhaust_caches(request))
        while (room_spill(request) == SPILL_MOVED)
            continue;
    sought_bytes[request.device] -= wanted_bytes;
    return space_shortfall(request.device, request.min_bytes) == 0;
}

bool room_make(struct room_request request) {
    if (!enter(request.device))
        return false;
    bool has_room = make(request);
    gate_leave();
    return has_room;
}

bool room_make_for_native(int device, uint64_t bytes) {
    return room_make((struct room_request){device, bytes, bytes, .why = "at the limit"});
}

static struct room_request relief_for(int device, uint64_t bytes, bool is_guess) {
    struct room_request request = {device, .why = "out of memory"};
    if (is_guess) {
        request.bytes = add_sat(space_under_both_limits(device), bytes);
        return request;
    }
    space_note_refusal(device, bytes);
    request.bytes = request.min_bytes = bytes;
    return request;
}

bool room_relieve(int device, uint64_t bytes, bool is_guess) {
    if (device == ANY_DEVICE && DRIVER_CALL(cuCtxGetDevice, &device) != CUDA_SUCCESS)
        return false;
    if (!enter(device))
        return false;
    struct room_request request = relief_for(device, bytes, is_guess);
    uint64_t before = space_on_card(device);
    if (before < request.bytes) /* or it is not this card that is full */
        make(request);
    bool has_grown = space_on_card(device) > before;
    gate_leave();
    return has_grown;
}
