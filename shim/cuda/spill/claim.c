#include "shim/cuda/spill/claim.h"

#include "shim/accounts.h"
#include "shim/cuda/spill/movable.h"
#include "shim/cuda/spill/moves.h"
#include "shim/cuda/spill/space.h"
#include "shim/os/os.h"
#include "shim/sharing/neighbours.h"

/* Between two pleas, so that the room there is gets used. */
#define REST_NS (250 * MILLISECOND)

enum {
    MOST_PLEAS = 4
};

static unsigned pleas_left[MOST_DEVICES];
static uint64_t rest_until_ns;
static bool has_found_neighbours;

/* What the card should have free, or 0 if it is not the neighbours who are in the way. */
static uint64_t to_ask_for(int device, uint64_t bytes) {
    struct account account = accounts_read(device);
    uint64_t most_bytes = units_least(accounts_resident_ceiling(device), account.capacity_bytes);
    uint64_t cached_bytes = space_in_caches(device);
    bytes = units_least(units_minus(bytes, cached_bytes),
                        units_minus(most_bytes, budget_committed_bytes(&account.budget)));
    uint64_t usable_bytes = bytes > 0 ? space_on_card(device) : 0;
    return usable_bytes < bytes ? bytes + space_unusable(device) : 0;
}

bool claim_for_allocation(int device, uint64_t bytes) {
    if (!neighbours_may_be_asked() || bytes > accounts_read(device).capacity_bytes)
        return false;
    uint64_t free_bytes = to_ask_for(device, bytes);
    return free_bytes > 0 && neighbours_ask(device, free_bytes) != HELP_NOT_SOUGHT;
}

void claim_note_submission(void) {
    for (int device = 0; device < MOST_DEVICES; device++)
        pleas_left[device] = MOST_PLEAS;
}

static uint64_t wanted_bytes(int device) {
    struct pieces pieces;
    moves_lock();
    movable_survey(device, &pieces);
    uint64_t bytes = placement_wanted_bytes(pieces);
    moves_unlock();
    free(pieces.items);
    return bytes;
}

/* Spares a survey. */
static bool may_lack_card(int device) {
    uint64_t spilled_bytes = backing_spilled_bytes(device);
    return spilled_bytes > 0 && to_ask_for(device, spilled_bytes) > 0;
}

/* A plea that was met may not have been enough: the driver can refuse room that it reports, and a
 * third process can take it. */
static uint64_t next_plea_bytes(int device) {
    bool is_earned =
        pleas_left[device] == MOST_PLEAS || (pleas_left[device] > 0 && neighbours_have_met_plea());
    return is_earned && neighbours_may_be_asked() && may_lack_card(device)
               ? to_ask_for(device, wanted_bytes(device))
               : 0;
}

bool claim_for_restore(int device) {
    if (!neighbours_are_being_asked()) {
        uint64_t free_bytes = os_now_ns() >= rest_until_ns ? next_plea_bytes(device) : 0;
        if (free_bytes == 0)
            return false;
        neighbours_begin_plea(device, free_bytes, PLEA_FOR_RESTORE);
        has_found_neighbours = neighbours_are_being_asked();
        pleas_left[device]--;
    }
    rest_until_ns = os_now_ns() + REST_NS;
    return neighbours_are_being_asked();
}

bool claim_is_outstanding(int device) {
    return has_found_neighbours && next_plea_bytes(device) > 0;
}
