/* VRAMGOV_LOG=trace: a line for each event. */
#include <inttypes.h>

#include "base/units.h"
#include "base/uuid.h"
#include "config/settings.h"
#include "policy/lru.h"
#include "shim/core/events.h"
#include "shim/runtime/config.h"
#include "shim/runtime/log.h"
#include "shim/service/service.h"

static const struct {
    const char *log_event, *verb;
} WORDS[] = {
    [EVENT_ALLOCATE] = {"allocate", "allocated"}, [EVENT_REUSE] = {"reuse", "reusing"},
    [EVENT_FREE] = {"free", "freeing"},           [EVENT_CACHE] = {"free", "cached"},
    [EVENT_EVICT] = {"evict", "evicting"},        [EVENT_SPILL] = {"move", "spilling"},
    [EVENT_RESTORE] = {"move", "restoring"},
};

static const char *kind_of(const struct event *event) {
    static const char *const KINDS[USE_COUNT] = {
        [USE_POOLS] = " of pool memory",   [USE_VIRTUAL] = " of virtual memory",
        [USE_ARRAYS] = " of array memory", [USE_GRAPHS] = " of graph memory",
        [USE_HOST] = " of host memory",
    };
    if (KINDS[event->use])
        return KINDS[event->use];
    return event->device == ANY_DEVICE ? " of pinned or imported memory" : "";
}

static void log_event(const struct event *event) {
    LOG(LOG_TRACE, WORDS[event->kind].log_event, "%s %s%s at %#" PRIx64, WORDS[event->kind].verb,
        event->bytes > 0 ? units_size(event->bytes).text : "a buffer", kind_of(event),
        event->address);
}

void trace_follow_settings(void) {
    events_listen(log_event, config()->log_level >= LOG_TRACE);
}
