#include "shim/control/orders.h"

#include "shim/accounts.h"
#include "shim/config.h"
#include "shim/governor.h"
#include "shim/host_memory.h"
#include "shim/keep_alive.h"
#include "shim/lifecycle.h"
#include "shim/log.h"
#include "shim/tally.h"
#include "shim/usage.h"
#include "shim/worker.h"

#define SAY(...) text_append(sentence, MESSAGE_TEXT_CAPACITY, __VA_ARGS__)

/* The latest sleep or wake, with the totals from before it. */
static struct {
    enum word word;
    uint64_t released_bytes, restored_bytes, spilled_bytes;
} latest = {WORD_WAKE};

static bool can_spill(void) {
    return governor_is_active() && lifecycle_backend()->features & FEATURE_SPILL;
}

static uint64_t spilled_bytes(void) {
    return accounts_held_bytes(ACCOUNT_SPILLED);
}

static uint64_t resident_bytes(void) {
    uint64_t bytes = 0;
    for (int device = 0; device < MOST_DEVICES; device++)
        bytes += accounts_held_bytes(device);
    return bytes;
}

static bool may_act(const char *order, char *sentence) {
    if (config()->mode != MODE_ENFORCE) {
        SAY("nothing was done, because VRAMGOV_MODE is observe");
        return false;
    }
    LOG(LOG_INFO, "control", "told to %s", order);
    return true;
}

/* Gives what was released, and what is left. */
static bool empty_caches(uint64_t *released_bytes, uint64_t *kept_bytes, char *sentence) {
    bool has_gpu = governor_is_active();
    if (has_gpu && !gate_enter()) {
        SAY("nothing was done, because a stream is capturing. Try again");
        return false;
    }
    uint64_t before = usage_released_bytes();
    if (has_gpu)
        worker_reclaim(ANY_DEVICE, UNLIMITED, "on request");
    host_memory_trim("on request");
    *kept_bytes = usage_of_all_caches();
    *released_bytes = usage_released_bytes() - before;
    if (has_gpu)
        gate_leave();
    return true;
}

enum word orders_trim(char sentence[MESSAGE_TEXT_CAPACITY]) {
    uint64_t released_bytes, kept_bytes;
    if (!may_act("trim", sentence) || !empty_caches(&released_bytes, &kept_bytes, sentence))
        return WORD_FAILED;
    SAY("released %s", usage_show_released(released_bytes).text);
    if (kept_bytes > 0)
        SAY("; %s is still cached, and cannot be released now", units_size(kept_bytes).text);
    if (usage_hidden_cache())
        SAY("; vramgov cannot reach %s", usage_hidden_cache());
    return WORD_DONE;
}

enum word orders_sleep(char sentence[MESSAGE_TEXT_CAPACITY]) {
    uint64_t kept_bytes;
    if (!may_act("sleep", sentence) || !empty_caches(&latest.released_bytes, &kept_bytes, sentence))
        return WORD_FAILED;
    latest.word = WORD_SLEEP;
    worker_order_sleep();
    return WORD_PENDING;
}

enum word orders_wake(char sentence[MESSAGE_TEXT_CAPACITY]) {
    if (!may_act("wake", sentence))
        return WORD_FAILED;
    latest.word = WORD_WAKE;
    latest.restored_bytes = tally.restored_bytes;
    latest.spilled_bytes = spilled_bytes();
    if (governor_is_active())
        worker_order_waking();
    return WORD_PENDING;
}

/* NULL if some device can spill, or there is nothing to spill. */
static const char *why_nothing_spills(struct device_report *device) {
    const char *why = NULL;
    for (int index = 0; index < MOST_DEVICES; index++) {
        if (accounts_held_bytes(index) == 0)
            continue;
        *device = (struct device_report){""};
        lifecycle_backend()->describe(index, device);
        if (device->spill_note[0] == '\0')
            return NULL;
        why = device->spill_note;
    }
    return why;
}

static enum word conclude_sleep(enum wakefulness state, char *sentence) {
    SAY("released %s", usage_show_released(latest.released_bytes).text);
    if (!can_spill()) {
        SAY("%s", governor_is_active() && keep_alive_is_wanted()
                      ? ", and stopped the heartbeat until the next work"
                      : "");
        return WORD_DONE;
    }
    struct device_report device;
    const char *why = why_nothing_spills(&device);
    if (why) {
        SAY(", but %s stays on the GPU: spill is off, because %s",
            units_size(resident_bytes()).text, why);
        return WORD_FAILED;
    }
    bool has_woken =
        state != ASLEEP && resident_bytes() > 0 && settings_ask_for_spill(config_at_start());
    SAY("%s; %s is spilled, and %s is on the GPU",
        has_woken ? ", but the program is at work and has woken" : "",
        units_size(spilled_bytes()).text, units_size(resident_bytes()).text);
    return has_woken ? WORD_FAILED : WORD_DONE;
}

static enum word conclude_waking(char *sentence) {
    if (!can_spill()) {
        SAY(governor_is_active() && keep_alive_is_wanted() ? "restarted the heartbeat"
                                                           : "there is nothing to restore");
        return WORD_DONE;
    }
    SAY("restored %s", units_size(tally.restored_bytes - latest.restored_bytes).text);
    if (spilled_bytes() > 0)
        SAY("; %s stays spilled, for lack of room or of use", units_size(spilled_bytes()).text);
    return WORD_DONE;
}

/* A busy program that does not fit goes on moving memory for ever. */
static bool is_under_way(enum wakefulness state) {
    if (latest.word == WORD_SLEEP)
        return state == FALLING_ASLEEP;
    return state == WAKING && tally.restored_bytes - latest.restored_bytes < latest.spilled_bytes;
}

enum word orders_progress(const char *of, char sentence[MESSAGE_TEXT_CAPACITY]) {
    if (!text_equals(of, message_spelling(latest.word))) {
        SAY("a later %s has overtaken it", message_spelling(latest.word));
        return WORD_FAILED;
    }
    enum wakefulness state = can_spill() ? lifecycle_backend()->spill.wakefulness() : AWAKE;
    if (is_under_way(state))
        return WORD_PENDING;
    return latest.word == WORD_SLEEP ? conclude_sleep(state, sentence) : conclude_waking(sentence);
}
