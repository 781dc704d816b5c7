#include "shim/libraries.h"

#include <stdatomic.h>

#include "shim/os/os.h"

enum {
    CALLS_BETWEEN_LOOKS = 64
};

static atomic_bool saw_lookup;

void libraries_note_lookup(void) {
    if (!saw_lookup)
        saw_lookup = true;
}

static bool is_time_to_look(void) {
    static _Thread_local unsigned calls;
    return calls++ % CALLS_BETWEEN_LOOKS == 0 ||
           (saw_lookup && atomic_exchange(&saw_lookup, false));
}

bool libraries_have_changed(bool are_lookups_noted) {
    static _Atomic uint64_t seen_generation;
    if (are_lookups_noted && !is_time_to_look())
        return false;
    uint64_t generation = os_library_generation();
    return atomic_exchange(&seen_generation, generation) != generation;
}
