/* VRAMGOV_KEEP_FREE: an idle process gives memory back when a neighbour asks, or the card runs
 * short. For the worker. */
#include <stdint.h>

#include "base/units.h"
#include "base/uuid.h"
#include "config/settings.h"
#include "os/os.h"
#include "shim/core/backend.h"
#include "shim/core/device.h"
#include "shim/core/quota.h"
#include "shim/core/stats.h"
#include "shim/core/worker.h"
#include "shim/runtime/config.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/log.h"
#include "shim/runtime/process.h"
#include "shim/service/service.h"
#include "state/message.h"
#include "state/peer_request.h"
#include "state/report.h"

/* No neighbour is known to be waiting, so giving memory back unasked needs a longer idle time. */
#define MIN_IDLE_NS SECOND
/* A program that is not governed sends no request, so the card has to be polled. */
#define POLL_INTERVAL_NS (500 * MILLISECOND)

bool keep_free_is_on(void) {
    return process_is_governed() && backend->spill && config()->mode == MODE_ENFORCE &&
           settings_yield(config());
}

static uint64_t target_bytes(int device) {
    return units_share_of(config()->keep_free, devices[device].capacity_bytes);
}

/* UNKNOWN if the card cannot be measured now. */
static uint64_t lacking_bytes(int device, uint64_t free_bytes) {
    if (!gate_enter_if_governed())
        return UNKNOWN;
    struct card card;
    bool is_measured = backend->measure_card(device, &card);
    gate_leave();
    return is_measured ? sub_sat(min_u64(free_bytes, card.total_bytes), card.free_bytes) : UNKNOWN;
}

static enum message_type give(int device, uint64_t bytes, const char *why) {
    if (bytes == UNKNOWN || !gate_enter_if_governed())
        return MESSAGE_BUSY;
    uint64_t before = device_held_bytes(device);
    bool has_tried = backend->spill->yield(device, bytes, why);
    uint64_t given_bytes = sub_sat(before, device_held_bytes(device));
    gate_leave();
    if (given_bytes == 0)
        return has_tried ? MESSAGE_FAILED : MESSAGE_BUSY;
    stats.yielded_bytes += given_bytes;
    LOG(devices[device].keep_free.has_given ? LOG_DEBUG : LOG_INFO, "neighbour",
        "%s: giving memory back on device %d, starting with %s", why, device,
        units_size(given_bytes).text);
    devices[device].keep_free.has_given = true;
    return MESSAGE_GAVE;
}

enum message_type keep_free_answer(const struct message *request) {
    struct peer_request_terms terms;
    int device = keep_free_is_on() && peer_request_parse_terms(request->text, &terms)
                     ? device_find(&terms.card)
                     : ANY_DEVICE;
    if (device == ANY_DEVICE || device_held_bytes(device) == 0)
        return MESSAGE_FAILED;
    if (neighbours_hold_up_program() || !peer_request_is_granted(terms, worker_idle_ns()))
        return MESSAGE_BUSY;
    registration_answer(request, MESSAGE_HEARD, "");
    uint64_t bytes = lacking_bytes(device, terms.free_bytes);
    if (bytes == 0)
        return MESSAGE_DONE;
    neighbours_withdraw_request();
    return give(device, bytes, "a neighbour asks");
}

/* Keeps the target free on one device, and returns how soon to look again. Neighbours that have
 * been idle for longer are asked to give first. */
static uint64_t keep_target_free(int device, struct keep_free_progress *progress) {
    if (!device_is_open(device) || progress->has_nothing_left || device_held_bytes(device) == 0 ||
        target_bytes(device) == 0)
        return NEVER;
    if (neighbours_are_being_asked())
        return POLL_INTERVAL_NS;
    uint64_t bytes = lacking_bytes(device, target_bytes(device));
    /* If those neighbours had enough, they are asked first next time too. */
    if (bytes == 0 || bytes == UNKNOWN ||
        (progress->has_asked_neighbours && neighbours_have_met_request())) {
        progress->has_asked_neighbours = false;
        return POLL_INTERVAL_NS;
    }
    if (!progress->has_asked_neighbours) {
        progress->has_asked_neighbours = true;
        neighbours_begin_request(device, target_bytes(device), PEER_REQUEST_FOR_MARK);
        return 0;
    }
    enum message_type outcome = give(device, bytes, "under VRAMGOV_KEEP_FREE");
    progress->has_nothing_left = outcome == MESSAGE_FAILED;
    return outcome == MESSAGE_BUSY ? POLL_INTERVAL_NS : 0;
}

uint64_t keep_free_tick(struct changes changes) {
    if (!keep_free_is_on())
        return NEVER;
    for (int device = 0; (changes.worked || changes.settings_have_changed) && device < MAX_DEVICES;
         device++)
        devices[device].keep_free = (struct keep_free_progress){0};
    uint64_t wait_ns = sub_sat(MIN_IDLE_NS, worker_idle_ns());
    if (wait_ns > 0)
        return os_now_ns() + wait_ns;
    wait_ns = NEVER;
    for (int device = 0; device < MAX_DEVICES; device++)
        wait_ns = min_u64(wait_ns, keep_target_free(device, &devices[device].keep_free));
    return add_sat(os_now_ns(), wait_ns);
}
