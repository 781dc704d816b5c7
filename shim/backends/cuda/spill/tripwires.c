/* Stops spill before the program calls a driver function that has no hook and may submit work. */
#include "shim/backends/cuda/spill/tripwires.h"

#include <stdatomic.h>
#include <stdio.h>

#include "base/uuid.h"
#include "os/lock.h"
#include "shim/backends/cuda/spill/internal.h"
#include "shim/backends/cuda/spill/spill.h"
#include "shim/runtime/config.h"
#include "shim/runtime/process.h"

static struct tripwire {
    void *function;
    char name[SYMBOL_CAPACITY];
} armed[TRIPWIRE_COUNT];

/* If another thread meets a hazard meanwhile, it cuts the restoring short, which is safe. */
void spill_stop(const char *why) {
    static atomic_flag has_begun = ATOMIC_FLAG_INIT;
    bool is_first = !atomic_flag_test_and_set(&has_begun);
    for (int device = 0; is_first && device < MAX_DEVICES; device++)
        if (capability_is_on(device))
            restore_for_good(device);
    hazards_stop_at_once(why);
}

void *tripwire_spring(unsigned index) {
    if (!process.is_forked_child)
        hazards_stop_for(spill_stop, "calls", armed[index].name);
    return armed[index].function;
}

void *spill_guard(const char *name, void *function) {
    if (!function || !config_wants_spill() || process.is_forked_child || harmless_includes(name))
        return function;
    lock_take(LOCK_BACKEND_RECORDS);
    size_t index = 0;
    while (index < TRIPWIRE_COUNT && armed[index].function && armed[index].function != function)
        index++;
    if (index < TRIPWIRE_COUNT && !armed[index].function) {
        armed[index].function = function;
        snprintf(armed[index].name, SYMBOL_CAPACITY, "%s", name);
    }
    lock_release(LOCK_BACKEND_RECORDS);
    if (index < TRIPWIRE_COUNT)
        return (void *)(tripwires + index * TRIPWIRE_SIZE);
    hazards_stop_for(spill_stop, "looks up", name);
    return function;
}

void spill_note_unguarded(const char *symbol) {
    if (config_wants_spill() && !process.is_forked_child && hazards_is_unsafe(symbol))
        hazards_stop_for(spill_stop, "looks up", symbol);
}
