/* Frameworks whose caches vramgov can neither see nor reach, and the options of their own that can.
 */
#pragma once

/* Each logs one line for every such framework that is loaded and has not had its line yet. The
 * second is for the worker, and does nothing unless libraries have been loaded since. */
void hidden_caches_look(void);
void hidden_caches_look_on_host(void);

/* For an adapter that has found such a cache beside the one that it governs. */
void hidden_caches_note(const char *name);

/* These name such a cache, on the back end's devices and in host memory, or give NULL. */
const char *hidden_caches_on_gpu(void);
const char *hidden_caches_on_host(void);
