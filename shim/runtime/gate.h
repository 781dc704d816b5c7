/* The gate keeps vramgov's own driver calls away from moments when they would do harm.
 *
 * Whatever vramgov does that the program did not ask for (a wait, an eviction, a trim) happens
 * between gate_enter and gate_leave. A hook closes the gate before it forwards a call that makes
 * such work unsafe. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "os/lock.h"

enum gate_closure {
    GATE_BRIEFLY,      /* for one call, as when a context is destroyed: gate_enter waits */
    GATE_INDEFINITELY, /* as for a stream capture or exit: gate_enter fails */
    GATE_CLOSURE_KINDS,
};

/* False if the gate is closed. A thread that is inside may enter again. */
bool gate_enter(void);
void gate_leave(void);

/* Also false if vramgov is not governing. */
bool gate_enter_if_governed(void);

/* Enters even a gate that is closed indefinitely. Only for calls that a capture permits. */
bool gate_enter_beside_captures(void);

/* Whether this thread is inside, so that its driver calls are vramgov's and not the program's. */
bool gate_is_inside(void);

/* Whether the gate is closed or closing. A thread inside should then start nothing long. */
bool gate_is_closing(void);

/* Closes the gate, and waits for other threads to leave. False on a timeout, which can mean that
 * they wait for GPU work that only this thread can unblock. Each call needs a gate_open. */
bool gate_close(enum gate_closure closure, uint64_t timeout_ns);
void gate_open(enum gate_closure closure);

/* Signalled whenever the gate is closed, opened or left. */
extern struct condition gate_changed;

/* After a fork: the threads that were inside do not exist in the child. */
void gate_forget_in_child(void);
