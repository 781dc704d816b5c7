/* The one thread. It trims when the timers say so, and makes no wake-ups once nothing is due. */
#pragma once

#include <stdbool.h>

/* Call when there is something that could be trimmed. Only the first call starts the thread. */
void worker_start(void);

/* The program has used the GPU. While it keeps doing so, this is one load. */
void worker_note_work(void);

/* A cache has just grown; have the ceiling checked now. */
void worker_note_growth(void);

bool worker_is_this_thread(void);
