/* Load, start, fork and exit. Until the program uses a GPU or MLX, vramgov does nothing. */
#pragma once

#include "shim/core/backend.h"

enum phase {
    PHASE_WAITING,
    PHASE_GOVERNING,
    /* Every hook passes its call through: when off, at exit, and in a child that was forked after
     * the first use of a GPU. */
    PHASE_STOPPED,
};

enum phase lifecycle_phase(void);
bool lifecycle_is_governing(void); /* one load */

/* Ends the process with status 2 if a limit is unreadable or misspelt, or names the wrong devices.
 * lifecycle_start does this too. Call it before a first call that itself takes GPU memory. */
void lifecycle_check_limits(const struct backend *backend);
bool lifecycle_limits_need_checking(void);

/* The first back end governs, unless it is provisional. Once started, this only loads. */
void lifecycle_start(const struct backend *backend);

/* Host memory changes no phase. Its use often comes before a GPU's, so only later, when the
 * program idles or ends, is it told of settings that need one. */
void lifecycle_announce_host(void);
void lifecycle_check_without_gpu(void);

/* Valid once started. */
const struct backend *lifecycle_backend(void);

/* Of all that is governed so far: enum feature. */
unsigned lifecycle_features(void);

bool lifecycle_is_forked_child(void);

/* For whoever has closed the gate. A trim may be left behind, but half a move may not. */
void lifecycle_await_move(uint64_t timeout_ns);

/* Runs at exit. Exit handlers run newest first, so an adapter calls this from one of its own to
 * stop vramgov before its framework's destructors run. */
void lifecycle_stop(void);
