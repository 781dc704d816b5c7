#include "shim/cuda/spill/hazards.h"

#include <stdio.h>
#include <string.h>

#include "policy/units.h"
#include "shim/cuda/backend.h"
#include "shim/cuda/lookup.h"
#include "shim/cuda/spill/ability.h"
#include "shim/cuda/spill/harmless.h"
#include "shim/cuda/spill/moves.h"
#include "shim/cuda/spill/tripwires.h"
#include "shim/lifecycle.h"
#include "shim/os/linux.h"

enum {
    NAME_CAPACITY = 64
};

void hazards_stop_spill(const char *why) {
    ability_revoke(why);
    moves_await(NEVER);
}

static void stop_for(const char *verb, const char *name) {
    char why[2 * NAME_CAPACITY + 64];
    snprintf(why, sizeof why, "the program %s %.*s, which may submit work that vramgov cannot see",
             verb, NAME_CAPACITY, name);
    hazards_stop_spill(why);
}

/* Functions that are looked up. */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct tripwire {
    void *function;
    char name[NAME_CAPACITY];
} armed[TRIPWIRE_COUNT];

void *tripwire_spring(unsigned index) {
    if (!lifecycle_is_forked_child())
        stop_for("calls", armed[index].name);
    return armed[index].function;
}

void *hazards_guard(const char *name, void *function) {
    if (!function || !ability_is_wanted() || lifecycle_is_forked_child() || harmless_includes(name))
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
    stop_for("looks up", name);
    return function;
}

/* Functions that are linked. */

static bool may_be_unsafe(const char *symbol) {
    return symbol[2] >= 'A' && symbol[2] <= 'Z' && !lookup_is_hooked(symbol) &&
           !harmless_includes(symbol);
}

void hazards_note_unguarded(const char *symbol) {
    if (!ability_is_wanted() || lifecycle_is_forked_child() || !may_be_unsafe(symbol))
        return;
    void *library = os_loaded_library("libcuda.so.1");
    if (library && os_symbol(library, symbol))
        stop_for("links to", symbol);
}

/* Other libraries have such names too. The loader can be asked about one only after the walk, so
 * each walk finds the next in alphabetical order. */
struct search {
    char after[NAME_CAPACITY], next[NAME_CAPACITY];
};

static void consider(const char *symbol, void *argument) {
    struct search *search = argument;
    if (strncmp(symbol, search->after, NAME_CAPACITY - 1) > 0 &&
        (!search->next[0] || strcmp(symbol, search->next) < 0) && may_be_unsafe(symbol))
        snprintf(search->next, NAME_CAPACITY, "%s", symbol);
}

static void look_at_imports(void) {
    for (struct search search = {0};; search.next[0] = '\0') {
        os_visit_imports("cu", consider, &search);
        if (!search.next[0])
            return;
        hazards_note_unguarded(search.next);
        memcpy(search.after, search.next, NAME_CAPACITY);
    }
}

void hazards_look(void) {
    static _Atomic uint64_t examined_generation;
    uint64_t generation = os_library_generation();
    if (examined_generation == generation || ability_is_revoked())
        return;
    if (backend_has_rdma())
        hazards_stop_spill(
            "an RDMA library is loaded, and may give a network card a block's pages");
    look_at_imports();
    examined_generation = generation;
}
