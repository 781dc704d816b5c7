/* Makes it safe to call what may wait for queued work: a free, a pool trim, a framework's release.
 *
 * Such work may itself be waiting for the program, as a posted receive or a persistent kernel is,
 * and a driver may stall every thread behind one blocked call. So vramgov makes those calls only
 * while no work is queued in any context, and holds back new work meanwhile. Every wait here is a
 * poll with a deadline. Call these inside shim/gate.h. */
#pragma once

#include "shim/backend.h"
#include "shim/cuda/api.h"

/* False if work is still queued at the deadline. Otherwise quiesce_end must follow. These nest. */
bool quiesce_begin(enum urgency urgency);
void quiesce_end(void);

/* Between those two: whether work has got past the work gate, in this context or any other. The
 * answer is kept for as long as the same context is asked about. */
bool quiesce_still_holds(void *context);

/* For the program's own free: whether the context's queued work ends soon. Holds nothing back. */
bool quiesce_await_context(CUcontext context);

void quiesce_forget_context(CUcontext context);
