#include "shim/sharing/yield.h"

#include "policy/plea.h"
#include "shim/accounts.h"
#include "shim/config.h"
#include "shim/control/presence.h"
#include "shim/governor.h"
#include "shim/lifecycle.h"
#include "shim/log.h"
#include "shim/os/os.h"
#include "shim/sharing/neighbours.h"
#include "shim/tally.h"
#include "shim/worker.h"

/* Nobody is known to be waiting, so the mark takes a longer pause than a neighbour does. */
#define IDLE_FOR_MARK_NS SECOND
/* A program that is not governed sends no word. */
#define POLL_INTERVAL_NS (500 * MILLISECOND)

/* Of the present idle time. */
static struct watch { bool has_given, has_nothing_left, has_asked_elders; } watches[MOST_DEVICES];

bool yield_is_on(void) {
    return governor_is_active() && lifecycle_backend()->yield && config()->mode == MODE_ENFORCE &&
           settings_yield(config());
}

static uint64_t held_bytes(int device) {
    return accounts_held_bytes(device);
}

static uint64_t mark_bytes(int device) {
    return units_share_of(config()->keep_free, accounts_read(device).capacity_bytes);
}

/* UNKNOWN if the card cannot be measured now. */
static uint64_t lacking_bytes(int device, uint64_t free_bytes) {
    if (!governor_enter())
        return UNKNOWN;
    struct card card;
    bool is_measured = lifecycle_backend()->measure_card(device, &card);
    gate_leave();
    return is_measured ? units_minus(units_least(free_bytes, card.total_bytes), card.free_bytes)
                       : UNKNOWN;
}

static enum word give(int device, uint64_t bytes, const char *why) {
    if (bytes == UNKNOWN || !governor_enter())
        return WORD_BUSY;
    uint64_t before = held_bytes(device);
    bool has_tried = lifecycle_backend()->yield(device, bytes, why);
    uint64_t given_bytes = units_minus(before, held_bytes(device));
    gate_leave();
    if (given_bytes == 0)
        return has_tried ? WORD_FAILED : WORD_BUSY;
    tally.yielded_bytes += given_bytes;
    LOG(watches[device].has_given ? LOG_DEBUG : LOG_INFO, "neighbour",
        "%s: giving memory back on device %d, starting with %s", why, device,
        units_size(given_bytes).text);
    watches[device].has_given = true;
    return WORD_GAVE;
}

enum word yield_to_neighbour(const struct message *request) {
    struct plea_terms terms;
    int device = yield_is_on() && plea_parse_terms(request->text, &terms)
                     ? accounts_find(&terms.card)
                     : ANY_DEVICE;
    if (device == ANY_DEVICE || held_bytes(device) == 0)
        return WORD_FAILED;
    if (neighbours_hold_up_program() || !plea_is_granted(terms, worker_idle_ns()))
        return WORD_BUSY;
    presence_answer(request, WORD_HEARD, "");
    uint64_t bytes = lacking_bytes(device, terms.free_bytes);
    if (bytes == 0)
        return WORD_DONE;
    neighbours_withdraw_plea();
    return give(device, bytes, "a neighbour asks");
}

/* Returns how soon to look again. Whoever has been idle for longer goes first. */
static uint64_t keep_mark(int device, struct watch *watch) {
    if (!accounts_is_open(device) || watch->has_nothing_left || held_bytes(device) == 0 ||
        mark_bytes(device) == 0)
        return NEVER;
    if (neighbours_are_being_asked())
        return POLL_INTERVAL_NS;
    uint64_t bytes = lacking_bytes(device, mark_bytes(device));
    /* If the elders had enough, they go first again. */
    if (bytes == 0 || bytes == UNKNOWN || (watch->has_asked_elders && neighbours_have_met_plea())) {
        watch->has_asked_elders = false;
        return POLL_INTERVAL_NS;
    }
    if (!watch->has_asked_elders) {
        watch->has_asked_elders = true;
        neighbours_begin_plea(device, mark_bytes(device), PLEA_FOR_MARK);
        return 0;
    }
    enum word outcome = give(device, bytes, "under VRAMGOV_KEEP_FREE");
    watch->has_nothing_left = outcome == WORD_FAILED;
    return outcome == WORD_BUSY ? POLL_INTERVAL_NS : 0;
}

uint64_t yield_tend(struct news news) {
    if (!yield_is_on())
        return NEVER;
    for (int device = 0; (news.worked || news.settings_have_changed) && device < MOST_DEVICES;
         device++)
        watches[device] = (struct watch){0};
    uint64_t wait_ns = units_minus(IDLE_FOR_MARK_NS, worker_idle_ns());
    if (wait_ns > 0)
        return os_now_ns() + wait_ns;
    wait_ns = NEVER;
    for (int device = 0; device < MOST_DEVICES; device++)
        wait_ns = units_least(wait_ns, keep_mark(device, &watches[device]));
    return units_later(os_now_ns(), wait_ns);
}
