/* Ways to reach a movable block that go round the work gate. Each ends spill for good. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

#include "base/units.h"
#include "config/settings.h"
#include "os/linux.h"
#include "os/os.h"
#include "policy/budget.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/backends/cuda/spill/internal.h"
#include "shim/backends/cuda/spill/tripwires.h"
#include "shim/core/accounts.h"
#include "shim/core/lifecycle.h"
#include "shim/runtime/log.h"

enum {
    NAME_CAPACITY = 64
};

/* For a hazard that may have struck already. */
static void stop_at_once(const char *why) {
    bool is_first = capability_revoke();
    moves_await(NEVER);
    if (is_first && capability_is_wanted())
        LOG(LOG_WARN, "spill",
            "spill is off, because %s. No resident limit is held, and %s stays in host memory", why,
            units_size(accounts_held_bytes(ACCOUNT_SPILLED)).text);
}

/* Another thread that meets a hazard meanwhile ends the last moves early, which is safe. */
void hazards_stop_spill(const char *why) {
    static atomic_flag has_begun = ATOMIC_FLAG_INIT;
    bool is_first = !atomic_flag_test_and_set(&has_begun);
    for (int device = 0; is_first && device < MAX_DEVICES; device++)
        if (capability_is_on(device))
            tick_bring_home(device);
    stop_at_once(why);
}

static void stop_for(void (*stop)(const char *why), const char *verb, const char *name) {
    char why[2 * NAME_CAPACITY + 64];
    snprintf(why, sizeof why, "the program %s %.*s, which may submit work that vramgov cannot see",
             verb, NAME_CAPACITY, name);
    stop(why);
}

/* Functions that are looked up. */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tripwire {
    void *function;
    char name[NAME_CAPACITY];
} armed[TRIPWIRE_COUNT];

void *tripwire_spring(unsigned index) {
    if (!lifecycle_is_forked_child())
        stop_for(hazards_stop_spill, "calls", armed[index].name);
    return armed[index].function;
}

void *hazards_guard(const char *name, void *function) {
    if (!function || !capability_is_wanted() || lifecycle_is_forked_child() ||
        harmless_includes(name))
        return function;
    pthread_mutex_lock(&lock);
    size_t index = 0;
    while (index < TRIPWIRE_COUNT && armed[index].function && armed[index].function != function)
        index++;
    if (index < TRIPWIRE_COUNT && !armed[index].function) {
        armed[index].function = function;
        snprintf(armed[index].name, NAME_CAPACITY, "%s", name);
    }
    pthread_mutex_unlock(&lock);
    if (index < TRIPWIRE_COUNT)
        return (void *)(tripwires + index * TRIPWIRE_SIZE);
    stop_for(hazards_stop_spill, "looks up", name);
    return function;
}

/* Functions that are linked. */

static bool may_be_unsafe(const char *symbol) {
    return symbol[2] >= 'A' && symbol[2] <= 'Z' && !lookup_is_hooked(symbol) &&
           !harmless_includes(symbol);
}

static bool is_the_drivers(const char *symbol) {
    void *library = os_loaded_library("libcuda.so.1");
    return library && os_symbol(library, symbol);
}

void hazards_note_unguarded(const char *symbol) {
    if (capability_is_wanted() && !lifecycle_is_forked_child() && may_be_unsafe(symbol) &&
        is_the_drivers(symbol))
        stop_for(hazards_stop_spill, "looks up", symbol);
}

/* Other libraries have such names too. The loader can be asked about one only after the walk, so
 * each walk finds the next in alphabetical order. */
struct search {
    char after[NAME_CAPACITY], next[NAME_CAPACITY];
};

static void consider(const char *symbol, const char *importer_path, void *argument) {
    (void)importer_path;
    struct search *search = argument;
    if (strncmp(symbol, search->after, NAME_CAPACITY - 1) > 0 &&
        (!search->next[0] || strcmp(symbol, search->next) < 0) && may_be_unsafe(symbol))
        snprintf(search->next, NAME_CAPACITY, "%s", symbol);
}

static void look_at_imports(void) {
    for (struct search search = {0};; search.next[0] = '\0') {
        os_visit_imports(&(struct os_progress){0}, "cu", consider, &search);
        if (!search.next[0])
            return;
        if (is_the_drivers(search.next))
            stop_for(stop_at_once, "links to", search.next);
        memcpy(search.after, search.next, NAME_CAPACITY);
    }
}

void hazards_look(void) {
    static _Atomic uint64_t examined_generation;
    uint64_t generation = os_library_generation();
    if (examined_generation == generation || capability_is_revoked())
        return;
    if (backend_has_rdma())
        stop_at_once("an RDMA library is loaded, and may give a network card a block's pages");
    if (os_has_library_like("libnvoptix") || os_has_library_like("libnvidia-encode"))
        stop_at_once("OptiX or NVENC is loaded, whose work vramgov cannot see");
    look_at_imports();
    examined_generation = generation;
}
