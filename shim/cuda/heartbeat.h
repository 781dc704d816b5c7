/* The heartbeat on CUDA. Ordinary device memory is never paged out, so a beat brings back only what
 * can be away: spilled blocks, and the program's managed memory. */
#pragma once

/* As in struct backend. */
void heartbeat_beat(void);
