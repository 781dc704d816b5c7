/* Keeps the worker's calls into a framework apart from fork and exit. A child would wait for ever
 * on a lock that the worker held, and exit runs the framework's destructors. */
#pragma once

#include <stdbool.h>

/* Call once the framework's allocator exists, so that the exit handler runs before its destructor.
 * False if there is no memory for the handlers. */
bool framework_guard(void);

/* For the worker. False during a fork, and once exit has begun. */
bool framework_enter(void);
void framework_leave(void);
