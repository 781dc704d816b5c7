/* Hands out hooks to programs that look driver functions up rather than link to them. */
#include <dlfcn.h>
#include <stdatomic.h>
#include <string.h>

#include "base/text.h"
#include "base/units.h"
#include "config/settings.h"
#include "os/linux.h"
#include "os/os.h"
#include "shim/backends/cuda/driver/api.h"
#include "shim/backends/cuda/hooks.h"
#include "shim/backends/cuda/spill/spill.h"
#include "shim/core/governor.h"
#include "shim/core/own_cache.h"
#include "shim/runtime/config.h"
#include "shim/runtime/gate.h"
#include "shim/runtime/log.h"
#include "shim/runtime/process.h"

/* symbols.def has every variant of its functions up to this release. */
enum {
    NEWEST_KNOWN_VERSION = 13050
};

struct row {
    const char *symbol, *name;
    int since;
    bool per_thread;
    enum fallback if_unknown;
    void *hook;
    size_t real_offset;
};

static const struct row ROWS[] = {
#define HOOK(symbol, type, name, since, per_thread, if_unknown, ...)                               \
    {#symbol,                                                                                      \
     #name,                                                                                        \
     since,                                                                                        \
     per_thread,                                                                                   \
     GIVE_UP_##if_unknown,                                                                         \
     symbol,                                                                                       \
     offsetof(struct driver, symbol)},
#include "shim/backends/cuda/symbols.def"
};

#define FOR_EACH_ROW(row) for (const struct row *row = ROWS; row < ROWS + COUNT_OF(ROWS); row++)

static void *real_function(const struct row *row) {
    void *function;
    memcpy(&function, (const char *)driver() + row->real_offset, sizeof function);
    return function;
}

static void note_unknown_variant(const struct row *row) {
    static atomic_flag noted[COUNT_OF(ROWS)];
    if (process_phase() == PHASE_STOPPED || atomic_flag_test_and_set(&noted[row - ROWS]))
        return;
    LOG(LOG_WARN, "lookup",
        "this driver has a newer %s than vramgov knows. It is passed through, so coverage is "
        "incomplete%s%s",
        row->name, row->if_unknown == GIVE_UP_TRIMMING ? ", and no cache will be trimmed" : "",
        config_enforces_limit() ? ". VRAMGOV_LIMIT does not see what it allocates or frees" : "");
    const char *why = "the driver has a function that vramgov does not know";
    if (row->if_unknown == GIVE_UP_REUSE || row->if_unknown == GIVE_UP_BLOCKS)
        own_cache_stop(why);
    if (row->if_unknown == GIVE_UP_BLOCKS || row->if_unknown == GIVE_UP_TRIMMING)
        spill_stop(why);
    if (row->if_unknown == GIVE_UP_TRIMMING)
        governor_suspend(GATE_INDEFINITELY);
}

/* dlsym. */

static const struct row *row_of_symbol(const char *symbol) {
    FOR_EACH_ROW(row) {
        if (strcmp(row->symbol, symbol) == 0)
            return row;
    }
    return NULL;
}

/* The row for "cuMemFree" if `symbol` is "cuMemFree_v" and a number. */
static const struct row *row_of_other_variant(const char *symbol) {
    FOR_EACH_ROW(row) {
        size_t length = strlen(row->name);
        if (strncmp(symbol, row->name, length) == 0 && strncmp(symbol + length, "_v", 2) == 0 &&
            text_is_digit(symbol[length + 2]))
            return row;
    }
    return NULL;
}

static struct interception interception_of(const char *symbol) {
    const struct row *row = row_of_symbol(symbol);
    return row ? (struct interception){row->hook, real_function(row)} : nvml_interception(symbol);
}

/* What the program would find if vramgov exported nothing. The exported dlsym jumps here, so the
 * return address is the program's. */
static void *look_past_exports(void *handle, const char *symbol) {
    void *hidden =
        handle == RTLD_DEFAULT ? os_shadowed_symbol(symbol, __builtin_return_address(0)) : NULL;
    void *found = vramgov_next_symbol_v1(symbol);
    if (!found && hidden)
        dlerror();
    return found ? found : hidden;
}

/* In this function and the next, the real lookup comes last, so that dlerror reports on it
 * alone. */
static void *look_up_hooked(void *handle, const char *symbol) {
    struct interception known = interception_of(symbol);
    bool is_off = config()->mode == MODE_OFF;
    void *found = os_dlsym()(handle, symbol);
    if (found == known.hook && (!known.real || is_off))
        return look_past_exports(RTLD_NEXT, symbol);
    return found && found == known.real && !is_off ? known.hook : found;
}

static void *look_up_unhooked(void *handle, const char *symbol) {
    void *found = os_symbol(handle, symbol);
    const struct row *row = row_of_other_variant(symbol);
    bool is_the_drivers = found && os_in_same_library(found, driver()->cuCtxGetCurrent);
    if (is_the_drivers && row)
        note_unknown_variant(row);
    void *guarded = is_the_drivers ? spill_guard(symbol, found) : found;
    found = os_dlsym()(handle, symbol);
    return is_the_drivers ? guarded : found;
}

/* The program must not find a function that only vramgov's export would supply, nor any export
 * when vramgov is off. */
static bool must_hide(void *handle, const char *name, struct interception known,
                      const void *caller) {
    bool is_off = config()->mode == MODE_OFF;
    if ((known.real && !is_off) || os_symbol(os_loaded_library(NULL), name) != known.hook)
        return false;
    return is_off ? handle == RTLD_DEFAULT || os_loaded_earlier(caller, known.hook)
                  : !os_shadowed_symbol(name, caller);
}

os_dlsym_fn *cuda_route_dlsym(void *handle, const char *name, const void *caller) {
    if (strncmp(name, "cu", 2) != 0 && strncmp(name, "nvml", 4) != 0)
        return NULL;
    struct interception known = interception_of(name);
    /* A global lookup finds vramgov's exports by itself. */
    bool is_global = handle == RTLD_DEFAULT || handle == RTLD_NEXT;
    if (known.hook && is_global)
        return must_hide(handle, name, known, caller) ? look_past_exports : os_dlsym();
    if (known.hook)
        return look_up_hooked;
    if (name[0] != 'c' || name[2] < 'A' || name[2] > 'Z')
        return NULL;
    if (is_global)
        spill_note_unguarded(name);
    return !is_global && (row_of_other_variant(name) || config_wants_spill()) ? look_up_unhooked
                                                                              : os_dlsym();
}

/* cuGetProcAddress. */

/* As the driver chooses: the newest variant up to `version`, per-thread if asked for and there. */
static const struct row *row_of_request(const char *name, int version, cuuint64_t flags) {
    bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    const struct row *best = NULL;
    FOR_EACH_ROW(row) {
        if (row->since > version || (row->per_thread && !per_thread) ||
            strcmp(row->name, name) != 0)
            continue;
        if (!best || row->per_thread > best->per_thread ||
            (row->per_thread == best->per_thread && row->since > best->since))
            best = row;
    }
    return best;
}

static const struct row *row_of_function(const void *function) {
    FOR_EACH_ROW(row) {
        if (real_function(row) == function)
            return row;
    }
    return NULL;
}

static void *ask_driver(const char *name, int version, cuuint64_t flags) {
    void *function = NULL;
    CUresult result = driver()->cuGetProcAddress_v2
                          ? driver()->cuGetProcAddress_v2(name, &function, version, flags, NULL)
                          : DRIVER_CALL(cuGetProcAddress, name, &function, version, flags);
    return result == CUDA_SUCCESS ? function : NULL;
}

CUresult lookup_substitute(CUresult result, const char *name, void **out, int version,
                           cuuint64_t flags) {
    if (result != CUDA_SUCCESS || !name || !out || !*out)
        return result;
    const struct row *row = row_of_request(name, version, flags);
    if (row && !real_function(row)) /* a driver that lacks a variant answers with an older one */
        row = row_of_function(*out);
    bool has_hook = row != NULL;
    if (has_hook && version > NEWEST_KNOWN_VERSION &&
        *out != ask_driver(name, NEWEST_KNOWN_VERSION, flags)) {
        note_unknown_variant(row);
        has_hook = false;
    }
    *out = has_hook ? row->hook : spill_guard(name, *out);
    return result;
}
