#include "shim/core/events.h"

#include <stdatomic.h>

enum {
    MAX_LISTENERS = 4
};

static event_listener *_Atomic listeners[MAX_LISTENERS];
_Atomic unsigned events_listener_count;

/* Replaces the first slot that holds `old`. False if there is none. */
static bool replace(event_listener *old, event_listener *new) {
    for (size_t i = 0; i < MAX_LISTENERS; i++)
        if (atomic_compare_exchange_strong(&listeners[i], &(event_listener *){old}, new))
            return true;
    return false;
}

void events_listen(event_listener *listener, bool is_wanted) {
    if (!is_wanted)
        events_listener_count -= replace(listener, NULL);
    else if (!replace(listener, listener))
        events_listener_count += replace(NULL, listener);
}

void events_deliver(struct event event) {
    for (size_t i = 0; i < MAX_LISTENERS; i++) {
        event_listener *listener = listeners[i];
        if (listener)
            listener(&event);
    }
}
