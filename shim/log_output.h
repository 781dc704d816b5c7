/* Where log lines go. Neither function raises a signal, and neither waits long for a reader. Both
 * return 0 or an errno value, which is EAGAIN if the line was dropped for that reason. They may
 * change errno. */
#pragma once

#include <stddef.h>

int log_output_to_stderr(const char *text, size_t length);
int log_output_to_file(const char *path, const char *text, size_t length);

void log_output_unlock_in_child(void);
