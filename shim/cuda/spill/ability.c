#include "shim/cuda/spill/ability.h"

#include <stdatomic.h>

#include "policy/budget.h"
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

void ability_revoke(const char *why) {
    if (!atomic_exchange(&is_revoked, true) && ability_is_wanted())
        LOG(LOG_WARN, "spill",
            "spill is off, because %s. Memory stays where it is, and no resident limit is held",
            why);
}

bool ability_is_revoked(void) {
    return is_revoked;
}
