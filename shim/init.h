/* Registers every part of the library with the core. */
#pragma once

/* Each exported hook calls this first, since another library's constructor can reach a hook before
 * vramgov's constructor has run. It only stores a pointer. */
void init_registry(void);
