/* The worker's part in spill: the idle spill, yielding, and keeping each device in balance. */
#pragma once

#include "shim/backend.h"

/* As in shim/backend.h. */
uint64_t tend_spill(struct news news);
enum wakefulness tend_wakefulness(void);
bool tend_yield(int device, uint64_t bytes, const char *why);

/* For the heartbeat, on the worker. The first has recently used memory brought into free room. */
void tend_note_beat(void);
bool tend_is_asleep(void);

/* On any thread, and at once: brings back what is held on the device, as far as it fits. */
void tend_fetch(int device);

/* The same for all of a device's blocks, which will not be spilled again. The resident limit ends.
 */
void tend_bring_home(int device);
