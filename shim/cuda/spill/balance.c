#include "shim/cuda/spill/balance.h"

#include "shim/accounts.h"
#include "shim/cuda/recency/touches.h"
#include "shim/cuda/spill/ability.h"
#include "shim/cuda/spill/drain.h"
#include "shim/cuda/spill/movable.h"
#include "shim/cuda/spill/moves.h"
#include "shim/cuda/spill/room.h"
#include "shim/cuda/spill/space.h"
#include "shim/os/os.h"

#define WARNING_INTERVAL_NS (3600 * SECOND)

/* Apart from the moves' lock, for which an allocation should not have to wait. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct placement placements[MOST_DEVICES];
static atomic_bool leaves_wants[MOST_DEVICES];

static uint64_t demand_bytes(int device) {
    return accounts_held_bytes(device) + backing_spilled_bytes(device);
}

void balance_note_demand(int device) {
    uint64_t bytes = demand_bytes(device);
    pthread_mutex_lock(&lock);
    placement_note_demand(&placements[device], touches_now_ns(), bytes);
    pthread_mutex_unlock(&lock);
}

bool balance_is_wanting(int device) {
    return leaves_wants[device] || space_excess(device) > 0;
}

static void warn_of_cycle(int device, uint64_t settled_bytes) {
    static uint64_t next_ns[MOST_DEVICES];
    if (settled_bytes == 0 || os_now_ns() < next_ns[device])
        return;
    next_ns[device] = os_now_ns() + WARNING_INTERVAL_NS;
    LOG(LOG_WARN, "spill",
        "the working set of the last %s does not fit on device %d. To avoid thrashing, at least "
        "%s of it stays in host memory, where the GPU reaches it slowly. It needs a "
        "higher limit, or more of the card",
        units_duration(PLACEMENT_MEMORY_NS).text, device, units_size(settled_bytes).text);
}

static void plan(int device, struct pieces pieces, struct placement_view view,
                 struct placement_step *step) {
    view.now_ns = os_now_ns();
    view.room_bytes = room_unclaimed(device);
    view.host_room_bytes = space_on_host();
    view.demand_bytes = demand_bytes(device);
    view.last_wait_ns = drain_last_wait_ns();
    pthread_mutex_lock(&lock);
    placement_plan(&placements[device], pieces, view, step);
    pthread_mutex_unlock(&lock);
    leaves_wants[device] = step->leaves_wants;
    warn_of_cycle(device, step->settled_bytes);
    if (step->lacks_host_room)
        LOG_ONCE(LOG_WARN, "spill",
                 "memory that is in use stays in host memory, because VRAMGOV_SPILL_LIMIT has no "
                 "room for what would make way");
    if (step->oversized_bytes > 0)
        LOG_ONCE(LOG_WARN, "spill",
                 "%s that is in use is larger than the room that device %d can have now, and stays "
                 "in host memory, where the GPU reaches it slowly",
                 units_size(step->oversized_bytes).text, device);
}

static enum spill_outcome restore(int device, const struct batch *batch) {
    size_t moved = moves_carry(batch, SITE_DEVICE, "wanted back");
    pthread_mutex_lock(&lock);
    for (size_t i = 0; i < moved; i++)
        placement_note_return(&placements[device], batch->pieces[i], os_now_ns());
    pthread_mutex_unlock(&lock);
    return moved > 0 ? SPILL_MOVED : SPILL_PUT_OFF;
}

/* Leaves a trim to the caller, since it cannot be done under the moves' lock. */
static enum spill_outcome follow_plan(int device, struct placement_view view,
                                      struct placement_step *step) {
    step->action = PLACEMENT_NOTHING;
    if (!moves_begin(device))
        return SPILL_PUT_OFF;
    struct pieces pieces;
    enum spill_outcome outcome = movable_survey(device, &pieces) ? SPILL_SETTLED : SPILL_PUT_OFF;
    plan(device, pieces, view, step);
    if (step->action == PLACEMENT_SPILL)
        outcome = room_carry_out(&step->batch, false, "making way");
    else if (step->action == PLACEMENT_RESTORE)
        outcome = restore(device, &step->batch);
    moves_unlock();
    free(pieces.items);
    return outcome;
}

static enum spill_outcome hold_limit(int device) {
    struct room_request request = {device, .why = "over the resident limit"};
    if (room_can_be_made(request))
        return room_exhaust_caches(request) ? room_spill(request) : SPILL_PUT_OFF;
    LOG_ONCE(LOG_WARN, "spill",
             "device %d is %s over VRAMGOV_RESIDENT_LIMIT: what is left on it is not movable, or "
             "VRAMGOV_SPILL_LIMIT has no room for it",
             device, units_size(space_excess(device)).text);
    return SPILL_SETTLED;
}

enum spill_outcome balance_step(int device, uint64_t guess_since_ns) {
    if (space_excess(device) > 0)
        return hold_limit(device);
    if (backing_spilled_bytes(device) == 0) {
        leaves_wants[device] = false;
        return SPILL_SETTLED;
    }
    struct placement_view view = {.cached_bytes = space_in_caches(device),
                                  .guess_since_ns = guess_since_ns};
    struct placement_step step;
    enum spill_outcome outcome = follow_plan(device, view, &step);
    if (step.action != PLACEMENT_TRIM)
        return outcome;
    if (!room_exhaust_caches(
            (struct room_request){device, step.wanted_room_bytes, .why = "making way"}))
        return SPILL_PUT_OFF;
    view.cached_bytes = 0;
    return follow_plan(device, view, &step);
}
