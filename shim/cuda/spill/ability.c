#include "shim/cuda/spill/ability.h"

#include <stdatomic.h>

#include "shim/accounts.h"
#include "shim/config.h"

static struct ability abilities[MOST_DEVICES];
static atomic_bool is_granted[MOST_DEVICES], is_revoked;

/* Asked at every launch. */
bool ability_is_wanted(void) {
    static _Atomic enum {
        UNKNOWN,
        YES,
        NO
    } answer;
    if (answer == UNKNOWN)
        answer = config()->mode == MODE_ENFORCE && settings_ask_for_spill(config()) ? YES : NO;
    return answer == YES;
}

bool ability_is_wanted_on(int device) {
    return ability_is_wanted() && (config()->idle_spill_ns != NEVER ||
                                   accounts_read(device).resident_limit_bytes != UNLIMITED);
}

void ability_describe(int device, struct ability ability) {
    abilities[device] = ability;
}

void ability_grant(int device) {
    is_granted[device] = true;
}

const struct ability *ability_of(int device) {
    return &abilities[device];
}

bool ability_is_on(int device) {
    return device >= 0 && device < MOST_DEVICES && is_granted[device] && !is_revoked;
}

bool ability_revoke(void) {
    return !atomic_exchange(&is_revoked, true);
}

bool ability_is_revoked(void) {
    return is_revoked;
}
