/* Keeps an idle program's memory resident: the heartbeat, and VRAMGOV_WIRE. */
#include <stdint.h>

#include "base/units.h"
#include "config/settings.h"
#include "os/os.h"
#include "policy/heartbeat.h"
#include "shim/core/adapters.h"
#include "shim/core/backend.h"
#include "shim/core/governor.h"
#include "shim/runtime/config.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/log.h"
#include "shim/runtime/process.h"
#include "shim/service/service.h"

static bool wire_is_on(void) {
    return backend->features & FEATURE_WIRE && config()->wire.bytes != UNLIMITED;
}

/* Checked at every tick, since a program may wire for one request and then stop, as mlx-lm's
 * generate does. */
static void wire(const struct residency *residency) {
    if (residency->survey(false) != RESIDENT_NOTHING || residency->is_under_pressure() ||
        !gate_enter())
        return;
    uint64_t most = residency->working_set_bytes();
    uint64_t wanted = units_share_of(config()->wire, most);
    if (wanted > most)
        LOG_ONCE(LOG_WARN, "residency", "VRAMGOV_WIRE is cut to the working set, %s",
                 units_size(most).text);
    if (!adapters_wire(min_u64(wanted, most)))
        LOG_ONCE(LOG_WARN, "residency",
                 "VRAMGOV_WIRE has no effect here: it works through the mlx adapter. A residency "
                 "set of vramgov's own would keep freed buffers alive");
    else if (residency->survey(false) == RESIDENT_NOTHING)
        LOG_ONCE(LOG_WARN, "residency",
                 "VRAMGOV_WIRE has wired nothing: it needs macOS 15, a recent MLX, and room for a "
                 "buffer");
    gate_leave();
}

/* Outside the gate, so that exit does not wait for it. */
static enum beat renew(const struct residency *residency, bool is_past_start_up) {
    if (residency->is_under_pressure()) {
        LOG_ONCE(LOG_WARN, "residency", "the heartbeat pauses while the system is short of memory");
        return BEAT_UNDER_PRESSURE;
    }
    static bool has_found_any;
    enum resident found = residency->survey(true);
    has_found_any |= found == RESIDENT_SOMETHING;
    if (found == RESIDENT_NOTHING && !has_found_any && is_past_start_up)
        LOG_ONCE(LOG_WARN, "residency",
                 "the heartbeat has nothing to keep resident: the program has wired no memory so "
                 "far%s",
                 wire_is_on() ? "" : ". For MLX, see VRAMGOV_WIRE");
    LOG(LOG_TRACE, "beat",
        found == RESIDENT_NOTHING ? "nothing is resident" : "requested residency");
    return found == RESIDENT_CHANGING ? BEAT_BLOCKED : BEAT_MADE;
}

static void tick_residency(struct heartbeat *heartbeat) {
    /* llama.cpp submits once as it opens the device, and may map its weights seconds later. So
     * start-up lasts until a submission that follows the first beat. */
    static uint64_t first_beat_ns = NEVER;
    if (!backend->bind_thread())
        return;
    if (wire_is_on())
        wire(&backend->residency);
    if (os_now_ns() >= heartbeat->next_ns) {
        first_beat_ns = min_u64(first_beat_ns, os_now_ns());
        enum beat outcome = renew(&backend->residency, heartbeat->submitted_ns > first_beat_ns);
        heartbeat_note_beat(heartbeat, os_now_ns(), outcome); /* a slow beat is not made up for */
    }
    backend->unbind_thread();
}

/* A beat that is due while the gate is closed is skipped. */
static void tick_beat(struct heartbeat *heartbeat) {
    if (os_now_ns() < heartbeat->next_ns)
        return;
    if (gate_enter()) {
        backend->beat();
        gate_leave();
    }
    heartbeat_note_beat(heartbeat, os_now_ns(), BEAT_MADE);
}

uint64_t keep_alive_tick(struct changes changes) {
    static struct heartbeat heartbeat;
    static bool has_begun; /* waits for GPU work: memory wired earlier can outlive its free */
    if (!has_begun && !(changes.submitted && governor_wants_keep_alive()))
        return NEVER;
    if (!has_begun)
        heartbeat = heartbeat_start(config()->keep_alive_ns, config()->heartbeat_ns);
    has_begun = true;
    heartbeat_adjust(&heartbeat, os_now_ns(), config()->keep_alive_ns, config()->heartbeat_ns);
    if (changes.submitted)
        heartbeat_note_submission(&heartbeat, os_now_ns());
    if (changes.is_told_to_sleep)
        heartbeat_stop(&heartbeat);

    if (process_phase() != PHASE_GOVERNING)
        return NEVER;

    (backend->beat ? tick_beat : tick_residency)(&heartbeat);
    return heartbeat.next_ns;
}
