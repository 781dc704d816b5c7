/* Moving a batch of pieces safely.
 *
 * The driver cannot swap a mapping in one step. A write between the copy and the unmap would be
 * lost, and any access between the unmap and the map is fatal. So a move closes the work gate and
 * drains the GPU. It never relies on knowing which memory the work uses. */
#pragma once

#include "policy/placement.h"
#include "policy/spill_timers.h"
#include "shim/cuda/spill/backing.h"

/* The moves' lock keeps pieces where they are. Its holder calls no framework, and evicts nothing.
 * The order is: shim/gate.h, the eviction lock, this lock, the work gate. */
void moves_lock(void);
bool moves_try_lock(void); /* waits for another sweep, but hardly for a move */
void moves_unlock(void);
void moves_await(uint64_t patience_ns);

/* Inside shim/gate.h: takes the lock, unless this device's memory may not be moved now. */
bool moves_begin(int device);

/* Between moves_begin and moves_unlock. Returns how many pieces have moved, from the first on; the
 * others are as they were. `why` is logged. */
size_t moves_carry(const struct batch *batch, enum site site, const char *why);

/* Inside shim/gate.h, without the lock: a bounded wait for the work that is queued now, with
 * the result of drain.h. */
CUresult moves_await_work(int device);

/* With the lock, around a grant or an unmap outside a move. On some drivers those wait for queued
 * work, which may in turn be waiting for this thread. There they are made only while work is
 * halted, and the first fails if it cannot be. */
CUresult moves_begin_mapping(int device);
void moves_end_mapping(int device);

/* Around a driver call that submits work. The first is false if a piece is torn and cannot be
 * mended, when the work could fault. The second passes on the call's result. */
bool moves_admit_work(void);
CUresult moves_end_work(CUresult result);
#define AS_WORK(call) (moves_admit_work() ? moves_end_work(call) : CUDA_ERROR_OUT_OF_MEMORY)

/* With the lock, before the block is destroyed. */
void moves_forget_range(CUdeviceptr address, uint64_t size);
