/* Every call that submits GPU work passes this gate. A trim pauses it, and a move closes it. It is
 * the counterpart of shim/gate.h, which holds back vramgov's calls for the program's sake. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Waits while the gate is paused or closed. A thread that is inside may enter again. */
void work_gate_enter(void);
void work_gate_leave(void);
bool work_gate_is_inside(void);

/* One thread at a time. False if those inside have not left by the deadline, or shim/gate.h
 * closes. The same thread must open the gate in either case. */
bool work_gate_close(uint64_t deadline_ns);
void work_gate_open(void);

/* As the last two, for any number of threads at once. A trim calls into a framework, and may need a
 * lock that a submitting thread holds. So nobody waits at a paused gate for more than two seconds.
 */
bool work_gate_pause(uint64_t deadline_ns);
void work_gate_resume(void);

/* Whether a thread is waiting at the paused gate. */
bool work_gate_holds_up_program(void);
