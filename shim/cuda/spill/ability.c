#include "shim/cuda/spill/ability.h"

#include <stdatomic.h>
#include <stdio.h>

#include "shim/accounts.h"
#include "shim/config.h"
#include "shim/cuda/spill/backing.h"
#include "shim/verdict.h"

static struct ability abilities[MOST_DEVICES];
static atomic_bool is_granted[MOST_DEVICES], is_denied[MOST_DEVICES], is_revoked;
static char denials[MOST_DEVICES][128];

static bool settings_want_spill(void) {
    return config()->mode == MODE_ENFORCE && settings_ask_for_spill(config_at_start());
}

bool ability_is_wanted(void) {
    static struct verdict verdict;
    return verdict_of(&verdict, settings_want_spill);
}

APART static bool settings_name(int device) {
    return settings_spill_anywhere(config_at_start()) || settings_spill_anywhere(config()) ||
           accounts_read(device).resident_limit_bytes != UNLIMITED;
}

bool ability_is_wanted_on(int device) {
    return ability_is_wanted() && (is_granted[device] || settings_name(device));
}

void ability_set(int device, struct ability ability) {
    abilities[device] = ability;
}

void ability_grant(int device) {
    is_granted[device] = true;
}

void ability_deny(int device, const char *why) {
    text_append(denials[device], sizeof denials[device], "%s", why);
    is_denied[device] = true;
}

bool ability_is_denied(int device) {
    return is_denied[device];
}

const struct ability *ability_of(int device) {
    return &abilities[device];
}

bool ability_is_on(int device) {
    return device >= 0 && device < MOST_DEVICES && UNLIKELY(is_granted[device]) && !is_revoked;
}

bool ability_revoke(void) {
    return !atomic_exchange(&is_revoked, true);
}

bool ability_is_revoked(void) {
    return is_revoked;
}

void ability_report(int device, struct device_report *report) {
    const char *verdict = is_granted[device] ? "on" : "untried", *why = "";
    if (!ability_is_wanted_on(device)) {
        verdict = "off";
        why = "no setting asked for it at the start. VRAMGOV_IDLE_SPILL and VRAMGOV_KEEP_FREE do";
    } else if (is_denied[device] || is_revoked) {
        verdict = "failed";
        why = is_denied[device]
                  ? denials[device]
                  : "the program does something that it cannot guard; the log says what";
    }
    snprintf(report->spill, sizeof report->spill, "%s", verdict);
    snprintf(report->spill_note, sizeof report->spill_note, "%s", why);
    report->spilled_bytes = backing_spilled_bytes(device);
}
