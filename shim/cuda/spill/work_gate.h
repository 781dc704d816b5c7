/* Every call that submits GPU work passes this gate, and a move closes it. It is the counterpart
 * of shim/gate.h, which holds back vramgov's calls for the program's sake. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* Waits while the gate is closed. A thread that is inside may enter again. */
void work_gate_enter(void);
void work_gate_leave(void);
bool work_gate_is_inside(void);

/* One thread at a time. False if those inside have not left by the deadline, or shim/gate.h
 * closes. The same thread must
 * open the gate in either case. */
bool work_gate_close(uint64_t deadline_ns);
void work_gate_open(void);
