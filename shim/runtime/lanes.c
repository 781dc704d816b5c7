#include "shim/runtime/lanes.h"

#include <stdatomic.h>
#include <stddef.h>

void lanes_enter_slowly(struct lanes *lanes, struct lane_user *user) {
    for (int tries = 0; tries < LANE_COUNT; tries++) {
        user->lane = &lanes->lanes[lanes->next_lane++ % LANE_COUNT];
        if (!atomic_exchange(&user->lane->is_taken, true))
            return;
    }
    user->lane = NULL;
    lanes->others++;
}

unsigned lanes_count(const struct lanes *lanes) {
    unsigned count = lanes->others;
    for (int i = 0; i < LANE_COUNT; i++)
        count += lanes->lanes[i].is_taken;
    return count;
}
